"""The Shards in a cluster."""

from collections.abc import Callable, Iterable
from importlib.resources import files

import tenacity

from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, BadInput, ShardctlError, UnknownKind
from shardctl.model.go_yaml import from_yaml
from shardctl.model.labels import Selector
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.model.shard import SHARD, Shard
from shardctl.telemetry.logs import log


def installation() -> list[Json]:
    """What a cluster needs before any shard can run."""
    [crd] = from_yaml(files(__package__).joinpath("shard-crd.yaml").read_text(encoding="utf-8"))
    return [crd, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM_NAMESPACE}}]


async def install(client: Client) -> None:
    """Apply `installation()`, and wait until Shards are served."""
    for manifest in installation():
        await client.apply(await client.discovery.kind(manifest["apiVersion"], manifest["kind"]), manifest)
    patiently = tenacity.AsyncRetrying(wait=tenacity.wait_fixed(0.1), stop=tenacity.stop_after_delay(30), reraise=True)
    await patiently(require_installed, client)


async def require_installed(client: Client) -> None:
    try:
        await client.discovery.kind(SHARD.api_version, SHARD.name)
    except UnknownKind:
        raise ShardctlError("The Shard CRD is not installed in this cluster. Run `shardctl install`.") from None


async def require_selectable(client: Client, shard: Shard, kind: Kind, namespace: str | None) -> None:
    """Fail if the API server cannot select this kind by the shard's fields."""
    try:
        await client.exists(Query(kind, fields=shard.scope.fields, metadata_only=True), namespace)
    except ApiError as error:
        if error.status == 400:
            raise BadInput(
                f"{kind.name} cannot be selected by '{shard.scope.fields}', as the Shard {shard.object_name} asks. "
                f"{error} Use metadata.name, metadata.namespace, or a field under selectableFields in its CRD."
            ) from None
        if error.status != 403:  # a missing permission is reported by the watch that needs it
            raise


def query_for(kind: Kind, shards: Iterable[Shard], labels: Selector | None = None) -> Query:
    """A query for metadata only, unless a Shard selects this kind by a field outside the metadata."""
    needs_body = any(shard.scope.fields.needs_body for shard in shards if kind.group_kind in shard.kinds)
    return Query(kind, labels or Selector(), metadata_only=not needs_body)


def read_shard(obj: StoredObject) -> Shard:
    return Shard.from_manifest(obj.to_dict(), strict=False)


class Shards:
    """Shards by operator and name. An invalid Shard matches nothing, and `broken` has its error."""

    def __init__(self, objects: Iterable[StoredObject] = ()) -> None:
        self.by_operator: dict[str, dict[str, Shard]] = {}
        self.broken: dict[str, str] = {}
        for obj in objects:
            self.update(obj.meta.name, obj)

    @classmethod
    async def fetch(cls, client: Client) -> "Shards":
        await require_installed(client)
        return cls(await client.find(Query(SHARD)))

    def of(self, operator: str) -> dict[str, Shard]:
        return self.by_operator.get(operator, {})

    def update(self, object_name: str, obj: StoredObject | None) -> bool:
        """Store this version of a Shard, and return True if the change can move an object."""
        operator, _, name = object_name.partition(".")
        shards = self.by_operator.setdefault(operator, {})
        old = shards.pop(name, None)
        self.broken.pop(object_name, None)
        try:
            if obj:
                shards[name] = read_shard(obj)
        except BadInput as error:
            self.broken[object_name] = str(error)
        if not shards:
            del self.by_operator[operator]
        return shards.get(name) != old

    def follow(self, cache_group: CacheGroup, on_change: Callable[[str, bool], None]) -> Cache:
        """Watch the Shards. `on_change` gets the operator's name, and whether the change can move an object."""

        def changed(change: Change) -> None:
            name = change.obj.meta.name
            was_broken, already_unknown = name in self.broken, self._unknown_fields(name)
            matters = self.update(name, change.new)
            if name in self.broken and not was_broken:
                log.warning("ignoring a Shard that is not valid", shard=name, error=self.broken[name])
            if (unknown := self._unknown_fields(name)) and unknown != already_unknown:
                log.warning("ignoring unknown fields of a Shard", shard=name, fields=",".join(unknown))
            on_change(name.partition(".")[0], matters)

        cache = Cache(cache_group, "shards", Query(SHARD), changed)
        cache.cover(EVERYWHERE)
        return cache

    def _unknown_fields(self, object_name: str) -> tuple[str, ...]:
        operator, _, name = object_name.partition(".")
        shard = self.of(operator).get(name)
        return shard.unknown if shard else ()
