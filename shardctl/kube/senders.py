"""The connections to one server, and the credentials that they use, which are kept fresh."""

import asyncio
import contextlib
import dataclasses
import time

from shardctl.kube.credentials import Access, Source
from shardctl.kube.exchange import Sender
from shardctl.model.errors import ApiError, ShardctlError

_RELOAD_PAUSE_SECONDS = 10
# Each has connections of its own. A write has a limit on its total time, so it must not wait behind a large response.
# Also, a TLS connection's buffers grow to fit its largest response and never shrink, which matters most for lists.
_LANES = ("write", "get", "list", "watch")


class Senders:
    def __init__(self, source: Source, access: Access) -> None:
        self.access = access
        self._source = source
        self._refreshing = asyncio.Lock()
        self._senders = {lane: Sender(access) for lane in _LANES}

    @property
    def multiplexed(self) -> bool:
        """Whether requests share sockets. Before the first one, that is assumed wherever it is possible."""
        return self.access.http2_tls is not None and all(each.multiplexer.supported for each in self._senders.values())

    async def aclose(self) -> None:
        for sender in self._senders.values():
            await sender.aclose()

    async def for_request(self, method: str, verb: str) -> Sender:
        if time.time() >= self.access.expires:
            # The old credentials may still work. If they do not, the 401 triggers a refresh that reports the error.
            with contextlib.suppress(ApiError):
                await self.refresh(self.access)
        return self._senders[verb if verb in _LANES else "get" if method == "GET" else "write"]

    async def refresh(self, stale: Access) -> None:
        async with self._refreshing:
            if self.access is not stale:
                return
            try:
                # A running process keeps its context, even if the kubeconfig's current-context has changed.
                fresh = await dataclasses.replace(self._source, context=stale.context).load()
            except ShardctlError as error:
                later = time.time() + _RELOAD_PAUSE_SECONDS
                self._use(dataclasses.replace(stale, expires=later))
                raise ApiError(401, "Unauthorized", str(error)) from None
            if (fresh.server, fresh.proxy) != (stale.server, stale.proxy):
                # The kubeconfig now points to another cluster, so keep the old server and credentials.
                fresh = dataclasses.replace(stale, expires=fresh.expires)
            # Connections are pooled by TLS context, so keep the old one while it is still valid.
            kept = stale if fresh.tls_identity == stale.tls_identity else fresh
            self._use(dataclasses.replace(fresh, tls=kept.tls, http2_tls=kept.http2_tls, namespace=stale.namespace))

    def _use(self, access: Access) -> None:
        self.access = access
        for sender in self._senders.values():
            sender.use(access)
