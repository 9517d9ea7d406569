"""Read and change an operator's settings: its flags, its variables, and the keys in the ConfigMaps that it uses."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from shardctl.model.objects import Json

_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*)(?:=(.*))?", re.DOTALL)
_LINE = re.compile(r"( *)([A-Za-z][-\w.]*):(?:[ \t]+(.*))?")
_COMMENT = re.compile(r"(?:^|\s)#.*")


@dataclass(frozen=True)
class Setting:
    """`change` takes the new value, or None to remove the setting. It may move later flags, but no earlier one."""

    name: str
    value: str  # a variable that is set from the pod's namespace has the value `$(NAME)`
    path: Literal["gateway.command", "gateway.args", "gateway.env", "gateway.configMaps"]
    change: Callable[[str | None], None]

    @property
    def key(self) -> str:
        """The same for --enable-webhook, ENABLE_WEBHOOK and enableWebhook."""
        return re.sub(r"[^a-z0-9]", "", self.name.lower())

    @property
    def is_flag(self) -> bool:
        return self.path in ("gateway.command", "gateway.args")


def own_namespace_variables(gateway: Json) -> list[str]:
    return [
        each["name"]
        for each in gateway["env"]
        if each.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath") == "metadata.namespace"
    ]


def settings_of(gateway: Json) -> list[Setting]:
    """Flags come first and files last, which is the order in which most programs let them win."""
    found = [*_flags(gateway.get("command", []), "gateway.command"), *_flags(gateway.get("args", []), "gateway.args")]
    own = own_namespace_variables(gateway)
    for variable in gateway["env"]:
        name = variable["name"]
        if name in own or "valueFrom" not in variable:
            value = f"$({name})" if name in own else variable.get("value", "")
            found.append(Setting(name, value, "gateway.env", partial(_change_variable, variable)))
    for config_map in gateway.get("configMaps", ()):
        data = config_map.get("data", {})
        for name, text in data.items():
            if name.endswith((".yaml", ".yml")) or "\n" in text.strip():
                found += _lines(data, name)
            else:
                found.append(Setting(name, text, "gateway.configMaps", partial(_change_key, data, name)))
    return found


def _flags(words: list[str], path: Literal["gateway.command", "gateway.args"]) -> Iterator[Setting]:
    for index, word in enumerate(words):
        if found := _FLAG.fullmatch(word):
            name, value, length = found[1], found[2], 1
            if value is None:
                takes_next = index + 1 < len(words) and not words[index + 1].startswith("-")
                value, length = (words[index + 1], 2) if takes_next else ("true", 1)
            yield Setting(name, value, path, partial(_change_flag, words, slice(index, index + length), name))


def _lines(data: dict[str, str], file: str) -> Iterator[Setting]:
    """A YAML file is changed by line, so that the rest stays as it is. A nested key's name has its parents' names."""
    parents: list[tuple[int, str]] = []
    for index, line in enumerate(data[file].split("\n")):
        if found := _LINE.fullmatch(line.rstrip()):
            parents = [*(each for each in parents if each[0] < len(found[1])), (len(found[1]), found[2])]
            if value := _COMMENT.sub("", found[3] or "").strip(" \"'"):
                change = partial(_change_line, data, file, index, found[1] + found[2])
                yield Setting(".".join(name for _, name in parents), value, "gateway.configMaps", change)


def _change_flag(words: list[str], place: slice, name: str, value: str | None) -> None:
    words[place] = [] if value is None else [name, value] if place.stop - place.start == 2 else [f"{name}={value}"]


def _change_variable(variable: Json, value: str | None) -> None:
    """A variable is emptied and not removed, because many operators refuse to start without WATCH_NAMESPACE."""
    variable.pop("valueFrom", None)
    variable["value"] = value or ""


def _change_key(data: dict[str, str], name: str, value: str | None) -> None:
    data[name] = value or ""


def _change_line(data: dict[str, str], file: str, index: int, head: str, value: str | None) -> None:
    lines = data[file].split("\n")
    lines[index] = f"# {lines[index]}" if value is None else f"{head}: {value}"
    data[file] = "\n".join(lines)
