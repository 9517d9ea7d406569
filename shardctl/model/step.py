"""What the holder of a partition must do with an object."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardctl.model.assign import FindOwner, assign, no_owners
from shardctl.model.names import PAUSED, MetadataKeys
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
    assigned: Partition | None


Step = Claim | Reconcile | Finalize | Pause | HandOver | Skip


def next_step(
    obj: StoredObject,
    me: Partition,
    shards: Iterable[Shard],
    keys: MetadataKeys,
    find_owner: FindOwner = no_owners,
    *,
    leaving: bool = False,
) -> Step:
    """`leaving` means that a release has been sent. It may still be persisted, so the handover must go on."""
    assigned = assign(obj, shards, find_owner)
    claim = obj.meta.labels.get(keys.claim)
    if claim is None:
        return Claim() if assigned == me else Skip(assigned)
    if claim != str(me):
        return Skip(assigned)
    if leaving or assigned != me:
        return HandOver(assigned)
    if obj.meta.deletion_timestamp:
        return Finalize()
    return Pause() if is_paused(obj) else Reconcile()


def is_paused(obj: StoredObject) -> bool:
    return obj.meta.annotations.get(PAUSED) == "true" and not obj.meta.deletion_timestamp
