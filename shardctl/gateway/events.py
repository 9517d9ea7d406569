"""The lines of a watch, whose object may be whole, its metadata alone, or a Table of one row."""

from typing import NamedTuple

import msgspec

from shardctl.gateway.selection import Page
from shardctl.kube.transport import Request, refusal
from shardctl.model import decoding
from shardctl.proxy.shallow import fields, whole


class _Meta(msgspec.Struct, rename="camel", frozen=True, gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct, gc=False):
    kind: str = ""
    metadata: _Meta = _Meta()


class _Wrapper(msgspec.Struct, gc=False):
    type: str = ""
    object: _Object | None = None


class _Table(msgspec.Struct, gc=False):
    rows: list[_Wrapper] | None = None


_WRAPPER, _TABLE = msgspec.json.Decoder(_Wrapper), msgspec.json.Decoder(_Table)


class WatchEvent(NamedTuple):
    type: str
    namespace: str
    name: str
    version: str

    def is_after(self, version: str) -> bool:
        return (len(self.version), self.version) > (len(version), version)


def read_event(line: bytes, request: Request | None = None) -> WatchEvent:
    """Raises the error in an ERROR event, as one of `request`."""
    event = decoding.decode(_WRAPPER, line, levels=3)
    if event.type == "ERROR" and request:
        raise refusal(request, None, bytes(fields(line)["object"]))
    obj = named = event.object or _Object()
    if obj.kind == "Table":
        rows = decoding.decode(_TABLE, bytes(fields(line)["object"]), levels=5).rows
        named = (rows[0].object if rows else None) or obj
    return WatchEvent(event.type, named.metadata.namespace, named.metadata.name, obj.metadata.resource_version)


def added(page: Page, entry: bytes) -> bytes:
    """The event for one entry of a list."""
    if page.is_table:
        row = decoding.decode(_WRAPPER, entry, levels=3)
        version = row.object.metadata.resource_version if row.object else page.version
        obj = page.head | {"metadata": {"resourceVersion": version}, "rows": [msgspec.Raw(entry)]}
    else:  # the items of a list of built-in objects come without these two
        kind = str(whole(page.head.get("kind"))).removesuffix("List")
        obj = {"kind": kind, "apiVersion": page.head.get("apiVersion")} | fields(entry)
    return msgspec.json.encode({"type": "ADDED", "object": obj})
