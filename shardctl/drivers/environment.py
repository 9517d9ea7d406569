"""$NAME and ${NAME} in a watches.yaml."""

import os
import re
from typing import Any

_REFERENCE = re.compile(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))")


class Expander:
    """It remembers what it has put in, since a pod's environment often comes from Secrets."""

    def __init__(self) -> None:
        self.inserted: set[str] = set()

    def expand(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.expand(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.expand(each) for each in value]
        return _REFERENCE.sub(self._value_of, value) if isinstance(value, str) else value

    def _value_of(self, reference: re.Match[str]) -> str:
        value = os.environ.get(reference[1] or reference[2])
        if value is None:
            return reference[0]
        self.inserted.add(value)
        return value
