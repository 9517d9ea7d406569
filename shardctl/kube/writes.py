"""Which writes can still land: those that wait for an answer, and for a while those that never got one."""

import asyncio
import time
from collections.abc import Callable, Coroutine

from shardctl.kube.wire import ApiResponse, Guard


class InFlightWrites:
    """A guard that also follows each write that it lets through, even when whoever sent it is cancelled.

    A write that ends with no answer counts for `doubt` seconds more. What counts here counts in `within` too.
    """

    __slots__ = ("_doubt", "_doubted_until", "_unanswered", "_within", "check", "unseen")

    def __init__(self, check: Guard, doubt: float, within: "InFlightWrites | None" = None) -> None:
        self.check = check
        self._doubt = doubt
        self._within = within
        self._unanswered: tuple[asyncio.Task[ApiResponse], ...] = ()
        self._doubted_until = 0.0
        self.unseen = 0  # how many writes may have landed without their sender seeing the answer

    def __call__(self) -> None:
        self.check()

    def part(self, check: Guard) -> "InFlightWrites":
        """A share of these writes, with a guard of its own."""
        return InFlightWrites(check, self._doubt, self)

    @property
    def in_doubt(self) -> float:
        """For how many more seconds a write that got no answer may land."""
        return max(self._doubted_until - time.monotonic(), 0.0)

    @property
    def unanswered(self) -> bool:
        return bool(self._unanswered)

    @property
    def on_their_way(self) -> tuple[asyncio.Task[ApiResponse], ...]:
        """The writes that are unanswered now. Each task ends with its answer."""
        return self._unanswered

    @property
    def can_land(self) -> bool:
        return bool(self._unanswered or self.in_doubt)

    async def answered(self) -> None:
        """Wait until each write has its answer, or has failed to get one."""
        while self._unanswered:
            await asyncio.wait(self._unanswered)

    async def settled(self) -> None:
        """Wait until no write can land."""
        while self.can_land:
            await self.answered()
            await asyncio.sleep(self.in_doubt)

    def break_off(self) -> None:
        """Close the connections of the unanswered writes. The API server then drops those that it has yet to store."""
        for task in self._unanswered:
            task.cancel()

    async def follow(self, exchange: Callable[[Guard], Coroutine[None, None, ApiResponse]]) -> ApiResponse:
        """Run one exchange, which asks the guard that it is given just before it sends."""
        sent = False
        counted = [self]
        while whole := counted[-1]._within:
            counted.append(whole)

        def guard() -> None:
            nonlocal sent
            self.check()
            sent = True

        def ended(task: asyncio.Task[ApiResponse]) -> None:
            answered = not task.cancelled() and task.exception() is None and task.result().status < 500
            for writes in counted:
                at = writes._unanswered.index(task)
                writes._unanswered = writes._unanswered[:at] + writes._unanswered[at + 1 :]
                if sent and not answered:
                    writes._doubted_until = time.monotonic() + writes._doubt
                    writes.unseen += 1

        # It belongs to these Writes, whose owner waits for it. The transport's timeout, or its closing, ends it.
        task = asyncio.create_task(exchange(guard))
        task.add_done_callback(ended)
        for writes in counted:
            writes._unanswered += (task,)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if sent:
                self.unseen += 1
            else:
                task.cancel()
            raise
