"""End the work on an object that is leaving, or on all of a partition's, until nothing of it can land."""

import asyncio
import contextlib
import time
from weakref import WeakKeyDictionary

from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import Reason, Trigger
from shardctl.instance.workload import HeldPartition, Workload
from shardctl.model.assign import assign
from shardctl.model.phases import Event, Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import each

# What tidying up and the last answers get after a drain that took all its time. By default it fits a pod's 30 s.
_CLOSING_SECONDS = 5.0
_AT_WORK = (Phase.SERVING, Phase.STOPPING, Phase.DROPPED)


class Stopper:
    def __init__(self, partition: HeldPartition, workload: Workload) -> None:
        self._partition = partition
        self._workload = workload
        self._owned = partition.owned
        self._tasks: dict[OwnedObject, asyncio.Task[None]] = {}
        self._markers: WeakKeyDictionary[OwnedObject, str] = WeakKeyDictionary()
        self._closing = False  # all that is left is being stopped together
        self.draining = False

    def begin(self, owned: OwnedObject, trigger: Trigger) -> None:
        """The object comes back to the gate when it is `STOPPED`."""
        self._owned.advance(owned, Event.DUE_ELSEWHERE)
        self._start(owned, trigger)

    def drop(self, owned: OwnedObject, trigger: Trigger) -> None:
        """The object is no longer ours, so its work is not waited for, but cancelled."""
        if earlier := self._tasks.get(owned):
            earlier.cancel()
        self._start(owned, trigger)

    def recall(self, owned: OwnedObject, trigger: Trigger) -> None:
        """Serve a stopped object again, as it is due here after all."""
        self._owned.advance(owned, Event.DUE_HERE)
        self._workload.serve(owned, trigger, None)

    def marker(self, owned: OwnedObject) -> str:
        return self._markers.get(owned, CHILDREN_UNKNOWN)

    async def drain(self) -> None:
        """Stop all work, and release nothing. When it returns, the Lease's `writes` say whether one can still land."""
        self.draining = True
        patience = self._partition.state.settings.drain_timeout
        deadline = time.monotonic() + patience
        for owned in self._owned:
            self._owned.advance(owned, Event.DUE_ELSEWHERE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for owned in self._owned:
                    if owned.phase is Phase.STOPPING:
                        await self._workload.finish(owned)
                if self._tasks:
                    await asyncio.wait(self._tasks.values())
        self._closing = True
        if leaving := list(self._tasks.values()):
            for task in leaving:
                task.cancel()
            await asyncio.wait(leaving)
        deadline = max(deadline, time.monotonic() + _CLOSING_SECONDS)
        await self.stop_all(Reason.LEASE_GIVEN_UP, deadline)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                await self._partition.lease.writes.answered()
                if time.monotonic() + self._partition.lease.writes.in_doubt < deadline:
                    await self._partition.lease.writes.settled()

    async def stop_all(self, why: Reason, deadline: float) -> None:
        async def stop(owned: OwnedObject) -> None:
            await self._workload.stop(owned, Trigger.of(owned.slot, why), deadline)
            self._owned.advance(owned, Event.WORK_ENDED)

        self.draining = self._closing = True
        at_work = [owned for owned in self._owned if owned.phase in _AT_WORK]
        await each(at_work, stop, at_once=len(at_work))

    def _start(self, owned: OwnedObject, trigger: Trigger) -> None:
        if not self._closing:
            task = self._partition.cache_group.tasks.create_task(self._stop(owned, trigger, self._tasks.get(owned)))
            self._tasks[owned] = task
            task.add_done_callback(lambda _: self._tasks.get(owned) is task and self._tasks.pop(owned))

    async def _stop(self, owned: OwnedObject, trigger: Trigger, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        if owned.phase is Phase.STOPPING:
            await self._workload.finish(owned)
            await owned.restored()
            if not self.draining and assign(owned.obj, self._partition.state.shards) == self._partition.me:
                self.recall(owned, trigger)
                return
        self._markers[owned] = await self._workload.stop(owned, trigger, None) or CHILDREN_UNKNOWN
        self._owned.advance(owned, Event.WORK_ENDED)
        await owned.writes.settled()
        await owned.restored()
        self._owned.advance(owned, Event.WRITES_SETTLED)
        self._partition.reconsider(owned.slot, trigger)
