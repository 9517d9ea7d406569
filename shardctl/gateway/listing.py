"""Serve a list by merging one list for each namespace.

The result is complete or it fails, because an operator takes a missing object for a deleted one. The *view* is the set
of primary objects that the operator process is shown.
"""

import time
from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.gateway.cursors import Source, Target, WatchCursor
from shardctl.gateway.entries import Page
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.namespaces import Targets
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.client import PAGE, Query
from shardctl.kube.transport import Request, undecodable_response
from shardctl.model.errors import ApiError
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import StoredObject
from shardctl.proxy.hiding import hide_keys, hide_keys_within
from shardctl.proxy.lazy_json import fields, items, whole
from shardctl.proxy.request_info import RequestInfo, narrowed
from shardctl.proxy.streaming import JSON, only_json
from shardctl.tasks import each

_METADATA = "as=PartialObjectMetadata"
_AT_ONCE = 16
_RESTART_SECONDS = 20.0


class Selection:
    """Translates one of the operator's lists or watches into requests to the API server."""

    def __init__(self, info: RequestInfo, partitions: HeldPartitions, lifecycle: Lifecycle) -> None:
        self.info, self.partitions, self.view = info, partitions, partitions.view
        self._lifecycle = lifecycle
        self._accept = only_json(info.request.accept).replace(f"{_METADATA}List", _METADATA)
        first = self._accept.partition(",")[0]
        self._format = next((part[3:] for part in map(str.strip, first.split(";")) if part.startswith("as=")), "")
        # A Table's rows must include their objects, as the view filters by uid.
        included = info.incoming.query.get("includeObject", "")
        included = "" if info.primary and included == "None" else included
        self._without_claim = info.selectors | {"includeObject": included}
        claims = self.view.selector(partitions.instance.keys) if info.primary else ""
        self._parameters = narrowed(self._without_claim, labels=claims, without=self._source.left_out)
        topic = (info.kind, info.namespace, self._format, *info.selectors.items())
        self.cursor = WatchCursor(topic, self._source, is_watch=info.is_watch)

    @property
    def targets(self) -> Targets:
        """The namespaces that the request covers now."""
        namespaces, namespace = self.partitions.namespaces, self.info.namespace
        if namespace:
            return frozenset([namespace] if namespaces.allows_request(self.info) else [])
        return namespaces.targets(self.info.kind, primary=bool(self.info.primary))

    @property
    def outdated(self) -> bool:
        return self.cursor.source != self._source

    def matches(self, obj: StoredObject) -> bool:
        """Whether the client's own selectors match the object."""
        labels, terms = (self.info.selectors.get(name, "") for name in ("labelSelector", "fieldSelector"))
        try:
            return Query(obj.kind, Selector.parse(labels), FieldSelector.parse(terms)).matches(obj)
        except ValueError:  # the API server accepts a few selectors that shardctl cannot parse, such as a>1
            return True

    def watch(self, target: Target, seconds: int) -> Request:
        version = self.cursor.positions[target]
        watching = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        request = self.info.on_collection("watch", target, {**self._parameters, **watching, "timeoutSeconds": seconds})
        return replace(request, accept=self._accept)

    def empty_page(self) -> Page:
        kind, shape = self.info.kind, self._format
        if shape == "Table":
            return Page({"kind": shape, "apiVersion": "meta.k8s.io/v1", "columnDefinitions": []}, [])
        api_version = "meta.k8s.io/v1" if shape else kind.api_version
        return Page({"kind": f"{shape or kind.name}List", "apiVersion": api_version}, [])

    async def pages(self, targets: Targets) -> AsyncIterator[Page]:
        """List these namespaces, and advance the cursor. A forbidden namespace is left out, unless all are."""
        kind, namespaces, positions = self.info.kind, self.partitions.namespaces, self.cursor.positions
        ordered, refused = sorted(targets, key=str), {}
        missing = self._view_objects_in(targets)
        for start in range(0, len(ordered), _AT_ONCE):
            batch = ordered[start : start + _AT_ONCE]
            for target, page in zip(batch, await each(batch, self._first_page), strict=True):
                if isinstance(page, ApiError):
                    refused[target or ""] = page
                    continue
                version = page.version
                yield self._filtered(page, missing)
                while page.token:
                    yield self._filtered(page := await self._page(target, self._parameters, page.token), missing)
                positions[target] = version
        if not positions and (refused or (namespaces.forbidden(kind) and not self.info.primary)):
            message = f"The API server forbids {kind.resource} in every namespace of this shard. Grant them with RBAC."
            raise next(iter(refused.values()), None) or ApiError(403, "Forbidden", message)
        for namespace, error in refused.items():
            namespaces.forbid(kind, namespace, error)
        await self._require_complete()
        # An object whose claim label was removed is still in the view, but a list by claim misses it. Fetch it by name.
        for uid, key in list(missing.items()):
            if uid in self.view.objects and (not (found := self.partitions.find(key)) or self.matches(found[1].obj)):
                named = narrowed(self._without_claim, name=key.name)
                yield self._filtered(await self._page(key.namespace, named), missing)

    @property
    def _source(self) -> Source:
        view, history = self.partitions.view, self.partitions.cursors.history
        if self.info.primary:
            return Source(history, view.serial, view.claims)
        namespaces, spans = self.partitions.namespaces, self.info.kind.namespaced and not self.info.namespace
        return Source(history, left_out=namespaces.left_out - namespaces.read_only if spans else frozenset())

    def _view_objects_in(self, targets: Targets) -> dict[str, ObjectKey]:
        ours = self.view.objects.items() if self.info.primary else ()
        wanted = ((uid, key) for uid, key in ours if key.kind == self.info.primary)
        return {uid: key for uid, key in wanted if None in targets or key.namespace in targets}

    async def _require_complete(self) -> None:
        """Hold back a list that omits a forbidden namespace until the view has no primary object in that namespace."""
        partitions = self.partitions

        def has_gap() -> bool:
            left_out = set() if self.info.namespace else partitions.namespaces.forbidden(self.info.kind)
            return bool(left_out) and any(key.namespace in left_out for key in partitions.view.objects.values())

        await self._lifecycle.wait_while(has_gap, _RESTART_SECONDS)
        if has_gap() or (self.info.primary and partitions.view is not self.view):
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
            top = fields(await self.partitions.instance.client.limited.transport.send(request))
            metadata = whole(top.pop("metadata", None)) or {}
            entries = [bytes(entry) for name in ("rows", "items") for entry in items(top.pop(name, None))]
        except msgspec.DecodeError as error:
            raise undecodable_response(request, error) from None
        top = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in top.items()}  # frees the body
        return Page(top, entries, metadata.get("resourceVersion", ""), metadata.get("continue", ""))

    def _filtered(self, page: Page, missing: dict[str, ObjectKey]) -> Page:
        """Keep the entries that are in the view, hide shardctl's labels in them, and remove them from `missing`."""
        if not self.info.primary:
            return page
        hide, entries = hide_keys_within if page.is_table else hide_keys, []
        for entry in page.entries:
            meta = page.meta_of(entry)
            missing.pop(meta.uid, None)
            if self.view.shows(meta.uid, ObjectKey(self.info.primary, meta.namespace, meta.name)):
                entries.append(hide(entry, self.partitions.instance.keys.prefix))
        return replace(page, entries=entries)


async def serve_list(selection: Selection) -> web.StreamResponse:
    """The API lets a server ignore `limit`, so the client gets no continue token."""
    incoming, cursors, cursor = selection.info.incoming, selection.partitions.cursors, selection.cursor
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
        metadata = {"resourceVersion": cursors.choose_list_version(cursor)}
        await response.write_eof(b'],"metadata":%s}\n' % msgspec.json.encode(metadata))
    except (ApiError, ConnectionError):
        if not response.prepared:
            raise
        if incoming.transport:
            incoming.transport.abort()
    finally:
        cursor.ended = time.monotonic()
    return response
