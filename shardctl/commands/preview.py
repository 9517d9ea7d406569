"""Which objects would change owner under other Shards."""

from collections.abc import Iterable

import msgspec

from shardctl.commands.roster import verdicts
from shardctl.commands.status import ObjectName
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard


class Reassignment(msgspec.Struct):
    object: ObjectName
    before: str | None = msgspec.field(name="from")
    after: str | None = msgspec.field(name="to")
    unmanaged: str | None = None  # the unmanaged shard that would win it

    @property
    def orphans(self) -> bool:
        return self.after is None and self.unmanaged is None


class TiedObject(msgspec.Struct):
    object: ObjectName
    shards: list[str]  # the winner first


class Preview(msgspec.Struct, rename="camel"):
    name: str  # the operator's
    shards: dict[str, str]  # what becomes of each: "create", "change" or "keep"
    objects: int
    changes: list[Reassignment]
    overlaps: list[TiedObject]  # that are not there today
    unseen: list[str]

    @property
    def harmful(self) -> bool:
        return bool(self.overlaps) or any(change.orphans for change in self.changes)


def compare(
    objects: list[StoredObject], old: Iterable[Shard], new: Iterable[Shard]
) -> tuple[list[Reassignment], list[TiedObject]]:
    changes, ties = [], []
    for (obj, before), (_, after) in zip(verdicts(objects, old), verdicts(objects, new), strict=True):
        if (before.due, bool(before.unmanaged)) != (after.due, bool(after.unmanaged)):
            was, will_be = (str(it.due) if it.due else None for it in (before, after))
            changes.append(Reassignment(ObjectName.of(obj), was, will_be, after.unmanaged))
        tied, were = ([it.winner, *it.overlap] if it.winner and it.overlap else [] for it in (after, before))
        if not set(tied) <= set(were):
            ties.append(TiedObject(ObjectName.of(obj), tied))
    return changes, ties
