"""A values file with comments. No text from a manifest can leave its string or its comment."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardctl.model.go_yaml import to_yaml
from shardctl.model.objects import Json

_WIDTH = 120


@dataclass
class Values:
    """A path is a top-level key, or a key one level down, as in `gateway.args`."""

    heading: str
    data: Json = field(default_factory=dict)
    comments: dict[str, list[str]] = field(default_factory=dict)

    def set(self, path: str, value: object, why: str = "") -> None:
        section, _, key = path.rpartition(".")
        (self.data.setdefault(section, {}) if section else self.data)[key] = value
        if why:
            self.explain(path, why)

    def explain(self, path: str, why: str) -> None:
        self.comments.setdefault(path, []).append(why)

    def text(self) -> str:
        lines = list(_comment(self.heading, ""))
        for key, value in self.data.items():
            lines += ["", *self._lines(key, key, value, "")]
        return "\n".join(lines) + "\n"

    def _lines(self, path: str, key: str, value: Any, margin: str) -> Iterator[str]:
        for why in self.comments.get(path, ()):
            yield from _comment(why, margin)
        if path in ("gateway", "rbac", "shard") and value:
            yield f"{key}:"
            for inner, each in value.items():
                yield from self._lines(f"{path}.{inner}", inner, each, "  ")
        elif path == "gateway.configMaps" and value:
            yield f"{margin}{key}:"
            yield from (f"{margin}{line}" if line else "" for each in value for line in _config_map(each))
        else:
            yield from (margin + line for line in _entry(key, value))


def _entry(key: str, value: object) -> list[str]:
    """Arguments get a line each, so that one is easy to remove."""
    compact = isinstance(value, dict | list) and key not in ("args", "command")
    return to_yaml({key: value}, compact=compact).splitlines()


def _config_map(config_map: Json) -> Iterator[str]:
    """A file is written as a block, so that it can be edited, unless a block could not hold it exactly."""
    yield f"- {_entry('name', config_map['name'])[0]}"
    for part in ("data", "binaryData"):
        if config_map.get(part):
            yield f"  {part}:"
        for name, text in config_map.get(part, {}).items():
            lines, (head, *more) = text.removesuffix("\n").split("\n"), _entry(name, "")
            if (
                more
                or len(lines) == 1
                or not (lines[0][:1].strip() and lines[-1].strip() and "".join(lines).isprintable())
            ):
                yield from (f"    {line}" for line in _entry(name, text))
            else:
                yield "    " + head.removesuffix('""') + ("|" if text.endswith("\n") else "|-")
                yield from (f"      {line}" if line else "" for line in lines)


def _comment(text: str, margin: str) -> Iterator[str]:
    escaped = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    for line in textwrap.wrap(escaped, _WIDTH - len(margin) - 2, break_long_words=False, break_on_hyphens=False):
        yield f"{margin}# {line}"
