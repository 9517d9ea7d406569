"""Who must hear of it when the cluster goes back in time, as it does when etcd is restored."""

import contextlib
from collections.abc import Callable, Iterator

from shardctl.telemetry.logs import log

Listener = Callable[[], None]


class History:
    def __init__(self) -> None:
        self._on_doubt: set[Listener] = set()
        self._on_rewind: set[Listener] = set()

    def on_doubt(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return _listening(self._on_doubt, listener)

    def on_rewind(self, listener: Listener) -> contextlib.AbstractContextManager[None]:
        return _listening(self._on_rewind, listener)

    def doubted(self) -> None:
        """It may have gone back. Every watch lists again, as one that is ahead of the cluster waits in silence."""
        for listener in list(self._on_doubt):
            listener()

    def rewound(self) -> None:
        """It has gone back. Every Lease is lost too."""
        log.warning("the cluster has gone back in time, so everything is listed again")
        for listener in list(self._on_rewind):
            listener()
        self.doubted()


@contextlib.contextmanager
def _listening(listeners: set[Listener], listener: Listener) -> Iterator[None]:
    listeners.add(listener)
    try:
        yield
    finally:
        listeners.discard(listener)
