"""Kinds, and objects as they are kept in memory: JSON bytes and decoded metadata."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from shardctl.model import decoding

Json = dict[str, Any]
Key = tuple[str, str]  # namespace ("" if cluster-scoped) and name


class GroupKind(NamedTuple):
    group: str
    kind: str

    @classmethod
    def of(cls, api_version: str, kind: str) -> "GroupKind":
        return cls(api_version.rpartition("/")[0], kind)

    def __str__(self) -> str:
        return f"{self.kind}.{self.group}" if self.group else self.kind


@dataclass(eq=False)
class Kind:
    """A kind as discovery last described it. The apiVersion and name identify it, and the rest can change."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True
    has_status: bool = False
    short_names: tuple[str, ...] = ()

    @cached_property
    def group_kind(self) -> GroupKind:
        return GroupKind.of(self.api_version, self.name)

    @property
    def resource(self) -> str:
        """The name that RBAC and kubectl know it by, such as `sites.demo.shardctl.io`."""
        return f"{self.plural}.{self.group_kind.group}".rstrip(".")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kind) and self.name == other.name and self.api_version == other.api_version

    def __hash__(self) -> int:
        return hash(self.name)


class Owner(msgspec.Struct, frozen=True, rename="camel", gc=False):
    kind: str
    name: str
    uid: str
    api_version: str = ""
    controller: bool | None = None


class Meta(msgspec.Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()


class _Envelope(msgspec.Struct, gc=False):
    metadata: Meta = Meta()


class _WithStatus(msgspec.Struct, gc=False):
    status: Any = None  # a CRD may give it any shape


_ENVELOPE = msgspec.json.Decoder(_Envelope)
_WITH_STATUS = msgspec.json.Decoder(_WithStatus)
_WHOLE = msgspec.json.Decoder(Json)


class StoredObject(msgspec.Struct, frozen=True, gc=False):
    """One version of one object. Every method works on anything that the API server can store."""

    kind: Kind
    meta: Meta
    raw: bytes

    @classmethod
    def decode(cls, kind: Kind, raw: bytes) -> "StoredObject":
        return cls(kind, decoding.decode(_ENVELOPE, raw).metadata, raw)

    @classmethod
    def of(cls, kind: Kind, obj: Json) -> "StoredObject":
        return cls.decode(kind, msgspec.json.encode(obj))

    @property
    def key(self) -> Key:
        return self.meta.namespace, self.meta.name

    @property
    def path(self) -> str:
        return path_of(self.key)

    @property
    def status(self) -> Json:
        status = decoding.decode(_WITH_STATUS, self.raw).status
        return status if isinstance(status, dict) else {}

    @property
    def too_deep(self) -> bool:
        """Whether Python would run out of stack in comparing, copying or encoding the whole object."""
        return decoding.too_deep(self.raw)

    def to_dict(self) -> Json:
        """A private copy of the object. If it is `too_deep`, its deepest values stay undecoded, as `msgspec.Raw`."""
        obj: Json = decoding.parse(self.raw) if self.too_deep else decoding.decode(_WHOLE, self.raw)
        # The items of a list of built-in objects come without these two fields.
        obj["apiVersion"], obj["kind"] = self.kind.api_version, self.kind.name
        return obj

    def field(self, path: str) -> str:
        """A field's value as a field selector sees it: text, and "" when it is absent."""
        if path == "metadata.name":
            return self.meta.name
        if path == "metadata.namespace":
            return self.meta.namespace
        value: Any = self.to_dict()
        for part in path.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is None:
            return ""
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    def __str__(self) -> str:
        return f"{self.kind.name} {self.path}"

    def __repr__(self) -> str:
        return f"<{self}>"  # never the bytes, which may be a Secret's


def path_of(key: Key) -> str:
    return f"{key[0]}/{key[1]}" if key[0] else key[1]


def digest(*parts: object) -> str:
    """A short fingerprint of JSON values that fits in a label."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def merged(target: Any, patch: Any) -> Any:
    """The result of applying a JSON merge patch to `target`."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def pointer(*keys: str) -> str:
    """The path of a JSON patch."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
