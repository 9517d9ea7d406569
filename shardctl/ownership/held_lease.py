"""One spell of holding a Lease."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from shardctl.model.errors import LeaseLost
from shardctl.model.lease import Lease, Timing
from shardctl.tasks import background, wait


class HeldLease:
    """It is good until the renew deadline passes or the Lease is seen in other hands, and never good again after."""

    def __init__(self, lease: Lease, sent: float, timing: Timing) -> None:
        self.lease = lease  # as it was last seen
        self.notes: dict[str, str | None] = {}  # annotations that the next renewal should bring about
        self.on_ask: Callable[[], None] = lambda: None
        self._timing = timing
        self._deadline = sent + timing.deadline
        self._over = False
        self._ended = asyncio.Event()

    @property
    def good(self) -> bool:
        if time.monotonic() >= self._deadline:
            self._over = True
        return not self._over

    def check(self) -> None:
        """The guard of every write."""
        if not self.good:
            raise LeaseLost(f"The Lease {self.lease.name} is no longer held, so nothing more is written under it.")

    def renewed(self, sent: float) -> None:
        """Called from the renewal thread. The time counts from when the renewal was sent, not answered."""
        if self.good:
            self._deadline = sent + self._timing.deadline

    def saw(self, lease: Lease | None) -> None:
        """Take note of the Lease as a watch or a renewal shows it. None means that it is gone."""
        mine = self.lease
        if lease is None or lease.uid != mine.uid or lease.term > mine.term:
            self.end()
        elif lease.term == mine.term:
            if lease.holder != mine.holder:
                self.end()
                return
            self.lease = lease
            if lease.asked_by not in ("", mine.holder):
                self.on_ask()

    def end(self) -> None:
        self._over = True
        self._ended.set()

    @contextlib.asynccontextmanager
    async def lasting(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Run a block and its tasks while the Lease is good. Losing it cancels them all, and raises `LeaseLost`."""
        async with background() as tasks:
            tasks.create_task(self._raise_when_lost())
            yield tasks

    async def _raise_when_lost(self) -> None:
        while True:
            self.check()
            await wait(self._ended, self._deadline - time.monotonic())
