"""A process that serves one shard: it competes for the partitions' Leases, and runs those that it gets."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial

from shardctl.instance.caches import coverage, reach_of
from shardctl.instance.candidates import scope_of
from shardctl.instance.partition import PartitionRun
from shardctl.instance.registration import ShardRequest, register
from shardctl.instance.state import InstanceState, Settings
from shardctl.instance.strategy import Strategy
from shardctl.instance.workload import OpenWorkload
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.lease import REACH, lease_name
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.objects import Kind
from shardctl.model.shard import Partition, Shard
from shardctl.ownership.leases import Leases, new_identity, open_leases, shard_notes
from shardctl.tasks import background, each, wait
from shardctl.telemetry.logs import log


@contextlib.asynccontextmanager
async def open_instance(
    client: Client,
    operator: str,
    kinds: Mapping[Kind, Selector],
    request: ShardRequest,
    settings: Settings,
    children: Sequence[Kind] = (),
) -> AsyncIterator["Instance"]:
    """Register the Shard and follow it. `kinds` are the primary ones, each with its own selector."""
    former = await register(client, operator, kinds, request, children)
    async with open_leases(client, new_identity(), settings.timing) as leases, background() as tasks:
        instance = Instance(client, tasks, leases, operator, request.name, list(kinds), settings, former)
        await instance.follow_shards()
        yield instance


class Instance:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        leases: Leases,
        operator: str,
        shard: str,
        kinds: list[Kind],
        settings: Settings,
        former: Namespaces,
    ) -> None:
        self.state = InstanceState(CacheGroup(client, tasks, log, self.review), operator, shard, kinds, settings)
        self.leases = leases
        self.on_change: Callable[[], None] = lambda: None  # of a Shard, or of the health of a process's watch
        self._former = former
        self._strategy = Strategy(leases)
        self._changed = asyncio.Event()
        self._followed: dict[Partition, Cache] = {}
        self._runs: dict[Partition, tuple[PartitionRun, asyncio.Task[None]]] = {}

    async def follow_shards(self) -> None:
        shards = self.state.all_shards.follow(self.state.cache_group, self._shards_changed)
        while not shards.synced(""):
            await wait(self._changed, None)

    @contextlib.asynccontextmanager
    async def competing(self, open_workload: OpenWorkload, strategy: Strategy | None = None) -> AsyncIterator[None]:
        """Serve while the block runs. Leaving it drains the partitions and frees their Leases."""
        state, self._strategy = self.state, strategy or self._strategy
        scope = state.shard.summary if state.shard else "<none>"
        log.info("started", operator=state.operator, shard=state.shard_name, scope=scope, identity=self.leases.identity)
        async with background() as tasks:
            tasks.create_task(self._compete(open_workload))
            yield
        await self._stop()

    async def _compete(self, open_workload: OpenWorkload) -> None:
        leases = self.leases
        with leases.waking(self._changed):
            while True:
                shard = self.state.shard
                partitions = shard.all_partitions if shard else []
                self._follow(partitions)
                if shard:  # all at once, so that their lists can go together
                    free = {self._name(partition): partition for partition in partitions if partition not in self._runs}
                    listed = all(cache.tried for cache in self._followed.values())
                    chosen = self._strategy.to_take(list(free), listed=listed)
                    await each([free[name] for name in chosen], partial(self._try, shard, open_workload))
                self._former = NOWHERE if self._runs else self._former
                await self._balance(partitions)
                others = [partition for partition in partitions if partition not in self._runs]
                await wait(self._changed, min((leases.patience(self._name(other)) for other in others), default=None))

    async def _stop(self) -> None:
        for run, _ in self._runs.values():
            run.stop("the instance is stopping")
        draining = [task for _, task in self._runs.values()]
        try:
            async with asyncio.timeout(self.leases.timing.retry):
                for partition in self._followed:
                    await self.leases.withdraw(self._name(partition))
        except (ApiError, TimeoutError) as error:
            log.warning("cannot withdraw an ask for a lease", error=str(error) or "timed out")
        if draining:
            await asyncio.wait(draining)

    def _name(self, partition: Partition) -> str:
        return lease_name(self.state.operator, partition)

    def _follow(self, partitions: list[Partition]) -> None:
        for partition in self._followed.keys() - {*partitions, *self._runs}:
            self._followed.pop(partition).cover(NOWHERE)
        for partition in partitions:
            if partition not in self._followed:
                self._followed[partition] = self.leases.follow(self.state.cache_group, self._name(partition))

    async def _try(self, shard: Shard, open_workload: OpenWorkload, partition: Partition) -> None:
        name, reach = self._name(partition), reach_of(coverage(shard, self.state.kinds, (), self._former))
        notes = {**shard_notes(shard), **self._strategy.annotations, REACH: reach.note}
        try:
            held_lease = await self.leases.try_take(name, notes, partial(self._in_use, shard, partition))
        except ApiError as error:
            log.warning("cannot take the lease, will retry", lease=name, error=str(error))
            return
        if held_lease:
            run = PartitionRun(self.state, self.leases, partition, held_lease, open_workload, self._strategy)
            task = self.state.cache_group.tasks.create_task(run.serve(reach, self._former))
            self._runs[partition] = run, task
            task.add_done_callback(lambda _: self._ended(partition))

    def _ended(self, partition: Partition) -> None:
        del self._runs[partition]
        self._changed.set()

    async def _in_use(self, shard: Shard, partition: Partition) -> bool:
        """Whether any object may carry the claim of a partition whose Lease is missing."""

        async def look(place: tuple[Kind, str | None]) -> bool:
            claimed = Query(place[0], metadata_only=True).of_part(self.state.marks.claim, str(partition))
            try:
                async with asyncio.timeout(self.leases.timing.deadline / 2):
                    found, _ = await self.state.client.snapshot(claimed, place[1])
                    return bool(found)
            except TimeoutError:
                return True
            except ApiError as error:
                return error.status not in (403, 404)  # we can do no work where we may not look

        places = [(kind, target) for kind in self.state.kinds for target in scope_of(shard, kind).targets]
        return any(await each(places, look))

    async def _balance(self, partitions: list[Partition]) -> None:
        sightings = [self.leases.sightings.get(self._name(partition)) for partition in partitions]
        held = [sighting.lease for sighting in sightings if sighting and sighting.held(time.monotonic())]
        for lease in self._strategy.to_ask_for(held) if held and len(held) == len(partitions) else ():
            try:
                await self.leases.ask(lease)
            except ApiError as error:
                log.warning("cannot ask for the lease, will retry", lease=lease.name, error=str(error))

    def _shards_changed(self, operator: str, matters: bool) -> None:
        if operator == self.state.operator and matters:
            if self.state.shard is None and self._followed:
                log.warning("the Shard is gone, so this instance serves nothing", shard=self.state.shard_name)
            self.review(reassign=True)

    def review(self, *, reassign: bool = False) -> None:
        self._changed.set()
        self.on_change()
        for run, _ in self._runs.values():
            run.review(reassign=reassign)
