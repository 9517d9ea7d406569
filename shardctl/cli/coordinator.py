"""`shardctl coordinator`"""

from typing import Any

import click

from shardctl.cli.serving import process_options


@click.command(short_help="Repair and report, for every operator in the cluster.")
@click.option(
    "--keep-rights/--no-keep-rights",
    default=True,
    show_default=True,
    help="In a namespace that is being deleted, keep a team's Roles and RoleBindings until its objects have been "
    "finalized. With --no-keep-rights, the coordinator needs no permissions on Roles.",
)
@process_options
def coordinator(keep_rights: bool, **flags: Any) -> None:
    """Remove the claims that no live instance can, resolve namespace selectors, claim objects for external shards, and
    report problems as Shard conditions, Events and metrics.

    One coordinator serves all operators. Its replicas elect a leader.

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
