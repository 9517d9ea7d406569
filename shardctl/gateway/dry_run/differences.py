"""Compare a live object with what a dry run of a write returned."""

import contextlib
import json
import re
from collections.abc import Iterator
from datetime import datetime

import msgspec

from shardctl.model.objects import Json

_SET_BY_SERVER = ("managedFields", "resourceVersion", "generation")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PLAIN_KEY = re.compile(r"[\w-]+")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")
_LIST_KEYS = ("name", "type", "uid")
_MAX_DEPTH = 40
_NOW_SECONDS = 60  # the operator's clock may differ from ours


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    """One changed field. The values are scalars or empty, and both are None if they must not be shown."""

    path: str
    change: str  # added, removed, changed or reordered
    before: object = None
    after: object = None

    def without_values(self) -> "Field":
        return Field(self.path, self.change)


def changed_fields(live: Json, written: Json, *, secret: bool) -> list[Field]:
    def content(obj: Json) -> Json:
        metadata = {key: value for key, value in obj.get("metadata", {}).items() if key not in _SET_BY_SERVER}
        return obj | {"metadata": metadata, "apiVersion": None, "kind": None}  # a list's items lack those two

    def may_show(field: Field) -> bool:
        return field.path.startswith("metadata.labels") if secret else _LAST_APPLIED not in field.path

    found = _compare("", content(live), content(written), 0)
    return [field if may_show(field) else field.without_values() for field in found]


def is_heartbeat(field: Field, now: float) -> bool:
    """Whether a time is only set to the present. In a spec that can restart pods, so there it counts as a change."""
    before, after = str(field.before), str(field.after)
    if _TIMESTAMP.fullmatch(before) and _TIMESTAMP.fullmatch(after) and not field.path.startswith("spec"):
        with contextlib.suppress(ValueError):
            return abs(datetime.fromisoformat(after).timestamp() - now) < _NOW_SECONDS
    return False


def _compare(path: str, before: object, after: object, depth: int) -> Iterator[Field]:
    if before == after and type(before) is type(after):
        return
    change = "added" if before is None else "removed" if after is None else "changed"
    both = [value for value in (before, after) if value is not None]
    shapes = {type(value) for value in both}
    if not any(isinstance(value, dict | list | msgspec.Raw) and value for value in both):
        yield Field(path, change, before, after)
    elif shapes not in ({dict}, {list}) or depth >= _MAX_DEPTH:
        yield Field(path, change)
    else:
        key = _list_key([value for value in both if isinstance(value, list)])
        old, new = _members(before, key), _members(after, key)
        for step in old | new:
            yield from _compare((path + step).removeprefix("."), old.get(step), new.get(step), depth + 1)
        reordered = [step for step in old if step in new] != [step for step in new if step in old]
        if key and reordered and not path.endswith("conditions"):
            yield Field(path, "reordered")


def _list_key(lists: list[list[object]]) -> str:
    """The field that tells the items of each list apart, so that one new item does not change all that follow it."""

    def identifies(key: str, items: list[object]) -> bool:
        return len({each[key] for each in items if isinstance(each, dict) and isinstance(each.get(key), str)}) == len(
            items
        )

    return next((key for key in _LIST_KEYS if lists and all(identifies(key, items) for items in lists)), "")


def _members(value: object, key: str) -> dict[str, object]:
    if isinstance(value, dict):
        return {f".{name}" if _PLAIN_KEY.fullmatch(name) else f"[{json.dumps(name)}]": value[name] for name in value}
    items = value if isinstance(value, list) else []
    return {f"[{key}={item[key]}]" if key else f"[{index}]": item for index, item in enumerate(items)}
