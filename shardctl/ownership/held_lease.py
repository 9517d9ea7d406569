"""One spell of holding a Lease."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping

from shardctl.kube.writes import InFlightWrites
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import Lease, Timing
from shardctl.model.watch_scope import WatchScope
from shardctl.tasks import background, wait

Notes = Mapping[str, str | None]  # a Lease's annotations. None takes one away

# The API server gives up on any request within a minute.
_LONGEST_DOUBT = 60.0


class HeldLease:
    """It is good until the renew deadline passes or the Lease is seen in other hands, and never good again after."""

    def __init__(self, lease: Lease, trusted: WatchScope | None, sent: float, timing: Timing) -> None:
        self.lease = lease  # as it was last seen
        # Where no release that was sent without the Lease can land. None is everywhere. The next holder inherits it.
        self.trusted = trusted
        # A write that got no answer is waited out for as long as a holder that has gone silent.
        self.writes = InFlightWrites(self.check, min(timing.duration, _LONGEST_DOUBT))
        self.failure: ApiError | None = None  # of the last renewal
        self.cause = ""  # of its loss, where a renewal or a watch has shown one
        self.work_left = False  # some work under it could not be stopped in time, so it must not be freed
        self.on_change: Callable[[], None] = lambda: None  # an ask, a note that has landed, or a change of `failure`
        self.hurry: Callable[[], None] = lambda: None  # brings the next renewal forward
        self.wanted: tuple[int, Notes] = 0, {}  # what the next renewal should note, and its serial number
        self.parting: dict[str, str] = {}  # annotations to write as the Lease is given up
        self._changed_in: dict[str, int] = {}
        self._landed = 0
        self._hurried = sent
        self._timing = timing
        self._deadline = sent + timing.deadline
        self._over = self._passed_on = False
        self._ended = asyncio.Event()
        self._decided = asyncio.Event()  # a renewal has landed, or none will

    def note(self, notes: Notes) -> None:
        """Have the next renewal bring these annotations about."""
        serial, wanted = self.wanted
        if changed := [key for key in notes if key not in wanted or wanted[key] != notes[key]]:
            self._changed_in |= dict.fromkeys(changed, serial + 1)
            self.wanted = serial + 1, {**wanted, **notes}

    def noted(self, key: str) -> bool:
        """Whether the last value given for this note has landed. No earlier value can land after it."""
        return self._changed_in.get(key, 0) <= self._landed

    @property
    def asked_by(self) -> str:
        return "" if self.lease.asked_by == self.lease.holder else self.lease.asked_by

    @property
    def why_lost(self) -> str:
        return self.cause or (f"no renewal got through. {self.failure}" if self.failure else "no renewal came in time")

    @property
    def good(self) -> bool:
        if time.monotonic() >= self._deadline:
            self._over = True
        return not self._over

    @property
    def last_moment(self) -> float:
        """By this monotonic time all work must have ended. It is one retry before anyone else may start."""
        renewed = self._deadline - self._timing.deadline
        return 0.0 if self._passed_on else renewed + self._timing.duration - self._timing.retry

    @property
    def faltering(self) -> bool:
        """Whether the last renewal has failed, or is overdue."""
        renewed = self._deadline - self._timing.deadline
        return self.failure is not None or time.monotonic() > renewed + 2 * self._timing.retry

    def check(self) -> None:
        """The guard of every write."""
        if not self.good:
            raise LeaseLost(f"The Lease {self.lease.name} is no longer held, so nothing more is written under it.")

    def renewed(self, sent: float) -> None:
        """Called from the renewal thread. The time counts from when the renewal was sent, not answered."""
        if self.good:
            self._deadline = sent + self._timing.deadline

    def answered(self, lease: Lease, serial: int) -> None:
        """A renewal has landed, with the notes of this serial number."""
        news = self.failure is not None or serial > self._landed
        self.failure, self._landed = None, serial
        self.saw(lease)
        self._decided.set()
        if news:
            self.on_change()

    def failed(self, error: ApiError) -> None:
        self.failure = error
        self.on_change()

    def saw(self, lease: Lease | None) -> None:
        """Take note of the Lease as a watch, which may lag, or a renewal shows it. None means that it is gone."""
        mine = self.lease
        if lease is None or lease.uid != mine.uid:
            self.end("it was deleted")
        elif lease.term > mine.term or (lease.term == mine.term and lease.holder != mine.holder):
            self._passed_on = True
            self.end(f"it has passed to {lease.holder or 'nobody'}")
        elif lease.term == mine.term:
            self.lease = lease
            if self.asked_by:
                self.on_change()

    def end(self, cause: str = "") -> None:
        if self.good:
            self.cause = cause
        self._over = True
        self._ended.set()
        self._decided.set()

    async def renewed_since(self, moment: float) -> None:
        """Wait until a renewal that was sent after this monotonic time has landed, or the Lease is lost."""
        while self.good and self._deadline - self._timing.deadline < moment:
            if self._hurried < moment:
                self._hurried = time.monotonic()
                self.hurry()
            await wait(self._decided, self._deadline - time.monotonic())

    @contextlib.asynccontextmanager
    async def lasting(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Run a block and its tasks while the Lease is good. Losing it cancels them all, and raises `LeaseLost`."""
        async with background() as tasks:
            tasks.create_task(self._raise_when_lost())
            yield tasks

    async def _raise_when_lost(self) -> None:
        while self.good:
            await wait(self._ended, self._deadline - time.monotonic())
        self.writes.break_off()  # their answers can no longer be waited for, as others may soon start
        self.check()
