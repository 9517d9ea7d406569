"""An index of one operator's objects: how many each partition has claimed, and which need the coordinator."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from shardctl.coordinator.view import ClusterView
from shardctl.health.problems import ObjectName
from shardctl.kube.cache import Cache, CacheGroup, owner_in
from shardctl.kube.store import Change
from shardctl.model.assign import ShardIndex, Verdict, controller_of, judge, may_reassign
from shardctl.model.errors import ShardctlError
from shardctl.model.names import keys_of
from shardctl.model.namespaces import EVERYWHERE, NOWHERE
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.stripped_claims import has_release_marker, is_edited
from shardctl.ownership.shards import query_for
from shardctl.tasks import each, wait
from shardctl.telemetry.logs import log

K = TypeVar("K")
V = TypeVar("V")


@dataclass(slots=True)
class UnsettledObject:
    """An object that is unclaimed, wrongly claimed, selected by two shards of one priority, or being deleted."""

    obj: StoredObject
    claim: str | None
    verdict: Verdict
    since: float  # when it was first seen with this claim
    stripped: bool  # its claim was removed without a handover, so another shard may still be reconciling it


class ObjectIndex:
    """A watch event reassigns its own object and its followers. Only a change to a Shard reassigns them all."""

    def __init__(self, view: ClusterView, tasks: asyncio.TaskGroup, operator: str, on_work: Callable[[], None]) -> None:
        self.operator = operator
        self.keys = keys_of(operator)
        self.shards: dict[str, Shard] = {}  # the Shards from which the verdicts were computed
        self.revision = 0  # increases with every change that can affect a count or a problem
        self.counts: Counter[str] = Counter()  # by claim
        self.unsettled: dict[str, UnsettledObject] = {}  # by uid
        self.stale: dict[str, dict[str, UnsettledObject]] = {}  # by outdated claim, then uid
        self.unclaimed: dict[Partition, dict[str, UnsettledObject]] = {}  # by assigned partition, then uid
        self._controlled: dict[str, dict[str, StoredObject]] = {}  # by the controller's uid, then uid
        self._view = view
        self._on_work = on_work
        self._cache_group = CacheGroup(view.client, tasks, log.bind(operator=operator), self._health_changed)
        self._wanted: set[GroupKind] | None = None
        self._kinds: dict[GroupKind, Kind] = {}
        self._unknown: dict[GroupKind, str] = {}  # the error for each kind that discovery did not find
        self._caches: dict[GroupKind, Cache] = {}
        self._index = ShardIndex()
        self._find_owner = partial(owner_in, self._caches.values())

    @property
    def ready(self) -> bool:
        """Whether the first list of every kind has either succeeded or failed."""
        return self._wanted is not None and all(
            self._caches[kind].tried if kind in self._caches else kind in self._unknown for kind in self._wanted
        )

    @property
    def kinds(self) -> list[Kind]:
        return [cache.query.kind for cache in self._caches.values() if cache.synced("")]

    @property
    def unreadable(self) -> dict[GroupKind, str]:
        """The kinds that cannot be watched, each with its error."""
        return self._unknown | {kind: cache.refusals[0] for kind, cache in self._caches.items() if cache.refusals}

    def counts_by_shard(self) -> Counter[str]:
        by_shard: Counter[str] = Counter()
        for claim, count in self.counts.items():
            by_shard[claim.rpartition(".")[0]] += count
        return by_shard

    def named(self, names: Iterable[str]) -> Iterator[StoredObject]:
        """The objects with these names, each written like "Site shop/web"."""
        for name in map(ObjectName.parse, names):
            stores = (cache.store for cache in self._caches.values() if cache.query.kind.name == name.kind)
            yield from filter(None, (store.get((name.namespace, name.name)) for store in stores))

    def judge(self, obj: StoredObject) -> Verdict:
        return judge(obj, self._index, self._find_owner)

    async def run(self) -> None:
        """Keep the watches and the verdicts in line with the Shards."""
        rediscover_at = 0.0
        with self._view.notifying(asyncio.Event()) as changed:
            while True:
                wanted = self._sync_with_shards()
                missing = wanted - self._kinds.keys() - self._unknown.keys()
                if time.monotonic() >= rediscover_at:
                    # A CRD may have been installed since the last try, or may have dropped a version.
                    missing |= wanted & self.unreadable.keys()
                    rediscover_at = time.monotonic() + 2 * self._view.timing.retry
                if missing:
                    await each(missing, self._discover)
                    self._sync_with_shards()
                await wait(changed, 2 * self._view.timing.retry)

    async def _discover(self, kind: GroupKind) -> None:
        try:
            self._kinds[kind] = await self._view.client.discovery.preferred(kind)
            self._unknown.pop(kind, None)
        except ShardctlError as error:
            if self._unknown.get(kind) != str(error):
                self._cache_group.log.warning("cannot find a kind, will retry", kind=str(kind), error=str(error))
                self._unknown[kind] = str(error)
                self._health_changed()

    def _sync_with_shards(self) -> set[GroupKind]:
        wanted = self._wanted = self._view.kinds(self.operator)
        before, self.shards = self.shards, dict(self._view.shards.of(self.operator))
        if reassigned := before != self.shards:
            self._index = ShardIndex(self.shards.values())
        queries = {kind: query_for(self._kinds[kind], self.shards.values()) for kind in wanted & self._kinds.keys()}
        for kind in [kind for kind, cache in self._caches.items() if cache.query != queries.get(kind)]:
            # Start a new cache. The old one may hold only metadata, and would not list those objects again in full.
            self._caches.pop(kind).cover(NOWHERE)
        for kind in queries.keys() - self._caches.keys():
            self._caches[kind] = Cache(self._cache_group, "objects", queries[kind], self._changed)
            self._caches[kind].cover(EVERYWHERE)
        for kind in self._unknown.keys() - wanted:
            del self._unknown[kind]
        if reassigned:
            for cache in self._caches.values():
                for obj in cache.store:
                    self._add(obj, self._remove(obj))
            self._health_changed()
        return wanted

    def _changed(self, change: Change) -> None:
        earlier = self._remove(change.old) if change.old else None
        if change.new:
            self._add(change.new, earlier, change.old.meta.labels.get(self.keys.claim) if change.old else None)
        if may_reassign(change.old, change.new, self._index):
            self._reassign_followers({obj.meta.uid for obj in (change.old, change.new) if obj})
            self.revision += 1
        elif change.old and _reported_facts(change.old) != _reported_facts(change.obj):
            self.revision += 1

    def _reassign_followers(self, seen: set[str]) -> None:
        uids = list(seen)
        while uids:
            for uid, obj in list(self._controlled.get(uids.pop(), {}).items()):
                if uid not in seen:
                    seen.add(uid)
                    uids.append(uid)
                    self._add(obj, self._remove(obj))

    def _health_changed(self) -> None:
        self.revision += 1
        self._on_work()

    def _add(self, obj: StoredObject, earlier: UnsettledObject | None, last_claim: str | None = None) -> None:
        claim, verdict = obj.meta.labels.get(self.keys.claim), self.judge(obj)
        if ref := controller_of(obj):
            self._controlled.setdefault(ref.uid, {})[obj.meta.uid] = obj
        correct = (
            claim == str(verdict.assigned) if verdict.assigned else claim is None and verdict.unmanaged is not None
        )
        if claim is not None:
            self.counts[claim] += 1
        if correct and not verdict.overlap and not obj.meta.deletion_timestamp:
            return
        if earlier and earlier.claim == claim:
            since, stripped = earlier.since, earlier.stripped
        else:
            since, unreleased = time.monotonic(), claim is None and not has_release_marker(obj, self.keys)
            stripped = unreleased and (last_claim != str(verdict.assigned) if last_claim else is_edited(obj))
        entry = self.unsettled[obj.meta.uid] = UnsettledObject(obj, claim, verdict, since, stripped)
        if claim is None and verdict.assigned:
            self.unclaimed.setdefault(verdict.assigned, {})[obj.meta.uid] = entry
        elif claim is not None and not correct:
            self.stale.setdefault(claim, {})[obj.meta.uid] = entry
        self._on_work()

    def _remove(self, obj: StoredObject) -> UnsettledObject | None:
        if (claim := obj.meta.labels.get(self.keys.claim)) is not None:
            self.counts[claim] -= 1
            if not self.counts[claim]:
                del self.counts[claim]
        if ref := controller_of(obj):
            _discard(self._controlled, ref.uid, obj.meta.uid)
        if entry := self.unsettled.pop(obj.meta.uid, None):
            _discard(self.stale, entry.claim, obj.meta.uid)
            _discard(self.unclaimed, entry.verdict.assigned, obj.meta.uid)
        return entry


def _reported_facts(obj: StoredObject) -> object:
    """What an object's problems depend on, besides what decides its assignment."""
    return obj.meta.deletion_timestamp, obj.meta.finalizers, obj.too_deep


def _discard(groups: dict[K, dict[str, V]], key: K | None, uid: str) -> None:
    if key is not None and key in groups:
        groups[key].pop(uid, None)
        if not groups[key]:
            del groups[key]
