"""Who owns a task: groups that end with a block, a bounded pool, and one task for each key of a set."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Hashable, Iterable, Iterator
from functools import partial
from typing import ClassVar, Generic, TypeVar
from weakref import WeakKeyDictionary

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
R = TypeVar("R")


class _Done(Exception):
    pass


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that cancels its tasks when the block ends, and raises the first error bare."""
    owner = asyncio.current_task()
    assert owner is not None
    cancellations = owner.cancelling()
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Done
    except BaseExceptionGroup as group:
        group.__traceback__ = None  # its last frame refers to it, and that cycle would keep all that the owner has
        errors = [error for error in group.exceptions if not isinstance(error, _Done)]
        if owner.cancelling() > cancellations:
            # A TaskGroup drops a cancellation from outside that comes together with an error.
            await asyncio.sleep(0)  # from Python 3.13 on it is delivered again, here
            raise asyncio.CancelledError from None
        if errors:
            raise errors[0] from errors[0].__cause__


def run_to_end(runner: asyncio.Runner, main: Coroutine[None, None, T]) -> T:
    """Like `runner.run`, but a `sys.exit()` in another task fails that task alone, as any other error would."""
    loop = runner.get_loop()
    task = loop.create_task(main)
    while not task.done():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # the two that asyncio lets out of its loop
            loop.run_until_complete(task)
    return task.result()


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Wait for the event, for `seconds` at most, and clear it for the next time."""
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
    """Tells every task that follows something of a change. Each has an event of its own, which it clears itself."""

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
    """Lets so many through at once. One that stays longer than `seconds` gives up its place."""

    def __init__(self, at_once: int, seconds: float) -> None:
        self._places = asyncio.Semaphore(at_once)
        self._seconds = seconds

    async def enter(self) -> Callable[..., None]:
        """Wait for a place, and return what gives it up. That can be a task's done callback."""
        await self._places.acquire()
        inside = True

        def leave(*_: object) -> None:
            nonlocal inside
            if inside:
                inside = False
                timer.cancel()
                self._places.release()

        timer = asyncio.get_running_loop().call_later(self._seconds, leave)
        return leave

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        leave = await self.enter()
        try:
            yield
        finally:
            leave()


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


class Pace:
    """Spaces out what many tasks do, in the order in which they ask."""

    def __init__(self) -> None:
        self._next = 0.0

    async def wait(self, seconds: float) -> None:
        """Wait for the earlier callers. The next caller goes on no sooner than `seconds` after this one."""
        now = time.monotonic()
        start = max(self._next, now)
        self._next = start + seconds
        await asyncio.sleep(start - now)


class Limit:
    """A semaphore that shows who waits at it. `setting` is what a user raises to let more in."""

    _waiters: ClassVar["WeakKeyDictionary[object, tuple[Limit | None, float]]"] = WeakKeyDictionary()

    def __init__(self, at_once: int, setting: str) -> None:
        self.setting = setting
        self._places = asyncio.Semaphore(at_once)

    @classmethod
    def state_of(cls, task: asyncio.Task[None]) -> "tuple[Limit | None, float] | None":
        """The limit at which a task waits, and since when. Once it has been let in: None, and since when."""
        return cls._waiters.get(task)

    async def __aenter__(self) -> None:
        task = asyncio.current_task()
        self._waiters[task] = self, time.monotonic()
        try:
            await self._places.acquire()
        finally:
            self._waiters[task] = None, time.monotonic()

    async def __aexit__(self, *_: object) -> None:
        self._places.release()
