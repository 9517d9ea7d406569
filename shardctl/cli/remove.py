"""`shardctl remove`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.connection import Connection, connection_options, shard_names
from shardctl.cli.options import consent_options, operator_option, output_option, timeout_option
from shardctl.cli.sections import object_lines, step_lines
from shardctl.cli.terminal import Lines, count, get_consent, inform, prose, report, text

if TYPE_CHECKING:
    from shardctl.commands.remove import RemovalSummary


@click.command(short_help="Delete a Shard and free its objects.")
@click.argument("shard", shell_complete=shard_names, help="The shard, as team-a, or with its operator as sites.team-a.")
@consent_options
@timeout_option("10m", "How long to wait for the objects to be freed. After a timeout, run the command again.")
@operator_option
@connection_options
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
    from shardctl.commands.remove import Removal
    from shardctl.telemetry import logs

    connection = Connection(**cluster)
    removal = connection.run(lambda client: Removal.prepare(client, shard, operator))
    if not dry_run:
        get_consent(_removal_intent(removal.summary), yes=yes)
        logs.configure("warning")
        connection.run(lambda client: removal.run(client, timeout, inform))
    report(output, removal.summary, _removal_lines(removal.summary))


def _removal_intent(plan: RemovalSummary) -> Lines:
    name = f"{plan.operator}.{plan.shard}"
    lead = f"This deletes the Shard {name}, and frees" if plan.exists else f"The Shard {name} is gone. This frees"
    yield from prose(f"{lead} its {count(plan.objects, 'object')}. No object is deleted.", style="bold")
    for successor, number in plan.to.items():
        yield from prose(f"{count(number, 'object')} will go to {successor}.", 2)
    if plan.unowned:
        yield from prose(f"{count(plan.unowned, 'object')} will have no owner.", 2, "yellow")
    if plan.unfinalized:
        yield from prose(
            "These are being deleted. They keep their finalizer until some shard finalizes them:", 2, "yellow"
        )
        yield from object_lines(plan.unfinalized, 20, "shardctl remove --dry-run -o json")
    if plan.instances:
        yield from prose(f"Its {count(len(plan.instances), 'live instance')} will hand over, and then idle.", 2)
    if plan.advice:
        yield text()
        yield from prose(
            f"To leave none unowned, follow these steps instead. They choose {plan.advice.to}.", style="bold"
        )
        yield from step_lines(plan.advice.steps)
        yield from prose("For another shard, `shardctl move --dry-run` gives the steps.")
    elif plan.unowned:
        yield text()
        yield from prose("To leave none unowned, first add a Shard that covers them, or use `shardctl move`.")


def _removal_lines(result: RemovalSummary) -> Lines:
    if result.done:
        yield text(f"Shard {result.operator}.{result.shard} removed, {count(result.objects, 'object')} freed")
    else:
        yield from _removal_intent(result)
    if result.afterwards and (result.done or not result.advice):
        yield text("Afterwards:")
        yield from step_lines(result.afterwards)
