"""Reads of the cluster that are limited to the shard's namespaces."""

from collections.abc import Awaitable, Generator, Iterable

from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.kube.store import Store
from shardctl.model.errors import BadInput, OutOfScope
from shardctl.model.fields import FieldSelector
from shardctl.model.namespaces import EVERYWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.sdk.read_methods import GetRequest, ListRequest, ReadMethods
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.runtime import Runtime


class _NothingToAwait:
    """What `wake` returns, so that it may be awaited like the other methods of a `Reader`."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Reader(ReadMethods):
    """Reads the cluster within the shard's scope. The lifespan hook gets one, and a `Context` has the same methods.

    A read in a namespace that the shard does not cover raises `OutOfScope`. Kinds that are not primary can also be read
    in each `--read-namespace`, and those under `reads` in the operator's own namespace.

    Attributes:
        shard: The name of the shard that this instance serves.
        home: The operator's own namespace: that of its ServiceAccount, or else of the kubeconfig's context.
    """

    def __init__(self, runtime: Runtime, redactor: SecretRedactor) -> None:
        super().__init__(runtime.instance.client.limited)
        self.redactor = redactor
        self._runtime = runtime
        self._instance = runtime.instance
        self._reads = runtime.reads
        self.shard = runtime.instance.shard_name
        self.home = self._client.namespace

    def wake(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Awaitable[None]:
        """Trigger a reconcile of a primary object. This does nothing if another instance serves the object.

        It may be called from any thread, and need not be awaited.
        """
        self._runtime.wake(api_version, kind, name, namespace or self._own_namespace())
        return _NothingToAwait()

    async def _get(self, request: GetRequest) -> Json | None:
        kind = request.kind
        key = self._resolve_namespace(kind, request.namespace, reading=True), request.name
        self._record_read(kind, *key)
        if request.subresource is not None:
            return await self._client.subresource("get", kind, key, request.subresource, missing_ok=True)
        for cache in self._caches(kind):
            if (found := cache.store.get(key)) and not self._client.deletions.may_be_deleted(found):
                return self.redactor.read(found)
        # The caches hold only the objects that match their selectors, so a miss does not mean that none exists.
        found = await self._client.get(kind, key)
        return self.redactor.read(found) if found else None

    async def _list(self, request: ListRequest) -> list[Json]:
        query, kind, namespace = request.query, request.query.kind, request.namespace
        within = None if namespace is None else self._resolve_namespace(kind, namespace, reading=True) or None
        self._record_read(kind, within, query.fields)
        namespaces = (
            SomeNamespaces.of(within) if within else self._instance.namespaces() | self._reads.read_namespaces(kind)
        )
        found = self._from_a_watch(query, namespaces if kind.namespaced else EVERYWHERE) if request.cached else None
        if found is None:
            found = await request.send(self._client, namespaces)
        return [self.redactor.read(obj) for obj in sorted(found, key=lambda obj: obj.key)]

    def _from_a_watch(self, query: Query, namespaces: Namespaces) -> list[StoredObject] | None:
        """The result from a cache that has every object which the query can match. None if there is no such cache."""
        for cache in self._caches(query.kind):
            watched = cache.query
            selects_all = set(watched.fields.terms) <= set(query.fields.terms) and query.labels.implies(watched.labels)
            if selects_all and all(cache.synced(target or "") for target in namespaces.targets):
                found = list(filter(query.matches, _candidates(cache.store, query.fields, namespaces)))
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
        readable = namespace in self._reads.read_namespaces(kind) or (
            namespace == self.home and self._reads.readable_in_operator_namespace(kind)
        )
        if namespace == own or namespace in scope or (reading and readable):
            return namespace
        remedy = "Add the namespace to the Shard."
        if namespace in self._instance.settings.read_namespaces:
            remedy = "In a --read-namespace only kinds that are not primary can be read, and nothing written."
        elif namespace == self.home:
            remedy = "In the operator's namespace only the kinds under `reads` can be read, and nothing written."
        raise OutOfScope(
            f"Cannot {'read' if reading else 'write'} {kind.name} in namespace {namespace}: "
            f"the shard {self.shard} covers {scope}. {remedy}"
        )

    def _own_namespace(self) -> str:
        return ""

    def _caches(self, kind: Kind) -> Iterable[Cache]:
        return self._reads.of(kind)

    def _record_read(self, kind: Kind, namespace: str | None, wanted: str | FieldSelector) -> None:
        """A `Context` records its reads, so that a change triggers a reconcile. A plain `Reader` has no object."""


def _candidates(store: Store, fields: FieldSelector, namespaces: Namespaces) -> list[StoredObject]:
    """The objects in the namespaces. If a field must have some value, only those that have it, from an index."""
    if indexed := [store.with_field(term.path, term.value) for term in fields.terms if term.equal]:
        return [obj for obj in min(indexed, key=len) if obj.meta.namespace in namespaces]
    return [obj for target in namespaces.targets for obj in (store.within(target) if target else store)]
