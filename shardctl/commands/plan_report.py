"""What `shardctl plan` reports: which objects would change owner if some Shards were applied."""

from collections.abc import Iterable

import msgspec

from shardctl.commands.listing import verdicts
from shardctl.health.problems import ObjectName
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard


class Reassignment(msgspec.Struct):
    object: ObjectName
    before: str | None = msgspec.field(name="from")
    after: str | None = msgspec.field(name="to")
    unmanaged: str | None = None  # the unmanaged shard that would win it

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
    unseen: list[str]

    @property
    def harmful(self) -> bool:
        return bool(self.overlaps) or any(change.loses_owner for change in self.changes)


def compare(
    objects: list[StoredObject], old: Iterable[Shard], new: Iterable[Shard]
) -> tuple[list[Reassignment], list[NewOverlap]]:
    changes, overlaps = [], []
    for (obj, before), (_, after) in zip(verdicts(objects, old), verdicts(objects, new), strict=True):
        if (before.assigned, bool(before.unmanaged)) != (after.assigned, bool(after.unmanaged)):
            was, will_be = (str(each.assigned) if each.assigned else None for each in (before, after))
            changes.append(Reassignment(ObjectName.of(obj), was, will_be, after.unmanaged))
        tied, tied_before = (
            [each.winner, *each.overlap] if each.winner and each.overlap else [] for each in (after, before)
        )
        if not set(tied) <= set(tied_before):
            overlaps.append(NewOverlap(ObjectName.of(obj), tied))
    return changes, overlaps
