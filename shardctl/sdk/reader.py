"""Reads of the cluster that are limited to the shard's namespaces."""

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
    """What `wake` returns, so that it may be awaited like the other methods of a `Reader`."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Reader:
    """Reads the cluster within the shard's scope. The lifespan hook gets one, and a `Context` has the same methods.

    A read in a namespace that the shard does not cover raises `OutOfScope`. Kinds under `reads` can also be read in the
    operator's own namespace, unless they are primary kinds.

    Attributes:
        shard: The name of the shard that this instance serves.
        home: The operator's own namespace: that of its ServiceAccount, or else of the kubeconfig's context.
    """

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
        """Return an object, or its `subresource`, as a dict. Return None if the object does not exist.

        The object comes from a cache if one has it, and otherwise from the API server.
        """
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._resolve_namespace(resolved, namespace, reading=True), name
        self._record_read(resolved, *key)
        if subresource is not None:
            return await self._client.subresource("get", resolved, key, check_subresource(subresource), missing_ok=True)
        for cache in self._caches(resolved):
            if (found := cache.store.get(key)) and not self._client.deletions.may_be_deleted(found):
                return self.redactor.read(found)
        # The caches hold only the objects that match their selectors, so a miss does not mean that none exists.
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
        """List the objects in one namespace, or by default in all of the shard's namespaces.

        `labels` is a label selector, as a string or a dict. The list comes from the API server, unless `cached` is set
        and a watch covers the whole query.
        """
        resolved = await self._client.discovery.kind(api_version, kind)
        within = None if namespace is None else self._resolve_namespace(resolved, namespace, reading=True) or None
        self._record_read(resolved, within, None)
        query = Query(resolved, Selector.coerce(labels))
        namespaces = SomeNamespaces.of(within) if within else self._instance.namespaces()
        found = self._from_a_watch(query, namespaces if resolved.namespaced else EVERYWHERE) if cached else None
        return [
            self.redactor.read(obj) for obj in (await self._client.find(query, namespaces) if found is None else found)
        ]

    async def served_version(self, api_version: str, kind: str) -> str | None:
        """Return this apiVersion if the cluster serves the kind at it, or else the best version of its group that does.

        Return None if the cluster does not serve the kind at all.
        """
        found = await self._client.discovery.serving(api_version, kind)
        return found.api_version if found else None

    def wake(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Awaitable[None]:
        """Trigger a reconcile of a primary object. This does nothing if another instance serves the object.

        It may be called from any thread, and need not be awaited.
        """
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

    def _resolve_namespace(self, kind: Kind, namespace: str | None, *, reading: bool) -> str:
        """Return the namespace that a call applies to, or "" for a cluster-scoped kind. Raises `OutOfScope`."""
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
            remedy = "In the operator's namespace only the kinds under `reads` can be read, and nothing written."
        raise OutOfScope(
            f"Cannot {'read' if reading else 'write'} {kind.name} in namespace {namespace}: "
            f"the shard {self.shard} covers {scope}. {remedy}"
        )

    def _own_namespace(self) -> str:
        return ""

    def _caches(self, kind: Kind) -> Iterable[Cache]:
        return self._reads.of(kind)

    def _record_read(self, kind: Kind, namespace: str | None, name: str | None) -> None:
        """A `Context` records its reads, so that a change triggers a reconcile. A plain `Reader` has no object."""
