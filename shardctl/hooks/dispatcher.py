"""Gives jobs to the process's workers, so that no two jobs of one object ever overlap."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cache, partial

from shardctl.hooks.active_reconciles import ActiveReconciles
from shardctl.hooks.jobs import Job, served_by
from shardctl.hooks.served import ServedObject
from shardctl.instance.queue import Queue
from shardctl.instance.trigger import Trigger
from shardctl.instance.workload import HeldPartition
from shardctl.kube.cache import Cache
from shardctl.model.health_report import Backlog, LongRun
from shardctl.model.phases import Phase
from shardctl.tasks import wait

_LOOK_AGAIN_SECONDS = 0.05


class Dispatcher:
    def __init__(
        self,
        partition: HeldPartition,
        workers: asyncio.Semaphore,
        run: Callable[[Job, Trigger], Coroutine[None, None, None]],
    ) -> None:
        self.queue: Queue[Job, Trigger] = Queue(partition.state.operator)
        self.reviewed = asyncio.Event()  # the Lease may have changed
        self._partition = partition
        self._workers = workers
        self._run = run
        self._turns = ActiveReconciles(self.queue)
        # Jobs that came up while their object was busy. They go in order, so a timer and reconcile cannot starve each
        # other. The first of a line is in the queue again, unless its object has a turn or is parked.
        self._lines: dict[ServedObject, dict[Job, Trigger]] = {}
        self._parked: set[ServedObject] = set()  # they wait for a first list, an answer or a thread, with no worker
        self._parking = asyncio.Event()
        for loop in (self._dispatch(), self._unpark()):
            partition.cache_group.tasks.create_task(loop)

    def delays(self, stopping: set[ServedObject]) -> tuple[list[LongRun], Backlog | None]:
        return self._turns.delays(self._parked | stopping)

    def put_off(self, served: ServedObject, trigger: Trigger) -> bool:
        """Called in the object's turn. Unless the object is still ready, arrange another turn and return True."""
        if _ready(served, Cache.ready):
            return False
        self._lines.setdefault(served, {}).setdefault(served, trigger)
        return True

    def forget(self, served: ServedObject) -> None:
        self._lines.pop(served, None)
        self._parked.discard(served)

    async def _dispatch(self) -> None:
        """The workers are the process's. A job is chosen only once one is free, so that the freshest goes first."""
        lease = self._partition.lease
        while True:
            await self.queue.waiting()
            while lease.failure and lease.failure.status == 429:  # leave the server's seats to the renewal
                await wait(self.reviewed, None)
            await self._workers.acquire()
            job, trigger = self.queue.take()
            served = served_by(job)
            if self._admit(served, job, trigger):
                served.turn = self._partition.cache_group.tasks.create_task(self._run(job, trigger))
                served.turn.add_done_callback(partial(self._turn_ended, served, job))
                self._turns.began(served, served.turn)
            else:
                self._release(job)

    def _admit(self, served: ServedObject, job: Job, trigger: Trigger) -> bool:
        """Return True if the job may start now. If not, it joins its object's line."""
        if served.unfinished.closed or served.owned.phase is not Phase.SERVING:
            self.forget(served)
            return False
        line = self._lines.setdefault(served, {})
        line.setdefault(job, trigger)
        if served.turn or next(iter(line)) != job:
            return False
        if not _ready(served, Cache.ready):
            self._parked.add(served)
            self._parking.set()
            return False
        self._parked.discard(served)
        del line[job]
        if not line:
            del self._lines[served]
        return True

    def _turn_ended(self, served: ServedObject, job: Job, _: object) -> None:
        served.turn = served.witness = None
        served.left_writes = served.owned.writes.on_their_way
        self._turns.ended(served)
        self._release(job)
        self._call_next(served)

    def _release(self, job: Job) -> None:
        self.queue.done(job)
        self._workers.release()

    def _call_next(self, served: ServedObject) -> None:
        if line := self._lines.get(served):
            self.queue.add(*next(iter(line.items())))

    async def _unpark(self) -> None:
        while True:
            await wait(self._parking, None)
            while self._parked:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                listed = cache(Cache.ready)
                for served in [each for each in self._lines if each in self._parked and _ready(each, listed)]:
                    self._parked.remove(served)
                    self._call_next(served)


def _ready(served: ServedObject, listed: Callable[[Cache, str], bool]) -> bool:
    """Whether its children have been listed, and all that its last turn has left behind has ended."""
    namespace, unfinished = served.owned.slot.namespace, served.unfinished
    # A daemon may always have a write on its way.
    writes = served.left_writes if unfinished.daemons else served.owned.writes.on_their_way
    if served.owned.restoring:  # it may have been deleted
        return False
    if unfinished.blocking or not all(write.done() for write in writes):
        return False
    return all(listed(each, namespace) for each in served.children.values())
