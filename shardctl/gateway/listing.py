"""Answer a list from one list for each namespace. It is whole, or it fails: a gap would read as deletions."""

import time
from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.gateway.cursors import Source, Target, WatchCursor
from shardctl.gateway.entries import Page
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.namespaces import Targets
from shardctl.gateway.share import HeldPartitions
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.client import PAGE, Query
from shardctl.kube.transport import Request, garbled
from shardctl.model.errors import ApiError
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import StoredObject
from shardctl.proxy.hiding import hidden, hidden_within
from shardctl.proxy.lazy_json import fields, items, whole
from shardctl.proxy.request_info import RequestInfo, narrowed
from shardctl.proxy.streaming import JSON, only_json
from shardctl.tasks import each

_METADATA = "as=PartialObjectMetadata"
_AT_ONCE = 16
_RESTART_SECONDS = 20.0


class Selection:
    """What a list or a watch asks for, as requests to the API server."""

    def __init__(self, info: RequestInfo, share: HeldPartitions, lifecycle: Lifecycle) -> None:
        self.info, self.share, self.view = info, share, share.view
        self._lifecycle = lifecycle
        self._accept = only_json(info.request.accept).replace(f"{_METADATA}List", _METADATA)
        first = self._accept.partition(",")[0]
        self._shape = next((part[3:] for part in map(str.strip, first.split(";")) if part.startswith("as=")), "")
        # A row with no object has no uid by which to tell whether it is shown.
        included = info.incoming.query.get("includeObject", "")
        self._unclaimed = info.selectors | {"includeObject": "" if info.primary and included == "None" else included}
        self._parameters = narrowed(
            self._unclaimed, labels=self.view.selector(share.state.marks) if info.primary else ""
        )
        topic = (info.kind, info.namespace, self._shape, *info.selectors.items())
        self.cursor = WatchCursor(topic, self._source, is_watch=info.is_watch)

    @property
    def targets(self) -> Targets:
        """The namespaces to ask now."""
        namespaces, namespace = self.share.namespaces, self.info.namespace
        if namespace:
            return frozenset([namespace] if namespaces.allows(namespace) else [])
        return namespaces.targets(self.info.kind, primary=bool(self.info.primary))

    @property
    def outdated(self) -> bool:
        return self.cursor.source != self._source

    def matches(self, obj: StoredObject) -> bool:
        """Whether the client's own selectors take the object."""
        labels, terms = (self.info.selectors.get(name, "") for name in ("labelSelector", "fieldSelector"))
        try:
            return Query(obj.kind, Selector.parse(labels), FieldSelector.parse(terms)).matches(obj)
        except ValueError:  # the API server takes a few selectors that a Shard may not have, such as a>1
            return True

    def watch(self, target: Target, seconds: int) -> Request:
        version = self.cursor.positions[target]
        watching = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        request = self.info.on_collection("watch", target, {**self._parameters, **watching, "timeoutSeconds": seconds})
        return replace(request, accept=self._accept)

    def empty_page(self) -> Page:
        kind, shape = self.info.kind, self._shape
        if shape == "Table":
            return Page({"kind": shape, "apiVersion": "meta.k8s.io/v1", "columnDefinitions": []}, [])
        api_version = "meta.k8s.io/v1" if shape else kind.api_version
        return Page({"kind": f"{shape or kind.name}List", "apiVersion": api_version}, [])

    async def pages(self, targets: Targets) -> AsyncIterator[Page]:
        """List in these namespaces, and move the cursor there. A forbidden one is left out, unless all are."""
        kind, namespaces, positions = self.info.kind, self.share.namespaces, self.cursor.positions
        ordered, refused = sorted(targets, key=str), {}
        missing = self._shown_in(targets)
        for start in range(0, len(ordered), _AT_ONCE):
            batch = ordered[start : start + _AT_ONCE]
            for target, page in zip(batch, await each(batch, self._first_page), strict=True):
                if isinstance(page, ApiError):
                    refused[target or ""] = page
                    continue
                version = page.version
                yield self._shown(page, missing)
                while page.token:
                    yield self._shown(page := await self._page(target, self._parameters, page.token), missing)
                positions[target] = version
        if not positions and (refused or (namespaces.forbidden(kind) and not self.info.primary)):
            why = f"The API server forbids {kind.resource} in every namespace of this shard. Grant them with RBAC."
            raise next(iter(refused.values()), None) or ApiError(403, "Forbidden", why)
        for namespace, error in refused.items():
            namespaces.forbid(kind, namespace, error)
        await self._require_whole()
        # An object whose claim has been stripped is missing from a list by claim, and is still in the view.
        for uid, slot in list(missing.items()):
            if uid in self.view.objects and (not (found := self.share.find(slot)) or self.matches(found[1].obj)):
                named = narrowed(self._unclaimed, name=slot.name)
                yield self._shown(await self._page(slot.namespace, named), missing)

    @property
    def _source(self) -> Source:
        view, history = self.share.view, self.share.cursors.history
        return Source(history, view.serial, view.claims) if self.info.primary else Source(history)

    def _shown_in(self, targets: Targets) -> dict[str, ObjectKey]:
        ours = self.view.objects.items() if self.info.primary else ()
        wanted = ((uid, slot) for uid, slot in ours if slot.kind == self.info.primary)
        return {uid: slot for uid, slot in wanted if None in targets or slot.namespace in targets}

    async def _require_whole(self) -> None:
        """A list that leaves out a namespace waits until the process is shown no primary object there."""
        share = self.share

        def has_gap() -> bool:
            left_out = set() if self.info.namespace else share.namespaces.forbidden(self.info.kind)
            return bool(left_out) and any(slot.namespace in left_out for slot in share.view.objects.values())

        await self._lifecycle.wait_while(has_gap, _RESTART_SECONDS)
        if has_gap() or (self.info.primary and share.view is not self.view):
            raise ApiError(503, "ServiceUnavailable", "This shard's share is changing. Try again.", retry_after=1)

    async def _first_page(self, target: Target) -> Page | ApiError:
        try:
            return await self._page(target, self._parameters)
        except ApiError as error:
            if error.status == 403:
                return error
            raise

    async def _page(self, target: Target, selectors: dict[str, str], token: str = "") -> Page:
        query, parameters = self.info.incoming.query, {**selectors, "limit": str(PAGE), "continue": token}
        if query.get("resourceVersionMatch") == "Exact" and not token:
            parameters |= {"resourceVersionMatch": "Exact", "resourceVersion": query.get("resourceVersion", "")}
        request = self.info.on_collection("list", target, parameters)
        request.accept = self._accept.replace(_METADATA, f"{_METADATA}List")
        try:
            top = fields(await self.share.state.client.transport.send(request))
            metadata = whole(top.pop("metadata", None)) or {}
            entries = [bytes(entry) for name in ("rows", "items") for entry in items(top.pop(name, None))]
        except msgspec.DecodeError as error:
            raise garbled(request, error) from None
        top = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in top.items()}  # frees the body
        return Page(top, entries, metadata.get("resourceVersion", ""), metadata.get("continue", ""))

    def _shown(self, page: Page, missing: dict[str, ObjectKey]) -> Page:
        """The entries that are in the view, without shardctl's own labels. They are taken out of `missing`."""
        if not self.info.primary:
            return page
        hide, entries = hidden_within if page.is_table else hidden, []
        for entry in page.entries:
            head = page.head_of(entry)
            missing.pop(head.uid, None)
            if self.view.shows(head.uid, ObjectKey(self.info.primary, head.namespace, head.name)):
                entries.append(hide(entry, self.share.state.marks.prefix))
        return replace(page, entries=entries)


async def answer_list(selection: Selection) -> web.StreamResponse:
    """The API lets a server ignore `limit`, so the client gets no continue token."""
    incoming, cursors, cursor = selection.info.incoming, selection.share.cursors, selection.cursor
    if incoming.query.get("continue"):
        raise ApiError(410, "Expired", "The gateway gives no continue token. List again from the start.")
    response, separator = web.StreamResponse(headers={"Content-Type": JSON}), b""

    async def begin(page: Page) -> None:
        if not response.prepared:
            await response.prepare(incoming)
            opening = msgspec.json.encode(page.top | {"rows" if page.is_table else "items": []})
            await response.write(opening.removesuffix(b"]}"))

    cursors.begin(cursor, time.monotonic())
    try:
        last = selection.empty_page()
        async for last in selection.pages(selection.targets):
            if last.entries:
                await begin(last)
                await response.write(separator + b",".join(last.entries))
                separator = b","
        await begin(last)
        metadata = {"resourceVersion": cursors.name_list(cursor)}
        await response.write_eof(b'],"metadata":%s}\n' % msgspec.json.encode(metadata))
    except (ApiError, ConnectionError):
        if not response.prepared:
            raise
        if incoming.transport:
            incoming.transport.abort()
    finally:
        cursor.ended = time.monotonic()
    return response
