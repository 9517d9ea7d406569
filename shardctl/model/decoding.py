"""Read any JSON that the API server stores.

The server takes 10,000 levels of nesting, and keeps broken text and any number in a raw field. msgspec recurses and is
strict, so what it refuses is read again here, slowly, with a stack.
"""

import json
import re
from array import array
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Python compares, copies and encodes by recursion, and stops at 1,000 frames, its callers' included.
MAX_NESTING = 800
_REFUSED = (RecursionError, msgspec.DecodeError, UnicodeDecodeError)

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TOKEN = re.compile(rb"[\s,:]*+(" + _STRING + rb'|[][{}]|[^][{}\s,:"]++)')
_BRACKET = re.compile(rb'(?:[^][{}"]++|' + _STRING + rb")*+([][{}])")
_SURROGATE = re.compile("[\ud800-\udfff]")
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def decode(decoder: msgspec.json.Decoder[T], raw: bytes, levels: int | None = None) -> T:
    """`decoder.decode(raw)`, for any JSON. `levels` is how far down the decoder's type looks, where that is known."""
    try:
        return decoder.decode(raw)
    except _REFUSED:
        converted: T = msgspec.convert(parse(raw, levels), decoder.type)
        return converted


def too_deep(raw: bytes) -> bool:
    """Whether maps and lists nest more than `MAX_NESTING` levels deep."""
    if raw.count(b"{") + raw.count(b"[") <= MAX_NESTING:
        return False
    structure = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)), default=0) > MAX_NESTING


def parse(raw: bytes, levels: int | None = None) -> Any:
    """Decode with no recursion. A map or a list below `levels` others stays a `msgspec.Raw`.

    Broken text becomes U+FFFD, as it does in Go, and a number that is out of range an infinite one.
    """
    top: list[Any] = []
    stack = [top]  # the items so far of each open collection. A map's keys and values take turns
    position = 0
    try:
        while len(stack) > 1 or not top:
            token, position = _next(_TOKEN, raw, position)
            if token in (b"{", b"[") and levels is not None and len(stack) > levels:
                start, position = position - 1, _end_of_collection(raw, position)
                stack[-1].append(msgspec.Raw(raw[start:position]))
            elif token in (b"{", b"["):
                stack.append([])
            elif token in (b"}", b"]"):
                items = stack.pop()
                stack[-1].append(dict(zip(items[::2], items[1::2], strict=True)) if token == b"}" else items)
            else:
                stack[-1].append(_scalar(token))
        if raw[position:].strip():
            raise ValueError
    except (ValueError, IndexError, TypeError):
        raise msgspec.DecodeError(f"JSON is malformed at byte {position}") from None
    return top[0]


def well_formed(text: str) -> str:
    """Text that UTF-8 can hold: each lone surrogate becomes U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _next(pattern: re.Pattern[bytes], raw: bytes, position: int) -> tuple[bytes, int]:
    found = pattern.match(raw, position)
    if not found:
        raise ValueError
    return found[1], found.end()


def _end_of_collection(raw: bytes, position: int) -> int:
    depth = 1
    while depth:
        bracket, position = _next(_BRACKET, raw, position)
        depth += 1 if bracket in b"[{" else -1
    return position


def _scalar(token: bytes) -> object:
    try:
        return msgspec.json.decode(token)
    except _REFUSED:
        return well_formed(json.loads(token.decode(errors="replace"))) if token.startswith(b'"') else float(token)
