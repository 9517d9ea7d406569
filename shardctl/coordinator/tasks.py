"""One task for each key of a set that changes."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Hashable, Iterable
from functools import partial
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class TaskMap(Generic[K]):
    """A key never has two tasks. `ended` is set when one ends, so that its owner can start it again."""

    def __init__(
        self, tasks: asyncio.TaskGroup, work: Callable[[K], Coroutine[None, None, None]], ended: asyncio.Event
    ) -> None:
        self._tasks = tasks
        self._work = work
        self._ended = ended
        self._running: dict[K, asyncio.Task[None]] = {}

    def __contains__(self, key: K) -> bool:
        return key in self._running

    def start(self, keys: Iterable[K]) -> None:
        for key in keys:
            if key not in self._running:
                self._running[key] = self._tasks.create_task(self._work(key))
                self._running[key].add_done_callback(partial(self._forget, key))

    def keep_only(self, keys: Collection[K]) -> None:
        for key, task in self._running.items():
            if key not in keys and not task.cancelling():
                task.cancel()
        self.start(keys)

    def _forget(self, key: K, _: object) -> None:
        del self._running[key]
        self._ended.set()
