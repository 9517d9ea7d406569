"""The connections to one server, and the credentials that they use, which are kept fresh."""

import asyncio
import contextlib
import dataclasses
import time

from shardctl.kube.credentials import Access, Source
from shardctl.kube.exchange import Sender, open_session
from shardctl.model.errors import ApiError, ShardctlError

_RELOAD_PAUSE_SECONDS = 10


class Senders:
    def __init__(self, source: Source, access: Access) -> None:
        self._source = source
        self._refreshing = asyncio.Lock()
        self._session = open_session(access.proxy)
        # A TLS connection's buffers grow to fit its largest response and never shrink, so lists have their own pool.
        self._list_session = open_session(access.proxy)
        self._use(access)

    @property
    def access(self) -> Access:
        return self._sender.access

    async def aclose(self) -> None:
        await self._session.close()
        await self._list_session.close()

    async def for_verb(self, verb: str) -> Sender:
        if time.time() >= self.access.expires:
            # The old credentials may still work. If they do not, the 401 triggers a refresh that reports the error.
            with contextlib.suppress(ApiError):
                await self.refresh(self.access)
        return self._list_sender if verb == "list" else self._sender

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
        self._sender, self._list_sender = Sender(self._session, access), Sender(self._list_session, access)
