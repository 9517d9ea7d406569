"""Lists that differ only in the value of one label, sent as one.

The API server reads every object of a kind to answer a list with a selector, so a list for each partition would read
the kind many times over.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject

Snapshot = tuple[list[StoredObject], str]  # and the version to watch from


@dataclass(eq=False)
class _Request:
    value: str
    answer: Snapshot | ApiError | None = None


@dataclass
class _Line:
    requests: list[_Request] = field(default_factory=list)
    sending: asyncio.Lock = field(default_factory=asyncio.Lock)


class JointLists:
    """A request never joins a list that is under way, so its answer is as fresh as a list of its own would be."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, _Line] = {}

    async def share(
        self, common: Hashable, label: str, value: str, send: Callable[[list[str]], Awaitable[Snapshot]]
    ) -> Snapshot:
        """The objects whose label has this value. `send` lists several values, for all who have `common` in common."""
        line, mine = self._lines.setdefault((common, label), _Line()), _Request(value)
        line.requests.append(mine)
        try:
            async with line.sending:
                if mine.answer is None:
                    await _answer([each for each in line.requests if each.answer is None], label, send)
        finally:
            line.requests.remove(mine)
            if not line.requests:
                del self._lines[common, label]
        if isinstance(mine.answer, ApiError):
            raise mine.answer.with_traceback(None)
        assert mine.answer is not None
        return mine.answer


async def _answer(requests: list[_Request], label: str, send: Callable[[list[str]], Awaitable[Snapshot]]) -> None:
    try:
        objects, version = await send([each.value for each in requests])
    except ApiError as error:
        for each in requests:
            each.answer = error
    else:
        for each in requests:
            each.answer = [obj for obj in objects if obj.meta.labels.get(label) == each.value], version
