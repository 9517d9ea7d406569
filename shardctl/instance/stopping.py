"""Stop the work on a leaving object or on a whole partition, and wait until none of its writes can be persisted."""

import asyncio
import contextlib
import time

from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Reason, Trigger
from shardctl.instance.workload import Workload
from shardctl.model.phases import Event, Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import each

# The least time that handover hooks and pending writes get at the end of a drain. With the default --drain-timeout, the
# whole drain still fits in a pod's default grace period of 30 s.
_CLOSING_SECONDS = 5.0
_AT_WORK = (Phase.SERVING, Phase.STOPPING, Phase.DROPPED)


class Stopper:
    def __init__(self, partition: HeldPartition, workload: Workload) -> None:
        self._partition = partition
        self._workload = workload
        self._owned = partition.owned
        self._closing = False  # `stop_all` has taken over, so no object gets a stopping task of its own

    def begin(self, owned: OwnedObject, trigger: Trigger) -> None:
        """Start a handover. Once the object is `STOPPED`, it is enqueued for the claim controller to release."""
        self._owned.advance(owned, Event.ASSIGNED_ELSEWHERE)
        self._start(owned, trigger)

    def drop(self, owned: OwnedObject, trigger: Trigger) -> None:
        """Cancel the work on an object that is no longer ours, without letting it finish."""
        if owned.stopping:
            owned.stopping.cancel()
        self._start(owned, trigger)

    def resume(self, owned: OwnedObject, trigger: Trigger) -> None:
        """Serve an object again, because it was assigned back to this partition before its release."""
        self._owned.advance(owned, Event.ASSIGNED_HERE)
        self._workload.serve(owned, trigger, None)

    async def drain(self) -> None:
        """Stop all work so that the Lease can be given up. The claims stay, for the Lease's next holder.

        Running work gets --drain-timeout to finish, and is then cancelled. A write may still be in flight when this
        returns, so the caller must check the Lease's `writes`.
        """
        self._partition.draining = True
        timeout = self._partition.instance.settings.drain_timeout
        deadline = time.monotonic() + timeout
        for owned in self._owned:
            self._owned.advance(owned, Event.ASSIGNED_ELSEWHERE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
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
                await self._partition.lease.writes.wait_for_responses()
                if time.monotonic() + self._partition.lease.writes.in_doubt < deadline:
                    await self._partition.lease.writes.settled()

    async def stop_all(self, reason: Reason, deadline: float) -> None:
        """Cancel the work on every object, and let the workload clean up until `deadline`, a monotonic time."""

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
                and self._partition.instance.judge(owned.obj).assigned == self._partition.me
            ):
                self.resume(owned, trigger)
                return
        owned.marker = await self._workload.stop(owned, trigger, None) or CHILDREN_UNKNOWN
        self._owned.advance(owned, Event.WORK_ENDED)
        await owned.writes.settled()
        await owned.restored()
        self._owned.advance(owned, Event.WRITES_SETTLED)
        self._partition.reconsider(owned.key, trigger)
