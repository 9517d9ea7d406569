"""Read the entries of a list and the events of a watch. Each holds an object, its metadata alone, or a Table's row."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from shardctl.kube.transport import Request, refusal
from shardctl.model import decoding
from shardctl.model.objects import Json, Owner
from shardctl.proxy.lazy_json import fields, whole


class EntryMeta(msgspec.Struct, rename="camel", frozen=True, gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    owner_references: tuple[Owner, ...] = ()


class _Object(msgspec.Struct, gc=False):
    kind: str = ""
    metadata: EntryMeta = EntryMeta()


class _Wrapper(msgspec.Struct, gc=False):
    type: str = ""
    object: _Object | None = None


class _Table(msgspec.Struct, gc=False):
    rows: list[_Wrapper] | None = None


_OBJECT, _WRAPPER, _TABLE = msgspec.json.Decoder(_Object), msgspec.json.Decoder(_Wrapper), msgspec.json.Decoder(_Table)


@dataclass(frozen=True)
class Page:
    """One page of a list."""

    top: Json  # the list's top-level fields, except its metadata and its entries
    entries: list[bytes]  # objects, or a Table's rows
    version: str = ""
    token: str = ""  # the continue token

    @property
    def is_table(self) -> bool:
        return bool(whole(self.top.get("kind")) == "Table")

    def meta_of(self, entry: bytes) -> EntryMeta:
        obj = decoding.decode(_WRAPPER, entry, 5).object if self.is_table else decoding.decode(_OBJECT, entry, 4)
        return obj.metadata if obj else EntryMeta(resource_version=self.version)

    def event(self, type: str, entry: bytes) -> bytes:
        """An entry of this page, as a watch event."""
        if self.is_table:
            metadata = {"resourceVersion": self.meta_of(entry).resource_version}
            obj = self.top | {"metadata": metadata, "rows": [msgspec.Raw(entry)]}
        else:  # the items of a list of built-in objects have no kind or apiVersion
            kind = str(whole(self.top.get("kind"))).removesuffix("List")
            obj = {"kind": kind, "apiVersion": self.top.get("apiVersion")} | fields(entry)
        return msgspec.json.encode({"type": type, "object": obj})


class WatchEvent(NamedTuple):
    type: str
    meta: EntryMeta
    version: str


def read_event(line: bytes, request: Request) -> WatchEvent:
    """An ERROR event is raised as an `ApiError` about `request`."""
    event = decoding.decode(_WRAPPER, line, levels=5)
    if event.type == "ERROR":
        raise refusal(request, None, bytes(fields(line)["object"]))
    obj = named = event.object or _Object()
    if obj.kind == "Table":
        rows = decoding.decode(_TABLE, bytes(fields(line)["object"]), levels=7).rows
        named = (rows[0].object if rows else None) or obj
    return WatchEvent(event.type, named.metadata, obj.metadata.resource_version)
