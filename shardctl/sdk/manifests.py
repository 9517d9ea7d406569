"""Convert manifests and patches, which may be models or contain models, to plain values."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json
from shardctl.sdk.declaration import Watch
from shardctl.sdk.quantity import Quantity

_LEFT_AS_THEY_ARE = (bytes, bytearray, memoryview, date, datetime, time, timedelta, Decimal, UUID)


def plain(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, enc_hook=_dump, builtin_types=_LEFT_AS_THEY_ARE)
    except (TypeError, RecursionError):
        return value  # the client raises a clearer error when it encodes the value


def manifest_of(given: Any, owns: Iterable[Watch], *, named: bool = True) -> Json:
    """Check a manifest and return it as a dict. With `named=False`, a `generateName` will do for a name.

    A model from the `kubernetes` package may leave out its apiVersion and kind, if that kind is under `owns`.
    """
    manifest = plain(given)
    metadata = manifest.get("metadata") if isinstance(manifest, dict) else None
    if not isinstance(metadata, dict) or not (metadata.get("name") or (not named and metadata.get("generateName"))):
        if not named:
            raise BadInput("The manifest has neither metadata.generateName nor metadata.name. Give it one.")
        raise BadInput(
            "The manifest has no metadata.name. Give the child a name that is the same on every run, "
            "or use ctx.create for a generateName."
        )
    for watch in () if isinstance(given, dict) else owns:
        version = re.escape(watch.api_version.rpartition("/")[2].capitalize())
        if re.fullmatch(rf"[A-Za-z]*{version}{re.escape(watch.kind)}", type(given).__name__):
            manifest = {"apiVersion": watch.api_version, "kind": watch.kind} | manifest
    if not manifest.get("apiVersion") or not manifest.get("kind"):
        name = metadata.get("name") or metadata["generateName"]
        raise BadInput(f"The manifest of {name} needs both apiVersion and kind. Add them.")
    found: Json = manifest
    return found


def _dump(value: Any) -> Any:
    if isinstance(value, Quantity):
        return str(value)
    if not hasattr(value, "model_dump"):
        raise TypeError
    if hasattr(value, "attribute_map"):  # a model from the `kubernetes` package
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    from shardctl.sdk.schema.codec import codec_of  # imported late, as pydantic is slow to import

    model: type = type(value)
    return codec_of(model, "manifest").dump(value)
