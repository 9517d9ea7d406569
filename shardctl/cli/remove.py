"""shardctl remove"""

from typing import Any

import click

from shardctl.cli.completion import shard_names
from shardctl.cli.options import cluster_options, consent_options, operator_option, output_option, timeout_option


@click.command(short_help="Delete a Shard and free its objects.")
@click.argument("shard", shell_complete=shard_names)
@consent_options
@timeout_option("10m", "How long to wait for the objects to be freed.")
@operator_option
@cluster_options
@output_option
def remove(
    shard: str, yes: bool, dry_run: bool, timeout: float, operator: str | None, output: str, **cluster: Any
) -> None:
    """Delete a Shard, and wait until its objects are free for other shards to claim.

    It needs no coordinator, and deletes none of the objects. If it is interrupted, run it again.

    \b
    Example:
      shardctl remove team-a
    """
    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import get_consent, note, report
    from shardctl.cli.views.removal import removal_intent, removal_lines
    from shardctl.commands.removal import Removal
    from shardctl.telemetry import logs

    connection = Connection(**cluster)
    removal = connection.run(lambda client: Removal.prepare(client, shard, operator))
    if not dry_run:
        get_consent(removal_intent(removal.summary), yes=yes)
        logs.configure("warning")
        connection.run(lambda client: removal.run(client, timeout, note))
    report(output, removal.summary, removal_lines(removal.summary))
