"""A hook's writes to subresources, such as `scale` and `eviction`."""

from typing import Protocol

from shardctl.kube.client import Client
from shardctl.kube.exchange import Guard
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json, Key, Kind
from shardctl.sdk.declaration import check_subresource

_EVICTION = {"apiVersion": "policy/v1", "kind": "Eviction"}
# The subresources that take a create, and whose they are. The manifest is of another kind, and names the object.
CREATED_IN = {"eviction": "Pod", "binding": "Pod", "token": "ServiceAccount"}


class _Place(Protocol):
    def __call__(self, kind: Kind, namespace: str | None, *, reading: bool) -> str: ...


async def create_below(client: Client, place: _Place, guard: Guard, manifest: Json, subresource: str) -> Json:
    if subresource not in CREATED_IN:
        raise BadInput(f"Nothing is created in {subresource!r}. Give one of {', '.join(CREATED_IN)}, or use ctx.patch.")
    kind, metadata = await client.discovery.kind("v1", CREATED_IN[subresource]), manifest["metadata"]
    if (manifest["kind"], subresource) == ("Pod", "eviction"):
        manifest = _EVICTION | {"metadata": {"name": metadata["name"]}}
    key = place(kind, metadata.get("namespace"), reading=False), metadata["name"]
    return await client.subresource("create", kind, key, subresource, manifest, guard) or {}


async def patch_below(
    client: Client, kind: Kind, key: Key, guard: Guard, patch: Json, subresource: str, *, dry_run: bool
) -> Json:
    name = check_subresource(subresource)
    return await client.subresource("patch", kind, key, name, patch, guard, dry_run=dry_run) or {}


async def evict(client: Client, kind: Kind, key: Key, guard: Guard, subresource: str) -> None:
    if (kind.resource, subresource) != ("pods", "eviction"):
        raise BadInput(f"A {kind.name} cannot be deleted through {subresource!r}. Only a Pod can, through 'eviction'.")
    manifest = _EVICTION | {"metadata": {"name": key[1]}}
    await client.subresource("create", kind, key, subresource, manifest, guard, missing_ok=True)
