"""Leader election among the coordinator's replicas, and the tasks that the leader runs for each operator."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from shardctl.coordinator.external import ExternalShards
from shardctl.coordinator.object_index import ObjectIndex
from shardctl.coordinator.rbac_finalizer import RbacFinalizer
from shardctl.coordinator.repair import Repair
from shardctl.coordinator.report import Reporter
from shardctl.coordinator.view import ClusterView
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import LeaseLost
from shardctl.model.lease import COORDINATOR_LEASE, NON_INSTANCE_PREFIX, Timing
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.shard import SHARD, Partition
from shardctl.ownership.leases import Leases, lease_query, new_identity, open_leases, require_lease_permissions
from shardctl.ownership.shards import require_installed
from shardctl.tasks import TaskMap, background, wait
from shardctl.telemetry import metrics
from shardctl.telemetry.logs import log


@contextlib.asynccontextmanager
async def coordinate(client: Client, timing: Timing, *, keep_rights: bool = True) -> AsyncIterator[None]:
    """Lead or stand by while the block runs. Leaving the block frees every Lease."""
    await require_installed(client)
    await client.exists(Query(SHARD))
    await require_lease_permissions(client, COORDINATOR_LEASE)
    await client.exists(lease_query(None), SYSTEM_NAMESPACE)
    async with open_leases(client, new_identity(NON_INSTANCE_PREFIX), timing) as leases, background() as tasks:
        log.info("started", identity=leases.identity)
        # A standby watches too, so that as a new leader it already knows how long ago each Lease was renewed.
        lease_cache = leases.follow(CacheGroup(client, tasks, log))
        tasks.create_task(_compete(client, leases, lease_cache, keep_rights))
        yield


async def _compete(client: Client, leases: Leases, lease_cache: Cache, keep_rights: bool) -> None:
    leading = metrics.leader.labels(COORDINATOR_LEASE)
    while True:
        held_lease = await leases.acquire(COORDINATOR_LEASE, {}, ask=False, in_use=False)
        log.info("leading")
        try:
            with leading.track_inprogress(), leases.only_under(held_lease.check):
                async with held_lease.lasting() as tasks:
                    await _lead(ClusterView(client, tasks, leases, lease_cache, held_lease), tasks, keep_rights)
        except LeaseLost:
            log.warning("no longer leading")
        finally:
            if held_lease.good:
                await leases.give_up(held_lease)


async def _lead(view: ClusterView, tasks: asyncio.TaskGroup, keep_rights: bool) -> None:
    with view.notifying(asyncio.Event()) as changed:
        while not view.current:
            await wait(changed, view.timing.retry)
        tasks.create_task(view.publish_namespaces())
        if keep_rights:
            tasks.create_task(RbacFinalizer(view, tasks).run())
        operators = TaskMap(tasks, partial(_coordinate_operator, view), changed)
        while True:
            operators.keep_only(view.operators())
            await wait(changed, None)


async def _coordinate_operator(view: ClusterView, operator: str) -> None:
    changed = asyncio.Event()
    async with background() as tasks:
        index = ObjectIndex(view, tasks, operator, changed.set)
        repair, externals = Repair(view, index), ExternalShards(view, index)
        tasks.create_task(index.run())
        tasks.create_task(Reporter(view, index).run())
        sweeps, clears = TaskMap(tasks, repair.sweep, changed), TaskMap(tasks, repair.clear, changed)
        holds = TaskMap(tasks, externals.hold, changed)
        while True:
            await wait(changed, None)
            if not index.ready:
                continue
            external = externals.partitions
            holds.keep_only({partition for partition in external if partition not in sweeps})
            externals.recheck()
            for claim in index.stale:
                if (partition := Partition.parse(claim)) is None:
                    clears.start([claim])
                elif partition not in external and partition not in holds:
                    sweeps.start([partition])
