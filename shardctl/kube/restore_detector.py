"""Tell watches and Lease holders when the cluster's state goes back in time, as after a restore of etcd."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from shardctl.telemetry.logs import log

T = TypeVar("T")
Listener = Callable[[], None]
Check = Callable[[float], Awaitable[None]]


class RestoreDetector:
    def __init__(self) -> None:
        self._on_suspected: set[Listener] = set()
        self._on_confirmed: set[Listener] = set()
        self._checks: set[Check] = set()

    def on_restore_suspected(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return _listening(self._on_suspected, listener)

    def on_restore_confirmed(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return _listening(self._on_confirmed, listener)

    def checked_by(self, check: Check) -> contextlib.AbstractContextManager[None]:
        return _listening(self._checks, check)

    async def checked_since(self, moment: float) -> None:
        """Wait until our Leases have been renewed after this monotonic time. In a restored cluster, a renewal fails."""
        for check in list(self._checks):
            await check(moment)

    def restore_suspected(self) -> None:
        """Report a possible restore. Every watch lists again, because a watch from a future version hangs silently."""
        for listener in list(self._on_suspected):
            listener()

    def restore_confirmed(self) -> None:
        """Report a confirmed restore. Every watch lists again, and every Lease counts as lost."""
        log.warning("the cluster has gone back in time, so everything is listed again")
        for listener in list(self._on_confirmed):
            listener()
        self.restore_suspected()


@contextlib.contextmanager
def _listening(listeners: set[T], listener: T) -> Iterator[None]:
    listeners.add(listener)
    try:
        yield
    finally:
        listeners.discard(listener)
