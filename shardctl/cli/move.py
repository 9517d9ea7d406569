"""`shardctl move`"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.connection import Connection, connection_options, shard_names
from shardctl.cli.options import namespace_options, operator_option, output_option, timeout_option
from shardctl.cli.sections import split_lines, step_lines
from shardctl.cli.terminal import Lines, count, inform, progress, prose, report, text
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.relabel import label_arguments

if TYPE_CHECKING:
    from shardctl.commands.move_plan import MovePlan
    from shardctl.kube.client import Client


_TOTALS = {
    "planned": "would move",
    "moved": "moved",
    "unchanged": "already there",
    "deleted": "deleted meanwhile",
    "refused": "refused",
    "failed": "failed",
    "skipped": "not started",
}


@click.command(short_help="Give objects to another shard, and wait until it has them.")
@click.argument(
    "resource",
    nargs=-1,
    required=True,
    metavar="KIND [NAME]...",
    help="The kind, and the objects by name, also as KIND/NAME. With no name, give -l, --from or --all.",
)
@click.option(
    "--to", required=True, metavar="SHARD", shell_complete=shard_names, help="The shard that gets the objects."
)
@click.option(
    "--from",
    "source",
    metavar="SHARD",
    shell_complete=shard_names,
    help="Move only the objects that this shard has claimed or that are assigned to it. Used alone, it selects all "
    "of those.",
)
@click.option("-l", "--selector", metavar="LABELS", help="Move the objects that match this label selector.")
@click.option("--all", "everything", is_flag=True, help="Move every object of the kind in the namespace.")
@click.option(
    "--with-owned",
    is_flag=True,
    help="Also move the primary objects that the selected objects own but do not control directly, each after its "
    "owner. Those that they control follow them in any case.",
)
@click.option(
    "--with-related",
    is_flag=True,
    help="Also move the primary objects that the selected objects refer to, and those that refer to them, where an "
    "operator behind a gateway would otherwise lose sight of one.",
)
@click.option("--allow-split", is_flag=True, help="Move the objects even if that splits such a reference.")
@namespace_options("the context's namespace")
@click.option(
    "--at-once",
    type=click.IntRange(1, 256),
    default=10,
    show_default=True,
    metavar="N",
    help="How many handovers may be in progress at the same time.",
)
@timeout_option("2m", "How long to wait for one handover.")
@click.option("--dry-run", is_flag=True, help="Show the label changes, and make none.")
@operator_option
@connection_options
@output_option
def move(
    resource: tuple[str, ...],
    to: str,
    source: str | None,
    selector: str | None,
    everything: bool,
    with_owned: bool,
    with_related: bool,
    allow_split: bool,
    namespace: str | None,
    all_namespaces: bool,
    at_once: int,
    timeout: float,
    dry_run: bool,
    operator: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Make the smallest change of labels that gives objects to a shard, and wait until it has claimed them.

    If any of them cannot move, none is changed, and it says which Shards to edit. If it is interrupted, run it again.

    \b
    Example:
      shardctl move site/web -n shop --to team-b
      shardctl move sites -A --from team-a --to team-b --dry-run
    """
    from shardctl.commands.lookup import split_resource
    from shardctl.commands.move_plan import MovePlan, Selection
    from shardctl.model.labels import Selector

    kind, names = split_resource(resource)
    labels = Selector.parse(selector or "")
    if selector is not None and not labels:
        raise BadInput("-l is empty, and only --all means everything. Fill it in, or leave it out.")
    if names and (labels or everything):
        raise BadInput("Names, -l and --all each choose the objects. Keep one of them.")
    if not (names or labels or everything) and source is None:
        raise BadInput("Nothing says which objects to move. Give a name, -l, --from or --all.")

    async def work(client: Client) -> MovePlan:
        where = None if all_namespaces else namespace or client.namespace
        selection = Selection(kind, names, labels, source, where, with_owned, with_related)
        plan = await MovePlan.prepare(client, selection, to, operator)
        if not plan.moves and not all_namespaces and namespace is None:
            inform(f"Nothing was selected in the context's namespace, {where}. Give -n or -A to look elsewhere.")
        if not dry_run and (allow_split or not plan.split_references):
            await _carry_out(client, plan, at_once, timeout)
        return plan

    try:
        plan = Connection(**cluster).run(work)
    except KeyboardInterrupt:
        raise ShardctlError("Interrupted. Handovers that have begun go on. Run this again to finish.") from None
    target = plan.target
    result: dict[str, object] = {"operator": target.operator, "to": target.name, "objects": plan.moves}
    result |= {"leftBehind": plan.left_behind, "advice": plan.advice, "unseen": plan.unseen}
    result["splitReferences"] = plan.split_references
    report(output, result, _move_lines(plan))
    if plan.advice and plan.advice.steps:
        raise ShardctlError("Nothing was changed. Follow the steps, in their order.")
    if plan.with_outcome("refused"):
        raise ShardctlError("Nothing was changed. Fix what is refused, or choose only the objects that can move.")
    if plan.split_references and not allow_split:
        offer = "" if with_related else "To take the related objects along, add --with-related. "
        raise ShardctlError(f"Nothing was changed. {offer}To split them all the same, add --allow-split.")
    if plan.with_outcome("failed"):
        raise ShardctlError("The move is not finished. Labels that were set stay. Fix the cause, and run this again.")


async def _carry_out(client: Client, plan: MovePlan, at_once: int, timeout: float) -> None:
    from shardctl.commands.move import Mover

    planned = plan.with_outcome("planned")
    if planned and not plan.with_outcome("refused"):
        await plan.confirm_target()
    if planned and not plan.with_outcome("refused"):
        if dead := plan.dead_claims:
            inform(f"No instance holds {', '.join(dead)}, so its objects wait until one does or a coordinator runs.")
        with progress(f"Moving to {plan.target.name}", len(planned)) as advance:
            await Mover(client, plan).run(at_once, timeout, advance)
    for left in plan.with_outcome("planned"):
        left.outcome = "skipped"


def _move_lines(plan: MovePlan) -> Lines:
    moves, target = plan.moves, plan.target.name
    for move in moves:
        whose = f", which {move.owner} owns," if move.owner else ""
        if move.outcome in ("planned", "moved"):
            change = " ".join(label_arguments(move.labels)) or "no change of labels"
            yield text(f"{move.object}{whose} {_TOTALS[move.outcome]} from {move.source or 'no owner'} ({change})")
        elif move.reason:
            yield text(f"{move.object}{whose} {move.outcome}", "yellow")
            yield from prose(move.reason, 2)
    totals: Counter[str] = Counter(move.outcome for move in moves)
    summary = ", ".join(f"{totals[outcome]:,} {words}" for outcome, words in _TOTALS.items() if totals[outcome])
    yield from prose(f"To {target}: {summary or 'nothing is selected, so there is nothing to move'}.", style="bold")
    yield from split_lines(plan.split_references)
    if plan.left_behind:
        yield text()
        yield from prose(
            "The moved objects own these, which stay in their shard. To move them too, add --with-owned.",
            style="yellow",
        )
        for left in plan.left_behind:
            yield text(f"  {left.object} ({left.claim or 'no claim'}), which {left.owner} owns")
    if advice := plan.advice:
        yield text()
        if advice.obstacle:
            yield from prose(f"Their namespace cannot move to {target} either: {advice.obstacle}", style="yellow")
        else:
            lead = f"These steps move {count(advice.objects, 'object')} in all, and in this order none is ever unowned."
            yield from prose(f"{lead} An Overlap may be reported between them.", style="bold")
            yield from step_lines(advice.steps)
    if plan.unseen and (plan.left_behind or plan.advice or any(move.owner for move in moves)):
        yield from prose(" ".join(plan.unseen), style="yellow")
