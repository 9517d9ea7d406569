"""Read and write the YAML of kubectl, Helm, the Operator SDK and the API server, which share one Go parser.

PyYAML only parses and emits here. Its own loaders disagree with Go on what is a number, a boolean or a date: to Go, `y`
is true, `1e3` is a number and `1:30` is text. They also refuse a repeated anchor, which charts often render.
"""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

TAG_PREFIX = "tag:yaml.org,2002:"  # what `!!` stands for

_TYPES_BY_TAG = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_KEYWORDS = {
    variant: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for variant in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|[1-9][0-9]*)")
_OCTAL = re.compile(r"[-+]?0[0-7]*")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MERGE_KEY = object()  # `<<` as a key with no quotes

# Go and PyYAML agree on which of these words are text, and PyYAML quotes the others, such as `yes`.
_PLAIN_WORD = re.compile(r"[A-Za-z][-\w./]+")


def from_yaml(text: str) -> Iterator[Any]:
    """Yield each document as JSON values. Raises `yaml.YAMLError`, whose message may quote the text."""
    events = iter(yaml.parse(text, yaml.CSafeLoader))
    return (_value(next(events), events, {}) for event in events if isinstance(event, yaml.DocumentStartEvent))


def _value(event: Any, events: Iterator[Any], anchors: dict[str, Any]) -> Any:
    value: Any
    try:
        if isinstance(event, yaml.AliasEvent):
            return anchors[str(event.anchor)]
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        else:
            value, is_map = [], isinstance(event, yaml.MappingStartEvent)
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                item = _value(inner, events, anchors)
                merges = is_map and len(value) % 2 == 0 and item == "<<" and not getattr(inner, "style", None)
                value.append(_MERGE_KEY if merges else item)
            if is_map:
                value = _mapping(value[::2], value[1::2])
    except (ValueError, KeyError):
        raise yaml.MarkedYAMLError(problem="not a JSON value", problem_mark=event.start_mark) from None
    anchors[event.anchor or ""] = value
    return value


def _mapping(keys: list[Any], values: list[Any]) -> dict[str, Any]:
    """If a key is repeated, the last value counts."""
    result: dict[str, Any] = {}
    for key, value in zip(keys, values, strict=True):
        if key is _MERGE_KEY:
            for each in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(each, dict):
                    raise ValueError("only maps can be merged")
                result |= each
        elif isinstance(key, str | int | float):
            result[key if isinstance(key, str) else json.dumps(key)] = value
        else:
            raise ValueError("a key cannot be null, a list or a map")
    return result


def _scalar(event: yaml.ScalarEvent) -> object:
    text: str = event.value
    tag = (event.tag or "").removeprefix(TAG_PREFIX)
    if tag == "binary":
        return base64.b64decode(text).decode(errors="replace")
    if tag in _TYPES_BY_TAG:
        if type(value := _unquoted(text)) not in _TYPES_BY_TAG[tag]:
            raise ValueError("the value does not fit its tag")
        return value
    return text if event.style or event.tag else _unquoted(text)


def _unquoted(text: str) -> object:
    if not text or text in _KEYWORDS:
        return _KEYWORDS.get(text)
    if _NOT_FINITE.fullmatch(text):
        raise ValueError("JSON has no such number")
    digits = text if text.startswith(("_", "._")) else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


@dataclass(frozen=True)
class Tagged:
    """Text that `to_yaml` writes with a tag, such as Ansible's `!unsafe`."""

    tag: str
    text: str


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar(f"{TAG_PREFIX}str", text, None if _PLAIN_WORD.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Tagged, lambda dumper, tagged: dumper.represent_scalar(tagged.tag, tagged.text, '"'))


def to_yaml(data: object, *, compact: bool = False) -> str:
    """YAML that Go and PyYAML both read back as `data`. `compact` puts each innermost list and map on one line."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=None if compact else False, width=2**30)
