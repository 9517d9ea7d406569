"""A chart's values, and the paths into them that `helm --set` takes."""

import re
from collections.abc import Iterator
from typing import Any

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

Path = tuple[str | int, ...]  # the keys of maps, and the indexes of lists

_KEY = r"(?:\\.|[^\\.\[=,])+"
_STEP = re.compile(rf"\[([0-9]+)\]|({_KEY})", re.DOTALL)
_PATH = re.compile(rf"{_KEY}(?:\[[0-9]{{1,5}}\]|\.{_KEY})*", re.DOTALL)
# The limits of `helm --set`.
_MAX_KEYS, _MAX_INDEX = 31, 65_536
_MAX_FLAG = 30_000  # characters of up to four bytes. Linux limits one argument to 128 KiB


def parse_path(text: str) -> Path:
    if not _PATH.fullmatch(text):
        raise BadInput(
            f"{text!r:.100} is not a path. Write it as in image.tag or env[0].name, "
            "with a backslash before any '.', '[', ',' or '=' that is part of a key."
        )
    return tuple(int(index) if index else unescaped(key) for index, key in _STEP.findall(text))


def format_path(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else "." + re.sub(r"[\\.\[=,]", r"\\\g<0>", step) for step in path)
    return "".join(steps).removeprefix(".")


def unescaped(text: str) -> str:
    return re.sub(r"\\(.?)", r"\1", text, flags=re.DOTALL)


def with_value(tree: Any, path: Path, value: object) -> Any:
    """A copy of `tree` that has `value` at `path`. A list grows with nulls."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        fields = tree if isinstance(tree, dict) else {}
        return fields | {step: with_value(fields.get(step), rest, value)}
    items = list(tree) if isinstance(tree, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = with_value(items[step], rest, value)
    return items


def integer_flags(values: Json) -> list[str]:
    """Helm reads every number in a values file as a float. Only `--set` gives a template an integer."""
    flags: list[str] = []
    for path, number in _integers(values, ()):
        if _settable(path):
            setting = f"{format_path(path)}={number}"
            if flags and len(flags[-1]) + len(setting) < _MAX_FLAG:
                flags[-1] += f",{setting}"
            else:
                flags.append(f"--set={setting}")
    return flags


def _integers(value: object, path: Path) -> Iterator[tuple[Path, int]]:
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _integers(each, (*path, step))
    elif type(value) is int and -(2**63) <= value < 2**63:
        yield path, value


def _settable(path: Path) -> bool:
    keys = [step for step in path if isinstance(step, str)]
    within_limits = len(keys) <= _MAX_KEYS and all(step <= _MAX_INDEX for step in path if isinstance(step, int))
    return within_limits and all(key and "\0" not in key for key in keys)
