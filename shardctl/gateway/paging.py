"""Send a merged list to the operator as it arrives: whole, or in pages of the `limit` that it asks for."""

import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

import msgspec
from aiohttp import web
from cachetools import TTLCache

from shardctl.gateway.entries import Page
from shardctl.gateway.listing import Selection
from shardctl.model.errors import ApiError
from shardctl.proxy.streaming import JSON

_MAX_PAUSED = 256
_PAUSED_SECONDS = 300.0  # as long as the API server keeps a continue token valid


@dataclass
class _Listing:
    selection: Selection
    pages: AsyncIterator[Page]
    # What has been read and not sent. Between two requests that is one entry, which shows that more follow.
    unsent: Page
    version: str = ""  # clients watch from the version of the first page


class Lists:
    def __init__(self) -> None:
        self._paused: TTLCache[str, _Listing] = TTLCache(_MAX_PAUSED, _PAUSED_SECONDS)  # by continue token

    async def serve(self, selection: Selection) -> web.StreamResponse:
        incoming, listing = selection.info.incoming, self._begin_or_continue(selection)
        response, separator, cursor = web.StreamResponse(headers={"Content-Type": JSON}), b"", listing.selection.cursor

        async def begin(page: Page) -> None:
            if not response.prepared:
                await response.prepare(incoming)
                opening = msgspec.json.encode(page.top | {"rows" if page.is_table else "items": []})
                await response.write(opening.removesuffix(b"]}"))

        try:
            async for page in _up_to(listing, _limit_of(incoming)):
                await begin(page)
                await response.write(separator + b",".join(page.entries))
                separator = b","
            await begin(listing.unsent)
            await response.write_eof(b'],"metadata":%s}\n' % msgspec.json.encode(self._metadata(listing)))
        except (ApiError, ConnectionError):
            if not response.prepared:
                raise
            if incoming.transport:
                incoming.transport.abort()
        finally:
            cursor.ended = time.monotonic()
        return response

    def _begin_or_continue(self, selection: Selection) -> _Listing:
        if not (token := selection.info.incoming.query.get("continue")):
            selection.partitions.cursors.begin(selection.cursor, time.monotonic())
            return _Listing(selection, selection.pages(selection.targets), selection.empty_page())
        listing = self._paused.pop(token, None)
        if listing is None or listing.selection.outdated or listing.selection.cursor.topic != selection.cursor.topic:
            raise ApiError(410, "Expired", "The continue token has expired, or has been used. List from the start.")
        return listing

    def _metadata(self, listing: _Listing) -> dict[str, str]:
        selection, unsent = listing.selection, listing.unsent
        if not listing.version:
            reached = unsent.version if unsent.entries else None
            listing.version = selection.partitions.cursors.choose_list_version(selection.cursor, unfinished_at=reached)
        if not unsent.entries:
            return {"resourceVersion": listing.version}
        self._paused[token := secrets.token_urlsafe()] = listing
        return {"resourceVersion": listing.version, "continue": token}


def _limit_of(incoming: web.Request) -> int | None:
    """As at the API server, a list at resourceVersion 0 has no limit. Informers start with such a list."""
    text = incoming.query.get("limit", "")[:9]
    return int(text) or None if text.isdecimal() and incoming.query.get("resourceVersion") != "0" else None


async def _up_to(listing: _Listing, room: int | None) -> AsyncIterator[Page]:
    """The next pages that have entries, with `room` entries in all at most."""
    while True:
        page = listing.unsent
        sent = page.entries[:room]
        listing.unsent = replace(page, entries=page.entries[len(sent) :])
        if sent:
            yield replace(page, entries=sent)
        room = None if room is None else room - len(sent)
        listing.selection.wanted = None if room is None else room + 1
        if listing.unsent.entries or (following := await anext(listing.pages, None)) is None:
            return
        listing.unsent = following
