"""Tell from the operator's requests whether it works. The gateway cannot see its errors, or in a pod its exits."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator

SILENCE_SECONDS = 30.0
_EXITS, _EXITS_SECONDS = 3, 300.0
_RESTART_SECONDS = 2.0  # a client that closes its last watch and is back sooner than this has not exited


class OperatorHealth:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self.open = 0  # how many lists and watches of primary kinds are in progress
        self._since = self._last = -math.inf  # the start and the end of the operator's latest period of activity
        self.hung_up = False  # the operator has closed its last watch itself, as a process that exits does
        self._exits: deque[float] = deque(maxlen=_EXITS)

    @property
    def present(self) -> bool:
        """Whether the operator has recently asked for its leader Lease or for a primary kind."""
        return bool(self.open) or self._now() < self._last + SILENCE_SECONDS

    @property
    def works_for(self) -> float:
        """For how many seconds the operator has been seen to work without a break."""
        return 0.0 if self.down else (self._now() if self.open else self._last) - self._since

    @property
    def down(self) -> str:
        """What is wrong, as the end of a sentence that starts with "The operator". It is empty if all is well."""
        now = self._now()
        if not self.present:
            return f"has had no list or watch of its kinds for {SILENCE_SECONDS:.0f} s"
        repeated = len(self._exits) == _EXITS and self._exits[-1] < self._exits[0] + _EXITS_SECONDS
        return "keeps exiting" if repeated and now < self._exits[-1] + 2 * SILENCE_SECONDS else ""

    def seen(self) -> None:
        """Record a request that shows that the operator is running."""
        now = self._now()
        exited = self.hung_up and not self.open and now > self._last + _RESTART_SECONDS
        if exited:
            self._exits.append(now)
        if exited or not self.present:
            self._since = now
        self._last, self.hung_up = now, False

    def restarted(self) -> None:
        """Record that the gateway has replaced the process. That is not counted as an exit."""
        self.hung_up = False
        if self.present:
            self.seen()

    @contextlib.contextmanager
    def reading(self, has_hung_up: Callable[[], bool]) -> Iterator[None]:
        """Wraps a list or a watch of a primary kind."""
        self.seen()
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1
            self._last, self.hung_up = self._now(), not self.open and has_hung_up()
