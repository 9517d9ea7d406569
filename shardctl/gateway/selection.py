"""What a list or a watch asks for, as requests to the API server: one for each namespace, with the claim added."""

from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass, replace

import msgspec

from shardctl.gateway.call import Call, narrowed
from shardctl.gateway.share import Share
from shardctl.gateway.trails import Target, Trail
from shardctl.gateway.view import NamespaceView, Targets
from shardctl.kube.client import PAGE
from shardctl.kube.transport import Request, garbled
from shardctl.model.objects import Json
from shardctl.proxy.hiding import hidden, hidden_within
from shardctl.proxy.shallow import fields, items, whole
from shardctl.proxy.streaming import only_json

_METADATA = "as=PartialObjectMetadata"


@dataclass(frozen=True)
class Page:
    head: Json  # all but its metadata and its entries
    entries: list[bytes]  # objects, or a Table's rows, with the marks hidden
    version: str
    token: str

    @property
    def is_table(self) -> bool:
        return bool(whole(self.head.get("kind")) == "Table")


class ListRequest:
    def __init__(self, call: Call, share: Share, view: NamespaceView) -> None:
        self.call = call
        self.primary = call.primary is not None
        self.prefix = share.state.marks.prefix
        self._view = view
        self._transport = share.state.client.transport
        self._identity = view.identity(primary=self.primary)
        self._accept = only_json(call.request.accept).replace(f"{_METADATA}List", _METADATA)
        self._parameters = call.selectors | {"includeObject": call.incoming.query.get("includeObject", "")}
        if self.primary:
            self._parameters = narrowed(self._parameters, share.selector)

    @property
    def targets(self) -> Targets:
        """The namespaces to ask, by the view as it is now."""
        if namespace := self.call.namespace:
            return frozenset([namespace] if self._view.is_shown(namespace) else [])
        return self._view.targets(self.call.kind, primary=self.primary)

    @property
    def outdated(self) -> bool:
        return self._identity != self._view.identity(primary=self.primary)

    @property
    def shape(self) -> str:
        """What the client would rather have than whole objects, if anything."""
        first = self._accept.partition(",")[0]
        return next((part[3:] for part in map(str.strip, first.split(";")) if part.startswith("as=")), "")

    def trail(self) -> Trail:
        topic: Hashable = (self.call.kind, self.call.namespace, self.shape, *self.call.selectors.items())
        trail = Trail(topic, self._identity, joins=not self.primary)
        trail.primaries = (self.call.primary, self.call.namespace) if self.call.primary else None
        trail.is_watch = self.call.request.verb == "watch"
        return trail

    def watch(self, target: Target, version: str, seconds: int) -> Request:
        parameters = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        request = self.call.on_collection(
            "watch", target, {**self._parameters, **parameters, "timeoutSeconds": seconds}
        )
        return replace(request, accept=self._accept)

    async def page(self, target: Target, token: str = "") -> Page:
        query, parameters = self.call.incoming.query, {**self._parameters, "limit": str(PAGE), "continue": token}
        if query.get("resourceVersionMatch") == "Exact" and not token:
            parameters |= {"resourceVersionMatch": "Exact", "resourceVersion": query.get("resourceVersion", "")}
        request = self.call.on_collection("list", target, parameters)
        request.accept = self._accept.replace(_METADATA, f"{_METADATA}List")
        try:
            head = fields(await self._transport.send(request))
            metadata = whole(head.pop("metadata", None)) or {}
            rows, objects = (items(head.pop(name, None)) for name in ("rows", "items"))
            entries = [
                *(self._shown(row, hidden_within) for row in rows),
                *(self._shown(one, hidden) for one in objects),
            ]
        except msgspec.DecodeError as error:
            raise garbled(request, error) from None
        head = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in head.items()}  # frees the body
        return Page(head, entries, metadata.get("resourceVersion", ""), metadata.get("continue", ""))

    async def pages(self, target: Target, first: Page) -> AsyncIterator[Page]:
        yield (page := first)
        while page.token:
            yield (page := await self.page(target, page.token))

    def _shown(self, entry: msgspec.Raw, hide: Callable[[bytes, str], bytes]) -> bytes:
        return hide(bytes(entry), self.prefix) if self.primary else bytes(entry)
