"""YAML and JSON from people's files, within limits that keep a wrong file from filling memory or the stack."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from shardctl.model.errors import BadInput

MAX_BYTES = 8 * 2**20  # of one input, and again with its aliases spelt out. An object stops at 1.5 MiB
MAX_DEPTH = 200  # libyaml builds nodes by recursion in C, where too deep a file is a crash and not an error

# Kubernetes keeps these as text: a date, and a bare "=".
_PLAIN_TEXT = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")

# JSON may spell an emoji as two surrogates, which libyaml refuses.
_JSON = re.compile(rb'(\xef\xbb\xbf)?[\s[]*\{\s*"')
_ESCAPE = re.compile(rb"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in _PLAIN_TEXT]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


def load_documents(data: bytes, source: str) -> list[object]:
    """Every document in `data`. An empty one is None, so that document n is always at index n - 1.

    No error quotes a value, which may be a Secret's.
    """
    if len(data) > MAX_BYTES:
        raise BadInput(f"{source} is larger than {MAX_BYTES >> 20} MiB. Split it, or leave out what is not needed.")
    if _JSON.match(data):
        data = _ESCAPE.sub(_as_yaml_escape, data)
    _Survey(source).run(data)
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


def _as_yaml_escape(found: re.Match[bytes]) -> bytes:
    return b"\\U%08x" % ord(bytes.fromhex((found[1] + found[2]).decode()).decode("utf-16-be")) if found[1] else found[0]


def _place(source: str, document: int, mark: Any) -> str:
    return f"{source}, document {document}" + (f", line {mark.line + 1}" if mark else "")


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    start: int  # the size of all that came before it
    keys: set[str] | None  # None for a sequence
    items: int = 0


class _Survey:
    """Reads the parser's events, which builds nothing, and refuses what must not be built."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._document = 1
        self._size = 0
        self._anchors: dict[str | None, int] = {}
        self._open: list[_Collection] = []

    def run(self, data: bytes) -> None:
        try:
            for event in yaml.parse(data, _Loader):
                if problem := self._take(event):
                    raise BadInput(f"{_place(self._source, self._document, event.start_mark)}: {problem}")
        except yaml.MarkedYAMLError as error:
            place = _place(self._source, self._document, error.problem_mark)
            remedy = "Mend it at or above that line."
            if "cannot start any token" in str(error.problem):
                remedy = "Indent with spaces and not tabs, and put quotes around text that starts with '`', '@' or '%'."
            raise BadInput(f"{place}: not valid YAML or JSON: {error.problem}. {remedy}") from None
        except yaml.reader.ReaderError as error:
            raise BadInput(
                f"{self._source} is not text: {error.reason} at byte {error.position}. Save it as UTF-8."
            ) from None

    def _take(self, event: yaml.Event) -> str | None:
        if isinstance(event, yaml.NodeEvent) and self._open:
            parent = self._open[-1]
            parent.items += 1
            if parent.keys is not None and parent.items % 2 and isinstance(event, yaml.ScalarEvent):
                if event.value in parent.keys and event.value != "<<":
                    return f"the key {event.value!r:.100} appears twice. Keep one, or put '---' between two manifests."
                parent.keys.add(event.value)
        match event:
            case yaml.ScalarEvent():
                self._anchors[event.anchor] = size = len(event.value) or 1
                self._size += size
            case yaml.AliasEvent():
                if event.anchor not in self._anchors:
                    return "an alias names no finished anchor. Put quotes around a value that starts with '*'."
                self._size += self._anchors[event.anchor]
                if self._size > MAX_BYTES:
                    return f"its aliases expand past {MAX_BYTES >> 20} MiB. Use fewer, or nest them less."
            case yaml.CollectionStartEvent():
                keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
                self._open.append(_Collection(event.anchor, self._size, keys))
                self._size += 1
                if len(self._open) > MAX_DEPTH:
                    return f"it nests more than {MAX_DEPTH} levels deep. Flatten it."
            case yaml.CollectionEndEvent():
                closed = self._open.pop()
                self._anchors[closed.anchor] = self._size - closed.start
            case yaml.DocumentEndEvent():
                self._document += 1
                self._anchors.clear()
        return None
