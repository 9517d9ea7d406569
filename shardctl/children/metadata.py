"""Decide how a child is deleted with its parent, and which labels and ownerReferences the child needs for that."""

from enum import Enum, auto

from shardctl.children.parentage import Parent, outlives_under_sdk
from shardctl.children.propagation import Propagation
from shardctl.model.objects import Json, StoredObject, digest

# With the value "keep", Helm's way to say that an object outlives its release. shardctl never deletes such a child.
KEEP_ANNOTATION = "helm.sh/resource-policy"


class Cleanup(Enum):
    """What deletes a child when its parent is deleted."""

    REFERENCE = auto()  # the garbage collector, through an ownerReference
    FINALIZER = auto()  # the parent's finalizer
    NONE = auto()  # nothing: the child outlives the parent, and is never pruned


def is_orphaned(child: StoredObject, parent: Parent) -> bool:
    return parent.keys.orphaned in child.meta.labels


def is_kept(child: StoredObject) -> bool:
    return str(child.meta.annotations.get(KEEP_ANNOTATION)).strip().lower() == "keep"


def created_digest(parent: Parent) -> str:
    """What `ctx.create` stores in place of a manifest's digest. Children store it, so it must not change."""
    return digest(parent.label, "created")


def applied_by_key(parent: Parent) -> str:
    """The key of the annotation on a child that only a timer or a daemon has applied."""
    return f"{parent.keys.prefix}/applied-by"


def shared_key(parent: Parent) -> str:
    """The key of the label on a child that the program of another parent also writes."""
    return f"{parent.keys.prefix}/shared"


def policy_blocks_write(obj: StoredObject, parent: Parent) -> bool:
    """Whether the chart's admission policy lets only another partition write this non-primary object."""
    labels = obj.meta.labels
    return labels.get(parent.keys.partition, parent.partition) != parent.partition and shared_key(parent) not in labels


def is_prunable(child: StoredObject, parent: Parent) -> bool:
    """Whether `prune` deletes the child once `reconcile` no longer applies it."""
    annotations = child.meta.annotations
    by_background_hook = applied_by_key(parent) in annotations and not parent.propagation
    created = annotations.get(parent.keys.applied) == created_digest(parent)
    return cleanup_of(child, parent) is not Cleanup.NONE and not created and not by_background_hook


def cleanup_of(child: StoredObject, parent: Parent, *, orphaned: bool | None = None) -> Cleanup:
    """Say what deletes the child with its parent. If `orphaned` is given, it overrides the child's orphaned label."""
    if is_kept(child) or (is_orphaned(child, parent) if orphaned is None else orphaned):
        return Cleanup.NONE
    if outlives_under_sdk(child, parent):
        return Cleanup.NONE
    # With an ownerReference, a foreground deletion would delete a Helm release's Secret before `helm uninstall` has
    # read it.
    is_release = child.kind.resource == "secrets" and child.meta.name.startswith("sh.helm.release.v1.")
    return Cleanup.REFERENCE if parent.can_own(child) and not is_release else Cleanup.FINALIZER


def is_left_to_finalizer(child: StoredObject, parent: Parent) -> bool:
    """Whether the finalizer must delete this child of a deleted parent, because the garbage collector will not."""
    cleanup = cleanup_of(child, parent)
    made_since = (child.meta.creation_timestamp or "") >= (parent.obj.meta.deletion_timestamp or "")
    return cleanup is Cleanup.FINALIZER or (
        cleanup is Cleanup.REFERENCE and made_since and not parent.is_owner_of(child)
    )


def without_parent(references: list[Json] | None, parent: Parent) -> list[Json]:
    return [
        each
        for each in references or ()
        if each.get("uid") != parent.obj.meta.uid
        and not parent.is_named(each.get("apiVersion", ""), each.get("kind", ""), each.get("name", ""))
    ]


def wanted_references(references: list[Json] | None, parent: Parent, cleanup: Cleanup, *, has_one: bool) -> list[Json]:
    """Return `references` with or without one to the parent. `has_one` says whether the live child has one."""
    others, obj = without_parent(references, parent), parent.obj
    if cleanup is not Cleanup.REFERENCE or not (has_one or _takes_references(parent)):
        return others
    ours = {"apiVersion": obj.kind.api_version, "kind": obj.kind.name, "name": obj.meta.name, "uid": obj.meta.uid}
    controller = not any(each.get("controller") for each in others)
    return [*others, {**ours, "controller": controller, "blockOwnerDeletion": True}]


def references_at(child: StoredObject, uid: str, version: str) -> Json:
    """Return the metadata patch that sets the API version in the child's reference to the owner `uid`, or {}."""
    if all(owner.api_version == version for owner in child.meta.owner_references if owner.uid == uid):
        return {}
    stored = child.to_dict()["metadata"]["ownerReferences"]
    return {"ownerReferences": [each | {"apiVersion": version} if each["uid"] == uid else each for each in stored]}


def metadata_patch(child: StoredObject, parent: Parent, *, proven: bool, orphaned: bool | None = None) -> Json:
    """Return the metadata patch that gives a child the right labels and ownerReferences, or {} if it has them.

    A child that is not yet `proven` gets the seal label. If `orphaned` is given, it overrides the child's orphaned
    label.
    """
    keys, cleanup = parent.keys, cleanup_of(child, parent, orphaned=orphaned)
    metadata: Json = {}
    has_one = parent.is_owner_of(child)
    # An existing reference is kept unless the child must outlive the parent or cannot refer to it. So a Helm release's
    # Secret keeps the reference that version 0.1.0 gave it.
    if not has_one or cleanup is Cleanup.NONE or not parent.can_own(child):
        references = child.to_dict()["metadata"].get("ownerReferences") or [] if child.meta.owner_references else []
        if (wanted := wanted_references(references, parent, cleanup, has_one=has_one)) != references:
            metadata["ownerReferences"] = wanted
    else:
        metadata |= references_at(child, parent.obj.meta.uid, parent.obj.kind.api_version)
    labels: Json = dict(parent.tracking_labels)
    # The ownerReference may be what proves that the child is ours, so the seal label is added whenever that changes.
    if not proven or (has_one and metadata):
        labels[keys.seal] = parent.seal(child)
    if orphaned is not None:
        labels[keys.orphaned] = "true" if orphaned else None
    if any(child.meta.labels.get(key) != value for key, value in labels.items()):
        metadata["labels"] = labels
    return metadata


def _takes_references(parent: Parent) -> bool:
    """Whether a child may get a new ownerReference to the parent, which may be being deleted.

    With the policy Orphan, a new reference would get the child deleted. With Foreground, it would get the child deleted
    while `finalize` is still running.
    """
    if parent.propagation is Propagation.FOREGROUND:
        return parent.keys.finalizer not in parent.obj.meta.finalizers
    return parent.propagation in (None, Propagation.BACKGROUND)
