"""Suggest the intended name after a typo."""

import difflib
from collections.abc import Iterable


def did_you_mean(typed: str, names: Iterable[str]) -> str:
    """A sentence to end an error with, or "" if no name comes close."""
    by_lower = {name.lower(): name for name in names}
    near = difflib.get_close_matches(typed[:300].lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]}?" if near else ""
