"""The entries of a list and the lines of a watch, whose object may be whole, its metadata alone, or a Table's row."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from shardctl.kube.transport import Request, refusal
from shardctl.model import decoding
from shardctl.model.objects import Json
from shardctl.proxy.lazy_json import fields, whole


class Head(msgspec.Struct, rename="camel", frozen=True, gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct, gc=False):
    kind: str = ""
    metadata: Head = Head()


class _Wrapper(msgspec.Struct, gc=False):
    type: str = ""
    object: _Object | None = None


class _Table(msgspec.Struct, gc=False):
    rows: list[_Wrapper] | None = None


_OBJECT, _WRAPPER, _TABLE = msgspec.json.Decoder(_Object), msgspec.json.Decoder(_Wrapper), msgspec.json.Decoder(_Table)


@dataclass(frozen=True)
class Page:
    top: Json  # all but its metadata and its entries
    entries: list[bytes]  # objects, or a Table's rows
    version: str = ""
    token: str = ""

    @property
    def is_table(self) -> bool:
        return bool(whole(self.top.get("kind")) == "Table")

    def head_of(self, entry: bytes) -> Head:
        obj = decoding.decode(_WRAPPER, entry, 3).object if self.is_table else decoding.decode(_OBJECT, entry, 2)
        return obj.metadata if obj else Head(resource_version=self.version)

    def event(self, type: str, entry: bytes) -> bytes:
        if self.is_table:
            metadata = {"resourceVersion": self.head_of(entry).resource_version}
            obj = self.top | {"metadata": metadata, "rows": [msgspec.Raw(entry)]}
        else:  # the items of a list of built-in objects come without these two
            kind = str(whole(self.top.get("kind"))).removesuffix("List")
            obj = {"kind": kind, "apiVersion": self.top.get("apiVersion")} | fields(entry)
        return msgspec.json.encode({"type": type, "object": obj})


class WatchEvent(NamedTuple):
    type: str
    head: Head
    version: str


def read_event(line: bytes, request: Request) -> WatchEvent:
    """Raises the error in an ERROR event, as one of `request`."""
    event = decoding.decode(_WRAPPER, line, levels=3)
    if event.type == "ERROR":
        raise refusal(request, None, bytes(fields(line)["object"]))
    obj = named = event.object or _Object()
    if obj.kind == "Table":
        rows = decoding.decode(_TABLE, bytes(fields(line)["object"]), levels=5).rows
        named = (rows[0].object if rows else None) or obj
    return WatchEvent(event.type, named.metadata, obj.metadata.resource_version)
