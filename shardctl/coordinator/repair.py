"""Remove the claims that no longer hold, where no live holder does."""

import asyncio
import time
from functools import partial

from shardctl.coordinator.census import Census, Unsettled
from shardctl.coordinator.view import View
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import KINDS, LEASE, Lease, Timing, lease_name
from shardctl.model.names import DRAINING, SYSTEM_NAMESPACE
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition, drain_seconds
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership import claims
from shardctl.ownership.caretaker import Sweep
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import shard_notes
from shardctl.tasks import each, wait
from shardctl.telemetry.logs import log

# Taking a Lease may stop a healthy instance, so a sweep that keeps failing is tried less and less often.
_LONGEST_PAUSE = 300.0
_LONGEST_PAUSE_UNLEASED = 30.0


class Repair:
    def __init__(self, view: View, census: Census) -> None:
        self._view = view
        self._census = census
        self._leases = view.leases
        self._log = log.bind(operator=census.operator)

    async def sweep(self, partition: Partition) -> None:
        """Return once the partition has no stale claim. Most often its own holder removes them."""
        name, pause = lease_name(self._census.operator, partition), self._view.timing.retry
        while self._stale(partition):
            try:
                if held_lease := await self._obtain(partition, name):
                    await self._sweep(partition, held_lease)
                await self._leases.withdraw(name)
                pause = self._view.timing.retry
            except (ApiError, LeaseLost) as error:
                self._log.warning("cannot free objects, will retry", partition=str(partition), error=str(error))
                pause = min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def clear(self, claim: str) -> None:
        """Remove a claim that names no partition, and so has no Lease, from each object once its time is up."""
        while entries := self._census.stale.get(claim):
            pause = self._view.timing.retry
            for entry in list(entries.values()):
                left = entry.since + self._wait_for(entry) - time.monotonic()
                if left > 0:
                    pause = min(pause, left)
                    continue
                try:
                    if await claims.release(
                        self._view.client, entry.obj, self._census.marks, self._view.leadership.writes
                    ):
                        self._log.info("object freed", object=str(entry.obj), claim=claim)
                except ApiError as error:
                    self._log.warning("cannot free an object, will retry", object=str(entry.obj), error=str(error))
            await asyncio.sleep(pause)

    def _wait_for(self, entry: Unsettled) -> float:
        if entry.claim == DRAINING:
            return drain_seconds(entry.obj, self._census.operator)
        return self._view.timing.duration  # written by hand, so the last owner needs time to notice

    def _stale(self, partition: Partition) -> dict[str, Unsettled]:
        shard = self._census.shards.get(partition.shard)
        external = shard is not None and shard.drain_seconds is not None and partition.number < shard.partitions
        return {} if external else self._census.stale.get(str(partition), {})

    async def _obtain(self, partition: Partition, name: str) -> HeldLease | None:
        """Wait for the partition's Lease. Return None if its stale claims have gone meanwhile."""
        pause, paused_until = self._view.timing.retry, 0.0  # of the releases that take no Lease, which hold up no other

        with self._leases.waking(asyncio.Event()) as changed:
            while stale := self._stale(partition):
                sighting = self._leases.sightings.get(name)
                notes = {} if sighting else self._notes(partition)
                if held_lease := await self._leases.try_take(name, notes, in_use=True):
                    return held_lease
                now = time.monotonic()
                overdue = now - 2 * self._view.timing.retry
                waiting = [entry for entry in stale.values() if entry.since < overdue]
                if sighting and (reach := sighting.lease.reach):
                    unreached = [entry.obj for entry in waiting if not _within(entry.obj, reach)]
                    if now >= paused_until:
                        freed = await each(unreached, partial(self._free_unreached, name), at_once=8)
                        pause = self._view.timing.retry if all(freed) else min(2 * pause, _LONGEST_PAUSE_UNLEASED)
                        paused_until = 0.0 if all(freed) else time.monotonic() + pause
                await wait(changed, self._leases.patience(name))
        return None

    async def _free_unreached(self, name: str, obj: StoredObject) -> bool:
        """Remove a claim where the holder is not at work, with no Lease. Return False if that has failed.

        The Lease is read after the object. A holder that notes its namespace later finds it by a list, and claims it
        anew before it starts, which outdates this write. The reading is good for as long as a renewal would be, so
        that the write cannot land once a later note has stood for a whole duration.
        """
        client, read = self._view.client, time.monotonic()
        try:
            stored = await client.get(LEASE, (SYSTEM_NAMESPACE, name))
            lease = Lease.of(stored) if stored else None
            if lease is None or lease.reach is None or _within(obj, lease.reach):
                return True

            def in_time() -> None:
                self._view.leadership.check()
                if time.monotonic() >= read + min(Timing(lease.duration).deadline, self._view.timing.deadline):
                    raise LeaseLost(f"The Lease {name} was read too long ago.")

            if await claims.release(client, obj, self._census.marks, self._view.leadership.writes.part(in_time)):
                self._log.info("object freed", object=str(obj), lease=name)
        except (ApiError, LeaseLost) as error:
            self._log.warning("cannot free an object, will retry", object=str(obj), error=str(error))
            return False
        return True

    def _notes(self, partition: Partition) -> dict[str, str | None]:
        shard = self._census.shards.get(partition.shard)
        return shard_notes(shard) if shard else {KINDS: " ".join(str(kind.group_kind) for kind in self._census.kinds)}

    async def _sweep(self, partition: Partition, held_lease: HeldLease) -> None:
        operator = self._census.operator
        sweep = Sweep(self._view.client, operator, partition, lambda: list(self._view.shards.of(operator).values()))
        await sweep.run(self._leases, held_lease, self._census.kinds)
        self._log.info("swept", partition=str(partition), freed=sweep.freed, draining=len(sweep.draining))
        if sweep.errors:
            raise sweep.errors[0]


def _within(obj: StoredObject, reach: WatchScope) -> bool:
    return reach.covers(obj.kind.group_kind, obj.meta.namespace)
