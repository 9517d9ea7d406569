"""Compute the patch that restores what a chart sets in a live object, or removes what a failed revision added.

Fields that others have added stay, and an empty value overwrites nothing. A patch does not prove drift: the API server
normalizes values, and drops those that are zero or unknown to it. Only a dry run shows whether anything would change.
"""

import functools
import itertools
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from shardctl.drivers.helm.values import Path, format_path
from shardctl.model.objects import Json

# A list item in the chart and a live one are the same item if they agree on any of these sets of keys.
_IDENTITIES = (("name",), ("mountPath",), ("containerPort", "protocol"), ("port", "protocol"))
_FINALIZERS = ("metadata", "finalizers")
_ABSENT = object()


@dataclass(frozen=True)
class DriftPatch:
    patch: Json  # a JSON merge patch, so it has each list whole
    fields: tuple[Path, ...]  # where the live object differs


def drift_patch(wanted: Json, live: Json, refused: Collection[str] = ()) -> DriftPatch:
    """`refused` has the fields that the API server named when it rejected an earlier patch.

    Some fields exclude each other, such as `value` and `valueFrom`. So if a map has both a refused field and a drifted
    one, the map is reset to exactly the chart's keys.
    """
    metadata = {key: wanted["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
    content = {key: value for key, value in wanted.items() if key not in ("apiVersion", "kind")}
    restorer = _Restorer({field.rpartition(".")[0] for field in refused})
    restored, fields = restorer.restore(content | {"metadata": metadata}, live, ())
    return DriftPatch(_patch_between(live, restored), tuple(fields))


def removal_patch(dropped: Json, wanted: Sequence[Json], live: Json) -> Json:
    """The merge patch that removes what `dropped` sets and none of `wanted` does, unless its value has changed."""
    return _patch_between(live, _without(dropped, wanted, live, ()))


def _without(dropped: Any, wanted: Sequence[Any], live: Any, path: Path) -> Any:
    """`live` without what only `dropped` sets. Returns the same object if nothing is removed, for `_patch_between`."""
    if isinstance(dropped, dict) and isinstance(live, dict):
        result = dict(live)
        for key in dropped.keys() & live.keys():
            still_wanted = [each[key] for each in wanted if isinstance(each, dict) and each.get(key) is not None]
            if not still_wanted and _is_removed_whole(dropped[key], live[key], (*path, key)):
                del result[key]
            else:
                result[key] = _without(dropped[key], still_wanted, live[key], (*path, key))
        return live if result == live else result
    if not _are_items(dropped) or not _are_items(live):
        return live
    lists = [each for each in wanted if _are_items(each)]
    partners = [
        {live_index: each[wanted_index] for wanted_index, live_index in _pair(each, live).items()} for each in lists
    ]
    items: list[Json | None] = list(live)
    for wanted_index, live_index in _pair(dropped, live).items():
        if still_wanted := [each[live_index] for each in partners if live_index in each]:
            items[live_index] = _without(dropped[wanted_index], still_wanted, live[live_index], (*path, live_index))
        elif not _distance(dropped[wanted_index], live[live_index]) or _same_identity(
            dropped[wanted_index], live[live_index]
        ):
            items[live_index] = None
    return live if items == live else [item for item in items if item is not None]


def _is_removed_whole(dropped: Any, live: Any, path: Path) -> bool:
    """A map is removed along with the defaults that the API server filled in, unless others add keys to such a map."""
    if isinstance(live, dict):
        shared = len(path) == 1 or path[-1] in ("metadata", "labels", "annotations")
        return isinstance(dropped, dict) and not shared and not _distance(dropped, live)
    if isinstance(live, list):
        return isinstance(dropped, list) and not _distance(dropped, live)
    return dropped == live or path[-2:-1] in (("limits",), ("requests",))  # the API server normalizes quantities


def _are_items(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def value_at(field: Path, obj: Any) -> Any:
    """The value at a path, or None if there is none."""
    try:
        return functools.reduce(operator.getitem, field, obj)
    except (LookupError, TypeError):
        return None


@dataclass(frozen=True)
class _Restorer:
    """Each method returns the live value with the wanted value restored, and the fields that this changed."""

    exact: set[str]  # the paths of the maps that are reset to exactly the chart's keys

    def restore(self, wanted: Any, live: Any, path: Path) -> tuple[Any, list[Path]]:
        if wanted is None or (wanted == live and type(wanted) is type(live)):
            return live, []
        if live is _ABSENT or live is None:
            return _without_nulls(wanted), [path]
        if _is_placeholder(wanted, path):
            return live, []
        if isinstance(wanted, dict) and isinstance(live, dict):
            return self._restore_map(wanted, live, path)
        if isinstance(wanted, list) and isinstance(live, list):
            if all(isinstance(item, dict) for item in [*wanted, *live]):
                return self._restore_items(wanted, live, path)
            if path == _FINALIZERS:
                missing = [name for name in wanted if name not in live]
                return [*live, *missing], [path] if missing else []
        return _without_nulls(wanted), [path]

    def _restore_map(self, wanted: Json, live: Json, path: Path) -> tuple[Json, list[Path]]:
        result, fields = dict(live), []
        for key, value in wanted.items():
            restored, changed = self.restore(value, live.get(key, _ABSENT), (*path, key))
            if changed:
                result[key] = restored
                fields += changed
        drifted_here = any(len(field) == len(path) + 1 for field in fields)
        if drifted_here and len(path) > 1 and path[0] != "metadata" and format_path(path) in self.exact:
            result = {key: value for key, value in result.items() if key in wanted}
        return result, fields

    def _restore_items(self, wanted: list[Json], live: list[Json], path: Path) -> tuple[list[Json], list[Path]]:
        """The chart's items come in the chart's order. Items that others have added keep their positions."""
        rest = iter(live)
        if all(any(not self.restore(item, other, ())[1] for other in rest) for item in wanted):
            return live, []
        partners = _pair(wanted, live)
        # The live list, with None in place of each item that is the chart's.
        positions: list[Json | None] = [None if index in partners.values() else item for index, item in enumerate(live)]
        free = [index for index, other in enumerate(positions) if other is None]
        result: list[Json] = []
        fields = [] if [partners[index] for index in sorted(partners)] == free else [path]
        for index, item in enumerate(wanted):
            if index in partners:
                while (other := positions.pop(0)) is not None:
                    result.append(other)
            partner = live[partners[index]] if index in partners else None
            restored, changed = self.restore(item, partner, (*path, len(result)))
            if changed and partner and _distance(item, partner) and not _same_identity(item, partner):
                # No key identifies the live item, so it may be a different one, whose fields must not be mixed in.
                restored = {key: value for key, value in restored.items() if key in item}
            result.append(restored)
            fields += changed
        return result + [other for other in positions if other is not None], fields


def _pair(wanted: list[Json], live: list[Json]) -> dict[int, int]:
    """Map the index of each wanted item to that of its live counterpart. The most similar items are paired first."""
    candidates = []
    for wanted_index, item in enumerate(wanted):
        for live_index, other in enumerate(live):
            if "name" not in item or _same_identity(item, other):
                renamed = item.get("name") != other.get("name")
                # Items with more keys pair first, because a port with no protocol also matches the same port over UDP.
                candidates.append((renamed, _distance(item, other), -len(item), wanted_index, live_index))
    partners: dict[int, int] = {}
    for *_, wanted_index, live_index in sorted(candidates):
        if wanted_index not in partners and live_index not in partners.values():
            partners[wanted_index] = live_index
    return partners


def _distance(wanted: Any, live: Any) -> int:
    """How many of the wanted values differ. An empty or zero value equals an absent one."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return sum(_distance(value, live.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return sum(itertools.starmap(_distance, itertools.zip_longest(wanted, live)))
    return int(wanted != live and bool(wanted or live))


def _same_identity(item: Json, other: Json) -> bool:
    return any(
        keys[0] in item and all(item.get(key, "TCP") == other.get(key, "TCP") for key in keys) for keys in _IDENTITIES
    )


def _is_placeholder(value: object, path: Path) -> bool:
    # Webhook scaffolds write a lone newline, in base64, for the CA injector to replace.
    return value in ("", {}, []) or (path[-1:] == ("caBundle",) and value == "Cg==")


def _patch_between(before: Json, after: Json) -> Json:
    patch: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if below := _patch_between(before[key], value):
                patch[key] = below
        elif value is not before.get(key, _ABSENT):
            patch[key] = value
    return patch


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
