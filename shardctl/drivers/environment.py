"""Expand the environment variables, $NAME and ${NAME}, in a watches.yaml.

Each reference is replaced by a placeholder before the file is parsed, because `{team: ${TEAM}}` is not valid YAML. The
variable's value is inserted only after parsing, so that it cannot inject YAML.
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


class FileWithVariables:
    """A parsed file. Its `documents` hold placeholders, which the methods resolve in any part of a document."""

    def __init__(self, data: bytes, source: str) -> None:
        stem = f"env{secrets.token_hex(4)}x"
        self._placeholder = re.compile(rf"{stem}[0-9]+x")
        self._references: dict[str, str] = {}

        def placeholder_for(reference: re.Match[str]) -> str:
            placeholder = f"{stem}{len(self._references)}x"
            self._references[placeholder] = reference[0]
            return placeholder

        text = _REFERENCE.sub(placeholder_for, decode_file(data, source))
        self.documents = load_documents(text.encode(), source)
        scalars = (each for each in yaml.parse(text, yaml.CSafeLoader) if isinstance(each, yaml.ScalarEvent))
        self._unquoted = {each.value for each in scalars if not each.style and not each.tag} & self._references.keys()

    def as_written(self, part: Any) -> Any:
        return _map_text(part, lambda text: self._placeholder.sub(lambda found: self._references[found[0]], text))

    def as_text(self, part: Any) -> Any:
        """Expand each reference to text. A reference to an unset variable stays as it is written."""
        return _map_text(part, self._expand)

    def as_data(self, part: Any) -> Any:
        """Like `as_text`, but a value that is a single unquoted reference may become a boolean or a number."""
        return _map_text(
            part,
            lambda text: _typed(self._expand(text)) if text in self._unquoted else self._expand(text),
            self._expand,
        )

    def values_in(self, part: Any) -> set[str]:
        return {os.environ[name] for name in self._names_in(part) if name in os.environ}

    def require_set(self, part: Any) -> None:
        for name in self._names_in(part):
            if name not in os.environ:
                raise BadInput(f"the environment has no {name}. Set that variable, or write the value in its place.")

    def _names_in(self, part: Any) -> list[str]:
        return [self._references[each].strip("${}") for each in self._placeholder.findall(repr(part))]

    def _expand(self, text: str) -> str:
        def value_of(found: re.Match[str]) -> str:
            reference = self._references[found[0]]
            return os.environ.get(reference.strip("${}"), reference)

        return self._placeholder.sub(value_of, text)


def is_boolean(text: str) -> bool:
    return text.strip().lower() in _BOOLEANS


def _typed(text: str) -> bool | int | float | str:
    """The boolean or number in `text`. A number that would lose a digit, such as 0042 or 1.10, stays text."""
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
