"""When to work on which key. It runs nothing itself."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from shardctl.telemetry import metrics

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

# The same curve as client-go's, which people who run operators know.
FIRST_BACKOFF = 0.005
MAX_BACKOFF = 1000.0


class Queue(Generic[K, T]):
    """A key waits once however often it is added, and is never handed out again before `done`."""

    def __init__(self, name: str) -> None:
        self._fresh: OrderedDict[K, None] = OrderedDict()
        self._backlog: OrderedDict[K, None] = OrderedDict()
        self._ready = asyncio.Semaphore(0)
        self._causes: dict[K, tuple[T, float]] = {}  # why, and since when, each key waits
        self._active: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._depth = metrics.queue_depth.labels(name)
        self._adds = metrics.queue_adds.labels(name)
        self._retries = metrics.queue_retries.labels(name)
        self._waited = metrics.queue_seconds.labels(name)

    def add(self, key: K, cause: T, *, backlog: bool = False) -> None:
        """A key in the backlog waits behind all the others. Of several causes the first is kept."""
        if key in self._causes:
            if not backlog and key in self._backlog:
                self._fresh[key] = self._backlog.pop(key)
            return
        self._causes[key] = cause, time.monotonic()
        self._adds.inc()
        self._depth.inc()
        if key not in self._active:
            (self._backlog if backlog else self._fresh)[key] = None
            self._ready.release()

    def add_after(self, key: K, cause: T, seconds: float, *, backlog: bool = False) -> None:
        """Add it later, unless it is worked on before then."""
        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(
            seconds, lambda: self.add(key, cause, backlog=backlog)
        )

    def retry(self, key: K, cause: T, longest: float = MAX_BACKOFF) -> float:
        """Add it after a pause that doubles until `succeeded`, and return the pause."""
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        pause: float = min(FIRST_BACKOFF * 2 ** min(failures, 32), longest)
        self._retries.inc()
        self.add_after(key, cause, pause)
        return pause

    def succeeded(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> K:
        await self._ready.acquire()
        key, _ = (self._fresh or self._backlog).popitem(last=False)
        self._active.add(key)
        return key

    def begin(self, key: K) -> tuple[T, float]:
        """Work starts now: return why and since when. What is added from here on makes another round."""
        self._cancel_timer(key)
        cause, since = self._causes.pop(key)
        self._depth.dec()
        self._waited.observe(time.monotonic() - since)
        return cause, since

    def done(self, key: K) -> None:
        self._active.remove(key)
        if key in self._causes:
            self._fresh[key] = None
            self._ready.release()

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        self._depth.dec(len(self._causes))

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
