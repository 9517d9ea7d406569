"""The work on one object that can outlast a turn: its threads and its daemons."""

import asyncio
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from types import MappingProxyType
from typing import NamedTuple

_NO_DAEMONS: Mapping[str, asyncio.Task[None]] = MappingProxyType({})


class Loose(NamedTuple):
    """A thread, or a daemon that has been cancelled."""

    ended: asyncio.Future[None]
    name: str
    since: float
    wall: datetime  # `since`, on the wall clock
    daemon: asyncio.Task[None] | None  # the one that started the thread


class Unfinished:
    """An object's threads and daemons. The collections are replaced and never changed, so empty ones are shared."""

    __slots__ = ("_loose", "closed", "daemons")

    def __init__(self) -> None:
        self.daemons = _NO_DAEMONS  # by name. One that has returned stays, so that it is not started again
        self.closed = False  # the object has left, so nothing more may start
        self._loose: tuple[Loose, ...] = ()

    @property
    def blocking(self) -> list[Loose]:
        """What the object's next hook and its next owner wait for. The threads of a running daemon are not among it."""
        return [each for each in self._loose if not each.ended.done() and each.daemon not in self.daemons.values()]

    def add(self, ended: asyncio.Future[None], name: str, daemon: asyncio.Task[None] | None = None) -> None:
        self._loose += (Loose(ended, name, time.monotonic(), datetime.now(UTC), daemon),)
        ended.add_done_callback(self._remove)

    def threads_of(self, daemon: asyncio.Task[None]) -> list[asyncio.Future[None]]:
        return [each.ended for each in self._loose if each.daemon is daemon and not each.ended.done()]

    def cancel_daemons(self) -> None:
        for name, task in self.daemons.items():
            if task.cancel():
                self.add(task, f"the daemon {name}")
        self.daemons = _NO_DAEMONS

    async def ended(self) -> None:
        """Wait until nothing is `blocking`."""
        while blocking := self.blocking:
            await asyncio.wait([each.ended for each in blocking])

    def _remove(self, ended: object) -> None:
        self._loose = tuple(each for each in self._loose if each.ended is not ended)
