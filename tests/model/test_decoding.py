import copy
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


@pytest.mark.parametrize("levels", [200, 0, 1, 3])
def test_values_that_are_cut_out_are_put_back_in_their_places(levels):
    rng = random.Random(11)
    for _ in range(500):
        wanted = value(rng, 6)
        raw = json.dumps(wanted, indent=rng.choice([200, 1]), ensure_ascii=rng.random() < 0.5).encode()
        assert json.loads(msgspec.json.encode(parse(raw, levels))) == wanted


@pytest.mark.parametrize(
    "raw",
    [*rb'<html> {"a": {"a"} ] "open {}{} {[]:1} [[[1] [1,2} [NaN,[]]'.split(), b"", b"[" * 99_999],
    ids=lambda raw: raw[:10],
)
@pytest.mark.parametrize("levels", [200, 1])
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


@pytest.mark.parametrize("depth", [MAX_NESTING, 9999])
@pytest.mark.parametrize(("opening", "closing"), [(b'{"a":', b"}"), (b"[", b"]")])
def test_a_deep_object_can_be_compared_copied_and_written_back_with_nothing_lost(opening, closing, depth):
    specs = [opening * depth + leaf + closing * depth for leaf in (b"1", b"1", b"2")]
    one, same, other = map(note, specs)
    assert (one.meta.name, one.status, one.field("status.phase"), one.too_deep) == ("web", {"phase": "Up"}, "Up", True)
    assert one.to_dict() == same.to_dict() != other.to_dict()
    assert msgspec.json.encode(copy.deepcopy(one.to_dict())["spec"]) == specs[0]


@pytest.mark.parametrize(
    ("spec", "read"),
    [
        (rb'"\ud83d"', "\ufffd"),
        (b'"a\xffb"', "a\ufffdb"),
        (rb'"\ud83d\ude00\\ud83d\ude00"', "😀\\ud83d\ufffd"),
        (b"-1e999", -math.inf),
        (b"9" * 5000, math.inf),
    ],
    ids=["lone surrogate", "not UTF-8", "other escapes", "huge float", "huge integer"],
)
def test_broken_text_and_huge_numbers_are_read(spec, read):
    assert note(spec).to_dict()["spec"] == read
