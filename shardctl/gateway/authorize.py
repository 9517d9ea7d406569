"""Decide whether one of the operator's writes is sent to the API server. docs/gateway.md has the rules as tables."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from shardctl.instance.trigger import ObjectKey
from shardctl.model.assign import partition_of_namespace, rank
from shardctl.model.objects import GroupKind, Meta
from shardctl.model.shard import HashBy, Partition, Shard

_SEPARATOR = re.compile(r"[-._:]")


class Rule(StrEnum):
    """Why a request was refused. The value is a metric's label."""

    NOT_OWNER = "not_owner"
    OUT_OF_SCOPE = "out_of_scope"
    NO_LEASE = "no_lease"
    IMPERSONATION = "impersonation"
    UNREADABLE = "unreadable"


class Visibility(Enum):
    OURS = auto()  # the operator process has been shown the object
    HIDDEN = auto()  # the object exists, and the operator process has not been shown it
    GONE = auto()


@dataclass(frozen=True)
class Parent:
    """A primary object that a write is about: its target, or one that the target's ownerReferences lead to."""

    key: ObjectKey
    visibility: Visibility
    message: str = ""  # for a hidden object: a sentence that says which shard has it
    controller: bool = False


@dataclass(frozen=True)
class PossibleParents:
    """The primary objects that could be the parent of an object that has no ownerReference to one."""

    ours: Collection[ObjectKey] = ()  # those that exist, or were deleted since the operator process started
    hidden: Collection[ObjectKey] = ()
    unlisted: Collection[str] = ()  # namespaces where the gateway may not list. "" is cluster scope, and "*" is all
    anywhere: bool = False  # the parent need not be in the target's namespace


@dataclass(frozen=True)
class Pass:
    parents: Sequence[Parent] = ()  # the objects of this shard on whose behalf the write is sent
    needs_lease: bool = True
    cluster_duty: bool = False  # one process in the cluster makes this write. Any other sends it as a dry run


@dataclass(frozen=True)
class Withhold:
    """The delete is never sent, and the operator is told that it succeeded."""

    message: str
    may_leak: bool = False  # the target may belong to this shard after all, and then nobody ever deletes it


@dataclass(frozen=True)
class Refuse:
    rule: Rule
    message: str


Decision = Pass | Withhold | Refuse


@dataclass(frozen=True)
class Edit:
    """A create, an update, a patch or a tunnel."""

    # Up to three groups, each of which must allow the write: the target itself if it is a primary object, its current
    # parents, and the parents that the write adds.
    parents: Sequence[Sequence[Parent]] = ()
    # The target is not primary, and is at cluster scope or in the operator's namespace. A standby needs such writes to
    # start, so they need no Lease if the target has no parent.
    setup: bool = False
    cluster_scoped: Meta | None = None  # the target, if this updates a cluster-scoped object that is not primary
    ours: Collection[ObjectKey] = ()  # the primary objects that such a target may be named after


@dataclass(frozen=True)
class Delete:
    """A delete or an eviction."""

    target: Meta
    parents: Sequence[Parent] = ()
    possible_parents: PossibleParents = PossibleParents()
    contains_hidden: bool = False  # the target is a Namespace or a CRD that may contain a hidden object
    readable: bool = True  # if not, only the target's name is known


def authorize(write: Edit | Delete) -> Decision:
    return _edit(write) if isinstance(write, Edit) else _delete(write)


def words_of(target: Meta, *, without: str = "") -> set[str]:
    """Every run of whole words in the target's name and in its label values, except in the value `without`."""
    found = set()
    for text in (target.name, *(value for value in target.labels.values() if value.lower() != without.lower())):
        cuts = [-1, *(match.start() for match in _SEPARATOR.finditer(text)), len(text)]
        found |= {text[start + 1 : end] for index, start in enumerate(cuts) for end in cuts[index + 1 :]}
    return found


def _edit(write: Edit) -> Decision:
    ours: list[Parent] = []
    for parents in write.parents:
        # Several parents may share a child. The controller decides. Without one, any parent can allow the write.
        deciding = [parent for parent in parents if parent.controller] or parents
        if not (agreeing := _with(Visibility.OURS, deciding)) and (hidden := _with(Visibility.HIDDEN, deciding)):
            return Refuse(Rule.NOT_OWNER, hidden[0].message)
        ours += agreeing
    if write.cluster_scoped and not any(write.parents) and not _best_named(write.cluster_scoped, write.ours):
        return Pass(cluster_duty=True)
    return Pass(ours, needs_lease=not write.setup or any(write.parents))


def _delete(write: Delete) -> Decision:
    possible, target = write.possible_parents, write.target
    if write.contains_hidden:
        return Withhold("It may also delete an object that this operator does not see.", may_leak=True)
    if hidden_parents := _with(Visibility.HIDDEN, write.parents):
        return Withhold(hidden_parents[0].message)
    if write.parents:
        return Pass(_with(Visibility.OURS, write.parents))
    ours, hidden = _best_named(target, possible.ours), _best_named(target, possible.hidden)
    if hidden and (not ours or len(hidden.name) > len(ours.name)):
        return Withhold(f"It names {hidden}, which this operator does not see.")
    if hidden and ours and len(hidden.name) == len(ours.name):
        return Withhold(f"It names both {ours} and {hidden}, which this operator does not see.", may_leak=True)
    if ours and write.readable:
        return Pass()
    hiding = {*(key.namespace for key in possible.hidden), *possible.unlisted}
    if hiding and (possible.anywhere or hiding & {target.namespace, "", "*"}):
        return Withhold("Its parent may be an object that this operator does not see.", may_leak=True)
    return Pass()


def _with(visibility: Visibility, parents: Iterable[Parent]) -> list[Parent]:
    return [parent for parent in parents if parent.visibility is visibility]


def _best_named(target: Meta, candidates: Collection[ObjectKey]) -> ObjectKey | None:
    """The candidate with the longest name among those that the target names."""
    words = {kind: words_of(target, without=kind) for kind in {key.kind.name for key in candidates}}
    named = (
        key
        for key in candidates
        if key.name in words[key.kind.name]
        and (key.namespace in ("", target.namespace) or key.namespace in words[key.kind.name])
    )
    return max(named, key=lambda key: len(key.name), default=None)


def is_shared(namespace: str, shards: Iterable[Shard], mine: str, held: Collection[Partition]) -> bool:
    """Whether another shard than `mine`, or another partition of it, can own an object in the namespace."""
    taken: set[GroupKind] = set()  # the kinds whose objects in this namespace all go to a shard of higher rank
    for shard in sorted(shards, key=rank):
        by_namespace = shard.hash_by is HashBy.NAMESPACE and not shard.unmanaged
        partition = partition_of_namespace(shard, namespace) if by_namespace else None
        covers = partition is not None if by_namespace else namespace in shard.namespaces and shard.percent > 0
        if not covers or shard.kinds.keys() <= taken:
            continue
        if shard.name != mine or (partition not in held if by_namespace else shard.partitions > 1):
            return True
        if not shard.scope.fields and (by_namespace or shard.percent == 100):
            taken |= {kind for kind, selector in shard.selectors.items() if not selector}
    return False
