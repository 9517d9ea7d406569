"""Lengths of time, as Go writes them."""

import re

from shardctl.model.errors import BadInput

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"([0-9]{{1,12}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")


def parse_period(given: object) -> float:
    """Read a duration, and return its seconds."""
    text = str(given).strip()
    if text != "0" and (not text or _PART.sub("", text)):
        raise BadInput(
            f"{text!r:.100} is not a period. Give each number a unit, as in 30s, 5m or 1h30m, or 0 for none."
        )
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
