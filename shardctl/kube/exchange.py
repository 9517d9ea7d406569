"""What both versions of HTTP take and return. In both, every failure of a connection is an `OSError`."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

CONNECT_SECONDS = 5

Guard = Callable[[], None]  # raises if a write must not be sent
Headers = Sequence[tuple[str, str]]


@dataclass(slots=True)
class ApiResponse:
    """A response that has been read to its end."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class OpenResponse(Protocol):
    """A response whose body is still to be read."""

    status: int
    headers: Mapping[str, str]

    def chunks(self) -> AsyncIterator[bytes]:
        """The server sends no faster than this is read."""

    def close(self) -> None:
        """Tell the server to stop, unless the whole body has arrived."""


async def read_body(response: OpenResponse) -> bytes:
    with contextlib.closing(response):
        return b"".join([chunk async for chunk in response.chunks()])
