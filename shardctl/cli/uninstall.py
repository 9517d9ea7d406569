"""shardctl uninstall"""

from typing import Any

import click

from shardctl.cli.options import cluster_options, consent_options, output_option, timeout_option


@click.command(short_help="Take an operator out of shardctl, and keep its objects.")
@click.option("--operator", required=True, metavar="NAME", help="The operator to take out.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="A primary kind that no Shard lists any more.")
@consent_options
@timeout_option("10m", "How long it may take.")
@cluster_options
@output_option
def uninstall(
    operator: str, kinds: tuple[str, ...], yes: bool, dry_run: bool, timeout: float, output: str, **cluster: Any
) -> None:
    """Strip an operator's claims and finalizers, and delete its Shards and Leases.

    Stop its instances first. It needs no coordinator, and deletes no object, child or CRD.

    \b
    Example:
      shardctl uninstall --operator sites
    """
    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import get_consent, note, report
    from shardctl.cli.views.removal import uninstall_intent, uninstall_lines
    from shardctl.operations.removal import Uninstallation
    from shardctl.telemetry import logs

    connection = Connection(**cluster)
    work = connection.run(lambda client: Uninstallation.prepare(client, operator, kinds))
    if not dry_run:
        get_consent(uninstall_intent(work.summary), yes=yes)
        logs.configure("warning")
        connection.run(lambda client: work.run(client, timeout, note))
    report(output, work.summary, uninstall_lines(work.summary))
