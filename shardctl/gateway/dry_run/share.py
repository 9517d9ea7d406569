"""Set up the gateway's state as if it held every partition of the shard, and had claimed all that is assigned there."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace

from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.phases import Phase
from shardctl.gateway.view import ProcessStart, View
from shardctl.instance.candidates import scope_of
from shardctl.instance.instance import Instance
from shardctl.instance.partition import HeldPartition
from shardctl.instance.registration import ShardRequest, resolve_shard
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.cache import Cache
from shardctl.kube.client import Client, Query
from shardctl.kube.store import Change
from shardctl.model.errors import ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.lease import Lease, lease_name
from shardctl.model.names import MetadataKeys
from shardctl.model.namespaces import NAMESPACE, SomeNamespaces
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.phases import Event
from shardctl.model.shard import SHARD, Partition, Shard
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.shards import Shards, require_selectable


async def would_be_shards(client: Client, operator: str, kinds: list[Kind], request: ShardRequest) -> dict[str, Shard]:
    """The operator's Shards by name, as they would be with this one."""
    installed = await client.discovery.by_plural(SHARD.api_version, SHARD.plural)
    shards = (await Shards.fetch(client)).of(operator) if installed else {}
    existing = shards.get(request.name)
    own = existing.kinds if existing else {}
    selectors = {kind.group_kind: own.get(kind.group_kind, Selector()) for kind in kinds}
    shard = resolve_shard(operator, selectors, request, existing, ours=True)
    if existing:  # the older of two shards wins a tie
        shard = replace(shard, created=existing.created)
    if isinstance(shard.scope.namespaces, Selector):
        found = await client.find(Query(NAMESPACE, shard.scope.namespaces, metadata_only=True))
        shard = replace(shard, resolved=SomeNamespaces.of(*(each.meta.name for each in found)))
    for kind in kinds if shard.scope.fields else ():
        await require_selectable(client, shard, kind, next(iter(shard.namespaces.targets), client.namespace))
    return shards | {shard.name: shard}


class _UnclaimedView(View):
    def selector(self, keys: MetadataKeys) -> str:
        """Today's claims do not count, so the objects are told apart by their uids alone."""
        return ""


async def assume_share(instance: Instance, shard: Shard, *, duties: bool) -> HeldPartitions:
    start = ProcessStart((await instance.client.server_time()).timestamp())
    partitions = HeldPartitions(instance, start, lambda: None, duties=duties)
    partitions.view = _UnclaimedView(acting=True)
    for me in shard.all_partitions:
        partitions.held[me], partitions.served[me] = _assumed(instance, me), set()
    caches: dict[Kind, Cache] = {}

    def changed(change: Change) -> None:
        if partitions.phase is Phase.ACTING:
            if change.old and (change.new is None or change.new.meta.uid != change.old.meta.uid):
                _drop(partitions, change.old)
            if change.new:
                _add(partitions, change.new, caches[change.new.kind])

    await _watch(instance, shard, caches, changed)
    for obj in [obj for cache in caches.values() for obj in cache.store]:
        await instance.owners.judge(obj, instance.shards)  # reads the owners that are outside the scope
    for cache in caches.values():
        for obj in cache.store:
            _add(partitions, obj, cache)
    partitions.fill()
    partitions.phase = Phase.ACTING
    return partitions


def _assumed(instance: Instance, me: Partition) -> HeldPartition:
    """A partition whose Lease is only in memory, and never expires."""
    timing = instance.settings.timing
    lease = Lease(lease_name(instance.operator, me), "", "", instance.leases.identity, timing.duration, 0, None, {})
    return HeldPartition(instance, me, HeldLease(lease, None, math.inf, timing), instance.tasks, lambda: None)


async def _watch(
    instance: Instance, shard: Shard, caches: dict[Kind, Cache], changed: Callable[[Change], None]
) -> None:
    for kind in instance.kinds:
        caches[kind] = Cache(instance.cache_group, "share", Query(kind), changed)
        caches[kind].cover(scope_of(shard, kind))
    instance.held_caches[shard.all_partitions[0]] = list(caches.values())
    await asyncio.gather(*(cache.settle() for cache in caches.values()))
    failures = [*(text for cache in caches.values() for text in cache.refusals), *instance.cache_group.outages(0)]
    if failures:
        raise ShardctlError(f"The share cannot be worked out. {failures[0]}")


def _add(partitions: HeldPartitions, obj: StoredObject, cache: Cache) -> None:
    key, me = ObjectKey.of(obj), partitions.assigned_to(obj)
    if me and (held := partitions.held.get(me)) and not partitions.find(key):
        owned = held.owned.begin(key, cache)
        held.owned.advance(owned, Event.SEEN)
        partitions.served[me].add(owned)
        partitions.view.objects[obj.meta.uid] = key


def _drop(partitions: HeldPartitions, obj: StoredObject) -> None:
    for me, held in partitions.held.items():
        if owned := held.owned.get(ObjectKey.of(obj)):
            held.owned.missing(owned, obj)
            held.owned.advance(owned, Event.UNSEEN)
            held.owned.advance(owned, Event.WRITES_SETTLED)
            partitions.served[me].discard(owned)
    partitions.view.record_deletion(obj.meta.uid)
