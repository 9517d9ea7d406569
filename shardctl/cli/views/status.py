"""`status`, and `check` in a cluster."""

from rich.text import Text

from shardctl.cli.terminal import Lines, count, prose, table, text
from shardctl.cli.views.problems import objects, trouble, unseen
from shardctl.commands.status import OperatorStatus, ShardStatus, Status
from shardctl.model.names import PAUSED
from shardctl.model.shard import HashBy

_NO_SHARDS = "There are no Shards. `shardctl run`, `shardctl gateway` and the chart shardctl-shard each make one."
_COORDINATOR = {
    True: "running",
    False: "not running, or unable to hold its Lease",
    None: "not known, as you may not read its Lease",
}


def status_lines(status: Status) -> Lines:
    if not status.operators:
        yield from prose(_NO_SHARDS)
    for operator in status.operators:
        yield _heading(operator)
        if operator.shards:
            headings = "SHARD", "SCOPE", ">INSTANCES", ">OBJECTS", ">WAITING", "STATE"
            yield from table(headings, (_row(shard, operator) for shard in operator.shards))
        yield from _instances(operator)
        for found in operator.problems:
            yield from trouble(found, 5)
        yield from _paused(operator, 5)
        yield from unseen(operator.unseen)
        yield text()
    yield text(f"Coordinator: {_COORDINATOR[status.coordinator]}")


def check_lines(status: Status) -> Lines:
    if not status.operators:
        yield from prose(_NO_SHARDS)
    for index, operator in enumerate(status.operators):
        if index:
            yield text()
        yield _heading(operator)
        for found in operator.problems:
            yield from trouble(found, None)
        yield from _paused(operator, None)
        yield from unseen(operator.unseen)


def _heading(operator: OperatorStatus) -> Text:
    problems = count(len(operator.problems), "problem") if operator.problems else "no problems"
    counts = f": {count(len(operator.shards), 'shard')}, {count(operator.objects, 'object')}, {problems}"
    paused = f", {len(operator.paused):,} paused" if operator.paused else ""
    return Text.assemble(text(f"Operator {operator.name}", "bold"), counts, " seen" if operator.unseen else "", paused)


def _instances(operator: OperatorStatus) -> Lines:
    rows = [
        [str(holder), shard.name, holder.version or "?"] for shard in operator.shards for holder in shard.holders or ()
    ]
    if rows:
        yield text()
        yield from table(("INSTANCE", "SHARD", "VERSION"), rows)


def _paused(operator: OperatorStatus, most: int | None) -> Lines:
    if operator.paused:
        yield text()
        yield text("Paused", "bold")
        yield from prose(f"These have the annotation {PAUSED}, so they are not reconciled.", 2)
        yield from objects(operator.paused, most, "shardctl check")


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
