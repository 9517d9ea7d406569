"""The objects that one partition owns. This is the only file that changes an object's phase."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from shardctl.instance.trigger import ObjectKey
from shardctl.kube.cache import Cache
from shardctl.model.errors import LeaseLost
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.phases import Event, Phase, next_phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.ownership.held_lease import HeldLease
from shardctl.telemetry import metrics

Place = tuple[Kind, str]  # a kind, and a namespace or ""
_UNSEEN = (Phase.CLAIMING, Phase.DROPPED, Phase.GONE)


class OwnedObject:
    """It lasts from the claim until the watch has dropped the object and its work has ended."""

    __slots__ = (
        "__weakref__",
        "_held_lease",
        "_last",
        "_phase",
        "cache",
        "key",
        "marker",
        "marker_missing",
        "restoring",
        "since",
        "stopping",
        "writes",
    )

    def __init__(self, key: ObjectKey, cache: Cache, held_lease: HeldLease) -> None:
        self.key = key
        self.cache = cache  # of the held watch
        self.writes = held_lease.writes.part(self._check)  # the guard of every write on its behalf
        self.since = time.monotonic()  # when it began to be served, or to leave
        self.marker_missing = False  # it may have had an earlier owner, who left no marker
        # From when the watch drops the object until it shows it again, or the object is known to be lost.
        self.restoring: asyncio.Task[None] | None = None
        self.stopping: asyncio.Task[None] | None = None  # waits for its work and its writes, as it leaves
        self.marker = CHILDREN_UNKNOWN  # what its release tells the next owner about its children
        self._held_lease = held_lease
        self._phase = Phase.CLAIMING
        self._last: StoredObject | None = None

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def obj(self) -> StoredObject:
        """The store's copy, which has this process's own writes. While the watch lacks it, its last version."""
        obj = self._last or self.cache.store.get(self.key.namespaced_name)
        assert obj is not None, "an object that is being claimed is a candidate still"
        return obj

    async def restored(self) -> None:
        """Wait while its claim is being put back."""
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
        """`on_vacated` is told when the last object of a kind has left a namespace."""
        self.places: Counter[Place] = Counter()
        self._by_key: dict[ObjectKey, OwnedObject] = {}
        self._labels = operator, shard
        self._held_lease = held_lease
        self._on_vacated = on_vacated

    def get(self, key: ObjectKey) -> OwnedObject | None:
        return self._by_key.get(key)

    def __iter__(self) -> Iterator[OwnedObject]:
        return iter(list(self._by_key.values()))

    def begin(self, key: ObjectKey, cache: Cache) -> OwnedObject:
        """The object with this key, which is new and `CLAIMING` if there was none."""
        if key not in self._by_key:
            self._by_key[key] = OwnedObject(key, cache, self._held_lease)
            self.places[key.kind, key.namespace] += 1
        return self._by_key[key]

    def missing(self, owned: OwnedObject, last: StoredObject) -> None:
        """The watch has dropped the object."""
        owned._last = last

    def found(self, owned: OwnedObject) -> None:
        """The watch shows the object again."""
        owned._last = None

    def advance(self, owned: OwnedObject, event: Event) -> Phase:
        """Return the new phase."""
        before, after = owned._phase, next_phase(owned._phase, event)
        if after is before:
            return after
        owned._phase = after
        if after in (Phase.SERVING, Phase.STOPPING):
            owned.since = time.monotonic()
        if (before in _UNSEEN) != (after in _UNSEEN):
            self._count(owned, 1 if before in _UNSEEN else -1)
        if after is Phase.GONE:
            self._forget(owned.key)
            owned.writes.check = partial(_refuse, owned.key)  # its own check is a cycle, which would keep its JSON
        return after

    def close(self) -> None:
        """The Lease has ended, and with it every object's life here."""
        for owned in self._by_key.values():
            if owned._phase not in _UNSEEN:
                self._count(owned, -1)
            owned._phase = Phase.GONE

    def _count(self, owned: OwnedObject, more: int) -> None:
        metrics.objects_held.labels(*self._labels, owned.key.kind.name).inc(more)

    def _forget(self, key: ObjectKey) -> None:
        del self._by_key[key]
        place = key.kind, key.namespace
        self.places[place] -= 1
        if not self.places[place]:
            del self.places[place]
            self._on_vacated()
