"""Read the body of a write, in each format that clients send. One that cannot be read is refused."""

import contextlib
import json
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import msgspec

from shardctl.model.documents import load_documents
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.objects import Json
from shardctl.proxy import protobuf
from shardctl.proxy.lazy_json import fields, items, whole

_NAME, _OWNER_REFERENCES = 1, 13  # protobuf field numbers in ObjectMeta
_DRY_RUN = 5  # and in DeleteOptions


class Format(Enum):
    JSON = "application/json"
    YAML = "application/yaml"
    PROTOBUF = protobuf.MEDIA_TYPE
    APPLY = "application/apply-patch+yaml"
    MERGE_PATCH = "application/merge-patch+json"
    STRATEGIC_PATCH = "application/strategic-merge-patch+json"
    JSON_PATCH = "application/json-patch+json"


class Reference(msgspec.Struct, frozen=True, rename="camel"):
    """An ownerReference. In a patch it may have only some of its fields."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Body(NamedTuple):
    data: bytes
    format: Format

    @classmethod
    def of(cls, data: bytes | None, content_type: str) -> "Body":
        if not data:
            return cls(b"{}", Format.JSON)
        media_type = content_type.partition(";")[0].strip().lower() or Format.JSON.value
        if media_type not in (known := [each.value for each in Format]):
            message = f"shardctl cannot read a body of type {media_type!r:.100}. Send one of {', '.join(known)}."
            raise ApiError(415, "UnsupportedMediaType", message)
        return cls(data, Format(media_type))

    def top(self) -> Json:
        """The top-level fields of a body that is one map, in JSON or YAML. Their values are not decoded yet."""
        try:
            return fields(self.data)
        except msgspec.DecodeError:
            if self.format not in (Format.YAML, Format.APPLY):
                raise
        document = next((each for each in load_documents(self.data, "The body") if each is not None), None)
        return fields(json.dumps(document).encode())

    def decoded(self) -> Json:
        """The whole of a body that is one map, in JSON or YAML."""
        return {name: whole(value) for name, value in self.top().items()}

    @property
    def name(self) -> str:
        with refusing_malformed():
            if self.format is Format.PROTOBUF:
                return protobuf.unwrap(self.data).message(protobuf.METADATA).text(_NAME)
            return msgspec.convert(whole(fields(self.top().get("metadata")).get("name")), str | None) or ""

    @property
    def owners(self) -> list[Reference]:
        """The ownerReferences that the body sets."""
        with refusing_malformed():
            if self.format is Format.PROTOBUF:
                found = protobuf.unwrap(self.data).message(protobuf.METADATA).messages(_OWNER_REFERENCES)
                return [
                    Reference(one.text(5), one.text(1), one.text(3), one.text(4), one.integer(6) > 0) for one in found
                ]
            given = _patched_in(self.data) if self.format is Format.JSON_PATCH else _owners_in(self.top())
            return [each for each in msgspec.convert(given, list[Reference]) if each.kind and each.name]

    @property
    def dry_run(self) -> list[str]:
        """The dryRun values in the DeleteOptions of a DELETE."""
        with refusing_malformed():
            if self.format is Format.PROTOBUF:
                return protobuf.unwrap(self.data).texts(_DRY_RUN)
            return msgspec.convert(whole(self.top().get("dryRun")), list[str] | None) or []


@contextlib.contextmanager
def refusing_malformed() -> Iterator[None]:
    """Turn a decoding error into `BadInput`. The message quotes no value, as the body may be a Secret."""
    try:
        yield
    except (msgspec.DecodeError, protobuf.Malformed) as error:
        raise BadInput(f"The body cannot be read ({error}), so it is not passed on. Check its Content-Type.") from None


def _owners_in(top: Json) -> list[object]:
    return [whole(each) for each in items(fields(top.get("metadata")).get("ownerReferences"))]


def _patched_in(patch: bytes) -> list[object]:
    found: list[object] = []
    for operation in map(fields, items(patch)):
        value = operation.get("value")
        if whole(operation.get("op")) in ("add", "replace"):
            match str(whole(operation.get("path"))).split("/")[1:]:
                case []:
                    found += _owners_in(fields(value))
                case ["metadata"]:
                    found += _owners_in({"metadata": value})
                case ["metadata", "ownerReferences"]:
                    found += map(whole, items(value))
                case ["metadata", "ownerReferences", _]:
                    found.append(whole(value))
    return found
