"""`shardctl plan`"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import files_option, namespace_options, operator_option, output_option
from shardctl.cli.sections import object_lines, split_lines, unseen_lines
from shardctl.cli.terminal import Lines, count, prose, report, text

if TYPE_CHECKING:
    from shardctl.commands.plan_report import OperatorPlan
    from shardctl.health.problems import ObjectName


_ACTIONS = {"create": "New", "change": "Changed", "keep": "Unchanged"}


@click.command(short_help="Show which objects new or changed Shards would move.")
@files_option
@namespace_options("every namespace")
@operator_option
@connection_options
@output_option
def plan(
    files: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    operator: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Show which objects would change owner, or lose theirs, if these Shards were applied. It writes nothing.

    With no file, it shows the objects that are apart from the owner they follow, which an upgrade moves. The exit
    status is 1 if an object would lose its owner, fall into a new overlap, or be split from one that it refers to.

    \b
    Example:
      shardctl plan -f shards/team-b.yaml
    """
    from shardctl.cli.files import read_manifests

    proposed = list(read_manifests(files, operator).shards.values()) if files else []

    from shardctl.commands.plan import read_plans

    namespace = None if all_namespaces else namespace
    plans = Connection(**cluster).run(lambda client: read_plans(client, proposed, operator, namespace))
    report(output, {"operators": plans}, _plan_lines(plans))
    if any(operator.harmful for operator in plans):
        raise SystemExit(1)


def _plan_lines(plans: list[OperatorPlan]) -> Lines:
    for index, operator in enumerate(plans):
        if index:
            yield text()
        changes = f"{len(operator.changes):,} of {count(operator.objects, 'object')} would change owner"
        yield text(f"Operator {operator.name}: {changes}", "bold")
        for action, word in _ACTIONS.items():
            if names := sorted(name for name, planned in operator.shards.items() if planned == action):
                yield from prose(f"{word}: {', '.join(names)}", 2)
        # Each key is whether the change is harmful, and its heading. So the harmful changes sort last.
        groups: dict[tuple[bool, str], list[ObjectName]] = defaultdict(list)
        for change in operator.changes:
            after = f"{change.unmanaged}, which is unmanaged" if change.unmanaged else change.after or "no owner"
            way = f"From {change.before or 'no owner'} to {after}" + (", following an owner" if change.follows else "")
            groups[change.loses_owner, way].append(change.object)
        for overlap in operator.overlaps:
            groups[True, f"New overlap of {', '.join(overlap.shards)}, which {overlap.shards[0]} wins"].append(
                overlap.object
            )
        for (harmful, heading), objects in sorted(groups.items()):
            yield text()
            yield from prose(f"{heading}: {count(len(objects), 'object')}", style="bold yellow" if harmful else "bold")
            yield from object_lines(objects, 20, "-o json")
        yield from split_lines(operator.split_references)
        yield from unseen_lines(operator.unseen)
