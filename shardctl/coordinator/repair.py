"""Remove the stale claims that no live instance will remove. A claim is stale if its object is assigned elsewhere."""

import asyncio
import time
from functools import partial

from shardctl.coordinator.object_index import ObjectIndex, UnsettledObject
from shardctl.coordinator.view import ClusterView
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import KINDS, LEASE, Lease, Timing, lease_name
from shardctl.model.names import DRAINING, SYSTEM_NAMESPACE
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition, drain_seconds
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import shard_annotations
from shardctl.ownership.sweep import Sweep
from shardctl.tasks import each, wait
from shardctl.telemetry.logs import log

# No instance can take a Lease during a sweep, so a sweep that keeps failing is tried less and less often.
_LONGEST_PAUSE = 300.0
_LONGEST_PAUSE_WITHOUT_LEASE = 30.0


class Repair:
    def __init__(self, view: ClusterView, index: ObjectIndex) -> None:
        self._view = view
        self._index = index
        self._leases = view.leases
        self._log = log.bind(operator=index.operator)

    async def sweep(self, partition: Partition) -> None:
        """Return once the partition has no stale claim. Usually its own instance removes them first."""
        name, pause = lease_name(self._index.operator, partition), self._view.timing.retry
        while self._stale(partition):
            try:
                if held_lease := await self._obtain(partition, name):
                    await self._sweep(partition, held_lease)
                await self._leases.withdraw(name)  # we may have asked for the Lease while the shard was external
                pause = self._view.timing.retry
            except (ApiError, LeaseLost) as error:
                self._log.warning("cannot free objects, will retry", partition=str(partition), error=str(error))
                pause = min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def clear(self, claim: str) -> None:
        """Remove a claim that names no partition, and so has no Lease, from each object after a grace period."""
        while entries := self._index.stale.get(claim):
            pause = self._view.timing.retry
            for entry in list(entries.values()):
                left = entry.since + self._grace_period(entry) - time.monotonic()
                if left > 0:
                    pause = min(pause, left)
                    continue
                try:
                    if await claims.release(
                        self._view.client, entry.obj, self._index.keys, self._view.leadership.writes
                    ):
                        self._log.info("object freed", object=str(entry.obj), claim=claim)
                except ApiError as error:
                    self._log.warning("cannot free an object, will retry", object=str(entry.obj), error=str(error))
            await asyncio.sleep(pause)

    def _grace_period(self, entry: UnsettledObject) -> float:
        if entry.claim == DRAINING:
            return drain_seconds(entry.obj, self._index.operator)
        return self._view.timing.duration  # someone edited the claim, so the last owner needs time to notice

    def _stale(self, partition: Partition) -> dict[str, UnsettledObject]:
        shard = self._index.shards.get(partition.shard)
        external = shard is not None and shard.drain_seconds is not None and partition.number < shard.partitions
        return {} if external else self._index.stale.get(str(partition), {})

    async def _obtain(self, partition: Partition, name: str) -> HeldLease | None:
        """Wait for the partition's Lease. Return None if its stale claims have gone meanwhile.

        While a live instance holds the Lease, release the objects that are outside of what that instance watches.
        """
        # Failed releases back off without sleeping, so that the Lease is still taken as soon as it is free.
        pause, paused_until = self._view.timing.retry, 0.0
        with self._leases.notifying(asyncio.Event()) as changed:
            while stale := self._stale(partition):
                observed = self._leases.observed_leases.get(name)
                annotations = {} if observed else self._lease_annotations(partition)
                if held_lease := await self._leases.try_take(name, annotations, in_use=True):
                    return held_lease
                now = time.monotonic()
                overdue = now - 2 * self._view.timing.retry
                waiting = [entry for entry in stale.values() if entry.since < overdue]
                if observed and (scope := observed.lease.watch_scope):
                    unwatched = [entry.obj for entry in waiting if not _in_scope(entry.obj, scope)]
                    if now >= paused_until:
                        freed = await each(unwatched, partial(self._release_unwatched, name), at_once=8)
                        pause = self._view.timing.retry if all(freed) else min(2 * pause, _LONGEST_PAUSE_WITHOUT_LEASE)
                        paused_until = 0.0 if all(freed) else time.monotonic() + pause
                await wait(changed, self._leases.seconds_until_check(name))
        return None

    async def _release_unwatched(self, name: str, obj: StoredObject) -> bool:
        """Remove a claim outside the holder's watch scope, without taking the Lease. Return False on failure.

        The Lease is read after the object. If the holder adds the object's namespace to its scope after that, it
        lists the object and claims it again before it reconciles, which makes this write fail with a conflict.
        The write must be sent within a renew deadline of reading the Lease, so that it cannot be persisted after
        a newer scope has been on the Lease for a whole duration, when the holder trusts its claims there.
        """
        client, read = self._view.client, time.monotonic()
        try:
            stored = await client.get(LEASE, (SYSTEM_NAMESPACE, name))
            lease = Lease.of(stored) if stored else None
            if lease is None or lease.watch_scope is None or _in_scope(obj, lease.watch_scope):
                return True

            def in_time() -> None:
                self._view.leadership.check()
                if time.monotonic() >= read + min(Timing(lease.duration).deadline, self._view.timing.deadline):
                    raise LeaseLost(f"The Lease {name} was read too long ago.")

            if await claims.release(client, obj, self._index.keys, self._view.leadership.writes.part(in_time)):
                self._log.info("object freed", object=str(obj), lease=name)
        except (ApiError, LeaseLost) as error:
            self._log.warning("cannot free an object, will retry", object=str(obj), error=str(error))
            return False
        return True

    def _lease_annotations(self, partition: Partition) -> dict[str, str | None]:
        shard = self._index.shards.get(partition.shard)
        return (
            shard_annotations(shard) if shard else {KINDS: " ".join(str(kind.group_kind) for kind in self._index.kinds)}
        )

    async def _sweep(self, partition: Partition, held_lease: HeldLease) -> None:
        operator = self._index.operator
        sweep = Sweep(self._view.client, operator, partition, lambda: list(self._view.shards.of(operator).values()))
        await sweep.run(self._leases, held_lease, self._index.kinds)
        self._log.info("swept", partition=str(partition), freed=sweep.freed, draining=len(sweep.draining))
        if sweep.errors:
            raise sweep.errors[0]


def _in_scope(obj: StoredObject, scope: WatchScope) -> bool:
    return scope.covers(obj.kind.group_kind, obj.meta.namespace)
