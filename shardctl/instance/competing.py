"""Compete with the other replicas for the Leases of the shard's partitions, and run the partitions that are won."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial

from shardctl.instance.caches import coverage, watch_scope_of
from shardctl.instance.candidates import scope_of
from shardctl.instance.instance import Instance
from shardctl.instance.partition_runner import PartitionRunner
from shardctl.instance.workload import OpenWorkload, Strategy
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError
from shardctl.model.lease import WATCH_SCOPE, lease_name
from shardctl.model.namespaces import NOWHERE
from shardctl.model.objects import Kind
from shardctl.model.shard import Partition, Shard
from shardctl.ownership.leases import shard_annotations
from shardctl.tasks import background, each, wait
from shardctl.telemetry.logs import log


@contextlib.asynccontextmanager
async def competing(
    instance: Instance, open_workload: OpenWorkload, strategy: Strategy | None = None
) -> AsyncIterator[None]:
    """Compete for Leases while the block runs. Leaving the block drains the partitions and gives up their Leases."""
    scope, identity = instance.shard.summary if instance.shard else "<none>", instance.leases.identity
    log.info("started", operator=instance.operator, shard=instance.shard_name, scope=scope, identity=identity)
    competitor = _Competitor(instance, open_workload, strategy or Strategy(instance.leases))
    async with background() as tasks:
        tasks.create_task(competitor.run())
        yield
    await competitor.stop()


class _Competitor:
    def __init__(self, instance: Instance, open_workload: OpenWorkload, strategy: Strategy) -> None:
        self._instance = instance
        self._leases = instance.leases
        self._open_workload = open_workload
        self._strategy = strategy
        self._former = instance.former_namespaces
        self._changed = asyncio.Event()
        self._followed: dict[Partition, Cache] = {}
        self._runs: dict[Partition, tuple[PartitionRunner, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        leases = self._leases
        with leases.notifying(self._changed), self._instance.reviews.including(self._changed):
            while True:
                shard = self._instance.shard
                partitions = shard.all_partitions if shard else []
                self._follow(partitions)
                if shard:  # take the Leases together, so that the partitions can share their initial lists
                    free = {self._name(partition): partition for partition in partitions if partition not in self._runs}
                    listed = all(cache.tried for cache in self._followed.values())
                    chosen = self._strategy.to_take(list(free), listed=listed)
                    await each([free[name] for name in chosen], partial(self._try_take, shard))
                self._former = NOWHERE if self._runs else self._former
                await self._balance(partitions)
                others = [partition for partition in partitions if partition not in self._runs]
                await wait(
                    self._changed,
                    min((leases.seconds_until_check(self._name(other)) for other in others), default=None),
                )

    async def stop(self) -> None:
        for run, _ in self._runs.values():
            run.stop("the instance is stopping")
        draining = [task for _, task in self._runs.values()]
        try:
            async with asyncio.timeout(self._leases.timing.retry):
                for partition in self._followed:
                    await self._leases.withdraw(self._name(partition))
        except (ApiError, TimeoutError) as error:
            log.warning("cannot withdraw the request for a lease", error=str(error) or "timed out")
        if draining:
            await asyncio.wait(draining)

    def _name(self, partition: Partition) -> str:
        return lease_name(self._instance.operator, partition)

    def _follow(self, partitions: list[Partition]) -> None:
        """Watch the Leases of these partitions, and of those that are still running here."""
        for partition in self._followed.keys() - {*partitions, *self._runs}:
            self._followed.pop(partition).cover(NOWHERE)
        for partition in partitions:
            if partition not in self._followed:
                self._followed[partition] = self._leases.follow(self._instance.cache_group, self._name(partition))
        self._instance.follows_leases = bool(self._followed)

    async def _try_take(self, shard: Shard, partition: Partition) -> None:
        name, scope = self._name(partition), watch_scope_of(coverage(shard, self._instance.kinds, (), self._former))
        annotations = {**shard_annotations(shard), **self._strategy.annotations, WATCH_SCOPE: scope.annotation}
        try:
            held_lease = await self._leases.try_take(name, annotations, partial(self._in_use, shard, partition))
        except ApiError as error:
            log.warning("cannot take the lease, will retry", lease=name, error=str(error))
            return
        if held_lease:
            run = PartitionRunner(self._instance, partition, held_lease, self._strategy, scope)
            task = self._instance.tasks.create_task(run.serve(self._open_workload, self._former))
            self._runs[partition] = run, task
            task.add_done_callback(lambda _: self._ended(partition))

    def _ended(self, partition: Partition) -> None:
        del self._runs[partition]
        self._changed.set()

    async def _in_use(self, shard: Shard, partition: Partition) -> bool:
        """Whether any object may carry the claim of a partition whose Lease is missing.

        If so, the Lease was deleted, and its last holder may still be working.
        """

        async def has_claims(place: tuple[Kind, str | None]) -> bool:
            claimed = Query(place[0], metadata_only=True).of_part(self._instance.keys.claim, str(partition))
            try:
                async with asyncio.timeout(self._leases.timing.deadline / 2):
                    found, _ = await self._instance.client.snapshot(claimed, place[1])
                    return bool(found)
            except TimeoutError:
                return True
            except ApiError as error:
                return error.status not in (403, 404)  # we could not serve objects that we cannot list

        places = [(kind, target) for kind in self._instance.kinds for target in scope_of(shard, kind).targets]
        return any(await each(places, has_claims))

    async def _balance(self, partitions: list[Partition]) -> None:
        """Ask other replicas for Leases, but only while every one of the shard's Leases has a live holder."""
        observed = [self._leases.observed_leases.get(self._name(partition)) for partition in partitions]
        held = [seen.lease for seen in observed if seen and seen.held(time.monotonic())]
        for lease in self._strategy.to_ask_for(held) if held and len(held) == len(partitions) else ():
            try:
                await self._leases.ask(lease)
            except ApiError as error:
                log.warning("cannot ask for the lease, will retry", lease=lease.name, error=str(error))
