"""The objects that one partition owns. This is the only file that changes an object's phase."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from shardctl.instance.trigger import ObjectKey
from shardctl.kube.cache import Cache
from shardctl.model.assign import controller_uid
from shardctl.model.errors import LeaseLost
from shardctl.model.groups import Groups
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.phases import Event, Phase, next_phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.ownership.held_lease import HeldLease
from shardctl.telemetry import metrics

Place = tuple[Kind, str]  # a kind, and a namespace or ""
_NOT_COUNTED = (Phase.CLAIMING, Phase.DROPPED, Phase.GONE)  # in the metric of held objects


class OwnedObject:
    """A primary object, from when its claim is sent until the watch has dropped it and its work has ended."""

    __slots__ = (
        "_held_lease",
        "_last",
        "_phase",
        "cache",
        "key",
        "marker",
        "marker_missing",
        "owner_uid",
        "restoring",
        "since",
        "stopping",
        "writes",
    )

    def __init__(self, key: ObjectKey, cache: Cache, held_lease: HeldLease) -> None:
        self.key = key
        self.cache = cache  # of the watch on this partition's claims
        self.writes = held_lease.writes.part(self._check)  # checks and tracks every write for this object
        self.since = time.monotonic()  # when it was created here, or last became SERVING or STOPPING
        self.marker_missing = False  # it may have had an earlier owner that left no release marker
        # Runs from when the watch drops the object until the watch shows it again, or it is known to be lost.
        self.restoring: asyncio.Task[None] | None = None
        self.stopping: asyncio.Task[None] | None = None  # waits for its work and its writes before it leaves
        self.marker = CHILDREN_UNKNOWN  # the release marker, which tells the next owner about its children
        self.owner_uid: str | None = None  # of its controller
        self._held_lease = held_lease
        self._phase = Phase.CLAIMING
        self._last: StoredObject | None = None

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def obj(self) -> StoredObject:
        """The cached object, including our own writes. If the watch has dropped it, the last version seen."""
        obj = self._last or self.cache.store.get(self.key.namespaced_name)
        assert obj is not None, "an object that is CLAIMING is only in the cache of candidates"
        return obj

    async def restored(self) -> None:
        """Wait until any attempt to restore the object's claim has ended."""
        while self.restoring:
            await asyncio.wait([self.restoring])

    def _check(self) -> None:
        self._held_lease.check()
        if not self._phase.may_write:
            _refuse(self.key)


def _refuse(key: ObjectKey) -> None:
    raise LeaseLost(f"{key} has left this instance, so nothing more is written for it.")


class OwnedObjects:
    def __init__(self, operator: str, shard: str, held_lease: HeldLease, on_vacated: Callable[[], None]) -> None:
        """`on_vacated` is called when the last object of a kind has left a namespace."""
        self.places: Counter[Place] = Counter()
        self._by_key: dict[ObjectKey, OwnedObject] = {}
        self._by_owner: Groups[str, OwnedObject] = Groups()
        self._labels = operator, shard
        self._held_lease = held_lease
        self._on_vacated = on_vacated

    def get(self, key: ObjectKey) -> OwnedObject | None:
        return self._by_key.get(key)

    def __iter__(self) -> Iterator[OwnedObject]:
        return iter(list(self._by_key.values()))

    def begin(self, key: ObjectKey, cache: Cache) -> OwnedObject:
        """Return the object with this key. If there is none, add one in the phase `CLAIMING`."""
        if key not in self._by_key:
            self._by_key[key] = OwnedObject(key, cache, self._held_lease)
            self.places[key.kind, key.namespace] += 1
        return self._by_key[key]

    def controlled_by(self, uid: str) -> list[OwnedObject]:
        return self._by_owner.of(uid)

    def record_owner(self, owned: OwnedObject, obj: StoredObject | None) -> None:
        """Keep `controlled_by` up to date with this version of the object."""
        before, owned.owner_uid = owned.owner_uid, controller_uid(obj)
        self._by_owner.move(owned, before, owned.owner_uid)

    def missing(self, owned: OwnedObject, last: StoredObject) -> None:
        """Keep the last version of an object that the watch has dropped."""
        owned._last = last

    def found(self, owned: OwnedObject) -> None:
        """Read the object from the cache again, now that the watch shows it."""
        owned._last = None

    def advance(self, owned: OwnedObject, event: Event) -> Phase:
        """Apply an event to the object's phase, and return the new phase."""
        before, after = owned._phase, next_phase(owned._phase, event)
        if after is before:
            return after
        owned._phase = after
        if after in (Phase.SERVING, Phase.STOPPING):
            owned.since = time.monotonic()
        if (before in _NOT_COUNTED) != (after in _NOT_COUNTED):
            self._count(owned, 1 if before in _NOT_COUNTED else -1)
        if after is Phase.GONE:
            self._forget(owned.key)
            # Break the reference cycle through `owned._check`, so that the object's JSON is freed at once.
            owned.writes.check = partial(_refuse, owned.key)
        return after

    def close(self) -> None:
        """Make every object `GONE`. Called when this instance stops holding the Lease."""
        for owned in self._by_key.values():
            if owned._phase not in _NOT_COUNTED:
                self._count(owned, -1)
            owned._phase = Phase.GONE

    def _count(self, owned: OwnedObject, more: int) -> None:
        metrics.objects_held.labels(*self._labels, owned.key.kind.name).inc(more)

    def _forget(self, key: ObjectKey) -> None:
        self.record_owner(self._by_key.pop(key), None)
        place = key.kind, key.namespace
        self.places[place] -= 1
        if not self.places[place]:
            del self.places[place]
            self._on_vacated()
