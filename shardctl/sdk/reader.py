"""Reads that keep to the shard's scope."""

from collections.abc import Awaitable, Generator, Iterable, Mapping, Sequence
from typing import Any

from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.model.errors import BadInput, OutOfScope
from shardctl.model.labels import Selector
from shardctl.model.namespaces import EVERYWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.sdk.declaration import check_subresource
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.runtime import Runtime


class _NothingToAwait:
    """What `wake` returns. A reader's other methods are awaited, so `wake` may be too."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Reader:
    """`get`, `list` and `wake`, for the lifespan's background jobs. A hook's `Context` has them too."""

    def __init__(self, runtime: Runtime, redactor: SecretRedactor) -> None:
        self.redactor = redactor
        self._runtime = runtime
        self._instance = runtime.instance
        self._client = runtime.instance.client
        self._reads = runtime.reads
        self.shard = runtime.instance.shard_name
        self.home = self._client.namespace

    async def get(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> Json | None:
        """The object or one of its subresources, or None if it does not exist."""
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._place(resolved, namespace, reading=True), name
        self._record_read(resolved, *key)
        if subresource is not None:
            return await self._client.subresource("get", resolved, key, check_subresource(subresource), missing_ok=True)
        for cache in self._caches(resolved):
            if (found := cache.store.get(key)) and not self._client.deletions.may_be_deleted(found):
                return self.redactor.read(found)
        # A filtered cache cannot prove that something is absent.
        found = await self._client.get(resolved, key)
        return self.redactor.read(found) if found else None

    async def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        labels: str | Mapping[str, Any] | None = None,
        *,
        cached: bool = False,
    ) -> list[Json]:
        """The objects in one namespace, or in all of the scope's. It is live, unless `cached` and a watch covers it."""
        resolved = await self._client.discovery.kind(api_version, kind)
        within = None if namespace is None else self._place(resolved, namespace, reading=True) or None
        self._record_read(resolved, within, None)
        query = Query(resolved, Selector.coerce(labels))
        namespaces = SomeNamespaces.of(within) if within else self._instance.namespaces()
        found = self._from_a_watch(query, namespaces if resolved.namespaced else EVERYWHERE) if cached else None
        return [
            self.redactor.read(obj) for obj in (await self._client.find(query, namespaces) if found is None else found)
        ]

    async def served_version(self, api_version: str, kind: str) -> str | None:
        """This apiVersion if it serves the kind now, or else the best of its group. None if the kind has gone."""
        found = await self._client.discovery.serving(api_version, kind)
        return found.api_version if found else None

    def wake(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Awaitable[None]:
        """Have an object reconciled, if this instance serves it. Any thread may call it, and it need not be awaited."""
        self._runtime.wake(api_version, kind, name, namespace or self._own_namespace())
        return _NothingToAwait()

    def _from_a_watch(self, query: Query, namespaces: Namespaces) -> Sequence[StoredObject] | None:
        targets = namespaces.targets
        for cache in self._caches(query.kind):
            selects_all = not cache.query.fields and query.labels.implies(cache.query.labels)
            if selects_all and all(cache.synced(target or "") for target in targets):
                stored = (obj for it in targets for obj in (cache.store.within(it) if it else cache.store))
                found = sorted(filter(query.matches, stored), key=lambda obj: obj.key)
                if not any(map(self._client.deletions.may_be_deleted, found)):
                    return found
        return None

    def _place(self, kind: Kind, namespace: str | None, *, reading: bool) -> str:
        """The namespace that a call is about, if it is allowed there."""
        if not kind.namespaced:
            return ""
        own = self._own_namespace()
        namespace = namespace or own
        if not namespace:
            raise BadInput(f"{kind.name} is namespaced, and there is no namespace to default to here. Name one.")
        scope = self._instance.namespaces()
        readable = namespace == self.home and self._reads.readable_in_operator_namespace(kind)
        if namespace == own or namespace in scope or (reading and readable):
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

    def _record_read(self, kind: Kind, namespace: str | None, name: str | None) -> None:
        """A background job has no object to enqueue when what it has read changes."""
