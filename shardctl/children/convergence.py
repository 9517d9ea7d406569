"""Find the fields of a child that a forced server-side apply leaves in place, though they conflict with its manifest.

An apply removes only the fields that its field manager owns. So if someone edits the key of a list item, such as a
Service's port, the edited item stays beside ours. So does a default that our new value forbids, such as `rollingUpdate`
under the strategy `Recreate`. Once our field manager is made their owner, the same apply removes them.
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

Path = tuple[str, ...]  # each step as in `managedFields`: f:name for a field, or k:{…} for a list item
_IGNORED_FIELDS = ("apiVersion", "kind", "metadata", "status")


@dataclass(frozen=True)
class _Node:
    """A map or a list that is in both the manifest and the live object."""

    path: Path
    wanted: Any
    live: Any
    ours: Json  # the fields below this node that our applies own
    others: list[Json]  # the same for each other field manager

    @property
    def field(self) -> str:
        return "".join(f".{step[2:]}" if step[0] == "f" else "[]" for step in self.path).removeprefix(".")

    def below(self, step: str, wanted: Any, live: Any) -> "_Node":
        others = [owned[step] for owned in self.others if step in owned]
        return _Node((*self.path, step), wanted, live, self.ours.get(step, {}), others)

    def items(self) -> Iterator[tuple[str, Json, Json | None, Json]]:
        """For each live item of a keyed list: its step, its key, the manifest's item if any, and the live item."""
        for step in dict.fromkeys(step for owned in (self.ours, *self.others) for step in owned if step[0] == "k"):
            key = msgspec.json.decode(step[2:])
            if live := next((item for item in self.live if contains(item, key)), None):
                matching = (item for item in _maps(self.wanted) if _has_key(item, key, applied=step in self.ours))
                yield step, key, next(matching, None), live


def edited_items(manifest: Json, live: Json, manager: str) -> set[Path]:
    """Find the list items whose key someone has edited since `manifest` was applied.

    Such an item equals, in all but its key, an item of the manifest that the live object lacks.
    """
    found = set()
    for node in _nodes(manifest, live, manager):
        if isinstance(node.wanted, list):
            items = list(node.items())
            missing = [item for item in node.wanted if all(item is not wanted for _, _, wanted, _ in items)]
            for step, key, wanted, item in items:
                rests = ({name: value for name, value in each.items() if name not in key} for each in _maps(missing))
                if wanted is None and step not in node.ours and any(_holds(item, rest) for rest in rests):
                    found.add((*node.path, step))
    return found


def conflicting_paths(manifest: Json, live: Json, manager: str, causes: Iterable[StatusCause]) -> set[Path]:
    """Find the live fields that are not in the manifest, and that the `causes` of a refused apply point to."""
    blamed = [(cause.reason, *re.sub(r"\[\d+]", "[]", cause.field).rpartition(".")[::2]) for cause in causes]
    found: set[Path] = set()
    for node in _nodes(manifest, live, manager):
        for reason, holder, name in blamed:
            if isinstance(node.wanted, list) and holder == f"{node.field}[]":
                found |= _clashing_items(node, reason, name)
            elif isinstance(node.wanted, dict) and holder == node.field and node.path:
                found |= _clashing_fields(node, reason, name)
    return found


def with_paths_owned(live: Json, manager: str, paths: Iterable[Path]) -> list[Json]:
    """Return the object's `managedFields`, changed so that only `manager`'s applies own these paths."""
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
    """The fields that a refusal names. If it names a whole map, such as `spec`, the fields in it that would change."""
    found = []
    for field in dict.fromkeys(cause.field for cause in causes if cause.field):
        wanted, stored = manifest.get(field), live.get(field)
        changed = []
        if isinstance(wanted, dict) and isinstance(stored, dict):
            changed = [f"{field}.{name}" for name, value in wanted.items() if not _holds(stored.get(name), value)]
        found += changed or [field]
    return found


def _clashing_items(node: _Node, reason: str, name: str) -> set[Path]:
    """Other managers' list items whose field `name` has the same value as in one of ours, or is missing from both."""
    ours = [item.get(name) for item in _maps(node.wanted)]
    return {
        (*node.path, step)
        for step, _, wanted, item in node.items()
        if wanted is None
        and step not in node.ours
        and reason in ("FieldValueDuplicate", "FieldValueRequired", "FieldValueInvalid")
        and item.get(name) in ours
    }


def _clashing_fields(node: _Node, reason: str, name: str) -> set[Path]:
    if reason not in ("FieldValueForbidden", "FieldValueInvalid"):
        return set()
    if node.wanted.get(name) is None:
        names = [name] if name in node.live else []
    elif name not in node.live and len(node.path) > 1:  # our new field may exclude a live one, as probe handlers do
        names = [other for other in node.live if other not in node.wanted and _is_others(node, other)]
        names = [other for other in names if isinstance(node.live[other], dict)] or names
    else:
        names = []
    return {(*node.path, f"f:{each}") for each in names if f"f:{each}" not in node.ours or _is_others(node, each)}


def _is_others(node: _Node, name: str) -> bool:
    return any(f"f:{name}" in owned for owned in node.others)


def _nodes(manifest: Json, live: Json, manager: str) -> Iterator[_Node]:
    entries = [entry for entry in live["metadata"].get("managedFields", ()) if entry.get("subresource") != "status"]
    ours: Json = next((entry.get("fieldsV1", {}) for entry in entries if is_apply_by(entry, manager)), {})
    others = [entry.get("fieldsV1", {}) for entry in entries if not is_apply_by(entry, manager)]
    body = {name: value for name, value in manifest.items() if name not in _IGNORED_FIELDS}
    nodes = [_Node((), body, live, ours, others)]
    while nodes:
        node = nodes.pop()
        if isinstance(node.wanted, dict) and isinstance(node.live, dict):
            yield node
            nodes += [node.below(f"f:{name}", value, node.live.get(name)) for name, value in node.wanted.items()]
        elif isinstance(node.wanted, list) and isinstance(node.live, list):
            yield node
            nodes += [node.below(step, wanted, item) for step, _, wanted, item in node.items()]


def _disown(owned: Json, path: Path) -> None:
    step, rest = path[0], path[1:]
    if rest and owned.get(step):
        _disown(owned[step], rest)
        if not owned[step]:  # in managedFields, an empty map means that the manager owns this field itself
            del owned[step]
    elif not rest:
        owned.pop(step, None)


def _has_key(item: Json, key: Json, *, applied: bool) -> bool:
    """Whether a manifest's list item has this key, which may include defaulted fields that the manifest omits.

    If we have `applied` the item before, the key's own values are the defaults. If not, only a port's protocol is
    known.
    """
    defaults = key if applied else {"protocol": "TCP"}
    return all(item.get(name, defaults.get(name)) == value for name, value in key.items())


def _holds(live: Any, wanted: Any) -> bool:
    """Whether the live value includes everything in the wanted value."""
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_holds(live.get(name), value) for name, value in wanted.items())
    return contains(live, wanted)


def _maps(items: list[Any]) -> list[Json]:
    return [item for item in items if isinstance(item, dict)]
