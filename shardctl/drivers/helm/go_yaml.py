"""Read YAML as Helm's Go parser does, into JSON values.

PyYAML's own loaders refuse a repeated anchor, and differ on what is a number, a boolean or a date.
"""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_WORDS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def load_all(text: str) -> list[Any]:
    """Every document. It raises `yaml.YAMLError`, `ValueError`, `TypeError` or `LookupError` on what is not YAML."""
    events = iter(yaml.parse(text, yaml.CSafeLoader))
    return [_value(next(events), events, {}) for event in events if isinstance(event, yaml.DocumentStartEvent)]


def _value(event: Any, events: Iterator[Any], anchors: dict[str, Any]) -> Any:
    if isinstance(event, yaml.AliasEvent):
        return anchors[str(event.anchor)]
    value: Any
    if isinstance(event, yaml.ScalarEvent):
        value = _scalar(event)
    else:
        value = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            value.append(_value(inner, events, anchors))
        if isinstance(event, yaml.MappingStartEvent):
            value = _mapping(value[::2], value[1::2])
    anchors[event.anchor or ""] = value
    return value


def _mapping(keys: list[Any], values: list[Any]) -> dict[str, Any]:
    """Of a repeated key, which charts often render, the last one counts."""
    result: dict[str, Any] = {}
    for key, value in zip(keys, values, strict=True):
        if key == "<<" and isinstance(value, dict | list):
            for each in reversed(value) if isinstance(value, list) else [value]:
                result |= each
        else:
            result[key if isinstance(key, str) else json.dumps(key)] = value
    return result


def _scalar(event: yaml.ScalarEvent) -> object:
    text: str = event.value
    if event.tag == f"{_TAG}binary":
        return base64.b64decode(text).decode(errors="replace")
    typed = event.tag in [f"{_TAG}{name}" for name in ("int", "float", "bool", "null")]
    if not typed and (event.style or event.tag):
        return text
    if not text or text in _WORDS:
        return _WORDS.get(text)
    digits = text if text.startswith("_") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text
