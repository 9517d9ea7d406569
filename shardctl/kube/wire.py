"""One HTTP exchange, on aiohttp's pool and parser.

`ClientSession` is left out. Its cookies, redirects and header merging are of no use here and cost a seventh of an
operator's CPU, and it has no way to ask a write's guard between connecting and sending.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from shardctl.kube.credentials import Access
from shardctl.kube.proxies import SOCKS

_NO_SOCKS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)
NO_ANSWER = (
    aiohttp.ClientError,
    aiohttp.EofStream,
    HttpProcessingError,
    OSError,
    asyncio.IncompleteReadError,
    *_NO_SOCKS,
)
_CONNECTING = aiohttp.ClientTimeout(sock_connect=5)

Guard = Callable[[], None]  # raises if a write must not be sent


@dataclass(slots=True)
class Answer:
    """A response that has been read to its end."""

    status: int
    headers: Mapping[str, str]
    body: bytes


@dataclass(slots=True)
class Response:
    """Leaving it returns the connection to the pool if the body was read to its end, and closes it if not."""

    status: int
    headers: Mapping[str, str]
    body: aiohttp.StreamReader
    _connection: Connection

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.release()


def _is_socks(proxy: URL | None) -> bool:
    return proxy is not None and proxy.scheme in SOCKS


def open_pool(proxy: URL | None) -> aiohttp.TCPConnector:
    """It has no limit: each watch keeps a connection, and no write may wait behind them."""
    if proxy is None or not _is_socks(proxy):
        return aiohttp.TCPConnector(limit=0)
    return aiohttp_socks.ProxyConnector(
        proxy.host or "", proxy.port or 1080, username=proxy.user, password=proxy.password, rdns=True, limit=0
    )


class Wire:
    """The way to one server, with one set of credentials."""

    def __init__(self, pool: aiohttp.TCPConnector, access: Access) -> None:
        self.access = access
        self._pool = pool
        url, proxy = URL(access.server), None if _is_socks(access.proxy) else access.proxy
        self._route = aiohttp.ClientRequest(
            "GET",
            url,
            headers=[*access.headers],
            skip_auto_headers=["Accept", "Accept-Encoding", "User-Agent"],
            loop=asyncio.get_running_loop(),
            ssl=access.tls,
            server_hostname=access.server_name,
            proxy=proxy,
        )
        # With no TLS there is no tunnel, and a proxy is sent the whole URL.
        self._prefix = (str(url) if proxy and url.scheme == "http" else url.raw_path).rstrip("/")

    @cached_property
    def _headers(self) -> str:
        """First read once connected, as the pool may add a proxy's credentials."""
        return "".join(f"{name}: {value}\r\n" for name, value in self._route.headers.items())

    async def exchange(
        self, method: str, path: str, accept: str, content_type: str, agent: str, body: bytes, guard: Guard | None
    ) -> Response:
        """`path` is encoded already."""
        connection = await self._pool.connect(self._route, [], _CONNECTING)
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            if guard:
                guard()
            protocol.set_response_params(read_until_eof=True)
            head = (
                f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}Accept: {accept}\r\nUser-Agent: {agent}\r\n"
                f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            transport.write(head.encode(errors="surrogateescape") + body)
            message, content = await protocol.read()
        except BaseException:
            connection.close()
            raise
        return Response(message.code, message.headers, content, connection)

    async def upgrade(
        self, method: str, path: str, headers: Iterable[tuple[str, str]], guard: Guard | None, reader: asyncio.Protocol
    ) -> Connection:
        """Ask to switch protocols. `reader` gets all that comes back, the head too. The caller closes the result."""
        connection = await self._pool.connect(self._route, [], _CONNECTING)
        try:
            transport = connection.transport
            if transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            if guard:
                guard()
            transport.set_protocol(reader)
            reader.connection_made(transport)
            more = "".join(f"{name}: {value}\r\n" for name, value in headers)
            head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}{more}Content-Length: 0\r\n\r\n"
            transport.write(head.encode(errors="surrogateescape"))
        except BaseException:
            connection.close()
            raise
        return connection
