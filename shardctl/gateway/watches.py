"""Serve a watch by merging one watch for each namespace. Events are read no faster than the operator accepts them.

Events of a primary kind are filtered by the *view*: the set of primary objects that the operator process is shown.
"""

import asyncio
import contextlib
import random
import time

import msgspec
from aiohttp import web

from shardctl.gateway.cursors import Target, newest
from shardctl.gateway.entries import WatchEvent, read_event
from shardctl.gateway.last_seen import LastSeen
from shardctl.gateway.listing import Selection
from shardctl.gateway.namespaces import Targets
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.transport import undecodable_response
from shardctl.kube.watch import WATCH_SECONDS
from shardctl.model.errors import ApiError
from shardctl.proxy.hiding import hide_keys_within
from shardctl.proxy.lazy_json import fields
from shardctl.proxy.server import status_of
from shardctl.proxy.streaming import JSON, event_lines
from shardctl.tasks import background, wait

_DEFAULT_SECONDS = 1800
_GRACE_SECONDS = 5
_STALL_SECONDS = 60  # an operator that reads nothing for this long is cut off
_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.002, 0.5


class _WatchEnded(Exception):
    """Ends the watch without an error, so that its client can resume."""


class MergedWatch:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._partitions, self._view, self._info = selection.partitions, selection.view, selection.info
        self._cursor = selection.cursor
        self._response = web.StreamResponse(headers={"Content-Type": JSON})
        if self._info.upgrade == "websocket":
            self._response = web.WebSocketResponse(compress=False, timeout=1)
        self._sending = asyncio.Lock()
        self._opening: set[Target] = set()  # the response waits for these watches to open, so that it can be a 403
        # The uids of objects whose claim label was removed. The client got no DELETED, so their ADDED is a MODIFIED.
        self._stripped: set[str] = set()
        self._changed = asyncio.Event()
        seconds = self._info.incoming.query.get("timeoutSeconds", "")[:9]
        self._deadline = time.monotonic() + (int(seconds if seconds.isdecimal() else 0) or _DEFAULT_SECONDS)

    async def serve(self) -> web.StreamResponse:
        try:
            await self._start()
            await self._follow()
        except _WatchEnded:
            await self._send()
        except ApiError as error:
            if error.status != 410 and not self._response.prepared:
                error.retry_after = error.retry_after or (1 if error.in_doubt else None)  # the client then resumes
                raise
            if not error.in_doubt:
                status = status_of(error.status, error.reason, str(error))
                await self._send(msgspec.json.encode({"type": "ERROR", "object": status}))
        finally:
            self._cursor.ended = time.monotonic()
        return self._response

    async def _start(self) -> None:
        info, cursor, cursors, targets = self._info, self._cursor, self._partitions.cursors, self._selection.targets
        version, streaming = info.incoming.query.get("resourceVersion", ""), info.flag("sendInitialEvents")
        stale = self._view.stale_watches
        resumes = version not in ("", "0") and not streaming
        resumed = resumes and cursors.resume(cursor, version, targets)
        cursors.begin(cursor, time.monotonic())
        if resumes and not resumed:
            stale[cursor.topic] = max(1, stale[cursor.topic]) if info.primary else 0
            raise _expired(f"The gateway cannot tell each namespace's position at version {version:.40}")
        if not resumes:
            await self._catch_up(targets, quietly="sendInitialEvents" in info.incoming.query and not streaming)
        if streaming:
            metadata = {
                "resourceVersion": cursors.choose_list_version(cursor),
                "annotations": {"k8s.io/initial-events-end": "true"},
            }
            page = self._selection.empty_page()
            entry = msgspec.json.encode({"metadata": metadata})
            await self._send(page.event("BOOKMARK", b'{"object":%s}' % entry if page.is_table else entry))
        if stale[cursor.topic] and not self._selection.outdated:
            stale[cursor.topic] -= 1

    async def _follow(self) -> None:
        started: set[Target] = set()
        self._opening = {*self._selection.targets}
        async with background() as tasks:
            with self._partitions.changes.including(self._changed):
                reading = False
                while (left := self._deadline - time.monotonic()) > 0:
                    targets = self._selection.targets
                    if self._selection.outdated or not started | self._cursor.positions.keys() <= targets:
                        raise _expired("This shard's namespaces or partitions have changed")
                    for target in targets - started:
                        tasks.create_task(self._watch_target(target))
                    started |= targets
                    if not self._opening and not reading:
                        await self._send()
                        reading = bool(tasks.create_task(self._read_socket()))
                    await wait(self._changed, left)
        raise _WatchEnded

    async def _read_socket(self) -> None:
        """Reading a WebSocket replies to its pings, and shows when the client has closed it."""
        if isinstance(self._response, web.WebSocketResponse) and self._response.prepared:
            async for _ in self._response:
                pass
            raise _WatchEnded

    async def _watch_target(self, target: Target) -> None:
        try:
            if target not in self._cursor.positions:
                await self._catch_up(frozenset([target]))
            while target in self._cursor.positions and (left := self._deadline - time.monotonic()) > 0:
                began = time.monotonic()
                await self._relay(target, min(int(left) + 1, random.randint(WATCH_SECONDS, 2 * WATCH_SECONDS)))
                if time.monotonic() < began + 0.5:
                    raise _WatchEnded  # a server that is shutting down ends every watch at once
        except ApiError as error:
            if error.status != 403 or target is None or len(self._selection.targets) == 1:
                raise
            self._partitions.namespaces.forbid(self._info.kind, target, error)
        self._opened(target)

    async def _catch_up(self, targets: Targets, *, quietly: bool = False) -> None:
        """List namespaces that are new to the client, and send their objects as ADDED events unless `quietly`."""
        async with self._sending:
            last = None
            async for page in self._selection.pages(targets):
                if page.entries and not quietly:
                    self._cursor.restart(None, page.version)
                    await self._write(*(page.event("ADDED", entry) for entry in page.entries))
                    last = page.meta_of(page.entries[-1]).resource_version
            if last:
                self._cursor.restart(last, last)

    async def _relay(self, target: Target, seconds: int) -> None:
        request = self._selection.watch(target, seconds)
        async with self._partitions.instance.client.limited.transport.stream(
            request, seconds + _GRACE_SECONDS
        ) as response:
            self._opened(target)
            async for line in event_lines(response):
                try:
                    await self._pass_on(target, line, read_event(line, request))
                except msgspec.DecodeError as error:
                    raise undecodable_response(request, error) from None

    async def _pass_on(self, target: Target, line: bytes, event: WatchEvent) -> None:
        shown: bytes | None = line
        if event.type == "BOOKMARK":
            shown = line if len(self._selection.targets) == 1 and self._info.flag("allowWatchBookmarks") else None
        elif self._info.primary:
            key = ObjectKey(self._info.primary, event.meta.namespace, event.meta.name)
            shown = await self._as_shown(line, event, key)
        elif event.type == "DELETED":
            self._partitions.last_seen.forget(self._info.kind, event.meta.namespace, event.meta.name)
        elif LastSeen.keeps(self._info):
            self._partitions.last_seen.record(self._info.kind, event.meta)
        async with self._sending:
            if shown:
                self._cursor.step(target, event.version)
                await self._write(shown)
            self._cursor.positions[target] = event.version

    async def _as_shown(self, line: bytes, event: WatchEvent, key: ObjectKey) -> bytes | None:
        uid = event.meta.uid
        if not self._view.shows(uid, key):
            return None
        if event.type == "DELETED" and not await self._has_left(event, key):
            self._stripped.add(uid)
            return None
        if event.type == "ADDED" and uid in self._stripped:
            line = msgspec.json.encode(fields(line) | {"type": "MODIFIED"})
        self._stripped.discard(uid)
        return hide_keys_within(line, self._partitions.instance.keys.prefix)

    async def _has_left(self, event: WatchEvent, key: ObjectKey) -> bool:
        """Whether the object was deleted, or has left the client's own selectors. If not, its claim label was removed.

        If the claim does not come back, this waits until the process has been ended.
        """
        uid, pause = event.meta.uid, _FIRST_POLL_SECONDS
        while uid in self._view.objects:
            obj = found[1].obj if (found := self._partitions.find(key)) else None
            version = obj.meta.resource_version if obj else ""
            if obj and obj.meta.uid == uid and newest(event.version, version) == version:
                return not self._selection.matches(obj)
            await asyncio.sleep(pause := min(2 * pause, _LAST_POLL_SECONDS))
            if pause == _LAST_POLL_SECONDS and self._partitions.view is self._view:
                await self._partitions.check_deletion(key, uid)
        return True

    def _opened(self, target: Target) -> None:
        self._opening.discard(target)
        self._changed.set()

    async def _send(self, *lines: bytes) -> None:
        with contextlib.suppress(_WatchEnded):
            async with self._sending:
                await self._write(*lines)

    async def _write(self, *lines: bytes) -> None:
        response = self._response
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                if not response.prepared:
                    await response.prepare(self._info.incoming)
                if isinstance(response, web.WebSocketResponse):
                    for line in lines:
                        await response.send_str(line.decode(errors="replace"))
                else:
                    await response.write(b"".join(line + b"\n" for line in lines))
        except (TimeoutError, ConnectionError):
            if transport := self._info.incoming.transport:
                transport.abort()
            raise _WatchEnded from None


def _expired(message: str) -> ApiError:
    return ApiError(410, "Expired", f"{message}. List again.")
