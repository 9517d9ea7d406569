"""A process that serves one shard: it competes for the partitions' Leases, and runs those that it gets."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial

from shardctl.cache.cache import Cache, CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.lease import lease_name, lease_to_ask_for
from shardctl.model.names import marks
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.shard import Partition, Shard
from shardctl.ownership.leases import Leases, new_identity, open_leases, shard_notes
from shardctl.ownership.shards import require_installed
from shardctl.runtime.operator import Operator, check_complete
from shardctl.runtime.partition import PartitionRun
from shardctl.runtime.primary import Primary
from shardctl.runtime.reader import Reader
from shardctl.runtime.registration import ShardRequest, register
from shardctl.runtime.shared import Settings, Shared
from shardctl.tasks import background, wait
from shardctl.telemetry.logs import log


@contextlib.asynccontextmanager
async def serve_shard(
    client: Client, operator: Operator, request: ShardRequest, settings: Settings
) -> AsyncIterator[None]:
    """Serve while the block runs. Leaving it drains the partitions and frees their Leases."""
    check_complete(operator)
    for preflight in operator.preflight_hooks:
        preflight()
    await require_installed(client)
    primaries = [await Primary.resolve(client, each, marks(operator.name)) for each in operator.resources]
    former = await register(client, operator, primaries, request)
    async with open_leases(client, new_identity(), settings.timing) as leases, background() as tasks:
        instance = _Instance(client, tasks, leases, operator.name, request.name, primaries, settings)
        shared = await instance.prepare()
        async with contextlib.AsyncExitStack() as stack:
            if operator.lifespan_hook:
                reader = Reader(client, shared.reads, request.name, shared.namespaces)
                shared.state = await stack.enter_async_context(
                    contextlib.asynccontextmanager(operator.lifespan_hook)(reader)
                )
            scope = shared.shard.summary if shared.shard else "<none>"
            log.info("started", operator=operator.name, shard=request.name, scope=scope, identity=leases.identity)
            async with background() as competing:
                competing.create_task(instance.compete(former))
                yield
            await instance.stop()


class _Instance:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        leases: Leases,
        operator: str,
        shard: str,
        primaries: list[Primary],
        settings: Settings,
    ) -> None:
        self._watches = CacheGroup(client, tasks, log, self._review)
        self._shared = Shared(self._watches, operator, shard, primaries, settings)
        self._leases = leases
        self._changed = asyncio.Event()
        self._followed: dict[Partition, Cache] = {}
        self._runs: dict[Partition, tuple[PartitionRun, asyncio.Task[None]]] = {}

    async def prepare(self) -> Shared:
        shards = self._shared.all_shards.follow(self._watches, self._shards_changed)
        while not shards.synced(""):
            await wait(self._changed, None)
        self._shared.cover()
        for cache in self._shared.caches:
            await cache.settle()
        return self._shared

    async def compete(self, former: Namespaces) -> None:
        leases = self._leases
        with leases.waking(self._changed):
            while True:
                shard = self._shared.shard
                partitions = shard.all_partitions if shard else []
                self._follow(partitions)
                for partition in partitions:
                    if shard and partition not in self._runs:
                        await self._try(shard, partition, former)
                former = NOWHERE if self._runs else former
                await self._balance(partitions)
                others = [leases.patience(self._name(each)) for each in partitions if each not in self._runs]
                await wait(self._changed, min(others, default=None))

    async def stop(self) -> None:
        for run, _ in self._runs.values():
            run.stop("the instance is stopping")
        draining = [task for _, task in self._runs.values()]
        try:
            async with asyncio.timeout(self._leases.timing.retry):
                for partition in self._followed:
                    await self._leases.withdraw(self._name(partition))
        except (ApiError, TimeoutError) as error:
            log.warning("cannot withdraw an ask for a lease", error=str(error) or "timed out")
        await asyncio.gather(*draining)

    def _name(self, partition: Partition) -> str:
        return lease_name(self._shared.operator, partition)

    def _follow(self, partitions: list[Partition]) -> None:
        for partition in self._followed.keys() - {*partitions, *self._runs}:
            self._followed.pop(partition).cover(NOWHERE)
        for partition in partitions:
            if partition not in self._followed:
                self._followed[partition] = self._leases.follow(self._watches, self._name(partition))

    async def _try(self, shard: Shard, partition: Partition, former: Namespaces) -> None:
        name = self._name(partition)
        try:
            held_lease = await self._leases.try_take(name, shard_notes(shard), partial(self._in_use, shard, partition))
        except ApiError as error:
            log.warning("cannot take the lease, will retry", lease=name, error=str(error))
            return
        if held_lease:
            run = PartitionRun(self._shared, self._leases, partition, held_lease)
            task = self._watches.tasks.create_task(run.serve(former))
            self._runs[partition] = run, task
            task.add_done_callback(lambda _: self._ended(partition))

    def _ended(self, partition: Partition) -> None:
        del self._runs[partition]
        self._changed.set()

    async def _in_use(self, shard: Shard, partition: Partition) -> bool:
        """Whether any object carries the claim of a partition whose Lease is missing."""
        claimed = Selector.equal(self._shared.marks.claim, str(partition))
        for kind in (primary.kind for primary in self._shared.primaries if primary.kind.group_kind in shard.kinds):
            for target in shard.namespaces.targets if kind.namespaced else [None]:
                try:
                    if await self._shared.client.exists(Query(kind, claimed, metadata_only=True), target):
                        return True
                except ApiError as error:
                    if error.status != 403:  # we can do no work where we may not look
                        raise
        return False

    async def _balance(self, partitions: list[Partition]) -> None:
        sightings = [self._leases.sightings.get(self._name(partition)) for partition in partitions]
        held = [sighting.lease for sighting in sightings if sighting and sighting.held(time.monotonic())]
        if len(held) == len(partitions) and (lease := lease_to_ask_for(self._leases.identity, held)):
            try:
                await self._leases.ask(lease)
            except ApiError as error:
                log.warning("cannot ask for the lease, will retry", lease=lease.name, error=str(error))

    def _shards_changed(self, operator: str, matters: bool) -> None:
        if operator == self._shared.operator and matters:
            if self._shared.shard is None and self._followed:
                log.warning("the Shard is gone, so this instance serves nothing", shard=self._shared.shard_name)
            self._shared.cover()
            self._review(reassign=True)

    def _review(self, *, reassign: bool = False) -> None:
        self._changed.set()
        for run, _ in self._runs.values():
            run.review(reassign=reassign)
