"""The connections to one server, and the credentials that they use, which are kept fresh."""

import asyncio
import contextlib
import dataclasses
import time
from typing import TYPE_CHECKING

from shardctl.kube.credentials import Access, Source
from shardctl.kube.exchange import Guard, Headers, OpenResponse
from shardctl.kube.multiplexing import Multiplexer
from shardctl.model.errors import ApiError, ShardctlError

if TYPE_CHECKING:
    from shardctl.kube.http1 import Session

_RELOAD_PAUSE_SECONDS = 10


def _lane(method: str, verb: str) -> str:
    """Each lane has connections of its own.

    A write has a limit on its total time, so it must not wait behind a large response. Also, a TLS connection's buffers
    grow to fit its largest response and never shrink, which matters most for lists.
    """
    return verb if verb in ("list", "watch") else "get" if method == "GET" else "write"


class Senders:
    def __init__(self, source: Source, access: Access) -> None:
        self.access = access
        self._source = source
        self._refreshing = asyncio.Lock()
        self._multiplexers = {lane: Multiplexer() for lane in ("write", "get", "list", "watch")}
        self._sessions: dict[str, Session] = {}
        self._closed = False

    @property
    def multiplexed(self) -> bool:
        """Whether requests share sockets. Before the first one, that is assumed wherever it is possible."""
        return self.access.http2_tls is not None and all(each.supported for each in self._multiplexers.values())

    async def aclose(self) -> None:
        self._closed = True
        for multiplexer in self._multiplexers.values():
            multiplexer.close()
        for session in self._sessions.values():
            await session.aclose()

    async def current_access(self) -> Access:
        if time.time() >= self.access.expires:
            # The old credentials may still work. If they do not, the 401 triggers a refresh that reports the error.
            with contextlib.suppress(ApiError):
                await self.refresh(self.access)
        return self.access

    async def exchange(
        self, verb: str, method: str, path: str, headers: Headers, body: bytes | None, guard: Guard | None
    ) -> OpenResponse:
        """Send a request at most once, and only if its guard passes after the connection has been made."""
        lane, request = _lane(method, verb), (self.access, method, path, headers, body, guard)
        return await self._multiplexers[lane].exchange(*request) or await self.session(lane).exchange(*request)

    def session(self, lane: str) -> "Session":
        """HTTP/1.1 is imported only when it is needed, because aiohttp is slow to import."""
        from shardctl.kube.http1 import Session

        if self._closed:
            raise ConnectionError("the client is closed")
        if lane not in self._sessions:
            self._sessions[lane] = Session(self.access.proxy)
        return self._sessions[lane]

    async def refresh(self, stale: Access) -> None:
        async with self._refreshing:
            if self.access is not stale:
                return
            try:
                # A running process keeps its context, even if the kubeconfig's current-context has changed.
                fresh = await dataclasses.replace(self._source, context=stale.context).load()
            except ShardctlError as error:
                later = time.time() + _RELOAD_PAUSE_SECONDS
                self.access = dataclasses.replace(stale, expires=later)
                raise ApiError(401, "Unauthorized", str(error)) from None
            if (fresh.server, fresh.proxy) != (stale.server, stale.proxy):
                # The kubeconfig now points to another cluster, so keep the old server and credentials.
                fresh = dataclasses.replace(stale, expires=fresh.expires)
            # Connections are pooled by TLS context, so keep the old one while it is still valid.
            kept = stale if fresh.tls_identity == stale.tls_identity else fresh
            self.access = dataclasses.replace(fresh, tls=kept.tls, http2_tls=kept.http2_tls, namespace=stale.namespace)
