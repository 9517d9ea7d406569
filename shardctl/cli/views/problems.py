"""A problem with its remedy, and what could not be seen."""

from collections.abc import Sequence

from shardctl.cli.terminal import Lines, command, count, prose, text
from shardctl.commands.status import ObjectName, Trouble


def problem(heading: str, message: str, remedy: str) -> Lines:
    yield text()
    yield from prose(heading, style="bold yellow")
    yield from prose(message, 2)
    words, colon, line = remedy.partition(": kubectl ")
    yield from prose(words + colon[:1], 2)
    if line:
        yield command(f"kubectl {line}", 4)


def trouble(found: Trouble, most: int | None) -> Lines:
    many = f" ({count(len(found.objects), 'object')})" if len(found.objects) > 1 else ""
    yield from problem(f"{found.cause}{many}", found.message, found.remedy)
    if len(found.objects) > 1 or (found.objects and str(found.objects[0]) not in found.message):
        yield from objects(found.objects, most, "shardctl check")


def objects(refs: Sequence[ObjectName], most: int | None, whole: str) -> Lines:
    yield from (text(f"  - {ref}") for ref in refs[:most])
    if most is not None and len(refs) > most:
        yield text(f"  and {len(refs) - most:,} more, which `{whole}` lists")


def unseen(gaps: Sequence[str]) -> Lines:
    if gaps:
        yield text()
        yield text("Not seen", "bold")
    for gap in gaps:
        yield from prose(gap, 2)
