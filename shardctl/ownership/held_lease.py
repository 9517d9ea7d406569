"""One term of holding a Lease, from taking it to losing it or giving it up."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping

from shardctl.kube.writes import InFlightWrites
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import Lease, Timing
from shardctl.model.watch_scope import WatchScope
from shardctl.tasks import background, wait

Annotations = Mapping[str, str | None]  # a Lease's annotations. A value of None removes the annotation

# The API server gives up on any request within a minute.
_LONGEST_DOUBT = 60.0


class HeldLease:
    """A Lease is valid until the renew deadline passes or it is seen with another holder. It is never valid again."""

    def __init__(self, lease: Lease, trusted: WatchScope | None, sent: float, timing: Timing) -> None:
        self.lease = lease  # as it was last seen
        # Kinds and namespaces in which the coordinator cannot still be removing our claims. None means all. The next
        # holder inherits this through the WATCH_SCOPE annotation.
        self.trusted = trusted
        # After a write that got no response, wait as long as others would wait for a holder that stopped renewing.
        self.writes = InFlightWrites(self.check, min(timing.duration, _LONGEST_DOUBT))
        self.failure: ApiError | None = None  # the error of the last renewal, if it failed
        self.cause = ""  # why the Lease was lost, if a renewal or a watch has shown that
        self.work_left = False  # some work did not stop in time, so the Lease must expire instead of being freed
        # Called when someone asks for the Lease, a new annotation is persisted, or `failure` changes.
        self.on_change: Callable[[], None] = lambda: None
        self.hurry: Callable[[], None] = lambda: None  # brings the next renewal forward
        self.wanted: tuple[int, Annotations] = (
            0,
            {},
        )  # a serial number, and the annotations that the next renewal writes
        self.final_annotations: dict[str, str] = {}  # annotations to write as the Lease is given up
        self._serial_of_change: dict[str, int] = {}
        self._persisted_serial = 0
        self._renewal_requested_at = sent
        self._timing = timing
        self._deadline = sent + timing.deadline
        self._over = self._passed_on = False
        self._ended = asyncio.Event()
        self._renewed_or_ended = asyncio.Event()  # set when a renewal has succeeded, or the term has ended

    def annotate(self, annotations: Annotations) -> None:
        """Have the next renewal write these annotations."""
        serial, wanted = self.wanted
        if changed := [key for key in annotations if key not in wanted or wanted[key] != annotations[key]]:
            self._serial_of_change |= dict.fromkeys(changed, serial + 1)
            self.wanted = serial + 1, {**wanted, **annotations}

    def is_persisted(self, key: str) -> bool:
        """Whether this annotation's latest value has been persisted. No earlier value can overwrite it afterwards."""
        return self._serial_of_change.get(key, 0) <= self._persisted_serial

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
        """The monotonic time by which all work must have ended: one retry period before others may take the Lease."""
        renewed = self._deadline - self._timing.deadline
        return 0.0 if self._passed_on else renewed + self._timing.duration - self._timing.retry

    @property
    def renewal_failing(self) -> bool:
        """Whether the last renewal has failed, or is overdue."""
        renewed = self._deadline - self._timing.deadline
        return self.failure is not None or time.monotonic() > renewed + 2 * self._timing.retry

    def check(self) -> None:
        """Raise unless the Lease is still valid. Every write passes this guard."""
        if not self.good:
            raise LeaseLost(f"The Lease {self.lease.name} is no longer held, so nothing more is written under it.")

    def renewed(self, sent: float) -> None:
        """Extend the deadline, counting from when the renewal was sent. The renewal thread calls this."""
        if self.good:
            self._deadline = sent + self._timing.deadline

    def renewal_succeeded(self, lease: Lease, serial: int) -> None:
        """Record a successful renewal, which wrote the annotations with this serial number."""
        changed = self.failure is not None or serial > self._persisted_serial
        self.failure, self._persisted_serial = None, serial
        self.saw(lease)
        self._renewed_or_ended.set()
        if changed:
            self.on_change()

    def failed(self, error: ApiError) -> None:
        self.failure = error
        self.on_change()

    def saw(self, lease: Lease | None) -> None:
        """Record the Lease as a renewal or a possibly lagging watch shows it. None means that it was deleted."""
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
        self._renewed_or_ended.set()

    async def renewed_since(self, moment: float) -> None:
        """Wait until a renewal that was sent after this monotonic time has succeeded, or the Lease is lost."""
        while self.good and self._deadline - self._timing.deadline < moment:
            if self._renewal_requested_at < moment:
                self._renewal_requested_at = time.monotonic()
                self.hurry()
            await wait(self._renewed_or_ended, self._deadline - time.monotonic())

    @contextlib.asynccontextmanager
    async def lasting(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Run a block and its tasks while the Lease is valid. Losing it cancels them all, and raises `LeaseLost`."""
        async with background() as tasks:
            tasks.create_task(self._raise_when_lost())
            yield tasks

    async def _raise_when_lost(self) -> None:
        while self.good:
            await wait(self._ended, self._deadline - time.monotonic())
        self.writes.abort()  # we cannot wait for their responses, because another holder may soon start
        self.check()
