"""Building blocks on asyncio: task groups that end with a block, limits on concurrency, and notifications."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Hashable, Iterable, Iterator
from functools import partial
from typing import ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

from shardctl.model.round_robin import RoundRobin

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")


class _Done(Exception):
    pass


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that cancels its tasks when the block ends. It raises the first error, not an ExceptionGroup."""
    owner = asyncio.current_task()
    assert owner is not None
    cancellations = owner.cancelling()
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Done
    except BaseExceptionGroup as group:
        # The traceback's last frame refers to the group. That cycle would keep the caller's variables alive.
        group.__traceback__ = None
        errors = [error for error in group.exceptions if not isinstance(error, _Done)]
        if owner.cancelling() > cancellations:
            # A TaskGroup swallows an outside cancellation that arrives together with an error, so raise it again.
            await asyncio.sleep(0)  # from Python 3.13 on, asyncio delivers the cancellation again at this await
            raise asyncio.CancelledError from None
        if errors:
            raise errors[0] from errors[0].__cause__


def run_to_end(runner: asyncio.Runner, main: Coroutine[None, None, T]) -> T:
    """Like `runner.run`, but a `sys.exit()` in another task fails that task alone, as any other error would."""
    loop = runner.get_loop()
    task = loop.create_task(main)
    while not task.done():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the two exceptions that escape from the event loop
            loop.run_until_complete(task)
    return task.result()


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set or `seconds` have passed, and then clear the event."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


async def each(items: Iterable[T], work: Callable[[T], Awaitable[R]], at_once: int = 16) -> list[R]:
    """Work on a few items at a time, and return the results in the items' order. The first error cancels the rest."""
    listed = list(items)
    if len(listed) <= 1:
        return [await work(item) for item in listed]
    waiting = enumerate(listed)
    results: dict[int, R] = {}

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    async with background() as tasks:
        await asyncio.wait([tasks.create_task(worker()) for _ in listed[:at_once]])
    return [results[index] for index in range(len(listed))]


class Notifier:
    """Tells several tasks of a change. Each task registers its own event, and clears that event itself."""

    def __init__(self) -> None:
        self._events: set[asyncio.Event] = set()

    @contextlib.contextmanager
    def including(self, event: asyncio.Event) -> Iterator[asyncio.Event]:
        self._events.add(event)
        try:
            yield event
        finally:
            self._events.discard(event)

    def notify(self) -> None:
        for event in self._events:
            event.set()


class TimedSemaphore:
    """A semaphore that is released automatically for a holder that has kept it for `seconds`."""

    def __init__(self, at_once: int, seconds: float) -> None:
        self._semaphore = asyncio.Semaphore(at_once)
        self._seconds = seconds

    async def enter(self) -> Callable[..., None]:
        """Acquire the semaphore. Return a function that releases it, and that can be a task's done callback."""
        await self._semaphore.acquire()
        held = True

        def release(*_: object) -> None:
            nonlocal held
            if held:
                held = False
                timer.cancel()
                self._semaphore.release()

        timer = asyncio.get_running_loop().call_later(self._seconds, release)
        return release

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        release = await self.enter()
        try:
            yield
        finally:
            release()


class TaskMap(Generic[K]):
    """Runs at most one task for each key. `ended` is set when a task ends, so that the caller can start it again."""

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


class Pace:
    """A rate limiter that many tasks share. They proceed in the order in which they call `wait`."""

    def __init__(self) -> None:
        self._next = 0.0

    async def wait(self, seconds: float) -> None:
        """Wait for the earlier callers, and make the next caller proceed at least `seconds` after this one."""
        now = time.monotonic()
        start = max(self._next, now)
        self._next = start + seconds
        await asyncio.sleep(start - now)


class Limit:
    """A semaphore at which namespaces take turns. It records who waits for it, for the health report."""

    _waiters: ClassVar["WeakKeyDictionary[object, tuple[Limit | None, float]]"] = WeakKeyDictionary()

    def __init__(self, at_once: int, setting: str) -> None:
        """`setting` names the option that raises the limit."""
        self.setting = setting
        self._free = at_once
        self._waiting: RoundRobin[asyncio.Event, None] = RoundRobin()

    @classmethod
    def state_of(cls, task: asyncio.Task[None]) -> "tuple[Limit | None, float] | None":
        """The limit that a task is waiting for, and since when.

        Once the task has acquired the limit, this is None and the time at which it did. It is None alone for a task
        that has used no limit.
        """
        return cls._waiters.get(task)

    @contextlib.asynccontextmanager
    async def hold(self, namespace: str) -> AsyncIterator[None]:
        task, admitted = asyncio.current_task(), asyncio.Event()
        self._waiters[task] = self, time.monotonic()
        self._waiting.add(namespace, admitted, None)
        self._admit()
        try:
            try:
                await admitted.wait()
            finally:
                self._waiters[task] = None, time.monotonic()
            yield
        finally:
            self._waiting.discard(admitted)
            self._free += admitted.is_set()
            self._admit()

    def _admit(self) -> None:
        while self._free and self._waiting:
            self._free -= 1
            self._waiting.pop().set()
