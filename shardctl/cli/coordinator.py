"""shardctl coordinator"""

from typing import Any

import click

from shardctl.cli.options import process_options


@click.command(short_help="Repair and report, for every operator in the cluster.")
@process_options
def coordinator(**flags: Any) -> None:
    """Free the objects that no live instance can, resolve namespace selectors, claim for external shards, and report
    problems as Shard conditions, Events and metrics. Of several coordinators one leads, and the others stand by.

    \b
    Example:
      shardctl coordinator --metrics-address :8080
    """
    from shardctl.cli.process import Process
    from shardctl.coordinator.leader import coordinate
    from shardctl.model.lease import Timing

    process = Process(**flags)
    process.run(lambda client: coordinate(client, Timing(process.lease_duration)), "shardctl-coordinator")
