"""What `set_status` writes. Of a status that a hook has read, that is only what the hook has changed.

Each status that a hook is given has string objects of its own as its keys. `{**status}`, `deepcopy` and `model_copy`
all keep those very objects, and a literal has none of them, so their identity says which version a status came from.
Values cannot say that: a literal may reuse one, and all small numbers are shared.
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
    obj: StoredObject
    tokens: Sequence[object]  # the keys that the hook was given, or the status itself if it has none
    written: Json = field(default_factory=dict)  # by the hook since then

    @property
    def references(self) -> int:
        """Neither a string nor a dict takes a weak reference."""
        return max(map(sys.getrefcount, self.tokens))


@dataclass(frozen=True, slots=True)
class StatusEdit:
    patch: Json
    conditions: Callable[[list[Json]], list[Json]] | None = None  # gives the new list for the stored one


class StatusEdits:
    """It lasts for one run of a hook."""

    def __init__(self, resource: Declaration) -> None:
        self._resource = resource
        self._shown: list[_Shown] = []

    def show(self, obj: StoredObject, status: object) -> None:
        """Give the status its own keys. A daemon is shown each version, and one is kept while the daemon holds it."""
        written = self._shown[-1].written if self._shown and self._shown[-1].obj is obj else {}
        unheld = _Shown(obj, [object()]).references
        self._shown = [each for each in self._shown if each.references > unheld]
        if (fields := _fields(status)) is not None:
            rekeyed = {_unshared(key): value for key, value in fields.items()}
            fields.clear()
            fields.update(rekeyed)
            keys = [key for key in fields if len(key) > 1]  # Python shares every shorter string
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
        """The hook's later edits are measured from what it has written."""
        patch = _unshared(patch)  # with the keys of a version, it would keep that version for ever
        for shown in self._shown:
            shown.written = followed_by(shown.written, patch)

    def _as_read(self, status: Any, read: Json, stored: Json) -> Json:
        """The patch that `status` would make if the hook had not touched it."""
        codec = self._resource.status
        if codec and not isinstance(status, dict):
            with contextlib.suppress(Invalid):
                model = codec.read(read)
                # The defaults of a nested model must not replace what someone has written there since.
                maps = {
                    key: each for key, each in codec.dump(model).items() if isinstance(each, dict) and key in stored
                }
                return maps | codec.patch(model, read)
        return read


def changes(before: Json, after: Json) -> Json:
    """The part of `after` that `before` does not have, down to the single fields of maps."""
    changed = {}
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if below := changes(before[key], value):
                changed[key] = below
        elif key not in before or before[key] != value or isinstance(before[key], bool) != isinstance(value, bool):
            changed[key] = value
    return changed


def followed_by(first: Any, second: Any) -> Any:
    """One patch after another. Unlike `merged`, it keeps each None."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: followed_by(first.get(key), value) for key, value in second.items()}


def by_type(conditions: Any) -> dict[str, Json] | None:
    """None unless it is a list of conditions, each with a type of its own."""
    if not isinstance(conditions, list):
        return None
    found = {each["type"]: each for each in conditions if isinstance(each, dict) and isinstance(each.get("type"), str)}
    return found if len(found) == len(conditions) else None


def rebased(stored: list[Json], before: dict[str, Json], after: dict[str, Json]) -> list[Json]:
    """The stored conditions, with those that a hook has added, changed or removed between `before` and `after`."""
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
    """The very dict in which a status keeps its fields. None if it is neither a dict nor a model."""
    if isinstance(status, dict):
        return status
    if hasattr(status, "model_extra"):
        return vars(status) or status.model_extra or {}
    return None


def _unshared(value: Any) -> Any:
    """An equal value, made of new strings."""
    if isinstance(value, dict):
        unshared = {}
        for key, each in value.items():  # a comprehension would take a second stack frame for each level
            unshared[_unshared(key)] = _unshared(each)
        return unshared
    if isinstance(value, list):
        return [*map(_unshared, value)]
    return (value + " ")[:-1] if isinstance(value, str) else value
