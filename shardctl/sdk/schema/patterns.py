"""Match regular expressions as the API server does, which uses Go's regexp."""

import re
from collections.abc import Callable
from functools import cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

# pydantic's regex engine is close to Go's, and also runs in linear time. These escapes differ, mostly because in Go
# they match only ASCII.
_ASCII = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Za-z_]",
    r"\W": "[^0-9A-Za-z_]",
    r"\s": r"[\t\n\f\r ]",
    r"\S": r"[^\t\n\f\r ]",
    r"\b": r"(?-u:\b)",
    r"\<": "<",
    r"\>": ">",
}
_ESCAPE = re.compile(r"\\[pPx]\{[^}]*\}|\\.", re.DOTALL)
_CLASS = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^\]])*\]")
# Syntax that pydantic's engine accepts and Go's does not: some flags, possessive repeats, and counts above 1000.
_NOT_IN_GO = re.compile(r"\(\?[a-zA-Z-]*[xuR][a-zA-Z-]*[:)]|[*+?}]\+|\{(\d+,)?(?!1000\b)\d{4,},?\d*\}")
_SET_OPERATION = re.compile(r"&&|~~|.--|.\[(?!:)")


@cache
def matcher(pattern: str) -> Callable[[str], bool] | None:
    """Return a function that tests a string as the API server would. None if the API server rejects the pattern."""
    if any(escape in (r"\u", r"\U") or "=" in escape[2:] for escape in _ESCAPE.findall(pattern)):
        return None
    plain = _ESCAPE.sub("_", pattern)
    if any(map(_SET_OPERATION.search, _CLASS.findall(plain))) or _NOT_IN_GO.search(_CLASS.sub("_", plain)):
        return None
    as_in_go = _ESCAPE.sub(lambda escape: _ASCII.get(escape[0], escape[0]), pattern)
    try:
        return SchemaValidator(core_schema.str_schema(pattern=as_in_go)).isinstance_python
    except SchemaError:  # look-around, a back-reference, or the like
        return None
