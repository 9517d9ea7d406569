"""`explain`."""

from rich.text import Text

from shardctl.cli.terminal import Lines, command, prose, text
from shardctl.cli.views.problems import problem, unseen
from shardctl.inspection.explanation import Explanation
from shardctl.model.labels import format_labels


def explanation_lines(found: Explanation) -> Lines:
    yield text(f"{found.object}, of the operator {found.operator}", "bold")
    yield text(f"  Labels: {format_labels(found.labels)}")
    yield text(f"  Owner:  {found.claim or 'none'}" + (f", held by {found.holder}" if found.holder else ""))
    if found.holder and found.holder.logs:
        yield Text.assemble("  Log:    ", command(found.holder.logs, 0))
    if found.due != found.claim:
        yield text(f"  Due to: {found.due or 'no shard'}")
    if found.shards:
        yield text()
        yield text("Shards", "bold")
    for shard in found.shards:
        yield from prose(f"{shard.name} {shard.reason}." + (" To move it there:" if shard.command else ""), 2)
        if shard.command:
            yield command(shard.command, 4)
    for hold in found.problems:
        yield from problem(hold.cause, hold.message, hold.remedy)
    yield from unseen(found.unseen)
    if found.unmanaged:
        yield text()
        yield from prose(f"{found.unmanaged} is unmanaged, so shardctl leaves the object alone: no claim, no report.")
    elif not found.problems and not found.unseen:
        yield text()
        yield from prose("Nothing in shardctl holds it up. If it is still wrong, read its owner's log.", style="green")
