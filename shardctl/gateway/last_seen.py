"""Spare an update the read of its target's owners, by remembering them from what the operator has been sent.

The remembered owners may be out of date, so such an update is made conditional on the resourceVersion that had them.
"""

import contextlib
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from shardctl.gateway.cursors import newest
from shardctl.gateway.entries import EntryMeta
from shardctl.kube.encoding import as_json
from shardctl.model.objects import Kind, Meta, Owner, StoredObject
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format
from shardctl.proxy.lazy_json import fields, items, whole
from shardctl.proxy.request_info import RequestInfo

EVENTS = ("events", "events.events.k8s.io")  # Events have no owners, and few operators may read them
_MAX_OBJECTS = 10_000
_RESOURCE_VERSION = 6  # the protobuf field in ObjectMeta


class _Seen(NamedTuple):
    uid: str
    version: str
    owners: tuple[Owner, ...]


class ConditionalUpdate(NamedTuple):
    target: StoredObject  # its uid, resourceVersion and ownerReferences only
    body: bytes  # the API server refuses it with a 409 unless the target is still at that version


class LastSeen:
    """Only objects of namespaced kinds that are not primary are kept."""

    def __init__(self) -> None:
        self._objects: LRUCache[tuple[Kind, str, str], _Seen] = LRUCache(_MAX_OBJECTS)

    @staticmethod
    def keeps(info: RequestInfo) -> bool:
        return info.kind.namespaced and not info.primary and info.kind.resource not in EVENTS

    def record(self, kind: Kind, meta: EntryMeta | Meta) -> None:
        """A watch can lag behind the response to a write, so only a newer version replaces the last."""
        key, version = (kind, meta.namespace, meta.name), meta.resource_version
        last = self._objects.get(key)
        if meta.uid and version and (last is None or newest(last.version, version) != last.version):
            self._objects[key] = _Seen(meta.uid, version, meta.owner_references)

    def forget(self, kind: Kind, namespace: str, name: str) -> None:
        self._objects.pop((kind, namespace, name), None)

    def conditional(self, info: RequestInfo) -> ConditionalUpdate | None:
        if info.request.method not in ("PUT", "PATCH") or info.subresource not in ("", "status"):
            return None
        seen = self._objects.get((info.kind, info.namespace, info.name))
        if seen is None or (body := conditional_on(info.body, seen.version)) is None:
            return None
        meta = Meta(info.name, info.namespace, seen.uid, seen.version, owner_references=seen.owners)
        return ConditionalUpdate(StoredObject(info.kind, meta, b"{}"), body)


def conditional_on(body: Body, version: str) -> bytes | None:
    """The body with this resourceVersion as its precondition. None if it has another, or cannot be given one."""
    with contextlib.suppress(msgspec.DecodeError, protobuf.Malformed):
        if body.format is Format.PROTOBUF:
            given = protobuf.unwrap(body.data).message(protobuf.METADATA).text(_RESOURCE_VERSION)
            return body.data if given == version else None
        if body.format is Format.JSON_PATCH:
            precondition = {"op": "add", "path": "/metadata/resourceVersion", "value": version}
            return None if b"resourceVersion" in body.data else as_json([*items(body.data), precondition])
        top = fields(body.data)
        metadata = fields(top.get("metadata"))
        if "resourceVersion" in metadata:
            return body.data if whole(metadata["resourceVersion"]) == version else None
        if body.format in (Format.JSON, Format.YAML):  # many kinds refuse a PUT with no version, and must still do so
            return None
        # A directive of a strategic merge patch could drop the precondition, and `metadata: null` means something else.
        if not any(key.startswith("$") for key in (*top, *metadata)) and (metadata or "metadata" not in top):
            return as_json(top | {"metadata": metadata | {"resourceVersion": version}})
    return None
