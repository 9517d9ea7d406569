"""`shardctl explain`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click
import msgspec
from rich.text import Text

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import namespace_options, operator_option, output_option
from shardctl.cli.sections import problem_lines, unseen_lines
from shardctl.cli.terminal import Lines, command, prose, report, text
from shardctl.model.errors import BadInput
from shardctl.model.labels import format_labels

if TYPE_CHECKING:
    from shardctl.commands.explanation import Explanation, ObjectStatus


@click.command(short_help="Say who owns an object, why, and what holds it up.")
@click.argument(
    "resource",
    nargs=-1,
    required=True,
    metavar="KIND/NAME",
    help="The object, as KIND/NAME or KIND NAME. With -A, the name must be unique in the cluster.",
)
@namespace_options("the context's namespace")
@operator_option
@connection_options
@output_option
def explain(
    resource: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    operator: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Say who owns an object, why each other shard does not, what holds it up, and what would move it.

    For a child, it explains the parent. The exit status is 1 if something holds the object up.

    \b
    Example:
      shardctl explain site/web -n shop
    """
    from shardctl.commands.explain import read_explanation
    from shardctl.commands.lookup import split_resource

    kind, names = split_resource(resource)
    if len(names) != 1:
        raise BadInput("explain takes one object. Write KIND/NAME or KIND NAME, or use `shardctl check` for many.")
    found = Connection(**cluster).run(
        lambda client: read_explanation(
            client, kind, names[0], None if all_namespaces else namespace or client.namespace, operator
        )
    )
    report(output, _explanation_json(found), _explanation_lines(found))
    if found.problems:
        raise SystemExit(1)


def _explanation_json(found: Explanation) -> object:
    document = msgspec.to_builtins(found)
    for key in ("problems", "shardProblems"):
        document[key] = [{field: each[field] for field in ("cause", "message", "remedy")} for each in document[key]]
    return document


def _explanation_lines(found: Explanation) -> Lines:
    if found.via:
        owners = ", which belongs to ".join(map(str, [*found.via[1:], found.object]))
        yield from prose(f"{found.via[0]} belongs to {owners}, which is explained below.")
        yield text()
    yield text(f"{found.object}, of the operator {found.operator}", "bold")
    yield text(f"  Labels: {format_labels(found.labels)}")
    yield text(f"  Owner:  {found.claim or 'none'}" + (f", held by {found.holder}" if found.holder else ""))
    if found.holder and found.holder.logs:
        yield Text.assemble("  Log:    ", command(found.holder.logs, 0))
    if found.assigned != found.claim:
        yield text(f"  Assigned to: {found.assigned or 'no shard'}")
    yield from _following_lines(found)
    yield from _status_lines(found.status)
    if found.shards:
        yield text()
        yield text(f"Shards, for {found.root}" if found.root else "Shards", "bold")
    for shard in found.shards:
        yield from prose(f"{shard.name} {shard.reason}." + (" To move it there:" if shard.command else ""), 2)
        if shard.command:
            yield command(shard.command, 4)
    for problem in found.problems:
        yield from problem_lines(problem)
    if found.shard_problems:
        yield text()
        yield from prose("Its shard has these problems, which may affect it:", style="bold")
    for problem in found.shard_problems:
        yield from problem_lines(problem)
    yield from unseen_lines(found.unseen)
    if found.unmanaged:
        yield text()
        yield from prose(f"{found.unmanaged} is unmanaged, so shardctl leaves the object alone: no claim, no report.")
    elif not (found.problems or found.shard_problems or found.unseen):
        yield text()
        if found.status.behind:
            yield from prose("Its status is behind its spec. If that lasts, read its owner's log.", style="yellow")
        else:
            words = "Nothing in shardctl holds it up. If it is still wrong, read its owner's log."
            yield from prose(words, style="green")


def _following_lines(found: Explanation) -> Lines:
    if found.follows:
        above = f", which follows {found.root}" if found.root != found.follows else ""
        yield from prose(f"It follows its owner {found.follows}{above}, whatever its own labels are.", 2)
    if found.keeps_claim:
        whose = f"The owner of {found.root}" if found.root else "Its owner"
        yield from prose(f"{whose} is gone, so it keeps its claim until it is deleted.", 2)


def _status_lines(status: ObjectStatus) -> Lines:
    if status.observed_generation is None and not status.conditions:
        return
    yield text()
    yield text("Status", "bold")
    if status.observed_generation is not None:
        verdict = f"behind generation {status.generation}" if status.behind else "up to date"
        yield text(
            f"  observedGeneration is {status.observed_generation}: {verdict}", "yellow" if status.behind else ""
        )
    for each in status.conditions:
        reason, message = f" ({each.reason})" if each.reason else "", f": {each.message}" if each.message else ""
        yield from prose(f"{each.type}={each.status}{reason}{message}", 2)
