"""List, then watch, for ever. It knows nothing of where the objects are kept."""

import asyncio
import contextlib
import math
import random
import time
from dataclasses import replace
from functools import partial
from typing import Protocol

import msgspec
import tenacity

from shardctl.kube.client import Client, Query
from shardctl.kube.transport import Request, as_the_server_asks, refusal, undecodable_response
from shardctl.model import decoding
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject

# The server ends a watch after one to two times this long. A watch that stays open longer has a dead connection.
WATCH_SECONDS = 120
_GRACE_SECONDS = 5
_PAUSE = as_the_server_asks(otherwise=tenacity.wait_random_exponential(0.8, min=0.8, max=30))


class Sink(Protocol):
    def listed(self, objects: list[StoredObject]) -> None: ...
    def changed(self, obj: StoredObject, *, deleted: bool) -> None: ...
    def connected(self) -> None: ...
    def failed(self, error: ApiError) -> None: ...


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_EVENT = msgspec.json.Decoder(_Event)


def _expire(timeout: asyncio.Timeout) -> None:
    if not timeout.expired():
        timeout.reschedule(0)


class ListWatch:
    def __init__(
        self, client: Client, query: Query, namespace: str | None, sink: Sink, seconds: int = WATCH_SECONDS
    ) -> None:
        self._client = client
        self._query = query
        self._namespace = namespace
        self._sink = sink
        self._seconds = seconds
        self._version: str | None = None  # None: a list must come first
        self._disconnected_at: float | None = None  # when the connection last broke. etcd may have been restored since
        self._connected = math.inf  # when the current attempt's watch was established

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as timeout:
                    with self._client.restore_detector.on_restore_suspected(partial(_expire, timeout)):
                        await self._keep_watching()
            self._version = None

    async def _keep_watching(self) -> None:
        while True:
            # The backoff restarts after each successful watch. It grows only while no watch can be established.
            await tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(ApiError), wait=_PAUSE)(self._attempt)

    async def _attempt(self) -> None:
        self._connected = math.inf
        resumed = self._version is not None
        try:
            if self._disconnected_at:
                await self._client.restore_detector.checked_since(self._disconnected_at)
            if self._disconnected_at and self._version and await self._is_ahead(self._version):
                self._version = None
                self._client.restore_detector.restore_confirmed()
            if self._version is None:
                objects, self._version = await self._client.snapshot(self._query, self._namespace)
                if objects:
                    self._check_scope(objects[0])
                self._sink.listed(objects)
                del objects
            self._disconnected_at = None
            await self._watch(self._version)
        except ApiError as error:
            self._disconnected_at = time.monotonic() if error.in_doubt else self._disconnected_at
            if error.status == 404 and await self._client.discovery.refresh(self._query.kind):
                self._version = None
            if error.status == 410 or error.caused_by("ResourceVersionTooLarge"):
                self._version = None
                if resumed:
                    return
            elif time.monotonic() - self._connected < 1 or error.status:
                self._sink.failed(error)
            else:
                return  # a working watch was cut, or went silent
            raise
        if time.monotonic() - self._connected < 0.5:
            raise tenacity.TryAgain  # a server that is shutting down ends every watch at once

    async def _is_ahead(self, version: str) -> bool:
        """Whether our resourceVersion is ahead of the server's. A watch from there would hang with no error."""
        return await self._client.is_behind(replace(self._query, metadata_only=True), self._namespace, version)

    async def _watch(self, version: str) -> None:
        seconds = random.randint(self._seconds, 2 * self._seconds)
        request = self._query.request(
            "watch",
            self._namespace,
            watch="true",
            allowWatchBookmarks="true",
            resourceVersion=version,
            timeoutSeconds=seconds,
        )
        async with self._client.transport.stream(request, seconds + min(_GRACE_SECONDS, self._seconds)) as response:
            self._connected = time.monotonic()
            self._sink.connected()
            unfinished = b""
            async for chunk in response.chunks():
                lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
                for line in filter(None, lines.split(b"\n")):
                    self._handle_event(request, line)

    def _check_scope(self, obj: StoredObject) -> None:
        """A CRD can be created again with the other scope, and a cluster-wide watch then gets no 404."""
        if bool(obj.meta.namespace) != self._query.kind.namespaced:
            self._version = None
            raise ApiError(404, "NotFound", f"The scope of {self._query.kind.resource} has changed.")

    def _handle_event(self, request: Request, line: bytes) -> None:
        try:
            event = decoding.decode(_EVENT, line, levels=1)
            if event.type == "ERROR":
                raise refusal(request, None, bytes(event.object))
            obj = StoredObject.decode(self._query.kind, bytes(event.object))
        except msgspec.DecodeError as error:
            raise undecodable_response(request, error) from None
        self._version = obj.meta.resource_version
        if event.type != "BOOKMARK":
            self._check_scope(obj)
            self._sink.changed(obj, deleted=event.type == "DELETED")
