"""The parts of the output that several commands print: problems, lists of objects, and steps to follow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardctl.cli.terminal import Lines, command, count, prose, text

if TYPE_CHECKING:
    from shardctl.commands.references import SplitReference
    from shardctl.commands.shard_edits import Instruction
    from shardctl.health.problems import ObjectName, Problem

_MAX_SPLITS = 20


def problem_lines(problem: Problem, limit: int | None = None) -> Lines:
    """`limit` is how many of the problem's objects are named at most."""
    objects = problem.objects
    yield text()
    yield from prose(
        problem.cause + (f" ({count(len(objects), 'object')})" if len(objects) > 1 else ""), style="bold yellow"
    )
    yield from prose(problem.message, 2)
    words, colon, line = problem.remedy.partition(": kubectl ")
    yield from prose(words + colon[:1], 2)
    if line:
        yield command(f"kubectl {line}", 4)
    if len(objects) > 1 or (objects and str(objects[0]) not in problem.message):
        yield from object_lines(objects, limit, "shardctl check")


def object_lines(names: Sequence[ObjectName], limit: int | None, command_for_all: str) -> Lines:
    yield from (text(f"  - {name}") for name in names[:limit])
    if limit is not None and len(names) > limit:
        yield text(f"  and {len(names) - limit:,} more, which `{command_for_all}` lists")


def split_lines(splits: Sequence[SplitReference]) -> Lines:
    """The references that a change would split between shards."""
    if splits:
        yield text()
        yield text(f"SplitReference ({count(len(splits), 'reference')})", "bold yellow")
        yield from prose("An operator would no longer see an object that one of its own refers to.", 2)
    for split in splits[:_MAX_SPLITS]:
        yield from prose(f"- {split}", 2)
    if len(splits) > _MAX_SPLITS:
        yield text(f"  and {len(splits) - _MAX_SPLITS:,} more, which `-o json` lists")


def unseen_lines(gaps: Sequence[str]) -> Lines:
    """What the command could not read."""
    if gaps:
        yield text()
        yield text("Not seen", "bold")
    for gap in gaps:
        yield from prose(gap, 2)


def step_lines(steps: list[Instruction]) -> Lines:
    for number, step in enumerate(steps, 1):
        first, *rest = prose(step.text, 5)
        yield text(f"{number:>3}. {first.plain.lstrip()}")
        yield from rest
        yield from (command(line, 7) for line in step.commands)
