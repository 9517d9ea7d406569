"""`move`."""

from collections import Counter

from shardctl.cli.terminal import Lines, count, prose, text
from shardctl.cli.views.advice import step_lines
from shardctl.commands.moving import Mover
from shardctl.model.relabel import spell

_TOTALS = {
    "planned": "would move",
    "moved": "moved",
    "unchanged": "already there",
    "deleted": "deleted meanwhile",
    "refused": "refused",
    "failed": "failed",
    "skipped": "not started",
}


def move_lines(mover: Mover) -> Lines:
    moves, target = mover.moves, mover.target.name
    for move in moves:
        whose = f", which {move.owner} owns," if move.owner else ""
        if move.outcome in ("planned", "moved"):
            change = " ".join(spell(move.labels)) or "no change of labels"
            yield text(f"{move.object}{whose} {_TOTALS[move.outcome]} from {move.source or 'no owner'} ({change})")
        elif move.reason:
            yield text(f"{move.object}{whose} {move.outcome}", "yellow")
            yield from prose(move.reason, 2)
    totals: Counter[str] = Counter(move.outcome for move in moves)
    summary = ", ".join(f"{totals[outcome]:,} {words}" for outcome, words in _TOTALS.items() if totals[outcome])
    yield from prose(f"To {target}: {summary or 'nothing is selected, so there is nothing to move'}.", style="bold")
    if mover.left_behind:
        yield text()
        yield from prose("These are owned, and do not move. To take them along, add --with-owned.", style="yellow")
        for left in mover.left_behind:
            yield text(f"  {left.object} ({left.claim or 'no claim'}), which {left.owner} owns")
    if advice := mover.advice:
        yield text()
        if advice.obstacle:
            yield from prose(f"Nor can their namespace go to {target}: {advice.obstacle}", style="yellow")
        else:
            lead = f"These steps move {count(advice.objects, 'object')} in all, and in this order none is unowned."
            yield from prose(f"{lead} An Overlap may be reported between them.", style="bold")
            yield from step_lines(advice.steps)
    if mover.unseen and (mover.left_behind or mover.advice or any(move.owner for move in moves)):
        yield from prose(" ".join(mover.unseen), style="yellow")
