"""Decode JSON one level at a time. Nested values stay as their bytes, so they cost little and are passed on unchanged.

`fields` decodes one level of a map, `items` one level of a list, and `whole` all of a value.
"""

from typing import Any

import msgspec

from shardctl.model import decoding
from shardctl.model.objects import Json

_MAP = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
_LIST = msgspec.json.Decoder(list[msgspec.Raw] | None)
_ANY: msgspec.json.Decoder[Any] = msgspec.json.Decoder()


def fields(value: object) -> Json:
    """The members of a map, still encoded. None counts as empty, and anything else is a `DecodeError`."""
    opened = _open(value, _MAP)
    if not isinstance(opened, dict | None) or not all(isinstance(key, str) for key in opened or ()):
        raise msgspec.DecodeError("Expected a map")
    return dict(opened or {})


def items(value: object) -> list[Any]:
    opened = _open(value, _LIST)
    if not isinstance(opened, list | None):
        raise msgspec.DecodeError("Expected a list")
    return list(opened or ())


def whole(value: object) -> Any:
    return decoding.decode(_ANY, bytes(value)) if isinstance(value, bytes | msgspec.Raw) else value


def _open(value: object, decoder: msgspec.json.Decoder[Any]) -> object:
    if not isinstance(value, bytes | msgspec.Raw):
        return value
    try:
        return decoder.decode(value)
    except (RecursionError, UnicodeDecodeError, msgspec.DecodeError):
        return decoding.parse(bytes(value), levels=1)
