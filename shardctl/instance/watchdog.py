"""Exit the process if work is still running under a lost Lease when another replica is about to take that Lease.

Python cannot kill a thread, so exiting is the only way to keep two instances from working on one object. The watchdog
has its own thread, so it also works while the event loop is blocked.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from shardctl.model.lease import Timing
from shardctl.ownership.held_lease import HeldLease
from shardctl.telemetry import logs

Abort = Callable[[str], None]  # its argument is the reason
_LOG_SECONDS = 0.05


class _Work(NamedTuple):
    name: str
    cancellable: bool


def end_process(reason: str) -> None:
    def log_reason() -> None:
        logs.log.error("ending the process", reason=reason)
        logs.drain(_LOG_SECONDS)

    # Writing the log may block, and the exit cannot wait for that.
    logging = threading.Thread(target=log_reason, daemon=True)
    try:
        logging.start()
        logging.join(_LOG_SECONDS)
    finally:
        os._exit(1)


class Watchdog:
    def __init__(self, timing: Timing, abort: Abort) -> None:
        self._timing = timing
        self._abort = abort
        self._lock = threading.Lock()
        self._work: dict[HeldLease, dict[object, _Work]] = {}
        self._watching = False

    @contextlib.contextmanager
    def guarding(self, lease: HeldLease, name: str, *, cancellable: bool) -> Iterator[None]:
        """Abort the process unless the block ends before others may take the Lease. Any thread may exit the block."""
        token = object()
        with self._lock:
            if not self._watching:
                threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
                self._watching = True
            self._work.setdefault(lease, {})[token] = _Work(name, cancellable)
        try:
            yield
        finally:
            with self._lock:
                del self._work[lease][token]
                if not self._work[lease]:
                    del self._work[lease]

    async def guard_event_loop(self, lease: HeldLease) -> None:
        """Run this as a task that is cancelled when the Lease is lost. Only a blocked event loop can delay that."""
        with self.guarding(lease, "the code that blocks the event loop", cancellable=True):
            await asyncio.Event().wait()

    def _watch(self) -> None:
        noticed: dict[HeldLease, float] = {}
        while True:
            time.sleep(min(self._timing.retry / 10, 0.1))
            with self._lock:
                if not self._work:
                    self._watching = False
                    return
                lost = {lease: list(work.values()) for lease, work in self._work.items() if not lease.good}
            now = time.monotonic()
            noticed = {lease: noticed.get(lease, now) for lease in lost}
            for lease, running in lost.items():
                # A process that was frozen learns of the loss late. Its tasks still get one retry period to be
                # cancelled.
                grace_over = now >= noticed[lease] + self._timing.retry
                late = next((work for work in running if grace_over or not work.cancellable), None)
                if late and now >= lease.last_moment:
                    self._abort(f"The Lease {lease.lease.name} is about to expire, and {late.name} still runs.")
                    return
