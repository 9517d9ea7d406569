"""`move`."""

from collections import Counter

from shardctl.cli.terminal import Lines, prose, text
from shardctl.inspection.relabel import spell
from shardctl.operations.moving import Relabelling

_TOTALS = {
    "planned": "would move",
    "moved": "moved",
    "unchanged": "already there",
    "deleted": "deleted meanwhile",
    "refused": "refused",
    "failed": "failed",
    "skipped": "not started",
}


def move_lines(moves: list[Relabelling], target: str) -> Lines:
    for move in moves:
        if move.outcome in ("planned", "moved"):
            change = " ".join(spell(move.labels)) or "no change of labels"
            yield text(f"{move.object} {_TOTALS[move.outcome]} from {move.source or 'no owner'} ({change})")
        elif move.reason:
            yield text(f"{move.object} {move.outcome}", "yellow")
            yield from prose(move.reason, 2)
    totals: Counter[str] = Counter(move.outcome for move in moves)
    summary = ", ".join(f"{totals[outcome]:,} {words}" for outcome, words in _TOTALS.items() if totals[outcome])
    yield from prose(f"To {target}: {summary or 'nothing is selected, so there is nothing to move'}.", style="bold")
