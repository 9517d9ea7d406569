"""An entry's `overrideValues`: the environment is put in, Go templates are run, and the text is read as by --set."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from shardctl.drivers.helm.values import Path, parse_path, unescaped, with_value
from shardctl.drivers.watches import located
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

_REFERENCE = re.compile(r"\$(?:\{([^{}]+)\}|([A-Za-z_]\w*))")
_LIST_ITEM = re.compile(r"((?:\\.|[^\\,])*)[,}]", re.DOTALL)
_SHORTEST_SECRET = 4  # anything shorter is in every message by chance

Render = Callable[[str], str]  # runs a Go template


@dataclass(frozen=True)
class Overrides:
    settings: list[tuple[Path, object]]
    fingerprint: list[str]  # goes into the digest that is stored with each revision
    secrets: set[str]  # what came from the environment, which a pod often takes from Secrets

    def over(self, values: Json) -> Json:
        """As `helm --set` does, each replaces only what its path names, so the rest of a list stays."""
        for path, value in self.settings:
            values = with_value(values, path, value)
        return values


def check_overrides(given: Mapping[str, object]) -> None:
    """Refuse what is wrong whatever the environment holds. It needs no helm."""
    with located("overrideValues"):
        for key, value in given.items():
            parse_path(key)
            if isinstance(value, dict | list):
                raise BadInput(f"{key} is not one value. Give each its path, as in image.tag: v1.")


def read_overrides(given: Mapping[str, object], render: Render) -> Overrides:
    settings, fingerprint, secrets = [], [], set()
    for key, value in given.items():
        if isinstance(value, str):
            with located(f"overrideValues: {key}"):
                value, from_environment = _evaluated(value, render)
            secrets |= from_environment
        fingerprint.append(_fingerprint(key, value))
        settings.append((parse_path(key), _parsed(value) if isinstance(value, str) else value))
    return Overrides(settings, fingerprint, secrets | set(map(unescaped, secrets)))


def withheld(message: str, secrets: Iterable[str]) -> str:
    spellings = {spelling for secret in secrets for spelling in (secret, json.dumps(secret)[1:-1])}
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= _SHORTEST_SECRET:
            message = message.replace(spelling, "<withheld>")
    return message


def _evaluated(text: str, render: Render) -> tuple[str, set[str]]:
    """The final text, and the secrets that went into it."""
    expanded = _REFERENCE.sub(_value_of, text)
    names = {braced or bare for braced, bare in _REFERENCE.findall(text)}
    if "{{" not in text:  # braces in a variable's value are no template
        return expanded, _values_of(names)
    secrets = _values_of(names | set(re.findall(r'["`]([^"`]+)["`]', text)))  # as in: env "NAME"
    try:
        rendered = render(expanded)
    except BadInput as error:
        raise BadInput(withheld(str(error), secrets)) from None
    return rendered, secrets | {rendered} if secrets else secrets


def _value_of(reference: re.Match[str]) -> str:
    name = reference[1] or reference[2]
    # Unless it is set, ${a.b} is more likely a placeholder of the application's.
    return os.environ.get(name, "" if re.fullmatch(r"\w+", name) else reference[0])


def _values_of(names: set[str]) -> set[str]:
    return {value for name in names if (value := os.environ.get(name))}


def _parsed(text: str) -> str | list[str]:
    if _is_list(text):
        return [unescaped(item) for item in _LIST_ITEM.findall(text[1:])]
    return unescaped(text)


def _is_list(text: str) -> bool:
    return text.startswith("{") and text.endswith("}")


def _fingerprint(key: str, value: object) -> str:
    """This spelling is part of the stored format. Any other would upgrade every release that has overrides."""
    if not isinstance(value, str):
        return f"--set-json={key}={json.dumps(value)}"
    return f"--set-string={key}=" + (value if _is_list(value) else re.sub(r"[\\,{]", r"\\\g<0>", value))
