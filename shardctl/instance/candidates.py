"""Watch the candidates: the objects in a shard's scope that have no claim.

One watch on each kind serves all of an instance's partitions.
"""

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

_MAX_DEPARTED = 1000


def scope_of(shard: Shard | None, kind: Kind) -> Namespaces:
    """The namespaces in which objects of a kind can be assigned to a shard."""
    selector = shard.selectors.get(kind.group_kind) if shard else None
    if shard is None or selector is None:
        return NOWHERE
    if kind.namespaced:
        return shard.namespaces
    # A shard that is limited to some namespaces takes a cluster-scoped object only by a label selector.
    return EVERYWHERE if selector or shard.namespaces == EVERYWHERE else NOWHERE


@dataclass
class _Claimant:
    """A partition that receives candidates."""

    # Where the partition may claim. This widens only once its Lease records the wider watch scope, so the shared
    # watches may already cover more.
    scope: dict[Kind, Namespaces]
    lease: HeldLease
    on_change: Callable[[Change], None]

    def covers(self, obj: StoredObject) -> bool:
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
        self._stripped_since: dict[str, float] = {}  # monotonic times, by uid
        # The uids of the objects that last left the watch. One that comes back must have been edited, even if its
        # metadata does not show that.
        self._departed: FIFOCache[str, None] = FIFOCache(_MAX_DEPARTED)

    def cover(self, me: Partition, shard: Shard, lease: HeldLease, on_change: Callable[[Change], None]) -> None:
        """Send a partition the candidates in the Shard's scope. Its Lease must already record that scope."""
        before = self._claimants.get(me)
        scope = {kind: scope_of(shard, kind) for kind in self.caches}
        claimant = self._claimants[me] = _Claimant(scope, lease, on_change)
        for kind, cache in self.caches.items():
            selector = shard.selectors.get(kind.group_kind)
            query = None if selector is None else Query(kind, selector & self._unclaimed, shard.scope.fields)
            cache.cover(claimant.scope[kind], query)
        if before is None or before.scope != claimant.scope:
            for obj in self.of(me):
                if not (before and before.covers(obj)):
                    on_change(Change(None, obj, listed=True))

    def leave(self, me: Partition) -> None:
        """Stop sending candidates to a partition. The watches end with the last one, so a standby has none."""
        self._claimants.pop(me, None)
        if not self._claimants:
            for cache in self.caches.values():
                cache.cover(NOWHERE)

    def get(self, me: Partition, kind: Kind, key: Key) -> StoredObject | None:
        obj, claimant = self.caches[kind].store.get(key), self._claimants.get(me)
        return obj if obj and claimant and claimant.covers(obj) else None

    def stripped_since(self, candidate: StoredObject) -> float | None:
        """The monotonic time at which a candidate appeared, if its claim may have been stripped from a live owner."""
        return self._stripped_since.get(candidate.meta.uid)

    def of(self, me: Partition) -> Iterator[StoredObject]:
        """The candidates that are assigned to a partition, and that it may claim."""
        if claimant := self._claimants.get(me):
            everything = (obj for cache in self.caches.values() for obj in cache.store)
            yield from (obj for obj in everything if claimant.covers(obj) and self._assign(obj) == me)

    def listed(self, me: Partition, shard: Shard | None) -> bool:
        """Whether the partition receives the Shard's whole scope, and every initial list has succeeded or failed."""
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
        # An object that is assigned to another shard, or to none, goes to any one partition, which logs it as skipped.
        for each in [assigned] if assigned and assigned.shard == self._shard_name else self._claimants:
            if (claimant := self._claimants.get(each)) and claimant.covers(change.new):
                claimant.on_change(change)
                return

    def _detect_stripped_claim(self, change: Change) -> None:
        """Decide, as a candidate appears, whether its claim may have been stripped while its owner was at work.

        Later watch events do not change the result, because a new claim would have removed the object from the watch. A
        relist may have missed such a claim, so it decides again.
        """
        obj, uid = change.obj, change.obj.meta.uid
        if change.old and change.new and not change.listed:
            return
        self._stripped_since.pop(uid, None)
        if change.new is None:
            if not change.listed:
                self._departed[uid] = None
        elif not has_release_marker(obj, self._keys):
            # Our Lease is renewed every few seconds, so its last write time stands in for the API server's clock.
            watched = None if change.listed else next(iter(self._claimants.values()), None)
            if uid in self._departed or is_edited(obj, watched.lease.lease.written if watched else None):
                self._stripped_since[uid] = time.monotonic()
