"""What `shardctl plan` reports: which objects would change owner if some Shards were applied."""

import msgspec

from shardctl.commands.references import Judged, SplitReference
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import ObjectName
from shardctl.model.assign import Verdict


class Reassignment(msgspec.Struct):
    object: ObjectName
    before: str | None = msgspec.field(name="from")
    after: str | None = msgspec.field(name="to")
    unmanaged: str | None = None  # the unmanaged shard that would win it
    follows: ObjectName | None = None  # the owner that it would follow there

    @property
    def loses_owner(self) -> bool:
        return self.after is None and self.unmanaged is None


class NewOverlap(msgspec.Struct):
    object: ObjectName
    shards: list[str]  # the winner first


class OperatorPlan(msgspec.Struct, rename="camel"):
    name: str  # the operator's
    shards: dict[str, str]  # the action for each proposed Shard: "create", "change" or "keep"
    objects: int
    changes: list[Reassignment]
    overlaps: list[NewOverlap]  # only those that do not exist today
    split_references: list[SplitReference]  # likewise
    unseen: list[str]

    @property
    def harmful(self) -> bool:
        return bool(self.overlaps or self.split_references) or any(change.loses_owner for change in self.changes)


def compare(state: OperatorState, old: Judged, new: Judged) -> tuple[list[Reassignment], list[NewOverlap]]:
    changes, overlaps = [], []
    for (obj, before), (_, after) in zip(old, new, strict=True):
        # An instance of an earlier version keeps a follower by its own labels, so it may be apart from its owner now.
        if before.follows and (claim := state.claimed_by(obj)):
            before = Verdict(claim)
        if (before.assigned, bool(before.unmanaged)) != (after.assigned, bool(after.unmanaged)):
            was, will_be = (str(each.assigned) if each.assigned else None for each in (before, after))
            follows = ObjectName.of(after.follows) if after.follows else None
            changes.append(Reassignment(ObjectName.of(obj), was, will_be, after.unmanaged, follows))
        tied, tied_before = (
            [each.winner, *each.overlap] if each.winner and each.overlap else [] for each in (after, before)
        )
        if not set(tied) <= set(tied_before):
            overlaps.append(NewOverlap(ObjectName.of(obj), tied))
    return changes, overlaps
