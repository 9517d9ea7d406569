"""Compete to lead, and while leading look after every operator."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from shardctl.coordinator.census import Census
from shardctl.coordinator.external import Externals
from shardctl.coordinator.namespaces import resolve_namespaces
from shardctl.coordinator.rbac_finalizer import RightsKeeper
from shardctl.coordinator.repair import Repair
from shardctl.coordinator.report import Reporter
from shardctl.coordinator.view import View
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import LeaseLost
from shardctl.model.lease import CARETAKER, COORDINATOR_LEASE, Timing
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.shard import SHARD, Partition
from shardctl.ownership.leases import Leases, lease_query, new_identity, open_leases, require_lease_rights
from shardctl.ownership.shards import require_installed
from shardctl.tasks import TaskMap, background, wait
from shardctl.telemetry import metrics
from shardctl.telemetry.logs import log


@contextlib.asynccontextmanager
async def coordinate(client: Client, timing: Timing, *, keep_rights: bool = True) -> AsyncIterator[None]:
    """Lead or stand by while the block runs. Leaving it frees every Lease."""
    await require_installed(client)
    await client.exists(Query(SHARD))
    await require_lease_rights(client, COORDINATOR_LEASE)
    await client.exists(lease_query(None), SYSTEM_NAMESPACE)
    async with open_leases(client, new_identity(CARETAKER), timing) as leases, background() as tasks:
        log.info("started", identity=leases.identity)
        # A standby watches too, so that it knows how long each holder has been silent when its turn comes.
        watched = leases.follow(CacheGroup(client, tasks, log))
        tasks.create_task(_compete(client, leases, watched, keep_rights))
        yield


async def _compete(client: Client, leases: Leases, watched: Cache, keep_rights: bool) -> None:
    leading = metrics.leader.labels(COORDINATOR_LEASE)
    while True:
        held_lease = await leases.acquire(COORDINATOR_LEASE, {}, ask=False, in_use=False)
        log.info("leading")
        try:
            with leading.track_inprogress(), leases.only_under(held_lease.check):
                async with held_lease.lasting() as tasks:
                    await _lead(View(client, tasks, leases, watched, held_lease), tasks, keep_rights)
        except LeaseLost:
            log.warning("no longer leading")
        finally:
            if held_lease.good:
                await leases.give_up(held_lease)


async def _lead(view: View, tasks: asyncio.TaskGroup, keep_rights: bool) -> None:
    with view.waking(asyncio.Event()) as changed:
        while not view.current:
            await wait(changed, view.timing.retry)
        tasks.create_task(resolve_namespaces(view))
        if keep_rights:
            tasks.create_task(RightsKeeper(view, tasks).run())
        operators = TaskMap(tasks, partial(_look_after, view), changed)
        while True:
            operators.keep_only(view.operators())
            await wait(changed, None)


async def _look_after(view: View, operator: str) -> None:
    changed = asyncio.Event()
    async with background() as tasks:
        census = Census(view, tasks, operator, changed.set)
        repair, externals = Repair(view, census), Externals(view, census)
        tasks.create_task(census.run())
        tasks.create_task(Reporter(view, census).run())
        sweeps, clears = TaskMap(tasks, repair.sweep, changed), TaskMap(tasks, repair.clear, changed)
        holds = TaskMap(tasks, externals.hold, changed)
        while True:
            await wait(changed, None)
            if not census.taken:
                continue
            external = externals.partitions
            holds.keep_only({partition for partition in external if partition not in sweeps})
            externals.review()
            for claim in census.stale:
                if (partition := Partition.parse(claim)) is None:
                    clears.start([claim])
                elif partition not in external and partition not in holds:
                    sweeps.start([partition])
