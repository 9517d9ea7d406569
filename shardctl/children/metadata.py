"""What deletes a child along with its parent, and the labels and ownerReferences that the child must have for that."""

from enum import Enum, auto

from shardctl.children.parentage import Parent, outlives_under_sdk
from shardctl.children.propagation import Propagation
from shardctl.model.objects import Json, StoredObject, digest

# Helm's way to say that an object outlives its release. GitOps tools honour it too.
KEEP_ANNOTATION = "helm.sh/resource-policy"


class Cleanup(Enum):
    REFERENCE = auto()  # the garbage collector deletes it
    FINALIZER = auto()  # the parent's finalizer does
    NONE = auto()  # it outlives the parent, and is never pruned


def is_orphaned(child: StoredObject, parent: Parent) -> bool:
    return parent.keys.orphaned in child.meta.labels


def is_kept(child: StoredObject) -> bool:
    return str(child.meta.annotations.get(KEEP_ANNOTATION)).strip().lower() == "keep"


def created_digest(parent: Parent) -> str:
    """What `ctx.create` writes in place of the digest of a manifest. Part of the stored format."""
    return digest(parent.label, "created")


def applied_by_key(parent: Parent) -> str:
    """The annotation of a child that only a timer or a daemon has applied. Part of the stored format."""
    return f"{parent.keys.prefix}/applied-by"


def shared_key(parent: Parent) -> str:
    """The label of a child that another object's program writes too. Part of the stored format."""
    return f"{parent.keys.prefix}/shared"


def is_fenced_off(obj: StoredObject, parent: Parent) -> bool:
    """Whether the chart's fence keeps an object that is of no primary kind to another partition than the parent's."""
    labels = obj.meta.labels
    return labels.get(parent.keys.partition, parent.partition) != parent.partition and shared_key(parent) not in labels


def is_prunable(child: StoredObject, parent: Parent) -> bool:
    """Whether it goes once a run of `reconcile` no longer applies it."""
    annotations = child.meta.annotations
    beside_reconcile = applied_by_key(parent) in annotations and not parent.propagation
    created = annotations.get(parent.keys.applied) == created_digest(parent)
    return cleanup_of(child, parent) is not Cleanup.NONE and not created and not beside_reconcile


def cleanup_of(child: StoredObject, parent: Parent, *, orphaned: bool | None = None) -> Cleanup:
    """`orphaned` overrides what the child records."""
    if is_kept(child) or (is_orphaned(child, parent) if orphaned is None else orphaned):
        return Cleanup.NONE
    if outlives_under_sdk(child, parent):
        return Cleanup.NONE
    # With a reference, a foreground deletion would take a release's record before `helm uninstall` has read it.
    is_release = child.kind.resource == "secrets" and child.meta.name.startswith("sh.helm.release.v1.")
    return Cleanup.REFERENCE if parent.is_near(child) and not is_release else Cleanup.FINALIZER


def is_left_to_finalizer(child: StoredObject, parent: Parent) -> bool:
    """Whether a child of a parent that is being deleted will go only if the finalizer deletes it."""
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
    """`references`, with or without one to the parent. `has_one` says whether the stored child has it."""
    others, obj = without_parent(references, parent), parent.obj
    if cleanup is not Cleanup.REFERENCE or not (has_one or _takes_references(parent)):
        return others
    ours = {"apiVersion": obj.kind.api_version, "kind": obj.kind.name, "name": obj.meta.name, "uid": obj.meta.uid}
    controller = not any(each.get("controller") for each in others)
    return [*others, {**ours, "controller": controller, "blockOwnerDeletion": True}]


def references_at(child: StoredObject, uid: str, version: str) -> Json:
    """The patch to its metadata after which its reference to that owner names this API version. It may be empty."""
    if all(owner.api_version == version for owner in child.meta.owner_references if owner.uid == uid):
        return {}
    stored = child.to_dict()["metadata"]["ownerReferences"]
    return {"ownerReferences": [each | {"apiVersion": version} if each["uid"] == uid else each for each in stored]}


def metadata_patch(child: StoredObject, parent: Parent, *, proven: bool, orphaned: bool | None = None) -> Json:
    """The merge patch to its metadata that makes an object a child in good order. It is empty if it is one.

    A child that is not yet `proven` gets a seal. `orphaned` overrides what the child records.
    """
    keys, cleanup = parent.keys, cleanup_of(child, parent, orphaned=orphaned)
    metadata: Json = {}
    has_one = parent.is_owner_of(child)
    # Version 0.1.0 gave a Helm release's Secret a reference, and an upgrade of shardctl does not rewrite it.
    if not has_one or cleanup is Cleanup.NONE or not parent.is_near(child):
        references = child.to_dict()["metadata"].get("ownerReferences") or [] if child.meta.owner_references else []
        if (wanted := wanted_references(references, parent, cleanup, has_one=has_one)) != references:
            metadata["ownerReferences"] = wanted
    else:
        metadata |= references_at(child, parent.obj.meta.uid, parent.obj.kind.api_version)
    labels: Json = dict(parent.tracking_labels)
    # The reference may be part of the proof, so a child that loses it is sealed.
    if not proven or (has_one and metadata):
        labels[keys.seal] = parent.seal(child)
    if orphaned is not None:
        labels[keys.orphaned] = "true" if orphaned else None
    if any(child.meta.labels.get(key) != value for key, value in labels.items()):
        metadata["labels"] = labels
    return metadata


def _takes_references(parent: Parent) -> bool:
    """Under Orphan a new reference would delete the child. Under Foreground it would do so while `finalize` runs."""
    if parent.propagation is Propagation.FOREGROUND:
        return parent.keys.finalizer not in parent.obj.meta.finalizers
    return parent.propagation in (None, Propagation.BACKGROUND)
