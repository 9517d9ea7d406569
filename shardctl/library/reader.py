"""Reads that keep to the shard's scope."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shardctl.cache.cache import Cache
from shardctl.kube.client import Client, Query
from shardctl.library.reads import Reads
from shardctl.library.witness import Witness
from shardctl.model.errors import BadInput, OutOfScope
from shardctl.model.labels import Selector
from shardctl.model.namespaces import Namespaces, SomeNamespaces
from shardctl.model.objects import Json, Kind


class Reader:
    """`get` and `list`, for the lifespan's background jobs. A hook's `Context` has them too."""

    def __init__(
        self, client: Client, reads: Reads, shard: str, scope: Callable[[], Namespaces], witness: Witness
    ) -> None:
        self.witness = witness
        self._client = client
        self._reads = reads
        self._scope = scope
        self.shard = shard
        self.home = reads.home

    async def get(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Json | None:
        """The object, or None if it does not exist."""
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._place(resolved, namespace, reading=True), name
        self._note_read(resolved, *key)
        for cache in self._caches(resolved):
            if (found := cache.store.get(key)) and not self._client.deletions.cast_doubt_on(found):
                return self.witness.read(found)
        # A filtered cache cannot prove that something is absent.
        found = await self._client.get(resolved, key)
        return self.witness.read(found) if found else None

    async def list(
        self, api_version: str, kind: str, namespace: str | None = None, labels: str | Mapping[str, Any] | None = None
    ) -> list[Json]:
        """The objects in one namespace, or in all of the scope's, read live."""
        resolved = await self._client.discovery.kind(api_version, kind)
        within = None if namespace is None else self._place(resolved, namespace, reading=True) or None
        self._note_read(resolved, within, None)
        query = Query(resolved, Selector.coerce(labels))
        found = await self._client.find(query, SomeNamespaces.of(within) if within else self._scope())
        return [self.witness.read(obj) for obj in found]

    def _place(self, kind: Kind, namespace: str | None, *, reading: bool) -> str:
        """The namespace that a call is about, if it is allowed there."""
        if not kind.namespaced:
            return ""
        own = self._own_namespace()
        namespace = namespace or own
        if not namespace:
            raise BadInput(f"{kind.name} is namespaced, and there is no namespace to default to here. Name one.")
        scope = self._scope()
        if namespace == own or namespace in scope or (reading and namespace == self.home and self._reads.at_home(kind)):
            return namespace
        remedy = "Add the namespace to the Shard."
        if namespace == self.home:
            remedy = "In the home namespace only the kinds under `reads` can be read, and nothing can be written."
        raise OutOfScope(
            f"Cannot {'read' if reading else 'write'} {kind.name} in namespace {namespace}: "
            f"the shard {self.shard} covers {scope}. {remedy}"
        )

    def _own_namespace(self) -> str:
        return ""

    def _caches(self, kind: Kind) -> Iterable[Cache]:
        return self._reads.of(kind)

    def _note_read(self, kind: Kind, namespace: str | None, name: str | None) -> None:
        """A background job has nothing to be woken."""
