"""What the holder of a partition must do with an object."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardctl.model.assign import assign
from shardctl.model.names import PAUSED, Marks
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition, Shard


@dataclass(frozen=True, slots=True)
class Claim:
    pass


@dataclass(frozen=True, slots=True)
class Reconcile:
    pass


@dataclass(frozen=True, slots=True)
class Finalize:
    pass


@dataclass(frozen=True, slots=True)
class Pause:
    pass


@dataclass(frozen=True, slots=True)
class HandOver:
    to: Partition | None


@dataclass(frozen=True, slots=True)
class Skip:
    due: Partition | None


Step = Claim | Reconcile | Finalize | Pause | HandOver | Skip


def next_step(
    obj: StoredObject, me: Partition, shards: Iterable[Shard], marks: Marks, *, leaving: bool = False
) -> Step:
    """`leaving` means that a release has been sent. It may still be persisted, so the handover must go on."""
    due = assign(obj, shards)
    claim = obj.meta.labels.get(marks.claim)
    if claim is None:
        return Claim() if due == me else Skip(due)
    if claim != str(me):
        return Skip(due)
    if leaving or due != me:
        return HandOver(due)
    if obj.meta.deletion_timestamp:
        return Finalize()
    return Pause() if is_paused(obj) else Reconcile()


def is_paused(obj: StoredObject) -> bool:
    return obj.meta.annotations.get(PAUSED) == "true" and not obj.meta.deletion_timestamp
