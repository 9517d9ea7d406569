"""Answer a watch from one watch for each namespace. Nothing is read faster than the operator takes it."""

import asyncio
import contextlib
import random
import time

import msgspec
from aiohttp import web

from shardctl.gateway.arrivals import Arrivals
from shardctl.gateway.events import WatchEvent, added, read_event
from shardctl.gateway.selection import ListRequest, Page
from shardctl.gateway.share import Share
from shardctl.gateway.trails import Target
from shardctl.gateway.view import NamespaceView
from shardctl.instance.trigger import Slot
from shardctl.kube.transport import garbled
from shardctl.kube.watch import WATCH_SECONDS
from shardctl.model.errors import ApiError
from shardctl.proxy.hiding import hidden_within
from shardctl.proxy.refusals import status_of
from shardctl.proxy.streaming import JSON
from shardctl.tasks import background, wait

_DEFAULT_SECONDS = 1800
_GRACE_SECONDS = 5
_STALL_SECONDS = 60  # an operator that reads nothing for this long is cut off, so that it holds up no namespace
_RESUMES_SECONDS, _LISTS_AGAIN_SECONDS = 5.0, 10.0  # how long a client is expected back


class _Over(Exception):
    """The watch ends, and its client can resume."""


class MergedWatch:
    def __init__(self, selection: ListRequest, share: Share, view: NamespaceView, arrivals: Arrivals) -> None:
        self._selection = selection
        self._share = share
        self._view = view
        self._arrivals = arrivals
        self._call = selection.call
        self._trail = selection.trail()
        self._response = web.StreamResponse(headers={"Content-Type": JSON})
        self._sending = asyncio.Lock()
        self._opening: set[Target] = set()  # the headers wait for these, so that a refusal can be the status
        self._changed = asyncio.Event()
        seconds = self._call.incoming.query.get("timeoutSeconds", "")[:9]
        self._deadline = time.monotonic() + (int(seconds if seconds.isdecimal() else 0) or _DEFAULT_SECONDS)

    async def answer(self) -> web.StreamResponse:
        trails, version = self._view.trails, self._call.incoming.query.get("resourceVersion", "")
        known = version in ("", "0") or trails.resume(self._trail, version)
        trails.begin(self._trail, time.monotonic())
        expected = _RESUMES_SECONDS
        try:
            if not known:
                raise _expired(f"The gateway cannot tell where each namespace stood at version {version:.40}")
            await self._follow()
        except _Over:
            await self._send(b"")
        except ApiError as error:
            if error.status != 410 and not self._response.prepared:
                error.retry_after = error.retry_after or (1 if error.in_doubt else None)  # the client then resumes
                raise
            if not error.in_doubt:
                expected = _LISTS_AGAIN_SECONDS
                status = status_of(error.status, error.reason, str(error))
                await self._send(msgspec.json.encode({"type": "ERROR", "object": status}) + b"\n")
        finally:
            self._trail.ended = time.monotonic()
            self._trail.back_by = self._trail.ended + expected
        return self._response

    async def _follow(self) -> None:
        started: set[Target] = set()
        self._opening = {*self._selection.targets}
        async with background() as tasks:
            with self._view.waking() as self._changed:
                while (left := self._deadline - time.monotonic()) > 0:
                    targets = self._selection.targets
                    if self._selection.outdated or not started | self._trail.positions.keys() <= targets:
                        raise _expired("This shard's namespaces or partitions have changed")
                    for target in targets - started:
                        tasks.create_task(self._source(target))
                    started |= targets
                    if not self._opening and not self._response.prepared:
                        await self._send(b"")
                    await wait(self._changed, left)
        raise _Over

    async def _source(self, target: Target) -> None:
        try:
            if target not in self._trail.positions:
                await self._catch_up(target)
            while (left := self._deadline - time.monotonic()) > 0:
                began = time.monotonic()
                await self._relay(target, min(int(left) + 1, random.randint(WATCH_SECONDS, 2 * WATCH_SECONDS)))
                if time.monotonic() < began + 0.5:
                    raise _Over  # a server that is shutting down ends every watch at once
        except ApiError as error:
            if error.status != 403 or target is None or len(self._selection.targets) == 1:
                raise
            self._view.forbid(self._call.kind, target, error)
            self._opened(target)

    async def _catch_up(self, target: Target) -> None:
        """Send what is in a namespace that the client has not had."""
        first = await self._selection.page(target)
        if first.entries or first.token:
            await self._assembled(target)
            async with self._sending:
                self._trail.restart(None)
                async for page in self._selection.pages(target, first):
                    last = await self._write_added(page)
                    self._trail.restart(last if not page.token else None)
        self._trail.positions[target] = first.version

    async def _write_added(self, page: Page) -> str | None:
        lines = [added(page, entry) for entry in page.entries]
        await self._write(b"".join(line + b"\n" for line in lines))
        return read_event(lines[-1]).version if lines else None

    async def _relay(self, target: Target, seconds: int) -> None:
        request = self._selection.watch(target, self._trail.positions[target], seconds)
        async with self._share.state.client.transport.stream(request, seconds + _GRACE_SECONDS) as response:
            self._opened(target)
            unfinished = bytearray()
            async for chunk in response.content.iter_any():
                unfinished += chunk
                if b"\n" in chunk:
                    *lines, unfinished = unfinished.split(b"\n")
                    for line in filter(None, map(bytes, lines)):
                        try:
                            await self._pass_on(target, line, read_event(line, request))
                        except msgspec.DecodeError as error:
                            raise garbled(request, error) from None

    async def _pass_on(self, target: Target, line: bytes, event: WatchEvent) -> None:
        if event.type == "BOOKMARK":
            if len(self._selection.targets) > 1 or not self._call.flag("allowWatchBookmarks"):
                self._trail.positions[target] = event.version
                return
        elif self._selection.primary:
            await self._assembled(event.namespace or "")
            if event.type == "DELETED":
                await self._writes_shut(event)
            line = hidden_within(line, self._selection.prefix)
        async with self._sending:
            self._trail.step(target, event.version)
            await self._write(line + b"\n")

    async def _assembled(self, namespace: Target) -> None:
        if self._selection.primary:
            await self._arrivals.assembled(namespace)

    async def _writes_shut(self, event: WatchEvent) -> None:
        """A claim that is stripped by hand may show here before the gateway's own watch has shut the writes."""
        assert self._call.primary
        slot = Slot(self._call.primary, event.namespace, event.name)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                while (found := self._share.find(slot)) and event.is_after(found[1].obj.meta.resource_version):
                    await asyncio.sleep(0.005)

    def _opened(self, target: Target) -> None:
        self._opening.discard(target)
        self._changed.set()

    async def _send(self, data: bytes) -> None:
        with contextlib.suppress(_Over):
            async with self._sending:
                await self._write(data)

    async def _write(self, data: bytes) -> None:
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                if not self._response.prepared:
                    await self._response.prepare(self._call.incoming)
                await self._response.write(data)
        except (TimeoutError, ConnectionError):
            if transport := self._call.incoming.transport:
                transport.abort()
            raise _Over from None


def _expired(why: str) -> ApiError:
    return ApiError(410, "Expired", f"{why}. List again.")
