"""Carry an edit from a copy of a JSON value, which has lost some of its content, over to the original."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import msgspec

from shardctl.model.objects import Json, pointer

_ABSENT: Any = object()
_COMPARED_PAIRS = 10_000  # the most pairs of list items that are compared field by field


def rebased(original: Any, before: Any, after: Any) -> Any:
    """`original`, with the edit that turned its copy `before` into `after`. What the edit did not touch is kept."""
    if _same(before, after):
        return original
    if isinstance(original, dict) and isinstance(after, dict):
        before = before if isinstance(before, dict) else {}
        values = {
            key: rebased(*(each.get(key, _ABSENT) for each in (original, before, after))) for key in original | after
        }
        return {key: value for key, value in values.items() if value is not _ABSENT}
    if isinstance(original, list) and isinstance(after, list):
        return _rebased_list(original, before if isinstance(before, list) else [], after)
    return after


def differences(one: Json, other: Json) -> tuple[Json, Json]:
    """Both maps, without the fields in which they agree. `rebased` gives the same result for these."""
    first, second = (
        {k: v for k, v in a.items() if not _same(v, b.get(k, _ABSENT))} for a, b in ((one, other), (other, one))
    )
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            first[key], second[key] = differences(first[key], second[key])
    return first, second


def json_patch(before: Any, after: Any, *path: str) -> Iterator[Json]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            if key not in after:
                yield {"op": "remove", "path": pointer(*path, key)}
            elif key not in before:
                yield {"op": "add", "path": pointer(*path, key), "value": after[key]}
            else:
                yield from json_patch(before[key], after[key], *path, key)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from json_patch(*pair, *path, str(index))
    elif not _same(before, after):
        yield {"op": "replace", "path": pointer(*path), "value": after}


def _same(one: Any, other: Any) -> bool:
    """Equality as in JSON, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _rebased_list(original: list[Any], before: list[Any], after: list[Any]) -> list[Any]:
    in_original, in_before = _pairs(before, original), _pairs(after, before)
    result = []
    for index, item in enumerate(after):
        was = in_before.get(index, -1)
        result.append(rebased(original[in_original[was]], before[was], item) if was in in_original else item)
    copied = set(in_original.values())
    return result + [item for index, item in enumerate(original) if index not in copied and item not in result]


def _pairs(items: list[Any], earlier: list[Any]) -> dict[int, int]:
    """For each item's index, the index of the earlier item that it stands for, if there is one.

    That is an equal item, or else one with the same name, or else the one that shares most fields, or else the one in
    the same place if the list has kept its length.
    """
    found: dict[int, int] = {}
    identities: tuple[Callable[[Any], Hashable], ...] = (_text, _name)
    for identity in identities:
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for index in sorted(set(range(len(earlier))) - set(found.values())):
            free[identity(earlier[index])].append(index)
        for index, item in enumerate(items):
            if index not in found and (key := identity(item)) and free[key]:
                found[index] = free[key].popleft()
    left, unused = set(range(len(items))) - set(found), set(range(len(earlier))) - set(found.values())
    candidates = [(index, index) for index in left & unused]
    if len(left) * len(unused) <= _COMPARED_PAIRS:
        candidates = [(index, other) for index in left for other in unused]
    for shared, moved, index, other in sorted((-_shared(items[i], earlier[j]), i != j, i, j) for i, j in candidates):
        resized = len(items) != len(earlier)
        # In a list that has grown or shrunk, an item with another name is another item.
        renamed = _name(items[index]) != _name(earlier[other])
        if index not in found and other in unused and (shared and not renamed if resized else shared or not moved):
            found[index] = other
            unused.remove(other)
    return found


def _text(item: Any) -> bytes:
    return msgspec.json.encode(item, order="sorted")


def _name(item: Any) -> bytes | None:
    return _text(item["name"]) if isinstance(item, dict) and "name" in item else None


def _shared(one: Any, other: Any) -> int:
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return 0
    return sum(_same(value, other.get(key, _ABSENT)) for key, value in one.items())
