"""shardctl coordinator"""

from typing import Any

import click

from shardctl.cli.options import process_options


@click.command(short_help="Repair and report, for every operator in the cluster.")
@click.option(
    "--keep-rights/--no-keep-rights",
    default=True,
    help="Keep a team's Roles in a namespace that is being deleted, until its objects have gone. On by default.",
)
@process_options
def coordinator(keep_rights: bool, **flags: Any) -> None:
    """Free the objects that no live instance can, resolve namespace selectors, claim for external shards, and report
    problems as Shard conditions, Events and metrics. Of several coordinators one leads, and the others stand by.

    \b
    Example:
      shardctl coordinator --metrics-address :8080
    """
    from shardctl.cli.process import ServingProcess
    from shardctl.coordinator.leader import coordinate
    from shardctl.model.lease import Timing

    process = ServingProcess(**flags)
    timing = Timing(process.lease_duration)
    process.run(lambda client: coordinate(client, timing, keep_rights=keep_rights), "shardctl-coordinator")
