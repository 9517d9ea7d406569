"""Requests that create a subresource: evictions, bindings and ServiceAccount tokens."""

from collections.abc import Callable

from shardctl.kube.client import Client
from shardctl.kube.exchange import Guard
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json, Key, Kind

_EVICTION = {"apiVersion": "policy/v1", "kind": "Eviction"}
# The subresources that accept a create, and the kind that each belongs to.
CREATED_IN = {"eviction": "Pod", "binding": "Pod", "token": "ServiceAccount"}


async def create_subresource(
    client: Client, namespace_of: Callable[[Kind, str | None], str], guard: Guard, manifest: Json, subresource: str
) -> Json:
    if subresource not in CREATED_IN:
        raise BadInput(
            f"Cannot create the subresource {subresource!r}. Give one of {', '.join(CREATED_IN)}, or use ctx.patch."
        )
    kind, metadata = await client.discovery.kind("v1", CREATED_IN[subresource]), manifest["metadata"]
    if (manifest["kind"], subresource) == ("Pod", "eviction"):
        manifest = _EVICTION | {"metadata": {"name": metadata["name"]}}
    key = namespace_of(kind, metadata.get("namespace")), metadata["name"]
    return await client.subresource("create", kind, key, subresource, manifest, guard) or {}


async def evict(client: Client, kind: Kind, key: Key, guard: Guard, subresource: str) -> None:
    if (kind.resource, subresource) != ("pods", "eviction"):
        raise BadInput(f"A {kind.name} cannot be deleted through {subresource!r}. Only a Pod can, through 'eviction'.")
    manifest = _EVICTION | {"metadata": {"name": key[1]}}
    await client.subresource("create", kind, key, subresource, manifest, guard, missing_ok=True)
