"""Find what stands between a child and its manifest, where a forced apply alone does not get there.

An apply drops only what its manager owns. So a list item whose key someone has edited stays beside ours, and so does a
default, such as `rollingUpdate`, that our next value rules out. Once our manager owns those, the same apply drops them.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from shardctl.model.errors import StatusCause
from shardctl.model.managed_fields import contains, is_apply_by
from shardctl.model.objects import Json

Path = tuple[str, ...]  # as `managedFields` writes each step: f:name, or k:{…} for an item of a list
_UNTOUCHED = ("apiVersion", "kind", "metadata", "status")


@dataclass(frozen=True)
class _Place:
    """A map or a list that both the manifest and the live object have."""

    path: Path
    wanted: Any
    live: Any
    ours: Json  # what our applies own there
    others: list[Json]  # and each other manager

    @property
    def field(self) -> str:
        return "".join(f".{step[2:]}" if step[0] == "f" else "[]" for step in self.path).removeprefix(".")

    def below(self, step: str, wanted: Any, live: Any) -> "_Place":
        others = [owned[step] for owned in self.others if step in owned]
        return _Place((*self.path, step), wanted, live, self.ours.get(step, {}), others)

    def items(self) -> Iterator[tuple[str, Json, Json | None, Json]]:
        """For each item of a list with keys: its step, its key, and the item as it is wanted and as it is."""
        for step in dict.fromkeys(step for owned in (self.ours, *self.others) for step in owned if step[0] == "k"):
            key = msgspec.json.decode(step[2:])
            if live := next((item for item in self.live if contains(item, key)), None):
                matching = (item for item in _maps(self.wanted) if _has_key(item, key, applied=step in self.ours))
                yield step, key, next(matching, None), live


def edited_items(manifest: Json, live: Json, manager: str) -> set[Path]:
    """The items of lists that are ours but for their key, while ours is missing. `manifest` was applied before."""
    found = set()
    for place in _places(manifest, live, manager):
        if isinstance(place.wanted, list):
            items = list(place.items())
            missing = [item for item in place.wanted if all(item is not wanted for _, _, wanted, _ in items)]
            for step, key, wanted, item in items:
                rests = ({name: value for name, value in each.items() if name not in key} for each in _maps(missing))
                if wanted is None and step not in place.ours and any(_holds(item, rest) for rest in rests):
                    found.add((*place.path, step))
    return found


def in_the_way(manifest: Json, live: Json, manager: str, causes: Iterable[StatusCause]) -> set[Path]:
    """What the manifest does not have, and the server's refusal of it points to."""
    blamed = [(cause.reason, *re.sub(r"\[\d+]", "[]", cause.field).rpartition(".")[::2]) for cause in causes]
    found: set[Path] = set()
    for place in _places(manifest, live, manager):
        for reason, holder, name in blamed:
            if isinstance(place.wanted, list) and holder == f"{place.field}[]":
                found |= _clashing_items(place, reason, name)
            elif isinstance(place.wanted, dict) and holder == place.field and place.path:
                found |= _clashing_fields(place, reason, name)
    return found


def seized(live: Json, manager: str, paths: Iterable[Path]) -> list[Json]:
    """The object's `managedFields`, with these paths owned by our applies alone."""
    entries: list[Json] = copy.deepcopy(live["metadata"].get("managedFields", []))
    if not any(is_apply_by(entry, manager) for entry in entries):
        entries.append(
            {"manager": manager, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"}
        )
    for path in paths:
        for entry in entries:
            owned = entry.setdefault("fieldsV1", {})
            if is_apply_by(entry, manager):
                for step in path[:-1]:
                    owned = owned.setdefault(step, {})
                owned[path[-1]] = {}
            else:
                _disown(owned, path)
    return entries


def refused_fields(manifest: Json, live: Json, causes: Iterable[StatusCause]) -> list[str]:
    """The fields that a refusal is about. Where it blames a whole `spec`, those in it that would change."""
    found = []
    for field in dict.fromkeys(cause.field for cause in causes if cause.field):
        wanted, stored = manifest.get(field), live.get(field)
        changed = []
        if isinstance(wanted, dict) and isinstance(stored, dict):
            changed = [f"{field}.{name}" for name, value in wanted.items() if not _holds(stored.get(name), value)]
        found += changed or [field]
    return found


def _clashing_items(place: _Place, reason: str, name: str) -> set[Path]:
    """Others' items that repeat a name of ours, or that lack one which a list of several must have."""
    ours = [item.get(name) for item in _maps(place.wanted)]
    return {
        (*place.path, step)
        for step, _, wanted, item in place.items()
        if wanted is None
        and step not in place.ours
        and reason in ("FieldValueDuplicate", "FieldValueRequired", "FieldValueInvalid")
        and item.get(name) in ours
    }


def _clashing_fields(place: _Place, reason: str, name: str) -> set[Path]:
    if reason not in ("FieldValueForbidden", "FieldValueInvalid"):
        return set()
    if place.wanted.get(name) is None:
        names = [name] if name in place.live else []
    elif name not in place.live and len(place.path) > 1:  # one of several that exclude each other, as a probe's handler
        names = [other for other in place.live if other not in place.wanted and _is_others(place, other)]
        names = [other for other in names if isinstance(place.live[other], dict)] or names
    else:
        names = []
    return {(*place.path, f"f:{each}") for each in names if f"f:{each}" not in place.ours or _is_others(place, each)}


def _is_others(place: _Place, name: str) -> bool:
    return any(f"f:{name}" in owned for owned in place.others)


def _places(manifest: Json, live: Json, manager: str) -> Iterator[_Place]:
    entries = [entry for entry in live["metadata"].get("managedFields", ()) if entry.get("subresource") != "status"]
    ours: Json = next((entry.get("fieldsV1", {}) for entry in entries if is_apply_by(entry, manager)), {})
    others = [entry.get("fieldsV1", {}) for entry in entries if not is_apply_by(entry, manager)]
    body = {name: value for name, value in manifest.items() if name not in _UNTOUCHED}
    places = [_Place((), body, live, ours, others)]
    while places:
        place = places.pop()
        if isinstance(place.wanted, dict) and isinstance(place.live, dict):
            yield place
            places += [place.below(f"f:{name}", value, place.live.get(name)) for name, value in place.wanted.items()]
        elif isinstance(place.wanted, list) and isinstance(place.live, list):
            yield place
            places += [place.below(step, wanted, item) for step, _, wanted, item in place.items()]


def _disown(owned: Json, path: Path) -> None:
    step, rest = path[0], path[1:]
    if rest and owned.get(step):
        _disown(owned[step], rest)
        if not owned[step]:  # an empty map would say that the manager owns this step itself
            del owned[step]
    elif not rest:
        owned.pop(step, None)


def _has_key(item: Json, key: Json, *, applied: bool) -> bool:
    """A key also holds defaults, which the manifest may leave out. Those of an item that we have applied are right."""
    defaults = key if applied else {"protocol": "TCP"}
    return all(item.get(name, defaults.get(name)) == value for name, value in key.items())


def _holds(live: Any, wanted: Any) -> bool:
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_holds(live.get(name), value) for name, value in wanted.items())
    return contains(live, wanted)


def _maps(items: list[Any]) -> list[Json]:
    return [item for item in items if isinstance(item, dict)]
