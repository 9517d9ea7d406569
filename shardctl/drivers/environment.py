"""$NAME and ${NAME} in a watches.yaml.

A reference is swapped for a plain word before the file is parsed, since `{team: ${TEAM}}` is not YAML. Its value is put
in afterwards, so that no value can add YAML.
"""

import os
import re
import secrets
from collections.abc import Callable
from typing import Any

import yaml

from shardctl.model.documents import decode_file, load_documents
from shardctl.model.errors import BadInput

_REFERENCE = re.compile(r"\$(?:\{\w+\}|[A-Za-z_]\w*)", re.ASCII)
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?")


class MarkedFile:
    """A file's `documents`, with a word in place of each reference. The methods replace the words in a part of them."""

    def __init__(self, data: bytes, source: str) -> None:
        stem = f"env{secrets.token_hex(4)}x"
        self._word = re.compile(rf"{stem}[0-9]+x")
        self._references: dict[str, str] = {}

        def placeholder_for(reference: re.Match[str]) -> str:
            placeholder = f"{stem}{len(self._references)}x"
            self._references[placeholder] = reference[0]
            return placeholder

        text = _REFERENCE.sub(placeholder_for, decode_file(data, source))
        self.documents = load_documents(text.encode(), source)
        scalars = (each for each in yaml.parse(text, yaml.CSafeLoader) if isinstance(each, yaml.ScalarEvent))
        self._bare = {each.value for each in scalars if not each.style and not each.tag} & self._references.keys()

    def as_written(self, part: Any) -> Any:
        return _map_text(part, lambda text: self._word.sub(lambda word: self._references[word[0]], text))

    def as_text(self, part: Any) -> Any:
        """A reference to a variable that is not set stays as it is written."""
        return _map_text(part, self._expand)

    def as_data(self, part: Any) -> Any:
        """Like `as_text`, but a value that is one reference with no quotes may be a boolean or a number."""
        return _map_text(
            part, lambda text: _typed(self._expand(text)) if text in self._bare else self._expand(text), self._expand
        )

    def values_in(self, part: Any) -> set[str]:
        return {os.environ[name] for name in self._names_in(part) if name in os.environ}

    def require_set(self, part: Any) -> None:
        for name in self._names_in(part):
            if name not in os.environ:
                raise BadInput(f"the environment has no {name}. Set that variable, or write the value in its place.")

    def _names_in(self, part: Any) -> list[str]:
        return [self._references[word].strip("${}") for word in self._word.findall(repr(part))]

    def _expand(self, text: str) -> str:
        def value_of(word: re.Match[str]) -> str:
            reference = self._references[word[0]]
            return os.environ.get(reference.strip("${}"), reference)

        return self._word.sub(value_of, text)


def is_boolean(text: str) -> bool:
    return text.strip().lower() in _BOOLEANS


def _typed(text: str) -> bool | int | float | str:
    """A number that would lose a digit stays text, as 0042 and 1.10 do."""
    word = text.strip()
    if is_boolean(word):
        return _BOOLEANS[word.lower()]
    if found := _NUMBER.fullmatch(word):
        number = float(word) if found[1] else int(word)
        return number if str(number) == word else text
    return text


def _map_text(part: Any, change: Callable[[str], object], change_key: Callable[[str], object] | None = None) -> Any:
    if isinstance(part, dict):
        return {_map_text(key, change_key or change): _map_text(each, change, change_key) for key, each in part.items()}
    if isinstance(part, list):
        return [_map_text(each, change, change_key) for each in part]
    return change(part) if isinstance(part, str) else part
