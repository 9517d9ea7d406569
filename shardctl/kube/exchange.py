"""Send one HTTP request, at most once, and only if its guard passes after the connection has been made."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from shardctl.kube.credentials import SOCKS, Access
from shardctl.kube.http2 import NotProcessed, Stream
from shardctl.kube.multiplexing import CONNECT_SECONDS, Multiplexer

_NO_SOCKS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)
NO_RESPONSE = (aiohttp.ClientError, HttpProcessingError, OSError, asyncio.IncompleteReadError, *_NO_SOCKS)
_OFFERS = 6  # how often a request is offered to a server that keeps saying that it has ignored it

Guard = Callable[[], None]  # raises if a write must not be sent
Headers = Sequence[tuple[str, str]]
OpenResponse = aiohttp.ClientResponse | Stream  # its body is still to be read


@dataclass(slots=True)
class ApiResponse:
    """A response that has been read to its end."""

    status: int
    headers: Mapping[str, str]
    body: bytes


@dataclass(slots=True)
class _Attempt:
    guard: Guard | None
    take: Callable[[asyncio.Transport], None] | None = None
    sent: bool = False


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Pool(aiohttp.TCPConnector):
    """Connecting can take seconds, in which a Lease can be lost, so the guard is called afterwards."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        attempt = _attempt.get()
        # Aiohttp repeats a PUT or a DELETE whose connection broke, though the first may have been persisted.
        if attempt.sent:
            raise aiohttp.ServerDisconnectedError
        connection = await super().connect(*arguments, **options)
        try:
            if connection.transport is None or connection.transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            if attempt.guard:
                attempt.guard()
            if attempt.take:
                attempt.take(connection.transport)
        except BaseException:
            connection.close()
            raise
        attempt.sent = True
        return connection


class _SocksPool(_Pool, aiohttp_socks.ProxyConnector):
    pass


def _is_socks(proxy: URL | None) -> bool:
    return proxy is not None and proxy.scheme in SOCKS


def _open_session(proxy: URL | None) -> aiohttp.ClientSession:
    """The session's pool has no limit, because a watch may keep a connection and no write may wait behind them."""
    if proxy and _is_socks(proxy):
        pool: _Pool = _SocksPool(
            proxy.host or "", proxy.port or 1080, username=proxy.user, password=proxy.password, rdns=True, limit=0
        )
    else:
        pool = _Pool(limit=0)
    return aiohttp.ClientSession(
        connector=pool, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
    )


def _for_http2(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode(errors="surrogateescape")) for name, value in headers]


class Sender:
    """Sends requests to one server, over HTTP/2 where it can. A `path` must already be URL-encoded."""

    def __init__(self, access: Access) -> None:
        self.multiplexer = Multiplexer()
        self._session = _open_session(access.proxy)
        self._proxy = None if _is_socks(access.proxy) else access.proxy
        self.use(access)

    def use(self, access: Access) -> None:
        """Send these credentials from now on. The server and the proxy must be the same as before."""
        self._access, server = access, URL(access.server)
        self._headers = [*access.headers, ("Accept-Encoding", "identity")]
        self._prefix = str(server.with_user(None) if "Authorization" in dict(access.headers) else server).rstrip("/")
        self._base_path = server.raw_path.rstrip("/")
        authority = server.host_port_subcomponent or ""
        self._http2_headers = _for_http2([(":scheme", "https"), (":authority", authority), *self._headers])

    async def aclose(self) -> None:
        self.multiplexer.close()
        await self._session.close()

    async def exchange(
        self, method: str, path: str, headers: Headers, body: bytes | None, guard: Guard | None
    ) -> OpenResponse:
        start = _for_http2([(":method", method), (":path", self._base_path + path)])
        own = _for_http2([*headers, ("Content-Length", str(len(body)))] if body else headers)
        offers = 0
        while connection := await self.multiplexer.with_room(self._access):
            if guard:  # nothing is awaited between the guard and the send
                guard()
            try:
                return await connection.request([*start, *self._http2_headers, *own], body).started()
            except NotProcessed:
                if (offers := offers + 1) == _OFFERS:
                    raise
        return await self._request(method, path, headers, body, _Attempt(guard))

    @contextlib.asynccontextmanager
    async def upgraded(
        self, method: str, path: str, headers: Headers, guard: Guard | None, reader: asyncio.Protocol
    ) -> AsyncIterator[None]:
        """Request a protocol upgrade. While the block runs, `reader` gets the whole response, including headers."""
        taken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def take(transport: asyncio.Transport) -> None:
            transport.set_protocol(reader)
            reader.connection_made(transport)
            taken.set_result(None)

        # aiohttp sends the request, and never sees the response. Cancelling its task closes the connection.
        sending = asyncio.create_task(self._request(method, path, headers, None, _Attempt(guard, take)))
        try:
            either: list[asyncio.Future[Any]] = [sending, taken]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
            yield
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    async def _request(
        self, method: str, path: str, headers: Headers, body: bytes | None, attempt: _Attempt
    ) -> aiohttp.ClientResponse:
        token = _attempt.set(attempt)
        try:
            return await self._session.request(
                method,
                URL(self._prefix + path, encoded=True),
                headers=[*self._headers, *headers],
                data=body,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=self._access.tls,
                server_hostname=self._access.server_name,
            )
        finally:
            _attempt.reset(token)
            # A new connection keeps a reference to this context, and through the guard would keep a whole partition in
            # memory.
            attempt.guard = attempt.take = None
