"""Tell from `managedFields` who wrote an object's metadata, and whether it still holds what was applied to it.

The server defaults and normalises values, so they cannot be compared. But an applier's entry loses a field as soon as
someone else changes or removes it.
"""

from typing import Any

import msgspec

from shardctl.model import decoding
from shardctl.model.objects import Json, StoredObject

_UNTRACKED = ("apiVersion", "kind", "metadata", "status")
_TRACKED_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")


class _OwnedMetadata(msgspec.Struct):
    labels: Json = msgspec.field(default={}, name="f:labels")
    references: Json = msgspec.field(default={}, name="f:ownerReferences")


class _Owned(msgspec.Struct):
    metadata: _OwnedMetadata = msgspec.field(default_factory=_OwnedMetadata, name="f:metadata")


class _Entry(msgspec.Struct):
    manager: str = ""
    api_version: str = msgspec.field(default="", name="apiVersion")
    owned: _Owned = msgspec.field(default_factory=_Owned, name="fieldsV1")


class Writers(msgspec.Struct):
    """The managers that own each part of an object's metadata."""

    entries: list[_Entry] = msgspec.field(default=[], name="managedFields")

    def of_label(self, key: str) -> set[str]:
        return {entry.manager for entry in self.entries if f"f:{key}" in entry.owned.metadata.labels}

    def of_reference(self, uid: str) -> set[str]:
        return {entry.manager for entry in self.entries if f'k:{{"uid":"{uid}"}}' in entry.owned.metadata.references}


class _Envelope(msgspec.Struct):
    metadata: Writers = msgspec.field(default_factory=Writers)


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def writers_of(obj: StoredObject) -> Writers:
    return decoding.decode(_ENVELOPE, obj.raw).metadata


def is_apply_by(entry: Json, manager: str) -> bool:
    return entry.get("manager") == manager and entry.get("operation") == "Apply" and not entry.get("subresource")


def written_by(live: Json, manager: str) -> bool:
    return any(entry.get("manager") == manager for entry in live["metadata"].get("managedFields", ()))


def still_applied(manifest: Json, live: Json, manager: str) -> bool:
    """Whether `manager` still owns every field of `manifest` in `live`."""
    entries = live["metadata"].get("managedFields", ())
    for entry in entries:
        if is_apply_by(entry, manager):
            tracked = {key: value for key, value in manifest.items() if key not in _UNTRACKED}
            tracked["metadata"] = {key: manifest["metadata"].get(key) for key in _TRACKED_METADATA}
            others = [other.get("fieldsV1", {}) for other in entries if other is not entry]
            return _covers(entry.get("fieldsV1", {}), tracked, live, others)
    return False


def _covers(owned: Json, wanted: Any, live: Any, others: list[Json]) -> bool:
    """Whether `owned` has every field of `wanted`. `others` is what the other managers own at the same path."""
    if isinstance(wanted, dict):
        if not owned:
            # Either the map is owned as one value, or it is a free-form map that has lost every field.
            return contains(live, wanted)
        live = live if isinstance(live, dict) else {}
        return all(
            _covers_field(owned.get(f"f:{key}"), value, live.get(key), _below(others, f"f:{key}"))
            for key, value in wanted.items()
        )
    if isinstance(wanted, list) and owned:
        entries = [
            (name[0], msgspec.json.decode(name[2:]), below, _below(others, name))
            for name, below in owned.items()
            if name != "."
        ]
        # Two items can match one entry: a port with no protocol also matches the UDP port with the same number.
        return len(entries) >= len(wanted) and all(
            any(_covers_item(*entry, item, live or []) for entry in entries) for item in wanted
        )
    return True


def _covers_field(owned: Json | None, wanted: Any, live: Any, others: list[Json]) -> bool:
    if owned is not None:
        return _covers(owned, wanted, live, others)
    # An empty value may never have had an owner. It counts as changed only if another manager owns a non-empty value
    # there as a whole.
    return _is_empty(wanted) and (wanted is None or _is_empty(live) or {} not in others)


def _below(owners: list[Json], name: str) -> list[Json]:
    return [owned[name] for owned in owners if name in owned]


def _covers_item(sort: str, identity: Any, owned: Json, others: list[Json], item: Any, live: list[Any]) -> bool:
    if sort != "k":
        return bool(identity == item)
    # A list key also holds defaults, such as a port's protocol, which the manifest may leave out.
    if any(item.get(name, value) != value for name, value in identity.items()):
        return False
    return _covers(owned, item, next((each for each in live if contains(each, identity)), None), others)


def contains(live: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(contains(live.get(key), value) for key, value in wanted.items())
    return bool(live == wanted) or (live is None and (not wanted or _is_empty(wanted)))


def _is_empty(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, dict) and all(map(_is_empty, value.values())))


def made_every_edit(manager: str, old: StoredObject, new: StoredObject) -> bool:
    """Whether `manager` owns each field outside the metadata and the status in which `new` differs from `old`."""
    if not any(entry.manager == manager for entry in writers_of(new).entries) or old.too_deep or new.too_deep:
        return False
    before, after = old.to_dict(), new.to_dict()
    owned = [each.get("fieldsV1", {}) for each in after["metadata"]["managedFields"] if each.get("manager") == manager]
    return all(_owns_change(owned, key, before, after) for key in {*before, *after} - {*_UNTRACKED})


def _owns_change(owned: list[Json], key: str, before: Json, after: Json) -> bool:
    old, new = before.get(key), after.get(key)
    inner = [each[f"f:{key}"] for each in owned if f"f:{key}" in each]
    if old != new and isinstance(old, dict) and isinstance(new, dict) and any(inner):
        return all(_owns_change(inner, name, old, new) for name in {*old, *new})
    return old == new or bool(inner)
