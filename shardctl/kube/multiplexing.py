"""Carry many watches on one HTTP/2 connection, so that the number of sockets does not grow with the namespaces.

No write goes this way. The package h2 drops the responses that follow a GOAWAY, which API servers send to balance their
load, and that would leave writes in doubt. A watch just resumes.
"""

import asyncio
import copy
import logging
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from typing import Self, cast

import h2.events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes
from multidict import CIMultiDict
from yarl import URL

from shardctl.kube.credentials import Access
from shardctl.kube.exchange import CONNECT_SECONDS, Headers

_STREAM_WINDOW = 256 * 1024  # the memory that a watch takes while nobody reads it
_CONNECTION_WINDOW = 2**30  # so large that no watch can block another
# Silence is counted in ticks, so that a blocked event loop is not mistaken for a dead connection.
_TICK_SECONDS = 5.0
_TICKS_TO_PING, _TICKS_TO_GIVE_UP = 3, 6

logging.getLogger("hpack").setLevel(logging.INFO)  # its debug log has every header, and so the token


class Stream:
    """The response to one watch. It offers what we use of aiohttp's, and leaving `async with` ends it."""

    def __init__(self, connection: "_Connection", number: int) -> None:
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.events: asyncio.Queue[h2.events.Event | OSError] = asyncio.Queue()
        self._connection = connection
        self._number = number

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.cancel(self._number)

    @property
    def content(self) -> Self:
        return self

    async def start(self) -> bool:
        """Wait for the status and the headers. False means that the stream ended before them."""
        try:
            event = await self.events.get()
        except BaseException:
            self.close()
            raise
        if isinstance(event, h2.events.ResponseReceived):
            self.headers.extend((name.decode(), value.decode(errors="replace")) for name, value in event.headers or ())
            self.status = int(self.headers.pop(":status"))
        return bool(self.status)

    async def iter_any(self) -> AsyncIterator[bytes]:
        """The server sends no faster than this is read."""
        while not isinstance(event := await self.events.get(), h2.events.StreamEnded):
            if isinstance(event, OSError):
                raise event
            if isinstance(event, h2.events.DataReceived):
                self._connection.acknowledge(self._number, event.flow_controlled_length)
                yield event.data

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.iter_any()])


class _Connection(asyncio.Protocol):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self.speaks_http2 = self.closed = False
        self.greeted = asyncio.Event()  # the server's settings have arrived, or never will
        self._h2 = H2Connection(H2Configuration())
        self._streams: dict[int, Stream] = {}
        self._unacknowledged: Counter[int] = Counter()  # bytes, by stream
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_room(self) -> bool:
        return not self.closed and len(self._streams) < self._h2.remote_settings.max_concurrent_streams

    def request(self, headers: list[tuple[str, str]]) -> Stream:
        number = self._h2.get_next_available_stream_id()
        self._h2.send_headers(number, headers, end_stream=True)
        self._flush()
        stream = self._streams[number] = Stream(self, number)
        return stream

    def acknowledge(self, number: int, size: int) -> None:
        """Let the server send more on a stream, now that so much of it has been read."""
        if size and number in self._streams:
            self._unacknowledged[number] += size
            if self._unacknowledged[number] >= _STREAM_WINDOW // 2:
                self._h2.increment_flow_control_window(self._unacknowledged.pop(number), number)
                self._flush()

    def cancel(self, number: int) -> None:
        if self._forget(number):
            self._h2.reset_stream(number, ErrorCodes.CANCEL)
            self._flush()

    def close(self, cause: str = "the connection was closed") -> None:
        if not self.closed:
            self.closed = True
            self._transport.abort()
            self.greeted.set()
            if self._timer:
                self._timer.cancel()
            while self._streams:
                self._streams.popitem()[1].events.put_nowait(ConnectionError(cause))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.speaks_http2 = transport.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
        if not self.speaks_http2:
            self.greeted.set()
            return
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW, SettingCodes.ENABLE_PUSH: 0})
        self._tick()

    def connection_lost(self, error: Exception | None) -> None:
        self.close(str(error or "") or "the server closed the connection")

    def data_received(self, data: bytes) -> None:
        self._silent_ticks = 0
        try:
            for event in self._h2.receive_data(data):
                self._handle(event)
            self._flush()
        except H2Error as error:
            self.close(f"the server broke off, or its response is not valid HTTP/2 ({type(error).__name__})")

    def _handle(self, event: h2.events.Event) -> None:
        match event:
            case h2.events.DataReceived() | h2.events.ResponseReceived() if event.stream_id in self._streams:
                self._streams[event.stream_id].events.put_nowait(event)
            case h2.events.StreamEnded() if stream := self._forget(event.stream_id):
                stream.events.put_nowait(event)
            case h2.events.StreamReset() if stream := self._forget(event.stream_id):
                stream.events.put_nowait(ConnectionError("the server reset the stream"))
            case h2.events.RemoteSettingsChanged():
                self.greeted.set()
            case h2.events.ConnectionTerminated():
                self.close("the server is closing the connection")

    def _forget(self, number: int) -> Stream | None:
        self._unacknowledged.pop(number, None)
        return self._streams.pop(number, None)

    def _flush(self) -> None:
        if self.closed or self._transport.is_closing():
            return
        # The connection's window is refilled whether or not the data has been read.
        if self._h2.inbound_flow_control_window < _CONNECTION_WINDOW // 2:
            self._h2.increment_flow_control_window(_CONNECTION_WINDOW // 2)
        if data := self._h2.data_to_send():
            self._transport.write(data)

    def _tick(self) -> None:
        """Close a connection that is dead, or that no watch has used for a while."""
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        if self._silent_ticks >= (_TICKS_TO_GIVE_UP if self._streams else _TICKS_TO_PING):
            self.close("a ping timed out")
        elif self._silent_ticks == _TICKS_TO_PING:
            self._h2.ping(bytes(8))
        self._flush()
        self._silent_ticks += 1


class Multiplexer:
    """`supported` is true until the server, or a load balancer before it, is found to speak only HTTP/1.1."""

    def __init__(self) -> None:
        self.supported = True
        self._connections: list[_Connection] = []
        self._connecting = asyncio.Lock()
        self._failure: OSError | None = None  # of the latest attempt to connect that failed

    def close(self) -> None:
        self.supported = False
        for connection in self._connections:
            connection.close()

    async def get(self, access: Access, path: str, headers: Headers) -> Stream | None:
        """None means that the request must be sent over HTTP/1.1."""
        if access.http2_tls is None or (connection := await self._with_room(access, access.http2_tls)) is None:
            return None
        server = URL(access.server)
        start = [(":method", "GET"), (":scheme", "https"), (":authority", server.host_port_subcomponent or "")]
        start.append((":path", server.raw_path.rstrip("/") + path))
        stream = connection.request([*start, *access.headers, *headers])
        return stream if await stream.start() else None

    async def _with_room(self, access: Access, tls: ssl.SSLContext) -> _Connection | None:
        """Watches that wait together share one new connection, or the failure to make it."""
        earlier = self._failure
        async with self._connecting:
            self._connections = [each for each in self._connections if not each.closed]
            if found := next((each for each in self._connections if each.has_room and each.tls is tls), None):
                return found
            if self._failure and self._failure is not earlier:
                raise copy.copy(self._failure)
            try:
                return await self._connect(access, tls) if self.supported else None
            except OSError as error:
                self._failure = copy.copy(error)  # without the traceback, which would keep a partition in memory
                raise

    async def _connect(self, access: Access, tls: ssl.SSLContext) -> _Connection | None:
        server, loop = URL(access.server), asyncio.get_running_loop()
        host, name = server.raw_host or "", (access.server_name or server.raw_host or "").rstrip(".")
        async with asyncio.timeout(CONNECT_SECONDS):
            _, connection = await loop.create_connection(
                lambda: _Connection(tls), host, server.port or 443, ssl=tls, server_hostname=name
            )
            self._connections.append(connection)
            try:
                await connection.greeted.wait()
            except BaseException:
                connection.close()
                raise
        self.supported = self.supported and connection.speaks_http2
        if not self.supported:
            connection.close()
        return connection if connection.has_room else None
