"""`explain`."""

from rich.text import Text

from shardctl.cli.terminal import Lines, command, prose, text
from shardctl.cli.views.problems import problem, unseen
from shardctl.commands.explanation import Explanation
from shardctl.commands.object_status import ObjectStatus
from shardctl.model.labels import format_labels


def explanation_lines(found: Explanation) -> Lines:
    if found.via:
        owners = ", which belongs to ".join(map(str, [*found.via[1:], found.object]))
        yield from prose(f"{found.via[0]} belongs to {owners}, so this explains that.")
        yield text()
    yield text(f"{found.object}, of the operator {found.operator}", "bold")
    yield text(f"  Labels: {format_labels(found.labels)}")
    yield text(f"  Owner:  {found.claim or 'none'}" + (f", held by {found.holder}" if found.holder else ""))
    if found.holder and found.holder.logs:
        yield Text.assemble("  Log:    ", command(found.holder.logs, 0))
    if found.due != found.claim:
        yield text(f"  Due to: {found.due or 'no shard'}")
    yield from _status_lines(found.status)
    if found.shards:
        yield text()
        yield text("Shards", "bold")
    for shard in found.shards:
        yield from prose(f"{shard.name} {shard.reason}." + (" To move it there:" if shard.command else ""), 2)
        if shard.command:
            yield command(shard.command, 4)
    for hold in found.problems:
        yield from problem(hold.cause, hold.message, hold.remedy)
    if found.shard_problems:
        yield text()
        yield from prose("Its shard has these problems, which may bear on it:", style="bold")
    for hold in found.shard_problems:
        yield from problem(hold.cause, hold.message, hold.remedy)
    yield from unseen(found.unseen)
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
