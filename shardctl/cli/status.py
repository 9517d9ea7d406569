"""`shardctl status`"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import click
import msgspec
from rich.text import Text

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import namespace_options, operator_option, output_option
from shardctl.cli.sections import object_lines, problem_lines, unseen_lines
from shardctl.cli.terminal import Lines, console, count, inform, prose, report, table, text
from shardctl.model.errors import ShardctlError
from shardctl.model.names import PAUSED
from shardctl.model.shard import HashBy

if TYPE_CHECKING:
    from shardctl.commands.status_report import Holder, OperatorStatus, ShardStatus, Status


_NO_SHARDS = "There are no Shards. `shardctl run`, `shardctl gateway` and the chart shardctl-shard each make one."
_COORDINATOR = {
    True: "running",
    False: "not running, or unable to hold its Lease",
    None: "not known, as you may not read its Lease",
}


@click.command(short_help="Show shards, instances, object counts and problems.")
@click.option(
    "-w",
    "--watch",
    is_flag=True,
    help="Read the status again every second, or less often in a large cluster, until Ctrl-C. An outage of the "
    "API server does not end the command. In a pipe, each report that differs from the last is printed, in JSON as "
    "one line.",
)
@namespace_options("every namespace")
@operator_option
@connection_options
@output_option
def status(
    watch: bool, namespace: str | None, all_namespaces: bool, operator: str | None, output: str, **cluster: Any
) -> None:
    """Show each operator's shards, with their scope, instances, object counts and problems.

    It needs no coordinator. The exit status is 1 if there is a problem.

    \b
    Example:
      shardctl status --watch
    """
    from shardctl.commands.status import read_status

    connection, namespace = Connection(**cluster), None if all_namespaces else namespace
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(connection, operator, namespace, output)
        return
    found = connection.run(lambda client: read_status(client, operator, namespace))
    report(output, status_json(found), _status_lines(found))
    if any(each.problems for each in found.operators):
        raise SystemExit(1)


def _watch(connection: Connection, operator: str | None, namespace: str | None, output: str) -> None:
    from rich.live import Live

    from shardctl.commands.status import follow_status

    screen = console()
    screen.soft_wrap = False  # rich must wrap the lines itself, to know how many rows to redraw
    live = Live(console=screen, auto_refresh=False) if screen.is_terminal and output == "text" else None

    def show(found: Status | ShardctlError) -> None:
        if live:
            lines = prose(f"{found} Trying again.") if isinstance(found, ShardctlError) else _status_lines(found)
            live.update(Text("\n").join(lines), refresh=True)
        elif not isinstance(found, ShardctlError):
            report(output, status_json(found), [*_status_lines(found), text("---")], indent=None)
        else:
            inform(f"{found} Trying again.")

    with live or contextlib.nullcontext():
        connection.run(lambda client: follow_status(client, operator, namespace, show))


def status_json(status: Status) -> object:
    document = msgspec.to_builtins(status)
    for operator in document["operators"]:
        for problem in operator["problems"]:
            del problem["count"]  # only the coordinator's metrics and conditions use it
    return document


def _status_lines(status: Status) -> Lines:
    if not status.operators:
        yield from prose(_NO_SHARDS)
    for operator in status.operators:
        yield _heading(operator)
        if operator.shards:
            headings = "SHARD", "SCOPE", ">INSTANCES", ">OBJECTS", ">WAITING", "STATE"
            yield from table(headings, (_row(shard, operator) for shard in operator.shards))
        yield from _instances(operator)
        for problem in operator.problems:
            yield from problem_lines(problem, 5)
        yield from _warnings(operator)
        yield from _paused(operator, 5)
        yield from unseen_lines(operator.unseen)
        yield text()
    yield text(f"Coordinator: {_COORDINATOR[status.coordinator]}")


def check_lines(status: Status) -> Lines:
    """For `shardctl check`: no tables, and every object that has a problem."""
    if not status.operators:
        yield from prose(_NO_SHARDS)
    for index, operator in enumerate(status.operators):
        if index:
            yield text()
        yield _heading(operator)
        for problem in operator.problems:
            yield from problem_lines(problem, None)
        yield from _warnings(operator)
        yield from _paused(operator, None)
        yield from unseen_lines(operator.unseen)


def _heading(operator: OperatorStatus) -> Text:
    problems = count(len(operator.problems), "problem") if operator.problems else "no problems"
    counts = f": {count(len(operator.shards), 'shard')}, {count(operator.objects, 'object')}, {problems}"
    more = f", {count(len(operator.warnings), 'warning')}" if operator.warnings else ""
    more += f", {len(operator.paused):,} paused" if operator.paused else ""
    return Text.assemble(text(f"Operator {operator.name}", "bold"), counts, " seen" if operator.unseen else "", more)


def _instances(operator: OperatorStatus) -> Lines:
    rows = [[str(holder), shard.name, _version(holder)] for shard in operator.shards for holder in shard.holders or ()]
    if rows:
        yield text()
        yield from table(("INSTANCE", "SHARD", "VERSION"), rows)


def _version(holder: Holder) -> str:
    ours = holder.version or "?"
    return f"{holder.operator_version} (shardctl {ours})" if holder.operator_version else ours


def _warnings(operator: OperatorStatus) -> Lines:
    for warning in operator.warnings:
        yield text()
        yield text("Warning", "bold yellow")
        yield from prose(warning, 2)


def _paused(operator: OperatorStatus, limit: int | None) -> Lines:
    if operator.paused:
        yield text()
        yield text("Paused", "bold")
        yield from prose(f"These have the annotation {PAUSED}, so they are not reconciled.", 2)
        yield from object_lines(operator.paused, limit, "shardctl check")


def _row(shard: ShardStatus, operator: OperatorStatus) -> list[str | Text]:
    scope = [shard.scope]
    scope += [f"priority {shard.priority}"] if shard.priority else []
    by = " by namespace" if shard.hash_by is HashBy.NAMESPACE else ""
    scope += [f"{shard.partitions} partitions{by}"] if shard.partitions > 1 else []
    instances = "external" if shard.external else "?" if shard.instances is None else str(len(shard.instances))
    counts = ["?" if n is None else f"{n:,}" + ("" if shard.complete else "+") for n in (shard.objects, shard.waiting)]
    causes = dict.fromkeys(found.cause for found in operator.problems if shard.name in found.shards)
    healthy = text("?") if shard.instances is None else text("Ready", "green")
    if shard.unmanaged:
        instances, healthy = "none", text("Unmanaged")
    return [shard.name, "; ".join(scope), instances, *counts, text(" ".join(causes), "yellow") if causes else healthy]
