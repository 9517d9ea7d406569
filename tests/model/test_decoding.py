import json
import math
import random

import msgspec
import pytest

from shardctl.model.decoding import MAX_NESTING, parse, too_deep
from shardctl.model.objects import Kind, StoredObject

KIND = Kind("demo.shardctl.io/v1", "Note", "notes")
SCALARS = [None, True, False, 0, -7, 1.5e300, 10**30, "", "é😀", '"', "\\", '\\"', "[{", "}],:", " \n"]


def value(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(SCALARS)
    items = [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if rng.random() < 0.5 else {f"{rng.choice(SCALARS)}{n}": item for n, item in enumerate(items)}


def note(spec):
    return StoredObject.decode(KIND, b'{"spec":%s,"metadata":{"name":"web"},"status":{"phase":"Up"}}' % spec)


@pytest.mark.parametrize("levels", [None, 0, 1, 3])
def test_the_slow_parser_agrees_with_json(levels):
    rng = random.Random(11)
    for _ in range(500):
        wanted = value(rng, 6)
        raw = json.dumps(wanted, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5).encode()
        assert json.loads(msgspec.json.encode(parse(raw, levels))) == wanted


@pytest.mark.parametrize("raw", [b"", b"<html>", b'{"a":', b'{"a"}', b"]", b'"open', b"{} {}", b"{[]:1}", b"[[[1]"])
@pytest.mark.parametrize("levels", [None, 1])
def test_what_is_not_json_is_a_decode_error(raw, levels):
    with pytest.raises(msgspec.DecodeError):
        parse(raw, levels)


@pytest.mark.parametrize(
    ("raw", "deep"),
    [
        (b"[" * MAX_NESTING + b"]" * MAX_NESTING, False),
        (b"[" * MAX_NESTING + b"{}" + b"]" * MAX_NESTING, True),
        (b"[%s]" % b",".join([b"{}"] * 5000), False),
        (b'["\\\\","\\"%s"]' % (b"[" * 5000), False),
    ],
    ids=["at the limit", "past it", "wide", "brackets in text"],
)
def test_only_nesting_makes_json_too_deep(raw, deep):
    assert too_deep(raw) == deep


@pytest.mark.parametrize(("opening", "closing", "step"), [(b'{"a":', b"}", "a"), (b"[", b"]", 0)])
def test_a_deep_object_can_be_read_whole_and_compared_in_outline(opening, closing, step):
    one, same, other = (note(opening * 9999 + leaf + closing * 9999) for leaf in (b"1", b"1", b"2"))
    assert (one.meta.name, one.status, one.field("status.phase"), one.too_deep) == ("web", {"phase": "Up"}, "Up", True)
    assert one.outline() == same.outline() != other.outline()
    node = one.to_dict()["spec"]
    for _ in range(9999):
        node = node[step]
    assert node == 1


@pytest.mark.parametrize(
    ("spec", "read"),
    [(rb'"\ud83d"', "\ufffd"), (b'"a\xffb"', "a\ufffdb"), (b"-1e999", -math.inf), (b"9" * 5000, math.inf)],
    ids=["lone surrogate", "not UTF-8", "huge float", "huge integer"],
)
def test_broken_text_and_huge_numbers_are_read(spec, read):
    assert note(spec).to_dict()["spec"] == read
