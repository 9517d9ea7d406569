"""End the work on an object that is leaving, or on a whole partition, and wait until no write is in doubt."""

import asyncio
import contextlib
import time

from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Reason, Trigger
from shardctl.instance.workload import Workload
from shardctl.model.assign import assign
from shardctl.model.phases import Event, Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import each

# The time for handover hooks and the last responses after a drain has timed out. By default it fits a pod's 30 s.
_CLOSING_SECONDS = 5.0
_AT_WORK = (Phase.SERVING, Phase.STOPPING, Phase.DROPPED)


class Stopper:
    def __init__(self, partition: HeldPartition, workload: Workload) -> None:
        self._partition = partition
        self._workload = workload
        self._owned = partition.owned
        self._closing = False  # all that is left is being stopped together

    def begin(self, owned: OwnedObject, trigger: Trigger) -> None:
        """The object comes back to the claim controller when it is `STOPPED`."""
        self._owned.advance(owned, Event.ASSIGNED_ELSEWHERE)
        self._start(owned, trigger)

    def drop(self, owned: OwnedObject, trigger: Trigger) -> None:
        """The object is no longer ours, so its work is not waited for, but cancelled."""
        if owned.stopping:
            owned.stopping.cancel()
        self._start(owned, trigger)

    def recall(self, owned: OwnedObject, trigger: Trigger) -> None:
        """Serve a stopped object again, as it is assigned here after all."""
        self._owned.advance(owned, Event.ASSIGNED_HERE)
        self._workload.serve(owned, trigger, None)

    async def drain(self) -> None:
        """Stop all work, and release nothing. Afterwards the Lease's `writes` say whether any is still in doubt."""
        self._partition.draining = True
        patience = self._partition.instance.settings.drain_timeout
        deadline = time.monotonic() + patience
        for owned in self._owned:
            self._owned.advance(owned, Event.ASSIGNED_ELSEWHERE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for owned in self._owned:
                    if owned.phase is Phase.STOPPING:
                        await self._workload.finish(owned)
                if leaving := self._stopping_tasks():
                    await asyncio.wait(leaving)
        self._closing = True
        if leaving := self._stopping_tasks():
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

    async def stop_all(self, reason: Reason, deadline: float) -> None:
        async def stop(owned: OwnedObject) -> None:
            await self._workload.stop(owned, Trigger.of(owned.key, reason), deadline)
            self._owned.advance(owned, Event.WORK_ENDED)

        self._partition.draining = self._closing = True
        at_work = [owned for owned in self._owned if owned.phase in _AT_WORK]
        await each(at_work, stop, at_once=len(at_work))

    def _stopping_tasks(self) -> list[asyncio.Task[None]]:
        return [owned.stopping for owned in self._owned if owned.stopping]

    def _start(self, owned: OwnedObject, trigger: Trigger) -> None:
        def clear(task: asyncio.Task[None]) -> None:
            if owned.stopping is task:
                owned.stopping = None

        if not self._closing:
            owned.stopping = self._partition.tasks.create_task(self._stop(owned, trigger, owned.stopping))
            owned.stopping.add_done_callback(clear)

    async def _stop(self, owned: OwnedObject, trigger: Trigger, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        if owned.phase is Phase.STOPPING:
            await self._workload.finish(owned)
            await owned.restored()
            if (
                not self._partition.draining
                and assign(owned.obj, self._partition.instance.shards) == self._partition.me
            ):
                self.recall(owned, trigger)
                return
        owned.marker = await self._workload.stop(owned, trigger, None) or CHILDREN_UNKNOWN
        self._owned.advance(owned, Event.WORK_ENDED)
        await owned.writes.settled()
        await owned.restored()
        self._owned.advance(owned, Event.WRITES_SETTLED)
        self._partition.reconsider(owned.key, trigger)
