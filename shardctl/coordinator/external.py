"""Hold the Lease and write the claims for an operator that is not built on shardctl."""

import asyncio
import contextlib
import time

from shardctl.coordinator.census import Census, Unsettled
from shardctl.coordinator.view import View
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import lease_name
from shardctl.model.shard import Partition
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import shard_notes
from shardctl.tasks import wait
from shardctl.telemetry.logs import log


class Externals:
    def __init__(self, view: View, census: Census) -> None:
        self._view = view
        self._census = census
        self._wakers: dict[Partition, asyncio.Event] = {}

    @property
    def partitions(self) -> set[Partition]:
        external = (shard for shard in self._census.shards.values() if shard.drain_seconds is not None)
        return {partition for shard in external for partition in shard.all_partitions}

    def review(self) -> None:
        for event in self._wakers.values():
            event.set()

    async def hold(self, partition: Partition) -> None:
        """Serve the partition for as long as its Lease is held."""
        leases, name = self._view.leases, lease_name(self._census.operator, partition)
        if partition not in self.partitions:
            return
        notes = shard_notes(self._census.shards[partition.shard])
        held_lease = await leases.acquire(name, notes, ask=True, in_use=str(partition) in self._census.counts)
        held_lease.trusted = None  # the coordinator claims without a reach note, so it leaves none
        log.info("lease taken for an external shard", lease=name)
        changed = self._wakers[partition] = asyncio.Event()
        try:
            with contextlib.suppress(LeaseLost):
                async with held_lease.lasting():
                    while True:
                        again = await self._round(partition, held_lease)
                        await wait(changed, self._view.timing.retry if again else None)
        finally:
            del self._wakers[partition]
            await leases.leave(held_lease)

    async def _round(self, partition: Partition, held_lease: HeldLease) -> bool:
        """Make one pass over the partition's objects, and return True if a write failed or has to wait."""
        census, again = self._census, False
        shard = census.shards.get(partition.shard)
        if shard is None or shard.drain_seconds is None:
            return False
        held_lease.note(shard_notes(shard))
        for entry in [*census.stale.get(str(partition), {}).values(), *census.unclaimed.get(partition, {}).values()]:
            if entry.stripped and time.monotonic() < entry.since + self._view.timing.duration:
                again = True
            elif census.unsettled.get(entry.obj.meta.uid) is entry:  # or it has changed, and comes round again
                try:
                    await self._write(entry, partition, shard.drain_seconds, held_lease)
                except ApiError as error:
                    log.warning("cannot write a claim, will retry", object=str(entry.obj), error=str(error))
                    again = True
        return again

    async def _write(self, entry: Unsettled, partition: Partition, drain_seconds: int, held_lease: HeldLease) -> None:
        client, marks = self._view.client, self._census.marks
        if entry.claim is None:
            # With no finalizer: the external operator brings its own.
            if await claims.claim(client, entry.obj, marks, partition, held_lease.writes):
                log.info("object claimed", object=str(entry.obj), partition=str(partition))
        elif await claims.start_draining(client, entry.obj, marks, drain_seconds, held_lease.writes):
            log.info("object draining", object=str(entry.obj), partition=str(partition), seconds=drain_seconds)
