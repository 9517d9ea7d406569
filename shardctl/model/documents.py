"""YAML and JSON from people's files, within limits that keep a wrong file from filling memory or the stack."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from shardctl.model.errors import BadInput

MAX_BYTES = 8 * 2**20  # of one input, and again with its aliases spelt out. An object stops at 1.5 MiB
# Building one value takes some 400 bytes, however short it is in the file.
MAX_DOCUMENT_VALUES = 500_000
MAX_VALUES = 1_000_000
MAX_DIGITS = 1000  # Python takes quadratic time over a long number
MAX_DEPTH = 200  # libyaml builds nodes by recursion in C, where too deep a file is a crash and not an error

# Kubernetes keeps these as text: a date, and a bare "=".
_PLAIN_TEXT = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")

# JSON may spell an emoji as two surrogates, which libyaml refuses.
_JSON = re.compile(rb'(\xef\xbb\xbf)?[\s[]*\{\s*"')
_ESCAPE = re.compile(rb"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_NUMBER = re.compile(r"[-+]?[0-9][0-9a-fA-Fx_:.]*")


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in _PLAIN_TEXT]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def load_documents(data: bytes, source: str) -> list[object]:
    """Every document in `data`. An empty one is None, so that document n is always at index n - 1.

    No error quotes a value, which may be a Secret's.
    """
    data = _readable(data, source)
    try:
        _Survey(source, unique_keys=True).run(data)
    except yaml.reader.ReaderError as error:
        raise BadInput(f"{source} is not text: {error.reason} at byte {error.position}. Save it as UTF-8.") from None
    documents: list[object] = []
    try:
        for document in yaml.load_all(data, _Loader):
            documents.append(document)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # PyYAML lets the last three through
        raise BadInput(
            f"{_place(source, len(documents) + 1, getattr(error, 'problem_mark', None))}: this is not plain data. "
            "Put quotes around a value that starts with '!', '&' or '{', and render any template first."
        ) from None
    return documents


def check_limits(data: bytes, source: str) -> None:
    """Refuse what is past the limits, for a file that another parser is about to read. Its syntax is left to that."""
    with contextlib.suppress(yaml.reader.ReaderError, _Malformed):
        _Survey(source, unique_keys=False).run(_readable(data, source))


def _readable(data: bytes, source: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise BadInput(f"{source} is larger than {MAX_BYTES >> 20} MiB. Split it, or leave out what is not needed.")
    return _ESCAPE.sub(_as_yaml_escape, data) if _JSON.match(data) else data


def _as_yaml_escape(found: re.Match[bytes]) -> bytes:
    return b"\\U%08x" % ord(bytes.fromhex((found[1] + found[2]).decode()).decode("utf-16-be")) if found[1] else found[0]


def _place(source: str, document: int, mark: Any) -> str:
    return f"{source}, document {document}" + (f", line {mark.line + 1}" if mark else "")


class _Malformed(BadInput):
    pass


class _Extent(NamedTuple):
    """What a value comes to, with its aliases spelt out."""

    size: int
    values: int
    depth: int


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    size_before: int
    values_before: int
    keys: set[str] | None  # None where they are not checked, as in a sequence
    items: int = 0
    depth: int = 0  # of its deepest item


class _Survey:
    """Reads the parser's events, which builds nothing, and refuses what must not be built."""

    def __init__(self, source: str, *, unique_keys: bool) -> None:
        self._source = source
        self._unique_keys = unique_keys
        self._document = 1
        self._size = 0
        self._values = 0
        self._allowed = MAX_DOCUMENT_VALUES  # what `_values` may reach in this document
        self._anchors: dict[str | None, _Extent] = {}
        self._open: list[_Collection] = []

    def run(self, data: bytes) -> None:
        try:
            for event in yaml.parse(data, _Loader):
                if problem := self._repeated_key(event) or self._take(event) or self._too_many_values():
                    raise BadInput(f"{_place(self._source, self._document, event.start_mark)}: {problem}")
        except yaml.MarkedYAMLError as error:
            place = _place(self._source, self._document, error.problem_mark)
            remedy = "Mend it at or above that line."
            if _character_at(data, error.problem_mark) in ("\t", "`", "@", "%"):
                remedy = "Indent with spaces and not tabs, and put quotes around text that starts with '`', '@' or '%'."
            raise _Malformed(f"{place}: not valid YAML or JSON: {error.problem}. {remedy}") from None

    def _repeated_key(self, event: yaml.Event) -> str | None:
        parent = self._open[-1] if self._open else None
        if parent and parent.keys is not None and isinstance(event, yaml.NodeEvent):
            parent.items += 1
            if parent.items % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.keys and event.value != "<<":
                    return f"the key {event.value!r:.100} appears twice. Keep one, or put '---' between two manifests."
                parent.keys.add(event.value)
        return None

    def _take(self, event: yaml.Event) -> str | None:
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
                checked = self._unique_keys and isinstance(event, yaml.MappingStartEvent)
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
        """Take note that the innermost open collection has an item this deep."""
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
    tagged = event.tag in ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
    return tagged or (event.implicit[0] and _NUMBER.fullmatch(event.value) is not None)


def _character_at(data: bytes, mark: Any) -> str:
    return data.decode("utf-8-sig", "replace")[mark.index : mark.index + 1] if mark else ""
