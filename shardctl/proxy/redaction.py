"""Keep the values of Secrets out of what a program says."""

import base64
import contextlib
import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

import msgspec

_SHORTEST = 4  # anything shorter is in every message by chance


class _Secrets(msgspec.Struct, rename="camel"):
    """A Secret, or a list of them."""

    data: dict[str, object] | None = None
    string_data: dict[str, object] | None = None
    items: "list[_Secrets] | None" = None


class Redactor:
    def __init__(self, values: Iterable[str]) -> None:
        self._values = set(values)
        self._spellings: list[str] | None = None  # of those values, the longest first

    def learn(self, body: bytes) -> None:
        """Take note of the values in a request or an answer about Secrets."""
        self._spellings = None
        with contextlib.suppress(msgspec.DecodeError):
            whole = msgspec.json.decode(body, type=_Secrets)
            for secret in whole.items or [whole]:
                self._values.update(map(str, (secret.string_data or {}).values()))
                for encoded in map(str, (secret.data or {}).values()):
                    self._values.add(encoded)
                    with contextlib.suppress(ValueError):
                        self._values.add(base64.b64decode(encoded).decode())

    def redact(self, text: str) -> str:
        if self._spellings is None:
            found = {each for value in self._values for each in _spellings(value) if len(each) >= _SHORTEST}
            self._spellings = sorted(found, key=len, reverse=True)
        for spelling in self._spellings:
            text = text.replace(spelling, "<withheld>")
        return text


def _spellings(value: str) -> list[str]:
    encoded = base64.b64encode(value.encode(errors="replace")).decode()
    in_urls = (quoted(value, safe="", errors="replace") for quoted in (quote, quote_plus))
    return [value, encoded, json.dumps(value)[1:-1], repr(value)[1:-1], *in_urls, *map(str.strip, value.splitlines())]
