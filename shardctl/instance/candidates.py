"""The objects in a shard's scope that have no claim. One watch on each kind serves all of an instance's partitions."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from cachetools import FIFOCache

from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.labels import Requirement, Selector
from shardctl.model.names import MetadataKeys
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import Key, Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.stripped_claims import has_release_marker, is_edited
from shardctl.ownership.held_lease import HeldLease

_DEPARTURES_REMEMBERED = 1000


def scope_of(shard: Shard | None, kind: Kind) -> Namespaces:
    """Where a shard can win objects of a kind."""
    selector = shard.selectors.get(kind.group_kind) if shard else None
    if shard is None or selector is None:
        return NOWHERE
    if kind.namespaced:
        return shard.namespaces
    return EVERYWHERE if selector or shard.namespaces == EVERYWHERE else NOWHERE


@dataclass
class _Claimant:
    scope: dict[Kind, Namespaces]  # no wider than the watch scope on its Lease, so it can lag behind the watches
    lease: HeldLease
    on_change: Callable[[Change], None]

    def sees(self, obj: StoredObject) -> bool:
        return obj.meta.namespace in self.scope[obj.kind]


class Candidates:
    def __init__(
        self,
        cache_group: CacheGroup,
        shard_name: str,
        kinds: list[Kind],
        keys: MetadataKeys,
        assign: Callable[[StoredObject], Partition | None],
    ) -> None:
        self.caches = {kind: Cache(cache_group, "candidates", Query(kind), self._changed) for kind in kinds}
        self._shard_name = shard_name
        self._keys = keys
        self._unclaimed = Selector((Requirement(keys.claim, "DoesNotExist"),))
        self._assign = assign
        self._claimants: dict[Partition, _Claimant] = {}
        self._stripped_since: dict[str, float] = {}  # by uid
        # The uids that last left the watch. One that comes back has been edited, even if it is too young to show it.
        self._departed: FIFOCache[str, None] = FIFOCache(_DEPARTURES_REMEMBERED)

    def cover(self, me: Partition, shard: Shard, lease: HeldLease, on_change: Callable[[Change], None]) -> None:
        """Show a partition the candidates in this Shard's scope, which its Lease must name already."""
        before = self._claimants.get(me)
        scope = {kind: scope_of(shard, kind) for kind in self.caches}
        claimant = self._claimants[me] = _Claimant(scope, lease, on_change)
        for kind, cache in self.caches.items():
            selector = shard.selectors.get(kind.group_kind)
            query = None if selector is None else Query(kind, selector & self._unclaimed, shard.scope.fields)
            cache.cover(claimant.scope[kind], query)
        if before is None or before.scope != claimant.scope:
            for obj in self.of(me):
                if not (before and before.sees(obj)):
                    on_change(Change(None, obj, listed=True))

    def leave(self, me: Partition) -> None:
        """The watches end with the last partition, so a standby has none."""
        self._claimants.pop(me, None)
        if not self._claimants:
            for cache in self.caches.values():
                cache.cover(NOWHERE)

    def get(self, me: Partition, kind: Kind, key: Key) -> StoredObject | None:
        obj, claimant = self.caches[kind].store.get(key), self._claimants.get(me)
        return obj if obj and claimant and claimant.sees(obj) else None

    def stripped_since(self, candidate: StoredObject) -> float | None:
        """The monotonic time at which it became a candidate, if another shard may still be at work on it."""
        return self._stripped_since.get(candidate.meta.uid)

    def of(self, me: Partition) -> Iterator[StoredObject]:
        """The candidates that are assigned to a partition, and that it may claim."""
        if claimant := self._claimants.get(me):
            everything = (obj for cache in self.caches.values() for obj in cache.store)
            yield from (obj for obj in everything if claimant.sees(obj) and self._assign(obj) == me)

    def listed(self, me: Partition, shard: Shard | None) -> bool:
        """Whether the partition is shown all of this Shard's scope, and every first list has come in or has failed."""
        claimant = self._claimants.get(me)
        return all(
            cache.tried and (claimant.scope[kind] if claimant else NOWHERE) == scope_of(shard, kind)
            for kind, cache in self.caches.items()
        )

    def _changed(self, change: Change) -> None:
        self._detect_stripped_claim(change)
        if change.new is None:
            return
        assigned = self._assign(change.new)
        # One that is assigned to another shard, or to none, goes to any one partition, which logs it as skipped.
        for each in [assigned] if assigned and assigned.shard == self._shard_name else self._claimants:
            if (claimant := self._claimants.get(each)) and claimant.sees(change.new):
                claimant.on_change(change)
                return

    def _detect_stripped_claim(self, change: Change) -> None:
        """A claim takes an object off the watch, so the verdict on its arrival stands until a list leaves a gap."""
        obj, uid = change.obj, change.obj.meta.uid
        if change.old and change.new and not change.listed:
            return
        self._stripped_since.pop(uid, None)
        if change.new is None:
            if not change.listed:
                self._departed[uid] = None
        elif not has_release_marker(obj, self._keys):
            watched = None if change.listed else next(iter(self._claimants.values()), None)
            if uid in self._departed or is_edited(obj, watched.lease.lease.written if watched else None):
                self._stripped_since[uid] = time.monotonic()
