"""HTTP/1.1, for tunnels, for proxies, and for servers without HTTP/2. Each request in flight takes a socket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from shardctl.kube.credentials import SOCKS, Access
from shardctl.kube.exchange import CONNECT_SECONDS, Guard, Headers, OpenResponse

_NO_SOCKS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


@contextlib.contextmanager
def _failures_as_os_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorError as error:  # its own message includes the address of a Python object
        raise error.os_error from None
    except aiohttp.ClientResponseError as error:
        raise ConnectionError(error.message) from None
    except OSError:
        raise
    except (aiohttp.ClientError, HttpProcessingError, asyncio.IncompleteReadError, *_NO_SOCKS) as error:
        raise ConnectionError(str(error) or type(error).__name__) from None


@cache
def _url_prefix(server: str, has_authorization: bool) -> str:
    """aiohttp refuses a request that has both an Authorization header and a user in its URL."""
    return str(URL(server).with_user(None) if has_authorization else URL(server)).rstrip("/")


class _Response:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._response = response

    async def chunks(self) -> AsyncIterator[bytes]:
        with _failures_as_os_errors():
            async for chunk in self._response.content.iter_any():
                yield chunk

    def close(self) -> None:
        self._response.release()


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


class Session:
    """Its pool has no limit, because a watch keeps a connection and no write may wait behind the watches."""

    def __init__(self, proxy: URL | None) -> None:
        self._proxy = None
        if proxy and proxy.scheme in SOCKS:
            host, port = proxy.host or "", proxy.port or 1080
            pool: _Pool = _SocksPool(host, port, username=proxy.user, password=proxy.password, rdns=True, limit=0)
        else:
            pool, self._proxy = _Pool(limit=0), proxy
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
        self._session = aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar(), timeout=timeout)

    async def aclose(self) -> None:
        await self._session.close()

    async def exchange(
        self, access: Access, method: str, path: str, headers: Headers, body: bytes | None, guard: Guard | None
    ) -> OpenResponse:
        return _Response(await self._request(access, method, path, headers, body, _Attempt(guard)))

    @contextlib.asynccontextmanager
    async def upgraded(
        self, access: Access, method: str, path: str, headers: Headers, guard: Guard | None, reader: asyncio.Protocol
    ) -> AsyncIterator[None]:
        """Request a protocol upgrade. While the block runs, `reader` gets the whole response, including headers."""
        taken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def take(transport: asyncio.Transport) -> None:
            transport.set_protocol(reader)
            reader.connection_made(transport)
            taken.set_result(None)

        # aiohttp sends the request, and never sees the response. Cancelling its task closes the connection.
        sending = asyncio.create_task(self._request(access, method, path, headers, None, _Attempt(guard, take)))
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
        self, access: Access, method: str, path: str, headers: Headers, body: bytes | None, attempt: _Attempt
    ) -> aiohttp.ClientResponse:
        prefix = _url_prefix(access.server, "Authorization" in dict(access.headers))
        token = _attempt.set(attempt)
        try:
            with _failures_as_os_errors():
                return await self._session.request(
                    method,
                    URL(prefix + path, encoded=True),
                    headers=[*access.headers, *headers],
                    data=body,
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=access.tls,
                    server_hostname=access.server_name,
                )
        finally:
            _attempt.reset(token)
            # A new connection keeps a reference to this context, and through the guard would keep a whole partition in
            # memory.
            attempt.guard = attempt.take = None
