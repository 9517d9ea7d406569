"""Watch the candidates: the objects in a shard's scope that have no claim.

One watch on each kind serves all of an instance's partitions. An object that follows its owner need not match the
shard's selectors, so a shard that has any also watches the metadata of all unclaimed objects in its namespaces.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from cachetools import FIFOCache

from shardctl.instance.trigger import ObjectKey
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.assign import Verdict, controller_of, controller_uid
from shardctl.model.groups import Groups
from shardctl.model.labels import Requirement, Selector
from shardctl.model.names import MetadataKeys
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import Key, Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.stripped_claims import has_release_marker, is_edited
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.owners import Owners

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


class _StripDetector:
    """Decides, as a candidate appears in a watch, whether its claim may have been stripped while it was served."""

    def __init__(self, keys: MetadataKeys) -> None:
        self._keys = keys
        self.since: dict[str, float] = {}  # monotonic times, by uid
        # The uids of the objects that last left the watch. One that comes back must have been edited, even if its
        # metadata does not show that.
        self._departed: FIFOCache[str, None] = FIFOCache(_MAX_DEPARTED)

    def observe(self, change: Change, server_time: datetime | None) -> None:
        """Later events do not change the result, because a new claim would have removed the object from the watch.

        A relist may have missed such a claim, so it decides again.
        """
        obj, uid = change.obj, change.obj.meta.uid
        if change.old and change.new and not change.listed:
            return
        self.since.pop(uid, None)
        if change.new is None:
            if not change.listed:
                self._departed[uid] = None
        elif not has_release_marker(obj, self._keys) and (
            uid in self._departed or is_edited(obj, None if change.listed else server_time)
        ):
            self.since[uid] = time.monotonic()


class Candidates:
    def __init__(
        self,
        cache_group: CacheGroup,
        shard_name: str,
        kinds: list[Kind],
        keys: MetadataKeys,
        judge: Callable[[StoredObject], Verdict],
        owners: Owners,
    ) -> None:
        primary = {kind.group_kind for kind in kinds}

        def is_controlled(obj: StoredObject) -> bool:
            return (ref := controller_of(obj)) is not None and ref.kind in primary

        self._detectors = _StripDetector(keys), _StripDetector(keys)
        selected, controlled = (partial(self._changed, detector) for detector in self._detectors)
        self.caches = {kind: Cache(cache_group, "candidates", Query(kind), selected) for kind in kinds}
        self._followers = {
            kind: Cache(cache_group, "followers", Query(kind), controlled, keeps=is_controlled) for kind in kinds
        }
        self.all_caches = [*self.caches.values(), *self._followers.values()]
        self._shard_name = shard_name
        self._unclaimed = Selector((Requirement(keys.claim, "DoesNotExist"),))
        self._judge = judge
        self._owners = owners
        self._claimants: dict[Partition, _Claimant] = {}
        # The candidates that each uid controls. One may be in both watches, which are told apart by their detectors.
        self._by_owner: Groups[str, tuple[ObjectKey, _StripDetector]] = Groups()

    def cover(self, me: Partition, shard: Shard, lease: HeldLease, on_change: Callable[[Change], None]) -> None:
        """Send a partition the candidates in the Shard's scope. Its Lease must already record that scope."""
        before = self._claimants.get(me)
        scope = {kind: scope_of(shard, kind) for kind in self.caches}
        claimant = self._claimants[me] = _Claimant(scope, lease, on_change)
        for kind, cache in self.caches.items():
            if (own := shard.kinds.get(kind.group_kind)) is None:
                cache.cover(NOWHERE)
            else:
                selector = shard.selectors[kind.group_kind] & self._unclaimed
                cache.cover(scope[kind], Query(kind, selector, shard.scope.fields))
            if own is None or not (shard.scope.selector or shard.scope.fields):
                self._followers[kind].cover(NOWHERE)
            else:
                self._followers[kind].cover(scope[kind], Query(kind, own & self._unclaimed, metadata_only=True))
        if before is None or before.scope != claimant.scope:
            for obj in self.of(me):
                if not (before and before.covers(obj)):
                    on_change(Change(None, obj, listed=True))

    def leave(self, me: Partition) -> None:
        """Stop sending candidates to a partition. The watches end with the last one, so a standby has none."""
        self._claimants.pop(me, None)
        if not self._claimants:
            for cache in self.all_caches:
                cache.cover(NOWHERE)

    def get(self, me: Partition, kind: Kind, key: Key) -> StoredObject | None:
        obj, claimant = self._get(kind, key), self._claimants.get(me)
        return obj if obj and claimant and claimant.covers(obj) else None

    def lacks_body(self, candidate: StoredObject) -> bool:
        return self.caches[candidate.kind].store.get(candidate.key) is not candidate

    def stripped_since(self, candidate: StoredObject) -> float | None:
        """The monotonic time at which a candidate appeared, if its claim may have been stripped from a live owner."""
        return max(filter(None, (each.since.get(candidate.meta.uid) for each in self._detectors)), default=None)

    @property
    def any_stripped(self) -> bool:
        return any(each.since for each in self._detectors)

    def of(self, me: Partition) -> Iterator[StoredObject]:
        """The candidates that are assigned to a partition, and that it may claim."""
        if claimant := self._claimants.get(me):
            everything = (
                obj for cache in self.all_caches for obj in cache.store if self._get(obj.kind, obj.key) is obj
            )
            yield from (obj for obj in everything if claimant.covers(obj) and self._judge(obj).assigned == me)

    def listed(self, me: Partition, shard: Shard | None) -> bool:
        """Whether the partition receives the Shard's whole scope, and every initial list has succeeded or failed."""
        claimant = self._claimants.get(me)
        return all(cache.tried for cache in self.all_caches) and all(
            (claimant.scope[kind] if claimant else NOWHERE) == scope_of(shard, kind) for kind in self.caches
        )

    def reconsider_followers(self, owner: StoredObject) -> None:
        """Decide again on the candidates below an object that has changed, or has been claimed or released here."""
        uids, seen = [owner.meta.uid], {owner.meta.uid}
        while uids:
            for key, _ in self._by_owner.of(uids.pop()):
                if (obj := self._get(key.kind, key.namespaced_name)) and obj.meta.uid not in seen:
                    uids.append(obj.meta.uid)
                    seen.add(obj.meta.uid)
                    self._dispatch(Change(obj, obj), log_skip=False)

    def _get(self, kind: Kind, key: Key) -> StoredObject | None:
        return self.caches[kind].store.get(key) or self._followers[kind].store.get(key)

    def _changed(self, detector: _StripDetector, change: Change) -> None:
        # Our Lease is renewed every few seconds, so its last write time stands in for the API server's clock.
        claimant = next(iter(self._claimants.values()), None)
        detector.observe(change, claimant.lease.lease.written if claimant else None)
        entry, selected = (ObjectKey.of(change.obj), detector), detector is self._detectors[0]
        self._by_owner.move(entry, controller_uid(change.old), controller_uid(change.new))
        if selected:
            self._owners.forget(change.obj.meta.uid)
            self.reconsider_followers(change.obj)
        if change.new:
            self._dispatch(change, log_skip=selected)
        elif selected and (follower := self._get(change.obj.kind, change.obj.key)):
            self._dispatch(Change(None, follower), log_skip=False)  # it may only have lost the shard's labels

    def _dispatch(self, change: Change, *, log_skip: bool) -> None:
        assigned = self._judge(change.obj).assigned
        ours = assigned is not None and assigned.shard == self._shard_name
        # An object that is assigned to another shard, or to none, goes to any one partition, which logs it as skipped.
        for each in [assigned] if assigned and ours else self._claimants if log_skip else ():
            if (claimant := self._claimants.get(each)) and claimant.covers(change.obj):
                claimant.on_change(change)
                return
