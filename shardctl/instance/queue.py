"""A work queue like client-go's, with two priorities in which namespaces take turns. It runs nothing itself."""

import asyncio
import time
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, Generic, TypeVar

from shardctl.model.round_robin import RoundRobin
from shardctl.telemetry import metrics

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# After this many fresh keys in a row, one is taken from the backlog, so that the backlog cannot starve.
_FRESH_IN_A_ROW = 8


class Queue(Generic[K, T]):
    """A key is queued once however often it is added, and after `take` it is not returned again before `done`.

    Fresh keys, which come from watch events, go ahead of the backlog, which has listed objects, requeues and retries.
    """

    def __init__(self, name: str, namespace_of: Callable[[K], str]) -> None:
        self._namespace_of = namespace_of
        self._fresh: RoundRobin[K, float] = RoundRobin()  # the value is when the key became ready to take
        self._backlog: RoundRobin[K, float] = RoundRobin()
        self._ready = asyncio.Event()
        self._in_a_row = 0
        self._causes: dict[K, tuple[T, float]] = {}  # why and when each queued key was added
        # The keys being worked on. The value says whether the key goes to the backlog, if it has been added again.
        self._active: dict[K, bool] = {}
        self._taken: dict[K, float] = {}  # when the work on each active key began
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._depth = metrics.queue_depth.labels(name)
        self._adds = metrics.queue_adds.labels(name)
        self._retries = metrics.queue_retries.labels(name)
        self._waited = metrics.queue_seconds.labels(name)
        self._worked = metrics.work_seconds.labels(name)
        self._same_name = _open_queues(name)
        self._same_name.add(self)

    @property
    def ready_count(self) -> int:
        return len(self._fresh) + len(self._backlog)

    @property
    def longest_wait(self) -> float:
        """The longest that a key has been waiting for a worker. Delayed keys and active keys do not count."""
        now = time.monotonic()
        return now - min((*self._fresh.oldest_values(), *self._backlog.oldest_values()), default=now)

    @property
    def running_times(self) -> list[float]:
        now = time.monotonic()
        return [now - since for since in list(self._taken.values())]

    def add(self, key: K, cause: T, *, backlog: bool = False) -> None:
        """A key that is already queued keeps its first cause, but may move from the backlog to the fresh keys."""
        if key not in self._causes:
            self._causes[key] = cause, time.monotonic()
            self._adds.inc()
            self._depth.inc()
            self._make_ready(key, backlog)
        elif not backlog and key not in self._fresh:
            self._backlog.discard(key)
            self._make_ready(key, backlog)

    def add_after(self, key: K, cause: T, seconds: float) -> None:
        """Add the key to the backlog after a delay, unless it is taken before then."""
        self.cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, lambda: self.add(key, cause, backlog=True))

    def retry(self, key: K, cause: T, seconds: float) -> None:
        """Like `add_after`, and it counts as a retry in the metrics."""
        self._retries.inc()
        self.add_after(key, cause, seconds)

    def cancel_timer(self, key: K) -> None:
        """Cancel a pending `add_after`. A key that is already queued stays queued."""
        if timer := self._timers.pop(key, None):
            timer.cancel()

    async def waiting(self) -> None:
        """Return once there is a key to take."""
        await self._ready.wait()

    def take(self) -> tuple[K, T]:
        """Return the next key and its cause. If the key is added again before `done`, it is queued at `done`."""
        fresh = self._fresh and (not self._backlog or self._in_a_row < _FRESH_IN_A_ROW)
        self._in_a_row = self._in_a_row + 1 if fresh and self._backlog else 0
        key = (self._fresh if fresh else self._backlog).pop()
        if not self._fresh and not self._backlog:
            self._ready.clear()
        self._active[key], self._taken[key] = True, time.monotonic()
        self.cancel_timer(key)
        cause, since = self._causes.pop(key)
        self._depth.dec()
        self._waited.observe(time.monotonic() - since)
        return key, cause

    def done(self, key: K) -> None:
        backlog = self._active.pop(key)
        self._worked.observe(time.monotonic() - self._taken.pop(key))
        if key in self._causes:
            self._make_ready(key, backlog)

    def close(self) -> None:
        self._same_name.discard(self)
        for timer in self._timers.values():
            timer.cancel()
        self._depth.dec(len(self._causes))

    def _make_ready(self, key: K, backlog: bool) -> None:
        if key in self._active:
            self._active[key] = backlog
        else:
            (self._backlog if backlog else self._fresh).add(self._namespace_of(key), key, time.monotonic())
            self._ready.set()


@cache
def _open_queues(name: str) -> set[Queue[Any, Any]]:
    """The open queues with this name. They share their gauges, which are computed at each scrape."""
    queues: set[Queue[Any, Any]] = set()

    def running_times() -> list[float]:
        return [seconds for queue in list(queues) for seconds in queue.running_times]

    metrics.unfinished_work.labels(name).set_function(lambda: sum(running_times()))
    metrics.longest_running.labels(name).set_function(lambda: max(running_times(), default=0))
    metrics.longest_wait.labels(name).set_function(lambda: max((each.longest_wait for each in list(queues)), default=0))
    return queues
