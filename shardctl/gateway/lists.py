"""Answer a list from one list for each namespace, a page at a time. It is whole, or it fails: a gap reads as deletions.

The API lets a server pass over `limit`, so the client gets no continue token.
"""

import time

import msgspec
from aiohttp import web

from shardctl.gateway.selection import ListRequest, Page
from shardctl.gateway.trails import Target, Trail
from shardctl.gateway.view import NamespaceView
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json
from shardctl.proxy.streaming import JSON
from shardctl.tasks import each

_AT_ONCE = 16
_WATCH_FOLLOWS_SECONDS = 2.0


class MergedList:
    def __init__(self, selection: ListRequest, view: NamespaceView) -> None:
        self._selection = selection
        self._view = view
        self._incoming = selection.call.incoming
        self._response = web.StreamResponse(headers={"Content-Type": JSON})
        self._separator = b""

    async def answer(self) -> web.StreamResponse:
        if self._incoming.query.get("continue"):
            raise ApiError(410, "Expired", "The gateway gives no continue token. List again from the start.")
        trail = self._view.trails.begin(self._selection.trail(), time.monotonic())
        try:
            await self._send(trail)
        except (ApiError, ConnectionError):
            if not self._response.prepared:
                raise
            if self._incoming.transport:
                self._incoming.transport.abort()
        finally:
            trail.ended = time.monotonic()
        return self._response

    async def _send(self, trail: Trail) -> None:
        targets, kind = sorted(self._selection.targets, key=str), self._selection.call.kind
        positions: dict[Target, str] = {}
        refused: dict[Target, ApiError] = {}
        for start in range(0, len(targets), _AT_ONCE):
            batch = targets[start : start + _AT_ONCE]
            for target, first in zip(batch, await each(batch, self._first_page), strict=True):
                if isinstance(first, ApiError):
                    refused[target] = first
                    continue
                async for page in self._selection.pages(target, first):
                    await self._write(page)
                positions[target] = first.version
        earlier = [why for (other, _), why in self._view.forbidden.items() if other == kind]
        if not positions and (refused or (earlier and not self._selection.primary)):
            raise next(iter(refused.values()), None) or ApiError(403, "Forbidden", earlier[0])
        for target, error in refused.items():
            self._view.forbid(kind, target or "", error)
        if not positions:
            await self._write(Page(self._empty_head(), [], "", ""))
        trail.positions = positions
        metadata = {"resourceVersion": self._view.trails.name_list(trail)}
        trail.back_by = time.monotonic() + _WATCH_FOLLOWS_SECONDS
        await self._response.write_eof(b'],"metadata":%s}\n' % msgspec.json.encode(metadata))

    async def _first_page(self, target: Target) -> Page | ApiError:
        try:
            return await self._selection.page(target)
        except ApiError as error:
            if error.status == 403:
                return error
            raise

    async def _write(self, page: Page) -> None:
        if not self._response.prepared:
            await self._response.prepare(self._incoming)
            opening = msgspec.json.encode(page.head | {"rows" if page.is_table else "items": []})
            await self._response.write(opening.removesuffix(b"]}"))
        if page.entries:
            await self._response.write(self._separator + b",".join(page.entries))
            self._separator = b","

    def _empty_head(self) -> Json:
        kind, shape = self._selection.call.kind, self._selection.shape
        if shape == "Table":
            return {"kind": shape, "apiVersion": "meta.k8s.io/v1", "columnDefinitions": []}
        return {"kind": f"{shape or kind.name}List", "apiVersion": "meta.k8s.io/v1" if shape else kind.api_version}
