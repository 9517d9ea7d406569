"""Decode any JSON that the API server stores.

The server accepts 10,000 levels of nesting, and keeps invalid text in a RawExtension. msgspec refuses both, even in a
value that it skips or keeps as `Raw`, so one such object would fail a whole list. `json` refuses the nesting too.
So the deep values are cut out before decoding, and come back undecoded, as `msgspec.Raw`. They are encoded again byte
for byte, so whoever writes the object back loses nothing.
"""

import json
import re
from array import array
from itertools import accumulate
from operator import itemgetter
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# Python compares, copies and encodes by recursion, and stops at 1,000 frames, including those of the callers.
MAX_NESTING = 800
_DECODED_LEVELS = 200  # how many levels `parse` decodes, unless it is given another number

_NEXT_BRACKET = re.compile(rb'(?:[^][{}"]++|"(?:[^"\\]++|\\.?)*+"?)*+([][{}]|\Z)')  # skips brackets in strings
_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(?P<lone_surrogate>ud[89a-f]..)|.)")
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def decode(decoder: msgspec.json.Decoder[T], raw: bytes, levels: int = _DECODED_LEVELS) -> T:
    """Like `decoder.decode(raw)`, but it also accepts deep nesting and invalid text.

    If the decoder's type has a `Raw` field, `levels` must be the number of maps and lists that enclose that field.
    """
    try:
        return decoder.decode(raw)
    except (RecursionError, msgspec.DecodeError, UnicodeDecodeError):
        converted: T = msgspec.convert(parse(raw, levels), decoder.type)
        return converted


def too_deep(raw: bytes) -> bool:
    """Whether maps and lists nest more than `MAX_NESTING` levels deep."""
    if raw.count(b"{") + raw.count(b"[") <= MAX_NESTING:
        return False
    structure = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_CHANGES, _NOT_STRUCTURE)
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(array("b", outside_strings)), default=0) > MAX_NESTING


def parse(raw: bytes, levels: int = _DECODED_LEVELS) -> Any:
    """Decode the top `levels` of maps and lists, and keep deeper ones as `Raw`. Invalid text is U+FFFD, as in Go."""
    outer, deep = [], []
    depth = start = 0
    for found in filter(itemgetter(1), _NEXT_BRACKET.finditer(raw)):
        opens = found[1] in (b"[", b"{")
        depth += 1 if opens else -1
        if opens and depth == levels + 1:
            outer.append(raw[start : found.start(1)])
            start = found.start(1)
        elif not opens and depth == levels:
            deep.append(msgspec.Raw(raw[start : found.end()]))
            start = found.end()
    # NaN is not valid JSON, so it can stand for the values that were cut out. `json` asks for each of them in order.
    text = _ESCAPE.sub(lambda it: rb"\ufffd" if it["lone_surrogate"] else it[0], b"NaN".join([*outer, raw[start:]]))
    deep.reverse()
    try:
        return json.loads(text.decode(errors="replace"), parse_constant=lambda _: deep.pop(), parse_int=_integer)
    except (ValueError, IndexError, RecursionError):
        raise msgspec.DecodeError("JSON is malformed") from None


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) <= 4300 else float(digits)  # `int` refuses more digits than this
