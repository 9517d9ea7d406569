"""Read a user's YAML or JSON file, within limits that keep a bad file from exhausting memory or the stack."""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from shardctl.model.errors import BadInput
from shardctl.model.go_yaml import TAG_PREFIX, from_yaml

MAX_BYTES = 8 * 2**20  # for one file, both as it is and with its aliases expanded. An object is at most 1.5 MiB
# A value takes up to 400 bytes of memory, however short it is in the file.
MAX_DOCUMENT_VALUES = 500_000
MAX_VALUES = 1_000_000
MAX_DIGITS = 1000  # Python parses a long number in quadratic time
MAX_DEPTH = 200  # values are built by recursion

_JSON_START = re.compile(r'[\s[]*\{\s*"')
# An escaped backslash is matched too, so that the `u` after it is not taken for the start of an escape.
_SURROGATE_PAIR = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_NUMBER = re.compile(r"[-+]?[0-9][0-9a-fA-Fox_:.]*")
_STANDARD_TAG = re.compile(rf"!|{re.escape(TAG_PREFIX)}[a-z]+")
_NOT_PLAIN_DATA = (
    "this is not plain data. Put quotes around a value that starts with '!', '&', '{' or '.', "
    "and render any template first."
)


def load_documents(data: bytes, source: str) -> list[object]:
    """Every document in `data`, as kubectl reads it. An empty one is None, so document n is always at index n - 1.

    Unlike kubectl, this refuses a repeated key and an unknown tag, which are mistakes that silently lose a value.
    No error quotes a value, because it may be a Secret's.
    """
    text = decode_file(data, source)
    _Checker(source, strict=True).check(text)
    documents: list[object] = []
    try:
        for document in from_yaml(text):
            documents.append(document)
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{_place(source, len(documents) + 1, error.problem_mark)}: {_NOT_PLAIN_DATA}") from None
    return documents


def check_limits(data: bytes, source: str) -> None:
    """Check only the encoding and the limits of a file. The caller parses it, and reports syntax errors."""
    with contextlib.suppress(_BadSyntax):
        _Checker(source, strict=False).check(decode_file(data, source))


def decode_file(data: bytes, source: str) -> str:
    """The text of a UTF-8 file, ready for the YAML parser."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"{source} is larger than {MAX_BYTES >> 20} MiB. Split it, or leave out what is not needed.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(source, error.reason, error.start) from None
    if _JSON_START.match(text):  # JSON may escape an emoji as a surrogate pair, which libyaml refuses
        return _SURROGATE_PAIR.sub(lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text)
    return text


def _not_text(source: str, reason: str, position: int) -> BadInput:
    return BadInput(f"{source} is not text in UTF-8: {reason} at byte {position}. Save it as UTF-8.")


def _place(source: str, document: int, mark: Any) -> str:
    return f"{source}, document {document}" + (f", line {mark.line + 1}" if mark else "")


class _BadSyntax(BadInput):
    pass


class _Extent(NamedTuple):
    """How large a value is with its aliases expanded."""

    size: int
    values: int
    depth: int


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    size_before: int
    values_before: int
    keys: set[str] | None  # the keys so far. None in a list, and if repeated keys are allowed
    items: int = 0
    depth: int = 0  # of its deepest item


class _Checker:
    """Checks a file from the parser's events, before any value is built. Each check returns a problem, or None."""

    def __init__(self, source: str, *, strict: bool) -> None:
        self._source = source
        self._strict = strict
        self._document = 1
        self._size = 0
        self._values = 0
        self._allowed = MAX_DOCUMENT_VALUES  # the highest `_values` that this document may end with
        self._anchors: dict[str | None, _Extent] = {}
        self._open: list[_Collection] = []

    def check(self, text: str) -> None:
        try:
            for event in yaml.parse(text, yaml.CSafeLoader):
                if problem := self._likely_mistake(event) or self._count(event) or self._too_many_values():
                    raise BadInput(f"{_place(self._source, self._document, event.start_mark)}: {problem}")
        except yaml.reader.ReaderError as error:
            raise _not_text(self._source, error.reason, error.position) from None
        except yaml.MarkedYAMLError as error:
            place = _place(self._source, self._document, error.problem_mark)
            remedy = "Fix it at or above that line."
            if error.problem_mark and text.startswith(("\t", "`", "@", "%"), error.problem_mark.index):
                remedy = "Indent with spaces and not tabs, and put quotes around text that starts with '`', '@' or '%'."
            raise _BadSyntax(f"{place}: not valid YAML or JSON: {error.problem}. {remedy}") from None

    def _likely_mistake(self, event: yaml.Event) -> str | None:
        if self._strict and (tag := getattr(event, "tag", None)) and not _STANDARD_TAG.fullmatch(tag):
            return _NOT_PLAIN_DATA
        parent = self._open[-1] if self._open else None
        if parent and parent.keys is not None and isinstance(event, yaml.NodeEvent):
            parent.items += 1
            if parent.items % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.keys and event.value != "<<":
                    return f"the key {event.value!r:.100} appears twice. Keep one, or put '---' between two manifests."
                parent.keys.add(event.value)
        return None

    def _count(self, event: yaml.Event) -> str | None:
        match event:
            case yaml.ScalarEvent():
                size = len(event.value) or 1
                if size > MAX_DIGITS and _is_number(event):
                    return f"a number has more than {MAX_DIGITS:,} digits. Put quotes around it if it is text."
                self._size += size
                self._values += 1
                if event.anchor:
                    self._anchors[event.anchor] = _Extent(size, 1, 0)
            case yaml.AliasEvent():
                extent = self._anchors.get(event.anchor)
                if extent is None:
                    return "an alias names no finished anchor. Put quotes around a value that starts with '*'."
                self._size += extent.size
                self._values += extent.values
                if self._size > MAX_BYTES or self._values > self._allowed:
                    limits = f"{MAX_BYTES >> 20} MiB or {self._limit_on_values()}"
                    return f"its aliases expand past {limits}. Use fewer, or nest them less."
                return self._nested(extent.depth)
            case yaml.CollectionStartEvent():
                checked = self._strict and isinstance(event, yaml.MappingStartEvent)
                self._open.append(_Collection(event.anchor, self._size, self._values, set() if checked else None))
                self._size += 1
                self._values += 1
                return self._nested(0)
            case yaml.CollectionEndEvent():
                closed = self._open.pop()
                if closed.anchor:
                    size, values = self._size - closed.size_before, self._values - closed.values_before
                    self._anchors[closed.anchor] = _Extent(size, values, closed.depth + 1)
                return self._nested(closed.depth + 1)
            case yaml.DocumentEndEvent():
                self._document += 1
                self._allowed = min(MAX_VALUES, self._values + MAX_DOCUMENT_VALUES)
                self._anchors.clear()
        return None

    def _nested(self, depth: int) -> str | None:
        """Record that the innermost open collection has an item of this depth."""
        if self._open and depth > self._open[-1].depth:
            self._open[-1].depth = depth
        return (
            f"it nests more than {MAX_DEPTH} levels deep. Flatten it." if len(self._open) + depth > MAX_DEPTH else None
        )

    def _too_many_values(self) -> str | None:
        if self._values <= self._allowed:
            return None
        return f"it has more than {self._limit_on_values()}. Split it, or leave out what is not needed."

    def _limit_on_values(self) -> str:
        if self._allowed == MAX_VALUES:
            return f"{MAX_VALUES:,} values, the limit for one file"
        return f"{MAX_DOCUMENT_VALUES:,} values, the limit for one document"


def _is_number(event: yaml.ScalarEvent) -> bool:
    tagged = event.tag in (f"{TAG_PREFIX}int", f"{TAG_PREFIX}float")
    return tagged or (event.implicit[0] and _NUMBER.fullmatch(event.value) is not None)
