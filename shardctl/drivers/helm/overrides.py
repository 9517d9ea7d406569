"""An entry's `overrideValues`, as the file has them, made into Helm's flags."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from shardctl.model.errors import BadInput

_REFERENCE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))")


@dataclass(frozen=True)
class Overrides:
    flags: list[str]
    secrets: set[str]  # what came from the environment, which a pod often takes from Secrets


def read_overrides(given: Mapping[str, object]) -> Overrides:
    secrets = set()

    def value_of(reference: re.Match[str]) -> str:
        value = os.environ.get(reference[1] or reference[2])
        if value is None:
            return ""
        secrets.add(value)
        return value

    flags = []
    for key, value in given.items():
        if isinstance(value, dict | list | set | bytes):
            raise BadInput(f"overrideValues: {key} is not one value. Give each its path, as in image.tag: v1.")
        if "{{" in str(value):
            raise BadInput(f"overrideValues: {key} holds a Go template, which is not run. Use $NAME instead.")
        flags.append(_flag(key, _REFERENCE.sub(value_of, value) if isinstance(value, str) else value))
    return Overrides(flags, secrets)


def _flag(key: str, value: object) -> str:
    if not isinstance(value, str):
        return f"--set-json={key}={json.dumps(value)}"
    if value.startswith("{") and value.endswith("}"):  # Helm's way to write a list
        return f"--set-string={key}={value}"
    return f"--set-string={key}=" + re.sub(r"[\\,{]", r"\\\g<0>", value)
