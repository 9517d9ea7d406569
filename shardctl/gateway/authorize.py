"""Decide whether one of the operator's writes is sent. docs/gateway.md has the tables."""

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
    NOT_OWNER = "not_owner"
    OUT_OF_SCOPE = "out_of_scope"
    NO_LEASE = "no_lease"
    IMPERSONATION = "impersonation"
    UNREADABLE = "unreadable"


class Standing(Enum):
    OURS = auto()  # this process has been shown it
    HIDDEN = auto()  # it exists, and this process has not been shown it
    GONE = auto()


@dataclass(frozen=True)
class Parent:
    """A primary object that a write is about: its target, or one that the target's ownerReferences lead to."""

    slot: ObjectKey
    standing: Standing
    why: str = ""  # a sentence that says who has a hidden one
    controller: bool = False


@dataclass(frozen=True)
class Surroundings:
    """The primary objects that could be the parent of an object that has no ownerReference to one."""

    ours: Collection[ObjectKey] = ()  # living, or deleted during this process's life
    hidden: Collection[ObjectKey] = ()
    unlisted: Collection[str] = ()  # namespaces where the gateway may not list. "" is cluster scope, and "*" is all
    anywhere: bool = False  # the parent need not be in the target's namespace


@dataclass(frozen=True)
class Pass:
    parents: Sequence[Parent] = ()  # those of ours on whose behalf it is sent
    needs_lease: bool = True


@dataclass(frozen=True)
class Withhold:
    """It is answered with success, and never sent."""

    why: str
    may_leak: bool = False  # the target may be ours after all, and then nobody deletes it


@dataclass(frozen=True)
class Refuse:
    rule: Rule
    why: str


Decision = Pass | Withhold | Refuse


@dataclass(frozen=True)
class Edit:
    """A create, an update, a patch or a tunnel."""

    # The target if it is primary, the parents that it has, and the parents that the write adds. Each must agree.
    parents: Sequence[Sequence[Parent]] = ()
    setup: bool = False  # a plain write of a kind that is not primary, at cluster scope or in the operator's namespace


@dataclass(frozen=True)
class Delete:
    """A delete or an eviction."""

    target: Meta
    parents: Sequence[Parent] = ()
    surroundings: Surroundings = Surroundings()
    takes_hidden: bool = False  # it is a Namespace or a CRD, and a hidden object may go with it
    readable: bool = True  # if not, only the target's name is known


def authorize(write: Edit | Delete) -> Decision:
    return _edit(write) if isinstance(write, Edit) else _delete(write)


def words_of(target: Meta, *, without: str = "") -> set[str]:
    """Every run of whole words in the target's name and in its labels' values, but for the value `without`."""
    found = set()
    for text in (target.name, *(value for value in target.labels.values() if value.lower() != without.lower())):
        cuts = [-1, *(match.start() for match in _SEPARATOR.finditer(text)), len(text)]
        found |= {text[start + 1 : end] for index, start in enumerate(cuts) for end in cuts[index + 1 :]}
    return found


def _edit(write: Edit) -> Decision:
    ours: list[Parent] = []
    for parents in write.parents:
        # Several parents may share a child. Its controller decides, or else any of them.
        deciding = [parent for parent in parents if parent.controller] or parents
        if not (agreeing := _with(Standing.OURS, deciding)) and (hidden := _with(Standing.HIDDEN, deciding)):
            return Refuse(Rule.NOT_OWNER, hidden[0].why)
        ours += agreeing
    return Pass(ours, needs_lease=not write.setup or any(write.parents))


def _delete(write: Delete) -> Decision:
    around, target = write.surroundings, write.target
    if write.takes_hidden:
        return Withhold("An object that this operator does not see may go with it.", may_leak=True)
    if hidden_parents := _with(Standing.HIDDEN, write.parents):
        return Withhold(hidden_parents[0].why)
    if write.parents:
        return Pass(_with(Standing.OURS, write.parents))
    ours, hidden = _best_named(target, around.ours), _best_named(target, around.hidden)
    if hidden and (not ours or len(hidden.name) > len(ours.name)):
        return Withhold(f"It names {hidden}, which this operator does not see.")
    if hidden and ours and len(hidden.name) == len(ours.name):
        return Withhold(f"It names both {ours} and {hidden}, which this operator does not see.", may_leak=True)
    if ours and write.readable:
        return Pass()
    hiding = {*(slot.namespace for slot in around.hidden), *around.unlisted}
    if hiding and (around.anywhere or hiding & {target.namespace, "", "*"}):
        return Withhold("Its parent may be an object that this operator does not see.", may_leak=True)
    return Pass()


def _with(standing: Standing, parents: Iterable[Parent]) -> list[Parent]:
    return [parent for parent in parents if parent.standing is standing]


def _best_named(target: Meta, candidates: Collection[ObjectKey]) -> ObjectKey | None:
    """The candidate with the longest name among those that the target names."""
    words = {kind: words_of(target, without=kind) for kind in {slot.kind.name for slot in candidates}}
    named = (
        slot
        for slot in candidates
        if slot.name in words[slot.kind.name]
        and (slot.namespace in ("", target.namespace) or slot.namespace in words[slot.kind.name])
    )
    return max(named, key=lambda slot: len(slot.name), default=None)


def is_shared(namespace: str, shards: Iterable[Shard], mine: str, held: Collection[Partition]) -> bool:
    """Whether another shard than `mine`, or another partition of it, can own an object in the namespace."""
    taken: set[GroupKind] = set()  # the kinds of which a shard that ranks higher wins every object here
    for shard in sorted(shards, key=rank):
        by_namespace = shard.hash_by is HashBy.NAMESPACE and not shard.unmanaged
        partition = partition_of_namespace(shard, namespace) if by_namespace else None
        reaches = partition is not None if by_namespace else namespace in shard.namespaces and shard.percent > 0
        if not reaches or shard.kinds.keys() <= taken:
            continue
        if shard.name != mine or (partition not in held if by_namespace else shard.partitions > 1):
            return True
        if not shard.scope.fields and (by_namespace or shard.percent == 100):
            taken |= {kind for kind, selector in shard.selectors.items() if not selector}
    return False
