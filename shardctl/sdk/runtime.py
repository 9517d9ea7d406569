"""What the hooks of a process share: the primary kinds, the caches of the kinds under `reads`, and the lifespan."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any

from shardctl.children.served_parent import ServedParent
from shardctl.instance.instance import Instance
from shardctl.instance.trigger import ObjectKey, Trigger
from shardctl.instance.watchdog import Abort, Watchdog
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.store import Change
from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.namespaces import NOWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.served import Dependents, ServedObject


class Runtime:
    def __init__(self, instance: Instance, primaries: list[PrimaryKind], abort: Abort) -> None:
        self.instance = instance
        self.primaries = {primary.kind: primary for primary in primaries}
        self.dependents: Dependents = {}
        self.reads = Reads(instance.cache_group, primaries, self.dependents, instance.settings.read_namespaces)
        self.redactor = SecretRedactor()  # knows the Secrets that the lifespan has read
        self.watchdog = Watchdog(instance.settings.timing, abort)
        self.lifespan: Any = None  # what the lifespan hook has yielded
        self.wake_handlers: set[Callable[[ObjectKey], None]] = set()  # one for each partition that this instance holds
        self.warned_of: set[Kind] = set()  # the unwatched kinds of which a reconcile has looked for a missing object
        self._kinds = {kind.group_kind: kind for kind in self.primaries}
        self._loop = asyncio.get_running_loop()

    def wake(self, api_version: str, kind: str, name: str, namespace: str) -> None:
        """Implements `Reader.wake`. Any thread may call this."""
        primary = self._kinds.get(GroupKind.of(api_version, kind))
        if primary is None:
            known = ", ".join(f"({each.api_version!r}, {each.name!r})" for each in self._kinds.values())
            raise BadInput(f"({api_version!r}, {kind!r}) has no hooks to wake. Name one of these kinds: {known}.")
        if primary.namespaced and not namespace:
            raise BadInput(f"{kind} is namespaced, and there is no namespace to default to here. Name one.")
        self._loop.call_soon_threadsafe(
            self._enqueue, ObjectKey(primary, namespace if primary.namespaced else "", name)
        )

    def _enqueue(self, key: ObjectKey) -> None:
        for enqueue in self.wake_handlers:
            enqueue(key)


class Reads:
    """The caches of the kinds under `reads`. A change in one enqueues the objects whose `reconcile` has read it."""

    def __init__(
        self,
        cache_group: CacheGroup,
        primaries: Iterable[PrimaryKind],
        dependents: Dependents,
        read_namespaces: SomeNamespaces,
    ) -> None:
        self._read_namespaces = read_namespaces
        self._operator_namespace = cache_group.client.namespace
        self._dependents = dependents
        self._primary_kinds = {primary.kind.group_kind for primary in primaries}
        self._by_kind: dict[Kind, list[Cache]] = {}
        # For each write that the watch has not shown yet: its resourceVersion, and the object whose hook sent it.
        self._writers: dict[tuple[Kind, Key], tuple[str, ServedParent]] = {}
        self._listed_by: dict[Kind, set[tuple[str, ...]]] = {}  # the sets of field paths that lists have selected on
        self.caches: list[Cache] = []
        for query in dict.fromkeys(query for primary in primaries for query in primary.reads):
            self.caches.append(Cache(cache_group, "reads", query, self._changed))
            self._by_kind.setdefault(query.kind, []).append(self.caches[-1])

    def cover(self, namespaces: Namespaces) -> None:
        for cache in self.caches:
            cache.cover(
                namespaces | self._read_namespaces | SomeNamespaces.of(self._operator_namespace)
                if self.readable_in_operator_namespace(cache.query.kind)
                else namespaces
            )

    def readable_in_operator_namespace(self, kind: Kind) -> bool:
        """Whether the kind can be read in the operator's namespace, even if the shard does not cover that namespace."""
        return kind in self._by_kind and kind.group_kind not in self._primary_kinds

    def read_namespaces(self, kind: Kind) -> SomeNamespaces:
        """The namespaces that `--read-namespace` adds for this kind."""
        return NOWHERE if kind.group_kind in self._primary_kinds else self._read_namespaces

    def of(self, kind: Kind) -> list[Cache]:
        return self._by_kind.get(kind, [])

    def depend(self, served: ServedObject, kind: Kind, namespace: str | None, wanted: str | FieldSelector) -> None:
        """Enqueue `served` when an object changes that has this name, or that has or had these fields' values.

        A namespace of None matches any.
        """
        if kind not in self._by_kind:
            return
        if isinstance(wanted, str):
            served.depend_on((kind, namespace, wanted))
            return
        values = {term.path: term.value for term in wanted.terms if term.equal}
        self._listed_by.setdefault(kind, set()).add(tuple(values))
        served.depend_on((kind, namespace, tuple(values.items())))

    def through(
        self, kind: Kind, key: Key, send: Awaitable[StoredObject | None], writer: ServedParent
    ) -> Awaitable[StoredObject | None]:
        """Wrap a write, so that these caches show it at once. It enqueues the object's readers, except the writer."""
        if kind not in self._by_kind:
            return send
        send = self._remembering_writer(kind, key, send, writer)
        for cache in self._by_kind[kind]:
            send = cache.write(key, send, quiet=False)
        return send

    async def _remembering_writer(
        self, kind: Kind, key: Key, send: Awaitable[StoredObject | None], writer: ServedParent
    ) -> StoredObject | None:
        result = await send
        if result and any(cache.synced(key[0]) and cache.query.matches(result) for cache in self._by_kind[kind]):
            self._writers[kind, key] = result.meta.resource_version, writer
        return result

    def _changed(self, change: Change) -> None:
        obj = change.obj
        namespace, name = obj.key
        topics: list[Hashable] = [(obj.kind, namespace, name)]
        for paths in self._listed_by.get(obj.kind, ()):
            for each in filter(None, (change.old, change.new)):
                values = tuple((path, each.field(path)) for path in paths)
                topics += [(obj.kind, namespace, values), (obj.kind, None, values)]
        readers = {served for topic in topics for served in self._dependents.get(topic, ())}
        version, writer = self._writers.pop((obj.kind, obj.key), ("", None))
        for served in readers:
            if served is not writer or not change.new or version != obj.meta.resource_version:
                served.enqueue(Trigger.of_change(change))
