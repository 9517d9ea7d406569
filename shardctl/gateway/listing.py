"""Read a list by merging one list for each namespace.

The result is complete or it fails, because an operator takes a missing object for a deleted one. The *view* is the set
of primary objects that the operator process is shown.
"""

from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec

from shardctl.gateway.cursors import Source, Target, WatchCursor
from shardctl.gateway.entries import Page
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.last_seen import LastSeen
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.namespaces import Targets
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.client import PAGE, Query
from shardctl.kube.transport import CUT_SHORT, Request, undecodable_response
from shardctl.model.errors import ApiError
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import StoredObject
from shardctl.proxy.hiding import hide_keys, hide_keys_within
from shardctl.proxy.lazy_json import fields, items, whole
from shardctl.proxy.request_info import RequestInfo, narrowed
from shardctl.proxy.streaming import only_json
from shardctl.tasks import each

_METADATA = "as=PartialObjectMetadata"
_AT_ONCE = 16
_PAGE_BYTES, _SMALL_PAGE_BYTES = 8 * 2**20, 2**20
_RESTART_SECONDS = 20.0


class Selection:
    """Translates one of the operator's lists or watches into requests to the API server."""

    def __init__(self, info: RequestInfo, partitions: HeldPartitions, lifecycle: Lifecycle) -> None:
        self.info, self.partitions, self.view = info, partitions, partitions.view
        self._lifecycle = lifecycle
        self.wanted: int | None = None  # how many more entries to read, if the client has set a limit
        self._page_size = PAGE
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
        while ordered:
            batch = [ordered.pop(0) for _ in ordered[: 1 if self.wanted else _AT_ONCE]]
            small = await each(batch, self._small_page) if len(batch) > 1 else [None]
            for target in batch:
                try:
                    page = small.pop(0) or await self._page(target)
                except ApiError as error:
                    if error.status != 403:
                        raise
                    refused[target or ""] = error
                    continue
                version = page.version
                yield self._filtered(page, missing)
                while token := page.token:
                    yield self._filtered(page := await self._page(target, token), missing)
                positions[target] = version
        if not positions and (refused or (namespaces.forbidden(kind) and not self.info.primary)):
            message = f"The API server forbids {kind.resource} in every namespace of this shard. Grant them with RBAC."
            raise next(iter(refused.values()), None) or ApiError(403, "Forbidden", message)
        for namespace, refusal in refused.items():
            namespaces.forbid(kind, namespace, refusal)
        await self._require_complete()
        # An object whose claim label was removed is still in the view, but a list by claim misses it. Fetch it by name.
        for uid, key in list(missing.items()):
            if uid in self.view.objects and (not (found := self.partitions.find(key)) or self.matches(found[1].obj)):
                named = narrowed(self._without_claim, name=key.name)
                yield self._filtered(await self._request_page(key.namespace, named, 1, _PAGE_BYTES), missing)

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

    async def _small_page(self, target: Target) -> Page | None:
        """Many namespaces are listed at once, so each may take little memory. None leaves it to `_page`."""
        try:
            return await self._request_page(target, self._parameters, self._page_size, _SMALL_PAGE_BYTES)
        except ApiError as error:
            if error.status != 403 and error.reason != CUT_SHORT:
                raise
            return None

    async def _page(self, target: Target, token: str = "") -> Page:
        """A page's size is not known beforehand, so one that turns out too large is asked for in smaller parts."""
        while True:
            limit = min(self._page_size, self.wanted or PAGE)
            try:
                page = await self._request_page(target, self._parameters, limit, _PAGE_BYTES, token)
            except ApiError as error:
                if error.reason != CUT_SHORT or limit == 1:
                    raise
                self._page_size = max(limit // 16, 1)
                continue
            if size := sum(map(len, page.entries)):
                self._page_size = min(max(len(page.entries) * _PAGE_BYTES // 2 // size, 1), PAGE)
            return page

    async def _request_page(
        self, target: Target, selectors: dict[str, str], limit: int, max_bytes: int, token: str = ""
    ) -> Page:
        query, parameters = self.info.incoming.query, {**selectors, "limit": str(limit), "continue": token}
        if query.get("resourceVersionMatch") == "Exact" and not token:
            parameters |= {"resourceVersionMatch": "Exact", "resourceVersion": query.get("resourceVersion", "")}
        request = self.info.on_collection("list", target, parameters)
        request.accept = self._accept.replace(_METADATA, f"{_METADATA}List")
        request.divisible, request.max_bytes = limit > 1, max_bytes if limit > 1 else None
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
            for entry in page.entries if LastSeen.keeps(self.info) else ():
                self.partitions.last_seen.record(self.info.kind, page.meta_of(entry))
            return page
        hide, entries = hide_keys_within if page.is_table else hide_keys, []
        for entry in page.entries:
            meta = page.meta_of(entry)
            missing.pop(meta.uid, None)
            if self.view.shows(meta.uid, ObjectKey(self.info.primary, meta.namespace, meta.name)):
                entries.append(hide(entry, self.partitions.instance.keys.prefix))
        return replace(page, entries=entries)
