"""Share HTTP/2 connections among requests, so that the number of sockets grows with neither namespaces nor workers."""

import asyncio
import copy
import ssl

from yarl import URL

from shardctl.kube.credentials import Access
from shardctl.kube.exchange import CONNECT_SECONDS, Guard, Headers
from shardctl.kube.http2 import Connection, NotProcessed, Stream

_OFFERS = 6  # how often a request is offered to a server that keeps saying that it has ignored it


class Multiplexer:
    """`supported` is true until the server, or a load balancer before it, is found to speak only HTTP/1.1."""

    def __init__(self) -> None:
        self.supported = True
        self._connections: list[Connection] = []
        self._connecting = asyncio.Lock()
        self._failure: OSError | None = None  # of the latest attempt to connect that failed

    def close(self) -> None:
        self.supported = False
        for connection in self._connections:
            connection.close()

    async def exchange(
        self, access: Access, method: str, path: str, headers: Headers, body: bytes | None, guard: Guard | None
    ) -> Stream | None:
        """None means that the request must be sent over HTTP/1.1."""
        offers = 0
        while connection := await self._with_room(access):
            if guard:  # nothing is awaited between the guard and the send
                guard()
            try:
                return await connection.request(method, path, [*access.headers, *headers], body).started()
            except NotProcessed:
                if (offers := offers + 1) == _OFFERS:
                    raise
        return None

    async def _with_room(self, access: Access) -> Connection | None:
        """Requests that wait together share one new connection, or the failure to make it."""
        if (tls := access.http2_tls) is None:
            return None
        if found := self._find(tls):
            return found
        earlier = self._failure
        async with self._connecting:
            if (found := self._find(tls)) or not self.supported:
                return found
            if self._failure and self._failure is not earlier:
                raise copy.copy(self._failure)
            try:
                return await self._connect(access, tls)
            except OSError as error:
                self._failure = copy.copy(error)  # without the traceback, which would keep a partition in memory
                raise

    def _find(self, tls: ssl.SSLContext) -> Connection | None:
        return next((each for each in self._connections if each.tls is tls and each.has_room), None)

    async def _connect(self, access: Access, tls: ssl.SSLContext) -> Connection | None:
        server, loop = URL(access.server), asyncio.get_running_loop()
        host, name = server.raw_host or "", (access.server_name or server.raw_host or "").rstrip(".")
        async with asyncio.timeout(CONNECT_SECONDS):
            _, connection = await loop.create_connection(
                lambda: Connection(server, tls), host, server.port or 443, ssl=tls, server_hostname=name
            )
            try:
                await connection.greeted.wait()
            except BaseException:
                connection.close()
                raise
        self._connections = [each for each in (*self._connections, connection) if not each.closed]
        self.supported = self.supported and connection.speaks_http2
        if not self.supported:
            connection.close()
        return connection if connection.has_room else None
