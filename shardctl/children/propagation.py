"""What the user who deleted an object asked for its children: the deletion's `propagationPolicy`.

The API server does not store it. It shows only as a finalizer, which the garbage collector soon takes off, and
Background shows as nothing at all.
"""

from enum import StrEnum

from shardctl.model.names import MetadataKeys
from shardctl.model.objects import StoredObject


class Propagation(StrEnum):
    """A user may delete an object twice. Of two policies, the later in this list holds."""

    UNKNOWN = "Unknown"
    BACKGROUND = "Background"
    FOREGROUND = "Foreground"
    ORPHAN = "Orphan"

    @property
    def deletes(self) -> bool:
        return self in (Propagation.BACKGROUND, Propagation.FOREGROUND)


_FINALIZERS = {"foregroundDeletion": Propagation.FOREGROUND, "orphan": Propagation.ORPHAN}


def propagation_of(obj: StoredObject, keys: MetadataKeys, *known: Propagation | None) -> Propagation | None:
    """None while the object lives. `known` is what has been found out in other ways."""
    if not obj.meta.deletion_timestamp:
        return None
    shown = [policy for finalizer, policy in _FINALIZERS.items() if finalizer in obj.meta.finalizers]
    recorded = [
        policy for policy in Propagation if obj.meta.annotations.get(keys.propagation) == policy_annotation(obj, policy)
    ]
    return max([*shown, *recorded, *filter(None, known)], key=[*Propagation].index, default=Propagation.UNKNOWN)


def policy_annotation(obj: StoredObject, policy: Propagation) -> str:
    """The annotation's value. It has the uid, so a restored copy does not inherit it. Part of the stored format."""
    return f"{policy}/{obj.meta.uid}"


def rules_out_orphan(child: StoredObject, parent: StoredObject) -> bool:
    """`child` must have been read after `parent` was seen without the `orphan` finalizer.

    The collector takes that finalizer off only when it has taken every reference to the parent away.
    """
    return (
        parent.meta.namespace in ("", child.meta.namespace)
        and any(owner.uid == parent.meta.uid for owner in child.meta.owner_references)
        and (child.meta.creation_timestamp or "") <= (parent.meta.deletion_timestamp or "")
    )
