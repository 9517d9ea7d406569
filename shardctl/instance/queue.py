"""When to work on which key. It runs nothing itself."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable
from functools import cache
from typing import Any, Generic, TypeVar

from shardctl.telemetry import metrics

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# However many fresh changes come, the backlog gets one key taken after this many of them.
_FRESH_IN_A_ROW = 8


class Queue(Generic[K, T]):
    """A key waits once however often it is added, and is never handed out again before `done`."""

    def __init__(self, name: str) -> None:
        self._fresh: OrderedDict[K, float] = OrderedDict()  # and since when each could have been taken
        self._backlog: OrderedDict[K, float] = OrderedDict()
        self._ready = asyncio.Event()
        self._in_a_row = 0
        self._causes: dict[K, tuple[T, float]] = {}  # why, and since when, each key waits
        self._active: dict[K, bool] = {}  # and whether what has come for it meanwhile can wait
        self._taken: dict[K, float] = {}  # and when
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._depth = metrics.queue_depth.labels(name)
        self._adds = metrics.queue_adds.labels(name)
        self._retries = metrics.queue_retries.labels(name)
        self._waited = metrics.queue_seconds.labels(name)
        self._worked = metrics.work_seconds.labels(name)
        self._namesakes = _open_queues(name)
        self._namesakes.add(self)

    @property
    def lined_up(self) -> int:
        return len(self._fresh) + len(self._backlog)

    @property
    def longest_wait(self) -> float:
        """The longest wait for a worker. A key that waits for a timer, or for its own last round, does not count."""
        now = time.monotonic()
        return now - min(next(iter(line.values()), now) for line in (self._fresh, self._backlog))

    @property
    def running_times(self) -> list[float]:
        now = time.monotonic()
        return [now - since for since in list(self._taken.values())]

    def add(self, key: K, cause: T, *, backlog: bool = False) -> None:
        """A key in the backlog waits behind fresh ones. Of several causes the first is kept."""
        if key not in self._causes:
            self._causes[key] = cause, time.monotonic()
            self._adds.inc()
            self._depth.inc()
            self._line_up(key, backlog)
        elif not backlog and key not in self._fresh:
            self._backlog.pop(key, None)
            self._line_up(key, backlog)

    def add_after(self, key: K, cause: T, seconds: float) -> None:
        """Add it to the backlog later, unless it is worked on before then."""
        self.cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, lambda: self.add(key, cause, backlog=True))

    def retry(self, key: K, cause: T, seconds: float) -> None:
        """Like `add_after`, and it counts as a retry in the metrics."""
        self._retries.inc()
        self.add_after(key, cause, seconds)

    def cancel_timer(self, key: K) -> None:
        """Undo `add_after`. A key that is waiting already still comes out."""
        if timer := self._timers.pop(key, None):
            timer.cancel()

    async def waiting(self) -> None:
        """Return once there is a key to take."""
        await self._ready.wait()

    def take(self) -> tuple[K, T]:
        """Work starts now. What is added for this key from here on makes another round."""
        fresh = self._fresh and (not self._backlog or self._in_a_row < _FRESH_IN_A_ROW)
        self._in_a_row = self._in_a_row + 1 if fresh and self._backlog else 0
        key, _ = (self._fresh if fresh else self._backlog).popitem(last=False)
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
            self._line_up(key, backlog)

    def close(self) -> None:
        self._namesakes.discard(self)
        for timer in self._timers.values():
            timer.cancel()
        self._depth.dec(len(self._causes))

    def _line_up(self, key: K, backlog: bool) -> None:
        if key in self._active:
            self._active[key] = backlog
        else:
            (self._backlog if backlog else self._fresh)[key] = time.monotonic()
            self._ready.set()


@cache
def _open_queues(name: str) -> set[Queue[Any, Any]]:
    """The open queues with this name. They share their gauges, which are worked out at each scrape."""
    queues: set[Queue[Any, Any]] = set()

    def running_times() -> list[float]:
        return [seconds for queue in list(queues) for seconds in queue.running_times]

    metrics.unfinished_work.labels(name).set_function(lambda: sum(running_times()))
    metrics.longest_running.labels(name).set_function(lambda: max(running_times(), default=0))
    metrics.longest_wait.labels(name).set_function(lambda: max((each.longest_wait for each in list(queues)), default=0))
    return queues
