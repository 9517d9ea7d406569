"""The lifetime of tasks that never end by themselves, such as watches."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class _Done(Exception):
    pass


@contextlib.asynccontextmanager
async def background() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that cancels its tasks when the block ends, and raises the first error bare."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Done
    except BaseExceptionGroup as group:
        errors = [error for error in group.exceptions if not isinstance(error, _Done)]
        if errors:
            raise errors[0] from errors[0].__cause__


async def wait(event: asyncio.Event, seconds: float | None) -> None:
    """Wait for the event, for `seconds` at most, and clear it for the next time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
