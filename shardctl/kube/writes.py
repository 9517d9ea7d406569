"""Track the writes that the API server may still persist.

Those are the writes that are waiting for a response and, for a while, the writes that never got one.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine

from shardctl.kube.exchange import ApiResponse, Guard


class InFlightWrites:
    """A guard that also tracks each write that it allows, even if the task that sent the write is cancelled.

    A write that ends with no response counts as in flight for `doubt` more seconds. Every write that is tracked here is
    also tracked in `parent`.
    """

    __slots__ = ("_doubt", "_in_doubt_until", "_parent", "_pending", "check", "sent", "unseen")

    def __init__(self, check: Guard, doubt: float, parent: "InFlightWrites | None" = None) -> None:
        self.check = check
        self._doubt = doubt
        self._parent = parent
        self._pending: tuple[asyncio.Task[ApiResponse], ...] = ()
        self._in_doubt_until = 0.0
        self.sent = 0  # how many writes have been sent and have ended
        self.unseen = 0  # how many writes may have been persisted without their sender seeing the response

    def __call__(self) -> None:
        self.check()

    def part(self, check: Guard) -> "InFlightWrites":
        """A tracker for a subset of these writes, with its own guard."""
        return InFlightWrites(check, self._doubt, self)

    @property
    def in_doubt(self) -> float:
        """For how many more seconds a write that got no response may still be persisted."""
        return max(self._in_doubt_until - time.monotonic(), 0.0)

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def pending_tasks(self) -> tuple[asyncio.Task[ApiResponse], ...]:
        """The writes that are waiting for a response. Each task returns its response."""
        return self._pending

    @property
    def may_be_persisted(self) -> bool:
        return bool(self._pending or self.in_doubt)

    async def wait_for_responses(self) -> None:
        """Wait until each write has got its response or has failed."""
        while self._pending:
            await asyncio.wait(self._pending)

    async def settled(self) -> None:
        """Wait until no write can still be persisted."""
        while self.may_be_persisted:
            await self.wait_for_responses()
            await asyncio.sleep(self.in_doubt)

    def abort(self) -> None:
        """Break off the pending writes. The API server then drops those that it has not stored yet."""
        for task in self._pending:
            task.cancel()

    async def follow(self, exchange: Callable[[Guard], Coroutine[None, None, ApiResponse]]) -> ApiResponse:
        """Send and track one write. `exchange` must call the guard that it is given just before it sends."""
        sent = False
        counted = [self]
        while parent := counted[-1]._parent:
            counted.append(parent)

        def guard() -> None:
            nonlocal sent
            self.check()
            sent = True

        def ended(task: asyncio.Task[ApiResponse]) -> None:
            responded = not task.cancelled() and task.exception() is None and task.result().status < 500
            for writes in counted:
                writes.sent += sent
                at = writes._pending.index(task)
                writes._pending = writes._pending[:at] + writes._pending[at + 1 :]
                if sent and not responded:
                    writes._in_doubt_until = time.monotonic() + writes._doubt
                    writes.unseen += 1

        # The task is in no task group, because it must outlive a cancelled sender. The owner of this tracker waits for
        # it, and it ends at the latest when the transport times out or closes.
        task = asyncio.create_task(exchange(guard))
        task.add_done_callback(ended)
        for writes in counted:
            writes._pending += (task,)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if sent:
                self.unseen += 1
            else:
                task.cancel()
            raise
