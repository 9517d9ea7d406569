"""`status`, and `check` in a cluster."""

from rich.text import Text

from shardctl.cli.terminal import Lines, count, prose, table, text
from shardctl.cli.views.problems import trouble, unseen
from shardctl.inspection.status import OperatorStatus, ShardStatus, Status
from shardctl.model.shard import HashBy

_NO_SHARDS = "There are no Shards. Start one with `shardctl run TARGET --shard NAME --selector LABELS`."
_COORDINATOR = {True: "running", False: "not running", None: "not known, as you may not read its Lease"}


def status_lines(status: Status) -> Lines:
    if not status.operators:
        yield from prose(_NO_SHARDS)
    for operator in status.operators:
        yield _heading(operator)
        if operator.shards:
            headings = "SHARD", "SCOPE", ">INSTANCES", ">OBJECTS", ">WAITING", "STATE"
            yield from table(headings, (_row(shard, operator) for shard in operator.shards))
        for found in operator.problems:
            yield from trouble(found, 5)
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
        yield from unseen(operator.unseen)


def _heading(operator: OperatorStatus) -> Text:
    problems = count(len(operator.problems), "problem") if operator.problems else "no problems"
    counts = f": {count(len(operator.shards), 'shard')}, {count(operator.objects, 'object')}, {problems}"
    return Text.assemble(text(f"Operator {operator.name}", "bold"), counts, " seen" if operator.unseen else "")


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
