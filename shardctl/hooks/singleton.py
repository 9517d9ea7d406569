"""Which object of a singleton kind counts, among all of them, whichever shard owns them."""

from collections.abc import Iterable

from shardctl.hooks.served import Dependents, ServedObject
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.namespaces import EVERYWHERE, Namespaces
from shardctl.model.objects import StoredObject
from shardctl.sdk.primary import PrimaryKind


def seniority(obj: StoredObject) -> tuple[str, str, str]:
    return obj.meta.creation_timestamp or "", obj.meta.name, obj.meta.namespace


class Singleton:
    def __init__(self, cache_group: CacheGroup, primary: PrimaryKind, dependents: Dependents) -> None:
        self.cache = Cache(cache_group, "singleton", Query(primary.kind, metadata_only=True), self._changed)
        self._client = cache_group.client
        self._resource = primary.resource
        self._dependents = dependents

    def cover(self, namespaces: Namespaces) -> None:
        self.cache.cover(EVERYWHERE if self._resource.singleton == "cluster" else namespaces)

    async def winner(self, served: ServedObject, *, trusted: bool) -> StoredObject:
        """A cache that lags could crown two, so a new winner is confirmed by a live list unless `trusted`."""
        obj = served.obj
        domain = self._domain(obj)
        self._dependents.add(served, (self, domain))
        winner = self._oldest(self._cached(domain), obj)
        if not self.cache.synced(obj.meta.namespace) or (winner.meta.uid == obj.meta.uid and not trusted):
            rivals, _ = await self._client.snapshot(self.cache.query, domain)
            winner = self._oldest(rivals, obj)
        return winner

    def _domain(self, obj: StoredObject) -> str | None:
        return obj.meta.namespace if self._resource.singleton == "namespace" else None

    def _cached(self, domain: str | None) -> Iterable[StoredObject]:
        return self.cache.store if domain is None else self.cache.store.within(domain)

    def _oldest(self, rivals: Iterable[StoredObject], obj: StoredObject) -> StoredObject:
        # One with the wrong name can never be served, so it must not keep the right one out.
        eligible = (rival for rival in rivals if self._resource.required_name in (None, rival.meta.name))
        return min([obj, *eligible], key=seniority)

    def _changed(self, change: Change) -> None:
        obj, domain = change.obj, self._domain(change.obj)
        waiting = self._dependents.on((self, domain))
        if waiting and not (change.old and change.new) and self._oldest(self._cached(domain), obj) is obj:
            for served in waiting:
                served.wake(Trigger.of_change(change))
