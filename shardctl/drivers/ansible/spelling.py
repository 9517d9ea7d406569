"""The names of a spec's fields in snake case."""

import re
from typing import Any

_DIGITS_BETWEEN = re.compile(r"([A-Za-z])([0-9]+)([A-Za-z][0-9]+)")
_ACRONYMS = ("HTTP", "URL", "IP")
# A word's first letter is never parted from the capital after it, unless that capital starts a word: vCPU, but a_Bc.
_BREAK = re.compile(r"[ -]|(?<=[^ _-][a-z])(?=[A-Z])|(?<=[^ _-])(?=[A-Z][a-z])")
_ALIAS_BREAK = re.compile(r"[ -]|(?<=[a-z])(?=[A-Z])|(?<=[^ _-])(?=[A-Z][a-z])")


def snake_case(key: str) -> str:
    """The name that the Operator SDK gives a field. Roles rely on its oddities too, such as `Name` to `_name`."""
    key = parted = _part_digits(key)
    for acronym in _ACRONYMS:
        if found := re.search(f"{acronym}s?", parted):
            before, after = parted[: found.start()], parted[found.end() :]
            parted = before + "_" * bool(before or not after) + found[0].upper() + "_" * bool(after) + after
    return _finished(key, _BREAK.sub("_", parted))


def alias_of(key: str) -> str:
    """A field's second name, which is a plainer snake case. For most fields the two are the same."""
    key = _part_digits(key)

    def set_apart(found: re.Match[str]) -> str:
        return "_" * (found.start() > 0) + found[0].upper() + "_" * (found.end() < len(key))

    parted = key if key.isupper() else re.sub(f"(?:{'|'.join(_ACRONYMS)})s?", set_apart, key)
    return _finished(key, _ALIAS_BREAK.sub("_", parted))


def names_of(mapping: dict[str, Any]) -> dict[str, str]:
    """The name of each key. Where two would share one, as vcpu and vCPU would, the odder keeps its alias."""
    aliases = {key: alias_of(key) for key in mapping}
    taken = set(aliases.values())
    names = {}
    for key, alias in aliases.items():
        name = snake_case(key)
        names[key] = alias if name in taken else name
        taken.add(name)
    return names


def aliases_in(names: dict[str, str]) -> dict[str, str]:
    """From the result of `names_of`: each alias that is no key's name, and the name that it stands for."""
    taken = set(names.values())
    return {alias: name for key, name in names.items() if (alias := alias_of(key)) not in taken}


def _part_digits(key: str) -> str:
    return _DIGITS_BETWEEN.sub(r"\1_\2_\3", key.strip(" "))


def _finished(key: str, parted: str) -> str:
    name = parted.lower()
    capital = "A" <= key[:1] <= "Z" and name.partition("_")[0].upper() not in _ACRONYMS
    return "_" * capital + name
