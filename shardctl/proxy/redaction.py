"""Keep the values of Secrets out of a program's output and errors."""

import base64
import bisect
import contextlib
import json
from array import array
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

import msgspec
from cachetools import FIFOCache

Span = tuple[int, int]  # where a value starts and ends in a text

_SHORTEST = 4  # a shorter value would match almost any message by chance
_WHOLE_VALUES = 4096  # a redactor keeps this many values whole, and earlier ones as hashes
_GENERATION = 65_536  # how many hashes each of the two arrays in `HashedValues` holds, at 8 bytes each


class _Secrets(msgspec.Struct, rename="camel"):
    """A Secret, or a list of them."""

    data: dict[str, object] | None = None
    string_data: dict[str, object] | None = None
    items: "list[_Secrets] | None" = None


def values_in(body: bytes) -> Iterator[str]:
    """The values in a request or a response about Secrets."""
    with contextlib.suppress(msgspec.DecodeError):
        whole = msgspec.json.decode(body, type=_Secrets)
        for secret in whole.items or [whole]:
            yield from map(str, (secret.string_data or {}).values())
            for encoded in map(str, (secret.data or {}).values()):
                yield encoded
                with contextlib.suppress(ValueError):
                    yield base64.b64decode(encoded).decode()


def spans_of(forms: Iterable[str], text: str) -> Iterator[Span]:
    for form in forms:
        start = text.find(form)
        while start >= 0:
            yield start, start + len(form)
            start = text.find(form, start + len(form))


def withhold(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], "<withheld>"]
        done = max(done, end)
    return "".join([*parts, text[done:]])


class HashedValues:
    """Finds values in a text by their hashes alone. Each form of a value takes 8 bytes, and all of them 1 MiB at most.

    A Secret may rotate for months under one daemon, whose error may quote any version that it has read.
    """

    def __init__(self) -> None:
        self._newer, self._older = array("q"), array("q")  # sorted
        self._lengths: set[int] = set()

    def add(self, values: Iterable[str]) -> None:
        for form in forms_of(values):
            if len(self._newer) == _GENERATION:
                self._newer, self._older = array("q"), self._newer
            hashed = hash(form)
            index = bisect.bisect_left(self._newer, hashed)
            if hashed not in self._newer[index : index + 1]:
                self._newer.insert(index, hashed)
            self._lengths.add(len(form))

    def spans(self, text: str) -> Iterator[Span]:
        known = {*self._newer, *self._older}
        for length in self._lengths.copy():  # another thread may add to it
            for start in range(len(text) - length + 1):
                if hash(text[start : start + length]) in known:
                    yield start, start + length


class _RecentValues(FIFOCache[str, None]):
    """The latest values, kept whole. One that is evicted is still remembered by its hashes."""

    def __init__(self) -> None:
        super().__init__(_WHOLE_VALUES)
        self.evicted = HashedValues()

    def popitem(self) -> tuple[str, None]:
        item = super().popitem()
        self.evicted.add([item[0]])
        return item


class Redactor:
    """Removes from a text the values that it is given, and those of every Secret that it has been shown."""

    def __init__(self, values: Iterable[str]) -> None:
        self._given = list(values)
        self._recent = _RecentValues()
        self._forms: set[str] | None = None  # cached for all of `values`

    @property
    def values(self) -> list[str]:
        return [*self._given, *self._recent]

    def learn(self, body: bytes) -> None:
        """Remember the values in a request or a response about Secrets."""
        self._forms = None
        self._recent.update(dict.fromkeys(values_in(body)))

    def redact(self, text: str) -> str:
        return withhold(text, self.spans(text))

    def spans(self, text: str) -> Iterator[Span]:
        forms = self._forms = self._forms or forms_of(self.values)
        yield from spans_of(forms, text)
        yield from self._recent.evicted.spans(text)


def forms_of(values: Iterable[str]) -> set[str]:
    """The forms in which a message may quote these values: plain, in base64, escaped, in a URL, or one line of them."""
    found = set()
    for value in values:
        encoded = base64.b64encode(value.encode(errors="replace")).decode()
        in_urls = (quoted(value, safe="", errors="replace") for quoted in (quote, quote_plus))
        found |= {value, encoded, json.dumps(value)[1:-1], repr(value)[1:-1], *in_urls}
        found.update(map(str.strip, value.splitlines()))
    return {form for form in found if len(form) >= _SHORTEST}
