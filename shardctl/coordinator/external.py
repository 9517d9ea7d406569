"""Hold the Lease and write the claims for an operator that is not built on shardctl."""

import asyncio
import contextlib
import time

from shardctl.coordinator.object_index import ObjectIndex, UnsettledObject
from shardctl.coordinator.view import ClusterView
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import lease_name
from shardctl.model.shard import Partition
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import shard_annotations
from shardctl.ownership.owners import Owners
from shardctl.tasks import wait
from shardctl.telemetry.logs import log


class ExternalShards:
    def __init__(self, view: ClusterView, index: ObjectIndex) -> None:
        self._view = view
        self._index = index
        self._changes: dict[Partition, asyncio.Event] = {}

    @property
    def partitions(self) -> set[Partition]:
        external = (shard for shard in self._index.shards.values() if shard.drain_seconds is not None)
        return {partition for shard in external for partition in shard.all_partitions}

    def recheck(self) -> None:
        """Make every held partition check its objects again."""
        for event in self._changes.values():
            event.set()

    async def hold(self, partition: Partition) -> None:
        """Take the partition's Lease, and keep its claims correct for as long as the Lease is held."""
        leases, name = self._view.leases, lease_name(self._index.operator, partition)
        if partition not in self.partitions:
            return
        annotations = shard_annotations(self._index.shards[partition.shard])
        held_lease = await leases.acquire(name, annotations, ask=True, in_use=str(partition) in self._index.counts)
        # The coordinator claims in every namespace, so it leaves no watch scope on the Lease for the next holder.
        held_lease.trusted = None
        log.info("lease taken for an external shard", lease=name)
        changed = self._changes[partition] = asyncio.Event()
        try:
            with contextlib.suppress(LeaseLost):
                async with held_lease.lasting():
                    while True:
                        again = await self._reconcile_claims(partition, held_lease)
                        await wait(changed, self._view.timing.retry if again else None)
        finally:
            del self._changes[partition]
            await leases.leave(held_lease)

    async def _reconcile_claims(self, partition: Partition, held_lease: HeldLease) -> bool:
        """Make one pass over the partition's objects, and return True if a write failed or has to wait."""
        index, again = self._index, False
        shard = index.shards.get(partition.shard)
        if shard is None or shard.drain_seconds is None:
            return False
        held_lease.annotate(shard_annotations(shard))
        # A follower is drained before its owner, and claimed after it.
        stale = sorted(index.stale.get(str(partition), {}).values(), key=lambda entry: -entry.verdict.depth)
        unclaimed = sorted(index.unclaimed.get(partition, {}).values(), key=lambda entry: entry.verdict.depth)
        for entry in [*stale, *unclaimed]:
            if entry.stripped and time.monotonic() < entry.since + self._view.timing.duration:
                again = True
            elif index.unsettled.get(entry.obj.meta.uid) is entry:  # a changed object gets another pass
                try:
                    if await self._owners_agree(entry, partition):
                        await self._write(entry, partition, shard.drain_seconds, held_lease)
                    else:
                        again = True
                except ApiError as error:
                    log.warning("cannot write a claim, will retry", object=str(entry.obj), error=str(error))
                    again = True
        return again

    async def _owners_agree(self, entry: UnsettledObject, partition: Partition) -> bool:
        """Read the object's owners again, as the watch on their kind may lag behind the watch on the object's."""
        verdict = await Owners(self._view.client).judge(entry.obj, list(self._index.shards.values()))
        if entry.claim is None and verdict.follows:
            return verdict.assigned == partition and verdict.follows.meta.labels.get(self._index.keys.claim) == str(
                partition
            )
        return verdict.assigned == entry.verdict.assigned

    async def _write(
        self, entry: UnsettledObject, partition: Partition, drain_seconds: int, held_lease: HeldLease
    ) -> None:
        client, keys = self._view.client, self._index.keys
        if entry.claim is None:
            # No finalizer is added, because the external operator has its own.
            if await claims.claim(client, entry.obj, keys, partition, held_lease.writes):
                log.info("object claimed", object=str(entry.obj), partition=str(partition))
        elif await claims.start_draining(client, entry.obj, keys, drain_seconds, held_lease.writes):
            log.info("object draining", object=str(entry.obj), partition=str(partition), seconds=drain_seconds)
