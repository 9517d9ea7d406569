"""Whose child is it? One rule, for apply, prune, finalize, relabeling and the proxy alike.

Other controllers copy labels, annotations and even ownerReferences, so our labels prove nothing by themselves. Either
`managedFields` shows that this operator wrote them, or the child has a seal, which fits no object of another name.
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
# The manager that the API server makes of our user agent, when a program behind the proxy names none.
THROUGH_THE_PROXY = "shardctl"
# An object that was created with only a name has no managedFields, until an apply gives all its fields to this manager.
_UNTRACKED = "before-first-apply"


def parent_label_of(kind: GroupKind, key: Key) -> str:
    """The label that names a child's parent. It has no uid, so it survives a restore. Part of the stored format."""
    return digest(*kind, *key)


@dataclass(frozen=True, slots=True)
class Parent:
    obj: StoredObject
    keys: MetadataKeys
    label: str
    partition: str
    propagation: Propagation | None = None  # None while it lives
    sdk_ownership: bool = False  # of what its programs make, only what the Operator SDK would delete goes with it

    @property
    def tracking_labels(self) -> dict[str, str]:
        return {self.keys.partition: self.partition, self.keys.parent: self.label}

    def seal(self, child: StoredObject) -> str:
        """Part of the stored format."""
        return digest(self.label, *child.kind.group_kind, *child.key)

    def is_near(self, child: StoredObject) -> bool:
        """Whether Kubernetes allows an ownerReference from the child to this parent."""
        return self.obj.meta.namespace in ("", child.meta.namespace)

    def is_owner_of(self, child: StoredObject) -> bool:
        return any(owner.uid == self.obj.meta.uid for owner in child.meta.owner_references)

    def is_named(self, api_version: str, kind: str, name: str) -> bool:
        """Whether a reference is to this parent, or to an earlier one of its name, from before a restore."""
        return (GroupKind.of(api_version, kind), name) == (self.obj.kind.group_kind, self.obj.meta.name)

    def other_owners(self, child: StoredObject) -> list[Owner]:
        owners = (owner for owner in child.meta.owner_references if owner.uid != self.obj.meta.uid)
        return [owner for owner in owners if not self.is_named(owner.api_version, owner.kind, owner.name)]


class ChildOwnership(Enum):
    OURS = auto()  # proven. Nothing else is ever pruned, deleted by the finalizer, or relabeled after a move
    UNPROVEN = auto()  # it has our parent label, which anyone may have written. `apply` may take it
    ADOPTABLE = auto()  # it lacks our parent label, but names the parent as its owner or was restored with it
    FREE = auto()  # it has no owner
    FOREIGN = auto()


@dataclass(frozen=True, slots=True)
class Parentage:
    ownership: ChildOwnership
    reason: str = ""  # it is not ours. It reads on from the child's name


def whose(child: StoredObject, parent: Parent, shards: Iterable[Shard] = ()) -> Parentage:
    """`shards` are the operator's. Without them a child that was restored from another shard's namespace is foreign."""
    keys, labels = parent.keys, child.meta.labels
    label, refers, others = labels.get(keys.parent), parent.is_owner_of(child), parent.other_owners(child)
    writers = writers_of(child) if label == parent.label else Writers()
    labelers = writers.of_label(keys.parent)
    proven = label == parent.label and (
        keys.prefix in labelers
        or labels.get(keys.seal) == parent.seal(child)
        or (THROUGH_THE_PROXY in labelers and refers and parent.is_near(child) and keys.seal not in labels)
    )
    # The parent's own code may name another controller, or pass on the labels that the parent has as someone's child.
    ours = labelers if proven else set()
    for owner in others:
        if not (writers.of_reference(owner.uid) & ours if owner.controller else proven or refers):
            return Parentage(ChildOwnership.FOREIGN, f"belongs to {owner.kind} {owner.name}")
    for key in labels:
        if key.endswith(_ANY_PARENT_LABEL) and key != keys.parent and not writers.of_label(key) & ours:
            return Parentage(
                ChildOwnership.FOREIGN, f"is stamped by the operator {key.removesuffix(_ANY_PARENT_LABEL)}"
            )
    if proven:
        return Parentage(ChildOwnership.OURS)
    if label == parent.label:
        return Parentage(
            ChildOwnership.UNPROVEN, "has this object's stamp, but nothing proves that this operator made it"
        )
    # A child of another parent may name this one as a further owner.
    controlled = any(owner.controller and owner.uid == parent.obj.meta.uid for owner in child.meta.owner_references)
    if (parent.is_near(child) and (controlled if label else refers)) or (
        label and _was_restored(child, parent, shards)
    ):
        return Parentage(ChildOwnership.ADOPTABLE, "lacks this object's stamp")
    if label:
        return Parentage(ChildOwnership.FOREIGN, "is stamped as another object's child")
    if child.meta.owner_references:
        owner = child.meta.owner_references[0]
        return Parentage(ChildOwnership.FOREIGN, f"belongs to another {owner.kind} {owner.name}")
    return Parentage(ChildOwnership.FREE, "has no owner")


def outlives_under_sdk(child: StoredObject, parent: Parent) -> bool:
    """Whether the parent has `sdk_ownership`, and the Operator SDK would leave this stored child of a program behind.

    The SDK adds an ownerReference to the body of a POST, where Kubernetes allows one, and at no other time. So a
    reference that this operator has added in a later write of its own does not count.
    """
    keys, uid = parent.keys, parent.obj.meta.uid
    if not parent.sdk_ownership or not child.meta.uid or keys.applied in child.meta.annotations:
        return False
    if not parent.is_near(child):
        return True
    writers = writers_of(child)
    if reference := next((owner for owner in child.meta.owner_references if owner.uid == uid), None):
        if reference.controller is None:  # ours always has that field, and the SDK's never does
            return False
        referrers = writers.of_reference(uid) - {_UNTRACKED}
        # Whoever wrote the first reference owns the list itself, even after this operator has corrected that reference.
        began_list = {entry.manager for entry in writers.entries if "." in entry.owned.metadata.references}
        return not referrers or (keys.prefix in referrers and began_list <= {keys.prefix})
    # A POST gets no reference during a foreground deletion. Its child is left to the finalizer.
    deleted, labelers = parent.obj.meta.deletion_timestamp, writers.of_label(keys.parent)
    posted = bool(labelers) and keys.prefix not in labelers
    return not (posted and deleted and (child.meta.creation_timestamp or "") > deleted)


def command_to_give(child: StoredObject, parent: Parent) -> str:
    """The kubectl line after which `apply` takes the child as this parent's."""
    place = f"-n {child.meta.namespace} " if child.meta.namespace else ""
    target = f"{place}{shlex.quote(f'{child.kind.resource}/{child.meta.name}')}"
    foreign = [key for key in child.meta.labels if key.endswith(_ANY_PARENT_LABEL) and key != parent.keys.parent]
    if child.meta.owner_references:
        metadata: Json = {"labels": dict.fromkeys(foreign) | parent.tracking_labels, "ownerReferences": None}
        return f"kubectl patch {target} --type=merge -p '{msgspec.json.encode({'metadata': metadata}).decode()}'"
    changes = [f"{key}={value}" for key, value in parent.tracking_labels.items()] + [f"{key}-" for key in foreign]
    return f"kubectl label {target} --overwrite {' '.join(changes)}"


def _was_restored(child: StoredObject, parent: Parent, shards: Iterable[Shard]) -> bool:
    """Whether its labels name a parent of this kind and name, in a shard that does not cover the child's namespace."""
    labels, obj = child.meta.labels, parent.obj
    partition = Partition.parse(labels.get(parent.keys.partition, ""))
    namespaces = next((shard.namespaces for shard in shards if partition and shard.name == partition.shard), None)
    if not isinstance(namespaces, SomeNamespaces) or not child.meta.namespace or child.meta.namespace in namespaces:
        return False
    tracking_labels = (
        parent_label_of(obj.kind.group_kind, (namespace, obj.meta.name)) for namespace in namespaces.names
    )
    return labels[parent.keys.parent] in tracking_labels
