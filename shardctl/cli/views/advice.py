"""Steps to follow in order."""

from shardctl.cli.terminal import Lines, command, prose, text
from shardctl.commands.shard_edits import Instruction


def step_lines(steps: list[Instruction]) -> Lines:
    for number, step in enumerate(steps, 1):
        first, *rest = prose(step.text, 5)
        yield text(f"{number:>3}. {first.plain.lstrip()}")
        yield from rest
        yield from (command(line, 7) for line in step.commands)
