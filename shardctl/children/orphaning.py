"""Find out whether a write by the parent's own code orphans a child or adopts it again, and record that in the write.

A write orphans a child by removing its ownerReference. A child that cannot have one, such as a child in another
namespace, is orphaned by any write that would have removed one.
"""

from enum import Enum, auto
from typing import Any

from shardctl.children.metadata import Cleanup, cleanup_of, is_orphaned, without_parent
from shardctl.children.parentage import Parent
from shardctl.model.names import MetadataKeys
from shardctl.model.objects import Json, StoredObject, pointer

_REFERENCES = "ownerReferences"
_POINTER = f"/metadata/{_REFERENCES}"
_LABELS = "/metadata/labels"
_HELM_RELEASE = "meta.helm.sh/release-name"


class Write(Enum):
    MERGE = auto()
    STRATEGIC = auto()
    JSON_PATCH = auto()
    APPLY = auto()
    PUT = auto()


def touches_labels_or_owners(patch: Any) -> bool:
    """Whether a merge patch or a JSON patch may change an object's labels or owners."""
    return isinstance(patch, list) or not {"labels", _REFERENCES}.isdisjoint(_metadata_of(patch))


def without_tracking_labels(patch: Any, keys: MetadataKeys) -> Any:
    """Remove the tracking labels from a merge patch, because writing them would make the object a proven child."""
    metadata = _metadata_of(patch)
    if not isinstance(metadata.get("labels"), dict):
        return patch
    tracking_labels = (keys.partition, keys.parent, keys.seal)
    labels = {key: value for key, value in metadata["labels"].items() if key not in tracking_labels or value is None}
    return patch | {"metadata": metadata | {"labels": labels}}


def orphans(write: Write, body: Any, child: StoredObject, parent: Parent) -> bool | None:
    """True if the write orphans the child, False if it names the parent as an owner, and None if it does neither."""
    uid = parent.obj.meta.uid
    if write is Write.JSON_PATCH:
        return _json_patch_orphans(_maps_in(body), child, uid)
    metadata = _metadata_of(body)
    items = _maps_in(metadata.get(_REFERENCES))
    if ours := [each for each in items if each.get("uid") == uid]:
        return ours[-1].get("$patch") == "delete"
    if _REFERENCES not in metadata:
        replaces = write is Write.PUT and _is_edit(metadata) and parent.is_owner_of(child)
        return True if replaces or metadata.get("$patch") == "replace" else None
    if not items or write is Write.MERGE or any(each.get("$patch") == "replace" for each in items):
        return True
    return True if write is Write.PUT and parent.is_owner_of(child) else None


def orphaned_by_result(before: StoredObject, after: StoredObject, parent: Parent) -> bool | None:
    """Like `orphans`, but compares the child before and after the write. It is for a body that does not tell."""
    had, has = parent.is_owner_of(before), parent.is_owner_of(after)
    return None if had == has or (had and cleanup_of(before, parent) is not Cleanup.REFERENCE) else had


def patch_with_labels(write: Write, body: Any, child: StoredObject, parent: Parent, labels: Json) -> Any:
    """Return the patch changed to also set these labels, if its format allows that. A value of None removes a label."""
    if write is Write.JSON_PATCH:
        paths = {str(step.get(part)) for step in _maps_in(body) for part in ("path", "from")}
        if not child.meta.labels or any(path in ("", "/metadata") or path.startswith(_LABELS) for path in paths):
            return body
        return [*body, *(_step(key, value) for key, value in labels.items() if value or key in child.meta.labels)]
    metadata = dict(_metadata_of(body))
    # A server-side apply would own the labels, and the program's next apply would remove them.
    if write is Write.APPLY or not isinstance(metadata.get("labels", {}), dict):
        return body
    metadata["labels"] = metadata.get("labels", {}) | labels
    # The garbage collector would not find that owner, and would delete the child.
    if _REFERENCES in metadata and not parent.can_own(child):
        metadata[_REFERENCES] = without_parent(_maps_in(metadata[_REFERENCES]), parent) or None
    return body | {"metadata": metadata}


def put_with_labels(body: Json, child: StoredObject, parent: Parent, labels: Json, orphaned: bool | None) -> Json:
    """Return the body of a PUT with these labels added, and with our labels and ownerReference kept.

    The reference is not kept if the child is orphaned.
    """
    metadata, keys = dict(_metadata_of(body)), parent.keys
    tracking = (keys.partition, keys.parent, keys.seal, keys.orphaned)
    merged = (metadata.get("labels") or {}) | {key: child.meta.labels.get(key) for key in tracking} | labels
    metadata["labels"] = {key: value for key, value in merged.items() if value is not None}
    if orphaned is not False or not parent.can_own(child):
        stored = _maps_in(child.to_dict()["metadata"].get(_REFERENCES))
        stays = orphaned is None and not is_orphaned(child, parent)
        ours = [each for each in stored if stays and each.get("uid") == parent.obj.meta.uid]
        metadata[_REFERENCES] = [*without_parent(_maps_in(metadata.get(_REFERENCES)), parent), *ours]
    return body | {"metadata": metadata}


def _is_edit(metadata: Json) -> bool:
    """Whether the sender of a PUT read the child first, and so left out the ownerReference on purpose.

    Helm does not count. It reads the child only for its resourceVersion, and sends a body made from the chart.
    """
    annotations = metadata.get("annotations")
    by_helm = isinstance(annotations, dict) and _HELM_RELEASE in annotations
    return bool(metadata.get("uid") or (metadata.get("resourceVersion") and not by_helm))


def _json_patch_orphans(steps: list[Json], child: StoredObject, uid: str) -> bool | None:
    uids = [owner.uid for owner in child.meta.owner_references]
    result = None
    for step in steps:
        op, path, value = step.get("op"), str(step.get("path")), step.get("value")
        had = uid in uids
        index = path.removeprefix(f"{_POINTER}/")
        if op not in ("add", "remove", "replace"):
            continue
        if path == _POINTER:
            uids = [] if op == "remove" else [str(each.get("uid")) for each in _maps_in(value)]
            result = uid not in uids
        elif index == "-" or (index.isdecimal() and len(index) < 9):
            at = len(uids) if index == "-" else int(index)
            uids[at : at + (op != "add")] = [] if op == "remove" else [str(it.get("uid")) for it in _maps_in([value])]
            result = result if had == (uid in uids) else had
    return result


def _step(label: str, value: str | None) -> Json:
    path = _LABELS + pointer(label)
    return {"op": "add", "path": path, "value": value} if value else {"op": "remove", "path": path}


def _metadata_of(body: Any) -> Json:
    metadata = body.get("metadata") if isinstance(body, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def _maps_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
