"""Work out at startup which Shard an instance serves, check that it can be served, and create or update it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardctl.kube.client import Client, Query
from shardctl.kube.sockets import require_room_for
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.lease import lease_name
from shardctl.model.names import MANAGED_BY
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import SHARD, HashBy, Scope, Shard
from shardctl.ownership.leases import require_lease_permissions
from shardctl.ownership.shards import read_shard, require_selectable
from shardctl.tasks import each
from shardctl.telemetry.logs import log


@dataclass(frozen=True)
class ShardRequest:
    """The Shard that the command-line flags describe. A flag that was not given is None, or missing from `tuning`."""

    name: str
    scope: Scope | None = None
    tuning: dict[str, Any] = field(default_factory=dict)  # priority, percent, partitions and hash_by
    default_hash: HashBy | None = None  # if set, a new Shard gets this hash and one that exists keeps its own


def resolve_shard(
    operator: str, kinds: dict[GroupKind, Selector], request: ShardRequest, existing: Shard | None, *, ours: bool
) -> Shard:
    """Combine the flags with the existing Shard. Only one that `shardctl run` created (`ours`) may be changed."""
    declared = Shard(operator, request.name, kinds, request.scope or Scope())
    if request.default_hash:
        declared = dataclasses.replace(declared, hash_by=existing.hash_by if existing else request.default_hash)
    if existing is None:
        if request.scope is None and not all(kinds.values()):
            raise BadInput(
                f"There is no Shard {declared.object_name}, and no scope to make one from. Give --selector, "
                "--field-selector, --namespaces or --namespace-selector, or --all to serve everything."
            )
        return _tuned(declared, request)
    if existing.drain_seconds is not None:
        raise ShardctlError(f"The Shard {existing.object_name} is external: the coordinator holds it. Choose another.")
    if existing.unmanaged:
        raise ShardctlError(f"The Shard {existing.object_name} is unmanaged: it has nothing to serve. Choose another.")
    if ours:
        if request.scope is not None:
            return _tuned(declared, request)
        if existing.scope == Scope() and any(own and not kinds.get(kind, own) for kind, own in existing.kinds.items()):
            raise BadInput(
                f"A kind has lost its own selector, so the Shard {existing.object_name} would take every object of "
                "it. Give a scope, or --all if that is what you mean."
            )
        return _tuned(dataclasses.replace(existing, kinds=kinds), request)
    differences = [
        f"its {name.replace('_by', 'By')} is {getattr(existing, name)}, not {value}"
        for name, value in request.tuning.items()
        if getattr(existing, name) != value
    ]
    if request.scope not in (None, existing.scope):
        differences.append(f"its scope is '{existing.scope}', not '{request.scope}'")
    differences += [
        f"it lacks {kind.kind}'s own selector '{own}'"
        for kind, own in kinds.items()
        if kind in existing.kinds and existing.selectors[kind] & own != existing.selectors[kind]
    ]
    if not kinds.keys() & existing.kinds.keys():
        differences.append(f"it lists none of the operator's kinds ({', '.join(map(str, kinds))})")
    if differences:
        raise ShardctlError(
            f"The Shard {existing.object_name} was made by another tool, and {'; '.join(differences)}. "
            "Change it with that tool, or leave out the flags that differ."
        )
    return existing


async def register(
    client: Client, operator: str, kinds: Mapping[Kind, Selector], request: ShardRequest, children: Sequence[Kind] = ()
) -> Namespaces:
    """Check that the shard can be served, and create or update its Shard if needed.

    Return the Shard's previous namespaces if it was updated. `children` has one kind for each watch that the workload
    adds to a partition.
    """
    await client.exists(Query(SHARD))
    selectors = {kind.group_kind: selector for kind, selector in kinds.items()}
    while True:
        obj = await client.get(SHARD, ("", f"{operator}.{request.name}"))
        existing = read_shard(obj) if obj else None
        ours = obj is not None and obj.meta.labels.get(MANAGED_BY) == "shardctl"
        shard = resolve_shard(operator, selectors, request, existing, ours=ours)
        for kind in shard.kinds.keys() - selectors.keys():
            log.warning("the Shard lists a kind that this operator does not serve", kind=str(kind))
        if not client.transport.multiplexed:
            require_room_for(_count_watches(shard, list(kinds), children))
        await _check_fields(client, shard, kinds)
        names = [lease_name(operator, partition) for partition in shard.all_partitions]
        await each(names, lambda name: require_lease_permissions(client, name))
        if existing and existing.to_manifest() == shard.to_manifest():
            return NOWHERE
        if await _write(client, shard, obj):
            log.info("shard registered", shard=shard.object_name, scope=shard.summary)
            return existing.namespaces if existing else NOWHERE


def _tuned(shard: Shard, request: ShardRequest) -> Shard:
    return dataclasses.replace(shard, **request.tuning)


def _count_watches(shard: Shard, kinds: Sequence[Kind], children: Sequence[Kind]) -> int:
    """Each partition watches its Lease, its objects and their children. All share the candidate and Shard watches."""

    def on(watched: Sequence[Kind]) -> int:
        return sum(len(shard.namespaces.targets) if kind.namespaced else 1 for kind in watched)

    unclaimed = on(kinds) * (2 if shard.scope.selector or shard.scope.fields else 1)  # candidates, and followers
    return (1 + on(kinds) + on(children)) * shard.partitions + unclaimed + 1


async def _check_fields(client: Client, shard: Shard, kinds: Iterable[Kind]) -> None:
    """Raise unless the API server supports the Shard's field selector for each kind."""
    if not shard.scope.fields:
        return
    namespace = None if shard.namespaces == EVERYWHERE else next(iter(shard.namespaces.targets), client.namespace)
    for kind in (kind for kind in kinds if kind.group_kind in shard.kinds):
        await require_selectable(client, shard, kind, namespace)


async def _write(client: Client, shard: Shard, obj: StoredObject | None) -> bool:
    """Create or update the Shard. Return False if another replica wrote it first."""
    manifest = shard.to_manifest()
    try:
        if obj is None:
            manifest["metadata"]["labels"] = {MANAGED_BY: "shardctl"}
            stored = await client.create(SHARD, manifest)
        else:
            version = {"op": "replace", "path": "/metadata/resourceVersion", "value": obj.meta.resource_version}
            stored = await client.patch(
                SHARD, obj.key, [version, {"op": "replace", "path": "/spec", "value": manifest["spec"]}]
            )
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    if read_shard(stored).hash_by != shard.hash_by:
        raise ShardctlError(
            f"The cluster's Shard CRD is too old to keep hashBy, so {shard.object_name} was stored without it. "
            "Run `shardctl install`, or upgrade the chart shardctl, and start this again."
        )
    return True
