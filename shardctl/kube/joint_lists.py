"""Combine lists that differ only in the value of one label into one request.

The API server reads every object of a kind to serve a list with a selector, so one list for each partition would read
the kind many times over.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject

Snapshot = tuple[list[StoredObject], str]  # the objects, and the resourceVersion to watch from


@dataclass(eq=False)
class _Request:
    value: str
    result: Snapshot | ApiError | None = None


@dataclass
class _Queue:
    requests: list[_Request] = field(default_factory=list)
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)


class JointLists:
    """A caller never joins a list that is already in flight, so its result is as fresh as its own list would be."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, _Queue] = {}

    async def share(
        self, common: Hashable, label: str, value: str, send: Callable[[list[str]], Awaitable[Snapshot]]
    ) -> Snapshot:
        """The objects whose label has this value. Callers with equal `common` share one call of `send`."""
        queue, mine = self._queues.setdefault((common, label), _Queue()), _Request(value)
        queue.requests.append(mine)
        try:
            async with queue.sending:
                if mine.result is None:
                    await _send_together([each for each in queue.requests if each.result is None], label, send)
        finally:
            queue.requests.remove(mine)
            if not queue.requests:
                del self._queues[common, label]
        if isinstance(mine.result, ApiError):
            raise mine.result.with_traceback(None)
        assert mine.result is not None
        return mine.result


async def _send_together(
    requests: list[_Request], label: str, send: Callable[[list[str]], Awaitable[Snapshot]]
) -> None:
    try:
        objects, version = await send([each.value for each in requests])
    except ApiError as error:
        for each in requests:
            each.result = error
    else:
        for each in requests:
            each.result = [obj for obj in objects if obj.meta.labels.get(label) == each.value], version
