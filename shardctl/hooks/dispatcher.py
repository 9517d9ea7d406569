"""Run a partition's jobs on the process's workers, so that no two jobs of one object ever overlap.

A job is a reconcile, or one run of a timer. An object that is not ready for its next job is *parked*: it is polled
until it is ready, and occupies no worker meanwhile.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from datetime import UTC, datetime, timedelta
from functools import cache, partial

from shardctl.hooks.throttle import Throttle
from shardctl.instance.partition import HeldPartition
from shardctl.instance.queue import Queue
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache
from shardctl.model.conditions import timestamp
from shardctl.model.health_report import Backlog, LongRun
from shardctl.model.phases import Phase
from shardctl.sdk.served import Job, ServedObject
from shardctl.tasks import Limit, wait
from shardctl.telemetry import metrics

_POLL_SECONDS = 0.05  # how often parked objects are checked
_LONG_SECONDS = 10.0  # a run, or a wait for a worker, is reported once it lasts this long
# A hook counts as stuck after a fifth of its timeout, limited to this range. By default that is one minute.
_STUCK_SECONDS = 30.0, 600.0
_MAX_LONG_RUNS = 100


class Dispatcher:
    def __init__(
        self,
        partition: HeldPartition,
        workers: asyncio.Semaphore,
        run: Callable[[Job, Trigger], Coroutine[None, None, None]],
    ) -> None:
        self.queue: Queue[Job, Trigger] = Queue(partition.instance.operator, lambda job: job.served.owned.key.namespace)
        self.throttle = Throttle()
        self.reviewed = asyncio.Event()  # set when the Lease may have changed
        self._partition = partition
        self._workers = workers
        self._run = run
        self._running: dict[ServedObject, tuple[asyncio.Task[None], float, datetime]] = {}
        self._parked: dict[ServedObject, None] = {}  # used as an ordered set
        self._parking = asyncio.Event()
        for loop in (self._dispatch(), self._unpark()):
            partition.tasks.create_task(loop)

    def delays(self, stopping: Iterable[ServedObject]) -> tuple[list[LongRun], Backlog | None]:
        """Return the long runs and the backlog, for the health report.

        A thread or a cancelled daemon that blocks a parked or `stopping` object counts as a running hook.
        """
        now, runs = time.monotonic(), []
        waiting, longest, setting = self.queue.ready_count, self.queue.longest_wait, "--workers"
        for served, (task, began, wall) in self._running.items():
            # A hook that waits for the Helm or Ansible driver's concurrency limit counts as queued. Its run begins when
            # it acquires the limit.
            limit, since = Limit.state_of(task) or (None, began)
            if limit:
                waiting, longest, setting = waiting + 1, max(longest, now - since), limit.setting
            elif now - since >= _LONG_SECONDS:
                runs.append(_long_run(served, wall + timedelta(seconds=since - began), now - since))
        for served in self._parked.keys() | stopping:
            oldest = next(iter(served.unfinished.blocking), None)
            if oldest and served not in self._running and now - oldest.since >= _LONG_SECONDS:
                runs.append(_long_run(served, oldest.wall, now - oldest.since))
        return runs[:_MAX_LONG_RUNS], Backlog(waiting, int(longest), setting) if longest >= _LONG_SECONDS else None

    async def _dispatch(self) -> None:
        """Take a job only once a worker is free, so that a change that arrives meanwhile can overtake the backlog."""
        lease = self._partition.lease
        while True:
            await self.queue.waiting()
            # While the API server throttles the Lease's renewal, start no job that would compete with it.
            while lease.failure and lease.failure.status == 429:
                await wait(self.reviewed, None)
            await self._workers.acquire()
            job, trigger = self.queue.take()
            if self._admit(job, trigger):
                self._start(job, trigger)
            else:
                self._release(job)

    def _admit(self, job: Job, trigger: Trigger) -> bool:
        """Whether the job may start now. If not, it joins the object's `waiting` jobs, unless the object is leaving."""
        served, timer = job
        if served.closed or served.owned.phase is not Phase.SERVING:
            served.waiting.clear()
            self._parked.pop(served, None)
            return False
        served.waiting.setdefault(timer, trigger)
        if served.running or next(iter(served.waiting)) is not timer:
            return False
        if not _ready(served, Cache.ready):
            self._parked[served] = None
            self._parking.set()
            return False
        self._parked.pop(served, None)
        del served.waiting[timer]
        if timer is None and (seconds := self.throttle.delay(served)):
            self.queue.add_after(job, trigger, seconds)
            self._queue_next(served)
            return False
        return True

    def _start(self, job: Job, trigger: Trigger) -> None:
        in_loop = job.timer is None and self.throttle.starting(job.served, trigger)
        task = job.served.running = self._partition.tasks.create_task(self._run(job, trigger))
        task.add_done_callback(partial(self._ended, job, trigger if in_loop else None, job.served.owned.writes.sent))
        self._running[job.served] = task, time.monotonic(), datetime.now(UTC)
        metrics.active_workers_of(job.served.primary.kind.name).inc()

    def _ended(self, job: Job, looping_on: Trigger | None, sent_before: int, _: object) -> None:
        served = job.served
        if looping_on and served.owned.writes.sent > sent_before:
            self.throttle.wrote(served, looping_on)
        served.running = served.failed_hook = None
        served.left_writes = served.owned.writes.pending_tasks
        del self._running[served]
        metrics.active_workers_of(served.primary.kind.name).dec()
        self._release(job)
        self._queue_next(served)

    def _release(self, job: Job) -> None:
        self.queue.done(job)
        self._workers.release()

    def _queue_next(self, served: ServedObject) -> None:
        if served.waiting and not served.closed:
            timer, trigger = next(iter(served.waiting.items()))
            self.queue.add(Job(served, timer), trigger)

    async def _unpark(self) -> None:
        while True:
            await wait(self._parking, None)
            while self._parked:
                await asyncio.sleep(_POLL_SECONDS)
                listed = cache(Cache.ready)
                for served in [each for each in self._parked if each.closed or _ready(each, listed)]:
                    del self._parked[served]
                    self._queue_next(served)


def wait_unless_ready(served: ServedObject, trigger: Trigger) -> bool:
    """Called during a reconcile. If the object is no longer ready, schedule another reconcile and return True."""
    if _ready(served, Cache.ready):
        return False
    served.waiting.setdefault(None, trigger)
    return True


def _ready(served: ServedObject, listed: Callable[[Cache, str], bool]) -> bool:
    """Whether the object's children have been listed, and the threads and writes of its last job have ended."""
    namespace, unfinished = served.owned.key.namespace, served.unfinished
    # A daemon may have a write in flight at any time, so wait only for those that were pending as the last job ended.
    writes = served.left_writes if unfinished.daemons else served.owned.writes.pending_tasks
    if served.owned.restoring:  # the watch has dropped the object, so it may have been deleted
        return False
    if unfinished.blocking or not all(write.done() for write in writes):
        return False
    return all(listed(each, namespace) for each in served.child_caches.values())


def _long_run(served: ServedObject, started: datetime, seconds: float) -> LongRun:
    threshold = min(max(served.primary.resource.timeout / 5, _STUCK_SECONDS[0]), _STUCK_SECONDS[1])
    return LongRun(str(served.owned.key), timestamp(started), seconds >= threshold)
