"""Decide whose child an object is. Applying, pruning, finalizing, relabeling and the proxy all use this one rule.

Other controllers copy labels, annotations and even ownerReferences, so the tracking labels prove nothing by themselves.
A child is proven if `managedFields` shows that this operator wrote its parent label, or if it has a valid seal label.
The seal is a hash that includes the child's own name, so it is not valid on a copy.
"""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from shardctl.children.propagation import Propagation
from shardctl.model.managed_fields import Writers, writers_of
from shardctl.model.names import MetadataKeys
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import GroupKind, Json, Key, Owner, StoredObject, digest
from shardctl.model.shard import Partition, Shard

_ANY_PARENT_LABEL = ".shardctl.io/parent"
# The field manager of a write through the proxy that names none. The API server derives it from our User-Agent.
PROXY_FIELD_MANAGER = "shardctl"
# An object that was created with only a name has no managedFields. The first apply to it gives its existing fields to
# this field manager.
_UNTRACKED = "before-first-apply"


def parent_label_of(kind: GroupKind, key: Key) -> str:
    """The value of the parent label on an object's children. Children store it, so it must not change.

    It does not depend on the parent's uid, so it is still valid after a restore from a backup.
    """
    return digest(*kind, *key)


@dataclass(frozen=True, slots=True)
class Parent:
    obj: StoredObject
    keys: MetadataKeys
    label: str
    partition: str
    propagation: Propagation | None = None  # None unless the parent is being deleted
    sdk_ownership: bool = False  # delete only those children of a program that the Operator SDK would delete

    @property
    def tracking_labels(self) -> dict[str, str]:
        return {self.keys.partition: self.partition, self.keys.parent: self.label}

    def seal(self, child: StoredObject) -> str:
        """The value of the child's seal label. Children store it, so it must not change."""
        return digest(self.label, *child.kind.group_kind, *child.key)

    def can_own(self, child: StoredObject) -> bool:
        """Whether Kubernetes allows an ownerReference from the child to this parent."""
        return self.obj.meta.namespace in ("", child.meta.namespace)

    def is_owner_of(self, child: StoredObject) -> bool:
        return any(owner.uid == self.obj.meta.uid for owner in child.meta.owner_references)

    def is_named(self, api_version: str, kind: str, name: str) -> bool:
        """Whether a reference has this parent's kind and name. Its uid may differ, as after a restore from a backup."""
        return (GroupKind.of(api_version, kind), name) == (self.obj.kind.group_kind, self.obj.meta.name)

    def other_owners(self, child: StoredObject) -> list[Owner]:
        owners = (owner for owner in child.meta.owner_references if owner.uid != self.obj.meta.uid)
        return [owner for owner in owners if not self.is_named(owner.api_version, owner.kind, owner.name)]


class ChildOwnership(Enum):
    OURS = auto()  # proven. Only such a child is pruned, deleted by the finalizer, or relabeled after a move
    UNPROVEN = auto()  # has our parent label, but anyone may have written that. `apply` may adopt it
    ADOPTABLE = auto()  # lacks our parent label, but names the parent as its owner or was restored with it
    FREE = auto()  # has no owner
    FOREIGN = auto()  # belongs to another object or another operator


@dataclass(frozen=True, slots=True)
class Parentage:
    ownership: ChildOwnership
    reason: str = ""  # why the object is not a proven child, worded to follow "it"


def whose(child: StoredObject, parent: Parent, shards: Iterable[Shard] = ()) -> Parentage:
    """Say whether an object is this parent's child.

    `shards` are the operator's Shards. They are needed only to recognize a child that was restored into another
    namespace.
    """
    keys, labels = parent.keys, child.meta.labels
    label, refers, others = labels.get(keys.parent), parent.is_owner_of(child), parent.other_owners(child)
    writers = writers_of(child) if label == parent.label else Writers()
    labelers = writers.of_label(keys.parent)
    proven = label == parent.label and (
        keys.prefix in labelers
        or labels.get(keys.seal) == parent.seal(child)
        or (PROXY_FIELD_MANAGER in labelers and refers and parent.can_own(child) and keys.seal not in labels)
    )
    # Another controller or another operator's parent label makes the child foreign, unless the parent's own code wrote
    # it. That code may name a controller, or copy the labels that the parent has as another operator's child.
    ours = labelers if proven else set()
    for owner in others:
        if not (writers.of_reference(owner.uid) & ours if owner.controller else proven or refers):
            return Parentage(ChildOwnership.FOREIGN, f"belongs to {owner.kind} {owner.name}")
    for key in labels:
        if key.endswith(_ANY_PARENT_LABEL) and key != keys.parent and not writers.of_label(key) & ours:
            return Parentage(
                ChildOwnership.FOREIGN, f"has the parent label of the operator {key.removesuffix(_ANY_PARENT_LABEL)}"
            )
    if proven:
        return Parentage(ChildOwnership.OURS)
    if label == parent.label:
        return Parentage(
            ChildOwnership.UNPROVEN, "has this object's parent label, but nothing proves that this operator made it"
        )
    # Another parent's child may list this parent as an additional owner, so then only a controller reference counts.
    controlled = any(owner.controller and owner.uid == parent.obj.meta.uid for owner in child.meta.owner_references)
    if (parent.can_own(child) and (controlled if label else refers)) or (
        label and _was_restored(child, parent, shards)
    ):
        return Parentage(ChildOwnership.ADOPTABLE, "lacks this object's parent label")
    if label:
        return Parentage(ChildOwnership.FOREIGN, "is labeled as another object's child")
    if child.meta.owner_references:
        owner = child.meta.owner_references[0]
        return Parentage(ChildOwnership.FOREIGN, f"belongs to another {owner.kind} {owner.name}")
    return Parentage(ChildOwnership.FREE, "has no owner")


def outlives_under_sdk(child: StoredObject, parent: Parent) -> bool:
    """Whether the parent has `sdk_ownership`, and the Operator SDK would not delete this child with it.

    This applies only to existing children that a program created. The SDK adds an ownerReference to the body of a POST,
    where Kubernetes allows one, and at no other time. So a reference that this operator added in a later write does not
    count.
    """
    keys, uid = parent.keys, parent.obj.meta.uid
    if not parent.sdk_ownership or not child.meta.uid or keys.applied in child.meta.annotations:
        return False
    if not parent.can_own(child):
        return True
    writers = writers_of(child)
    if reference := next((owner for owner in child.meta.owner_references if owner.uid == uid), None):
        if reference.controller is None:  # the SDK wrote this reference, as shardctl always sets `controller`
            return False
        referrers = writers.of_reference(uid) - {_UNTRACKED}
        # In managedFields, the writer of the first reference owns the list itself ("."), even after this operator has
        # corrected that reference.
        began_list = {entry.manager for entry in writers.entries if "." in entry.owned.metadata.references}
        return not referrers or (keys.prefix in referrers and began_list <= {keys.prefix})
    # The proxy adds no reference to a POST during a foreground deletion, so the finalizer must delete such a child.
    deleted, labelers = parent.obj.meta.deletion_timestamp, writers.of_label(keys.parent)
    posted = bool(labelers) and keys.prefix not in labelers
    return not (posted and deleted and (child.meta.creation_timestamp or "") > deleted)


def adoption_command(child: StoredObject, parent: Parent) -> str:
    """The kubectl command that relabels an object so that `apply` accepts it as this parent's child."""
    place = f"-n {child.meta.namespace} " if child.meta.namespace else ""
    target = f"{place}{shlex.quote(f'{child.kind.resource}/{child.meta.name}')}"
    foreign = [key for key in child.meta.labels if key.endswith(_ANY_PARENT_LABEL) and key != parent.keys.parent]
    if child.meta.owner_references:
        metadata: Json = {"labels": dict.fromkeys(foreign) | parent.tracking_labels, "ownerReferences": None}
        return f"kubectl patch {target} --type=merge -p '{msgspec.json.encode({'metadata': metadata}).decode()}'"
    changes = [f"{key}={value}" for key, value in parent.tracking_labels.items()] + [f"{key}-" for key in foreign]
    return f"kubectl label {target} --overwrite {' '.join(changes)}"


def _was_restored(child: StoredObject, parent: Parent, shards: Iterable[Shard]) -> bool:
    """Whether the child and its parent were restored from a backup into another namespace.

    The child's partition label then names a shard that does not cover the child's namespace, and its parent label names
    a parent of this kind and name in one of that shard's namespaces.
    """
    labels, obj = child.meta.labels, parent.obj
    partition = Partition.parse(labels.get(parent.keys.partition, ""))
    namespaces = next((shard.namespaces for shard in shards if partition and shard.name == partition.shard), None)
    if not isinstance(namespaces, SomeNamespaces) or not child.meta.namespace or child.meta.namespace in namespaces:
        return False
    possible = (parent_label_of(obj.kind.group_kind, (namespace, obj.meta.name)) for namespace in namespaces.names)
    return labels[parent.keys.parent] in possible
