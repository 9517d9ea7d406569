"""Who must hear of it when the cluster goes back in time, as it does when etcd is restored."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from shardctl.telemetry.logs import log

T = TypeVar("T")
Listener = Callable[[], None]
Check = Callable[[float], Awaitable[None]]


class RestoreDetector:
    def __init__(self) -> None:
        self._on_doubt: set[Listener] = set()
        self._on_rewind: set[Listener] = set()
        self._checks: set[Check] = set()

    def on_doubt(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return _listening(self._on_doubt, listener)

    def on_rewind(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return _listening(self._on_rewind, listener)

    def checked_by(self, check: Check) -> contextlib.AbstractContextManager[None]:
        return _listening(self._checks, check)

    async def checked_since(self, moment: float) -> None:
        """Wait until the Leases have been renewed since this monotonic time. A restored cluster refuses that."""
        for check in list(self._checks):
            await check(moment)

    def doubted(self) -> None:
        """The cluster may have gone back. Every watch lists again, as one that is ahead of it waits in silence."""
        for listener in list(self._on_doubt):
            listener()

    def rewound(self) -> None:
        """The cluster has gone back. Every watch lists again, and every Lease is lost."""
        log.warning("the cluster has gone back in time, so everything is listed again")
        for listener in list(self._on_rewind):
            listener()
        self.doubted()


@contextlib.contextmanager
def _listening(listeners: set[T], listener: T) -> Iterator[None]:
    listeners.add(listener)
    try:
        yield
    finally:
        listeners.discard(listener)
