"""Work out what `set_status` writes. Given a status that the hook has read, it writes only what the hook changed.

To recognize such a status, each one that is given to a hook gets newly allocated strings as its keys. `{**status}`,
`deepcopy` and `model_copy` all keep those same string objects, and a literal has none of them. So the identity of the
keys tells which version of the object a status came from. The values cannot tell that, because a literal may reuse one,
and Python shares small numbers.
"""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from shardctl.model.errors import BadInput, Invalid
from shardctl.model.objects import Json, StoredObject, merged
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.manifests import plain


@dataclass(eq=False, slots=True)
class _Shown:
    """A version of the status that a hook was given."""

    obj: StoredObject
    tokens: Sequence[object]  # the key objects that identify this version, or the status itself if it has none
    written: Json = field(default_factory=dict)  # what the hook has written since it was given this version

    @property
    def references(self) -> int:
        """A reference count that shows whether the hook still holds this status. Strings and dicts have no weakrefs."""
        return max(map(sys.getrefcount, self.tokens))


@dataclass(frozen=True, slots=True)
class StatusEdit:
    patch: Json
    conditions: Callable[[list[Json]], list[Json]] | None = None  # computes the new conditions from the stored ones


class StatusEdits:
    """Tracks the statuses that one run of a hook is given, and what it writes."""

    def __init__(self, resource: Declaration) -> None:
        self._resource = resource
        self._shown: list[_Shown] = []

    def show(self, obj: StoredObject, status: object) -> None:
        """Give the status new key objects, in place, and remember its version for as long as the hook holds it."""
        written = self._shown[-1].written if self._shown and self._shown[-1].obj is obj else {}
        unheld = _Shown(obj, [object()]).references
        self._shown = [each for each in self._shown if each.references > unheld]
        if (fields := _fields(status)) is not None:
            rekeyed = {_unshared(key): value for key, value in fields.items()}
            fields.clear()
            fields.update(rekeyed)
            # Python shares all shorter strings, so they identify nothing.
            keys = [key for key in fields if len(key) > 1]
            self._shown.append(_Shown(obj, keys or [status], written))

    def edit(self, status: Any, stored: Json) -> StatusEdit:
        patch = _status_patch(self._resource, status, stored)
        ids = {id(status), *map(id, _fields(status) or ())}
        shown = next((each for each in reversed(self._shown) if not ids.isdisjoint(map(id, each.tokens))), None)
        if shown is None:
            return StatusEdit(patch)
        before = followed_by(self._as_read(status, shown.obj.status, stored), shown.written)
        patch = changes(before, _status_patch(self._resource, status, merged(shown.obj.status, shown.written)))
        old, new = by_type(before.get("conditions") or []), by_type(patch.get("conditions"))
        return StatusEdit(patch, None if old is None or new is None else partial(rebased, before=old, after=new))

    def record_written(self, patch: Json) -> None:
        """Record a write, so that the hook's later edits are compared with what it wrote."""
        patch = _unshared(patch)  # holding the original key objects would keep their version remembered for ever
        for shown in self._shown:
            shown.written = followed_by(shown.written, patch)

    def _as_read(self, status: Any, read: Json, stored: Json) -> Json:
        """The patch that `status` would produce if the hook had not changed it."""
        codec = self._resource.status
        if codec and not isinstance(status, dict):
            with contextlib.suppress(Invalid):
                model = codec.read(read)
                # A nested model's defaults must not overwrite what someone else has written there since.
                maps = {
                    key: each for key, each in codec.dump(model).items() if isinstance(each, dict) and key in stored
                }
                return maps | codec.patch(model, read)
        return read


def changes(before: Json, after: Json) -> Json:
    """The part of the merge patch `after` that differs from `before`. Maps are compared field by field."""
    changed = {}
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if below := changes(before[key], value):
                changed[key] = below
        elif key not in before or before[key] != value or isinstance(before[key], bool) != isinstance(value, bool):
            changed[key] = value
    return changed


def followed_by(first: Any, second: Any) -> Any:
    """Combine two merge patches into one. Unlike `merged`, this keeps each None, which removes a field."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: followed_by(first.get(key), value) for key, value in second.items()}


def by_type(conditions: Any) -> dict[str, Json] | None:
    """The conditions by their type. None unless the value is a list of conditions with distinct types."""
    if not isinstance(conditions, list):
        return None
    found = {each["type"]: each for each in conditions if isinstance(each, dict) and isinstance(each.get("type"), str)}
    return found if len(found) == len(conditions) else None


def rebased(stored: list[Json], before: dict[str, Json], after: dict[str, Json]) -> list[Json]:
    """Apply to the stored conditions what a hook added, changed or removed between `before` and `after`."""
    changed = {type: each for type, each in after.items() if before.get(type) != each}
    removed = before.keys() - after.keys()
    kept = [changed.pop(str(each.get("type")), each) for each in stored if str(each.get("type")) not in removed]
    return [*kept, *changed.values()]


def _status_patch(resource: Declaration, status: Any, stored: Json) -> Json:
    if isinstance(status, dict):
        patch: Json = plain(status)
        return patch
    name = type(status).__name__
    if resource.status and not isinstance(status, resource.status.model):
        raise BadInput(f"set_status was given a {name}. Give a {resource.status.model.__name__}, or a dict.")
    if not resource.status:
        raise BadInput(f"set_status was given a {name}. Give a dict, or declare {resource.kind} with status=YourModel.")
    return resource.status.patch(status, stored)


def _fields(status: object) -> Json | None:
    """The dict in which a status keeps its fields, not a copy. None if the status is neither a dict nor a model."""
    if isinstance(status, dict):
        return status
    if hasattr(status, "model_extra"):
        return vars(status) or status.model_extra or {}
    return None


def _unshared(value: Any) -> Any:
    """An equal value in which the strings are new objects."""
    if isinstance(value, dict):
        unshared = {}
        for key, each in value.items():  # a comprehension would use two stack frames for each level of nesting
            unshared[_unshared(key)] = _unshared(each)
        return unshared
    if isinstance(value, list):
        return [*map(_unshared, value)]
    return (value + " ")[:-1] if isinstance(value, str) else value
