"""One HTTP/2 connection, and the responses that arrive on it."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Self, cast

from jh2 import events
from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.errors import ErrorCodes
from jh2.exceptions import H2Error, StreamClosedError
from jh2.settings import SettingCodes
from multidict import CIMultiDict
from yarl import URL

from shardctl.kube.exchange import Headers

_STREAM_WINDOW = 256 * 1024  # the memory that a response takes while nobody reads it
_CONNECTION_WINDOW = 2**30  # so large that no response can block another
_LAST_STREAM = 2**30  # half of the numbers that a connection has
# Silence is counted in ticks, so that a blocked event loop is not mistaken for a dead connection.
_TICK_SECONDS = 5.0
_TICKS_TO_PING, _TICKS_TO_GIVE_UP = 3, 6
_FRAME_HEADER_BYTES, _GOAWAY = 9, 7
# Checking each header in Python is slow. The API server checks those that it gets, and the callers those that they use.
_UNCHECKED = H2Configuration(
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
)

logging.getLogger("jh2").setLevel(logging.INFO)  # its debug log can have every header, and so the token


class NotProcessed(ConnectionError):
    """The server has said that it ignored the request, so even a write may be sent again."""


class Stream:
    """One request, and its `OpenResponse`."""

    def __init__(self, connection: "Connection", number: int) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.arrivals: asyncio.Queue[events.Event | OSError] = asyncio.Queue()
        self._connection = connection
        self._number = number

    def close(self) -> None:
        self._connection.cancel(self._number)

    async def started(self) -> Self:
        """Wait for the status and the headers. If the wait is cancelled, the server is told to drop the request."""
        try:
            event = await self.arrivals.get()
        except BaseException:
            self.close()
            raise
        if isinstance(event, OSError):
            raise event
        headers = CIMultiDict([(name.decode(), value.decode(errors="replace")) for name, value in event.headers])
        self.status, self.headers = int(headers.pop(":status")), headers
        return self

    async def chunks(self) -> AsyncIterator[bytes]:
        unacknowledged = 0
        while not isinstance(event := await self.arrivals.get(), events.StreamEnded):
            if isinstance(event, OSError):
                raise event
            if (unacknowledged := unacknowledged + event.flow_controlled_length) >= _STREAM_WINDOW // 2:
                self._connection.acknowledge(self._number, unacknowledged)
                unacknowledged = 0
            yield event.data


class Connection(asyncio.Protocol):
    def __init__(self, server: URL, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self._origin = (":scheme", "https"), (":authority", server.host_port_subcomponent or "")
        self._base_path = server.raw_path.rstrip("/")
        self.speaks_http2 = self.closed = False
        self.greeted = asyncio.Event()  # the server's settings have arrived, or never will
        self._h2 = H2Connection(_UNCHECKED)
        self._streams: dict[int, Stream] = {}
        self._unsent: dict[int, memoryview] = {}  # by stream, the rest of a body that the server has no room for yet
        self._partial_frame = b""
        self._retired = False  # it takes no more requests, and closes after the last response
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_room(self) -> bool:
        usable = not self._retired and not self._transport.is_closing()
        return usable and len(self._streams) < self._h2.remote_settings.max_concurrent_streams

    def request(self, method: str, path: str, headers: Headers, body: bytes | None) -> Stream:
        """Write the request to the socket before returning."""
        fields = [(":method", method), (":path", self._base_path + path), *self._origin, *headers]
        if body:
            fields.append(("Content-Length", str(len(body))))
        encoded = [(name.lower().encode(), value.encode(errors="surrogateescape")) for name, value in fields]
        number = self._h2.get_next_available_stream_id()
        self._retired = number > _LAST_STREAM
        stream = self._streams[number] = Stream(self, number)
        self._h2.send_headers(number, encoded, end_stream=not body)
        if body:
            self._unsent[number] = memoryview(body)
        self._flush()
        return stream

    def acknowledge(self, number: int, size: int) -> None:
        """Let the server send more on a stream, now that so much of it has been read."""
        if number in self._streams:
            self._h2.increment_flow_control_window(size, number)
            self._flush()

    def cancel(self, number: int) -> None:
        if stream := self._streams.pop(number, None):
            # A request that is given up before its response may have met a dead connection, so the next gets another.
            self._retired |= not stream.status
            self._reset(number)
            self._flush()

    def close(self, cause: str = "the connection was closed") -> None:
        if not self.closed:
            self.closed = self._retired = True
            self._transport.abort()
            self.greeted.set()
            if self._timer:
                self._timer.cancel()
            for number in list(self._streams):
                self._end(number, ConnectionError(cause))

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
            for event in self._h2.receive_data(self._without_goaway(data)):
                self._handle(event)
            self._flush()
        except H2Error as error:
            self.close(f"the server broke off, or its response is not valid HTTP/2 ({type(error).__name__})")

    def _without_goaway(self, data: bytes) -> bytes:
        """Handle any GOAWAY here, and return the other frames that are now whole.

        API servers send a GOAWAY to balance their load, and then still respond to the requests that they have begun.
        jh2 would drop those responses, which would leave writes in doubt.
        """
        data, start, frames = self._partial_frame + data, 0, []
        while (end := start + _FRAME_HEADER_BYTES + int.from_bytes(data[start : start + 3])) <= len(data):
            frame, start = data[start:end], end
            if frame[3] != _GOAWAY:
                frames.append(frame)
                continue
            self._retired = True
            last_begun = int.from_bytes(frame[_FRAME_HEADER_BYTES:][:4]) % 2**31
            for number in [number for number in self._streams if number > last_begun]:
                self._end(number, NotProcessed("the server is closing the connection"))
        self._partial_frame = data[start:]
        return b"".join(frames)

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.DataReceived() | events.ResponseReceived() if stream := self._streams.get(event.stream_id):
                stream.arrivals.put_nowait(event)
            case events.StreamEnded():
                if event.stream_id in self._unsent:  # the server has refused the request without reading all of it
                    self._reset(event.stream_id)
                self._end(event.stream_id, event)
            case events.StreamReset():
                error = NotProcessed if event.error_code == ErrorCodes.REFUSED_STREAM else ConnectionError
                self._end(event.stream_id, error("the server reset the stream"))
            case events.RemoteSettingsChanged():
                self.greeted.set()

    def _end(self, number: int, ending: events.Event | OSError) -> None:
        self._unsent.pop(number, None)
        if stream := self._streams.pop(number, None):
            stream.arrivals.put_nowait(ending)

    def _reset(self, number: int) -> None:
        self._unsent.pop(number, None)
        with contextlib.suppress(StreamClosedError):
            self._h2.reset_stream(number, ErrorCodes.CANCEL)

    def _flush(self) -> None:
        if self._retired and not self._streams:
            self.close()
        if self._transport.is_closing():
            return
        # The connection's window is refilled whether or not the data has been read.
        if self._h2.inbound_flow_control_window < _CONNECTION_WINDOW // 2:
            self._h2.increment_flow_control_window(_CONNECTION_WINDOW // 2)
        for number in list(self._unsent):
            self._send_body(number)
        if data := self._h2.data_to_send():
            self._transport.write(data)

    def _send_body(self, number: int) -> None:
        h2, rest = self._h2, self._unsent[number]
        while rest and (size := min(h2.local_flow_control_window(number), h2.max_outbound_frame_size)) > 0:
            h2.send_data(number, bytes(rest[:size]), end_stream=len(rest) <= size)
            rest = self._unsent[number] = rest[size:]
        if not rest:
            del self._unsent[number]

    def _tick(self) -> None:
        """Close a connection that is dead, or that no request has used for a while."""
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        if self._silent_ticks >= (_TICKS_TO_GIVE_UP if self._streams else _TICKS_TO_PING):
            self.close("a ping timed out")
        elif self._silent_ticks == _TICKS_TO_PING:
            self._h2.ping(bytes(8))
        self._flush()
        self._silent_ticks += 1
