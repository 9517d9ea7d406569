"""Carry exec, attach and port-forward, over WebSocket or SPDY alike, for as long as a guard allows."""

import asyncio
import contextlib
from typing import cast

from aiohttp import web

from shardctl.kube.exchange import Guard
from shardctl.kube.transport import Request, Transport
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.tasks import wait

_HANDSHAKE = ("connection", "upgrade", "origin", "x-stream-protocol-version")  # a watch is refused with no Origin
_GUARD_SECONDS = 0.1  # how often an idle tunnel checks its guard
_HANDSHAKE_SECONDS = 30


class _End(asyncio.Protocol):
    """One of a tunnel's two connections. What it receives is buffered until there is a `peer` to pass it to."""

    transport: asyncio.Transport

    def __init__(self, changed: asyncio.Event, guard: Guard, former: asyncio.BaseProtocol | None = None) -> None:
        self.peer: _End | None = None
        self.buffer = b""
        self.open = True
        self._changed = changed
        self._guard = guard
        self._former = former

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.peer is None:
            self.buffer += data
            self._changed.set()
        elif _allows(self._guard) and not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def pause_writing(self) -> None:
        if self.peer and self.peer.open:
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.peer and self.peer.open:
            self.peer.transport.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self.open = False
        self._changed.set()
        if self._former:
            self._former.connection_lost(error)


async def tunnel(transport: Transport, request: Request, incoming: web.Request, guard: Guard) -> web.StreamResponse:
    """Take the program's connection over, and join it to one to the API server."""
    changed = asyncio.Event()
    server = _End(changed, guard)
    request.guard = guard
    headers = [(name, value) for name, value in incoming.headers.items() if _is_handshake(name.lower())]
    async with transport.upgraded(request, headers, server):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                while server.open and b"\r\n\r\n" not in server.buffer:
                    await wait(changed, None)
        if b"\r\n\r\n" not in server.buffer or incoming.transport is None:
            raise ApiError(0, "NoAnswer", f"No response from the API server to {request}. Check the pod's node.")
        program = _End(changed, guard, incoming.transport.get_protocol())
        program.connection_made(incoming.transport)
        program.transport.set_protocol(program)
        with contextlib.closing(program.transport):
            status_line, _, rest = server.buffer.partition(b"\r\n")
            # After a refusal the connection still speaks HTTP with our credentials, so the program may only read.
            switched = status_line.split()[1:2] == [b"101"]
            program.transport.write(server.buffer if switched else status_line + b"\r\nConnection: close\r\n" + rest)
            server.peer, program.peer = program, server if switched else None
            while server.open and program.open and not program.buffer and _allows(guard):
                await wait(changed, _GUARD_SECONDS)
    forbidden = status_line.split()[1:2] == [b"403"]
    return web.Response(status=403 if forbidden else 200)  # only the caller sees this, as the connection is closed


def _is_handshake(header: str) -> bool:
    return header in _HANDSHAKE or header.startswith("sec-websocket-")


def _allows(guard: Guard) -> bool:
    try:
        guard()
    except ShardctlError:
        return False
    return True
