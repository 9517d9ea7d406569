"""The caches of the kinds under `reads`, which all of an instance's partitions share."""

from collections.abc import Awaitable, Iterable

from shardctl.hooks.served import Dependents, ServedObject
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.store import Change
from shardctl.model.namespaces import Namespaces, SomeNamespaces
from shardctl.model.objects import Key, Kind, StoredObject
from shardctl.sdk.primary import PrimaryKind


class Reads:
    def __init__(self, cache_group: CacheGroup, primaries: Iterable[PrimaryKind], dependents: Dependents) -> None:
        self.home = cache_group.client.namespace
        self._dependents = dependents
        self._primary_kinds = {primary.kind.group_kind for primary in primaries}
        self._by_kind: dict[Kind, list[Cache]] = {}
        self._writers: dict[
            tuple[Kind, Key], tuple[str, ServedObject]
        ] = {}  # who wrote a version that is yet to be seen
        self.caches: list[Cache] = []
        for query in dict.fromkeys(query for primary in primaries for query in primary.reads):
            self.caches.append(Cache(cache_group, "reads", query, self._changed))
            self._by_kind.setdefault(query.kind, []).append(self.caches[-1])

    def cover(self, namespaces: Namespaces) -> None:
        for cache in self.caches:
            cache.cover(namespaces | SomeNamespaces.of(self.home) if self.at_home(cache.query.kind) else namespaces)

    def at_home(self, kind: Kind) -> bool:
        """Whether the kind can be read in the home namespace, in scope or not."""
        return kind in self._by_kind and kind.group_kind not in self._primary_kinds

    def of(self, kind: Kind) -> list[Cache]:
        return self._by_kind.get(kind, [])

    def depend(self, served: ServedObject, kind: Kind, namespace: str | None, name: str | None) -> None:
        """Wake `served` when that object changes. None stands for any."""
        if kind in self._by_kind:
            self._dependents.add(served, (kind, namespace, name))

    def through(
        self, kind: Kind, key: Key, send: Awaitable[StoredObject | None], writer: ServedObject
    ) -> Awaitable[StoredObject | None]:
        """Make a write show in these caches at once, and wake everyone who read the object but its writer."""
        if kind not in self._by_kind:
            return send
        send = self._noting(kind, key, send, writer)
        for cache in self._by_kind[kind]:
            send = cache.write(key, send, quiet=False)
        return send

    async def _noting(
        self, kind: Kind, key: Key, send: Awaitable[StoredObject | None], writer: ServedObject
    ) -> StoredObject | None:
        result = await send
        if result and any(cache.synced(key[0]) and cache.query.matches(result) for cache in self._by_kind[kind]):
            self._writers[kind, key] = result.meta.resource_version, writer
        return result

    def _changed(self, change: Change) -> None:
        obj, on = change.obj, self._dependents.on
        namespace, name = obj.key
        woken = on((obj.kind, namespace, name)) | on((obj.kind, namespace, None)) | on((obj.kind, None, None))
        version, writer = self._writers.pop((obj.kind, obj.key), ("", None))
        for served in woken:
            if served is not writer or not change.new or version != obj.meta.resource_version:
                served.wake(Trigger.of_change(change))
