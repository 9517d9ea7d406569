"""Find out the `propagationPolicy` with which an object was deleted, which says what happens to its children.

The API server does not store the policy. Foreground and Orphan each show as a finalizer, which the garbage collector
soon removes. Background leaves no trace.
"""

from enum import StrEnum

from shardctl.model.names import MetadataKeys
from shardctl.model.objects import StoredObject


class Propagation(StrEnum):
    """An object may be deleted twice, with different policies. Then the one that comes later in this list applies."""

    UNKNOWN = "Unknown"
    BACKGROUND = "Background"
    FOREGROUND = "Foreground"
    ORPHAN = "Orphan"

    @property
    def deletes(self) -> bool:
        return self in (Propagation.BACKGROUND, Propagation.FOREGROUND)


_FINALIZERS = {"foregroundDeletion": Propagation.FOREGROUND, "orphan": Propagation.ORPHAN}


def propagation_of(obj: StoredObject, keys: MetadataKeys, *known: Propagation | None) -> Propagation | None:
    """The policy of the object's deletion, or None if it is not being deleted. `known` are policies seen elsewhere."""
    if not obj.meta.deletion_timestamp:
        return None
    shown = [policy for finalizer, policy in _FINALIZERS.items() if finalizer in obj.meta.finalizers]
    recorded = [
        policy for policy in Propagation if obj.meta.annotations.get(keys.propagation) == policy_annotation(obj, policy)
    ]
    return max([*shown, *recorded, *filter(None, known)], key=[*Propagation].index, default=Propagation.UNKNOWN)


def policy_annotation(obj: StoredObject, policy: Propagation) -> str:
    """The annotation value that records the policy. It includes the uid, so that it is not valid on a restored copy."""
    return f"{policy}/{obj.meta.uid}"


def rules_out_orphan(child: StoredObject, parent: StoredObject) -> bool:
    """Whether the child's ownerReference proves that the parent was not deleted with the policy Orphan.

    `child` must have been read after `parent` was seen without the `orphan` finalizer. The garbage collector removes
    that finalizer only after it has removed every reference to the parent.
    """
    return (
        parent.meta.namespace in ("", child.meta.namespace)
        and any(owner.uid == parent.meta.uid for owner in child.meta.owner_references)
        and (child.meta.creation_timestamp or "") <= (parent.meta.deletion_timestamp or "")
    )
