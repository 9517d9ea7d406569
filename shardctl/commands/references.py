"""Find the `...Ref` fields that name a primary object which another shard has.

An operator behind a gateway cannot see such an object. Hooks can, with `ctx.get`, so they have no such problem.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import CommandCause, ObjectName, Problem
from shardctl.model.assign import Verdict
from shardctl.model.objects import GroupKind, StoredObject
from shardctl.model.relabel import label_command

# The first group says what the field refers to, as "secret" does in secretKeyRef.
_REFERENCE_FIELD = re.compile(r"(\w*?)(?:Key)?(?:^r|R)ef(?:erence)?s?")
Judged = list[tuple[StoredObject, Verdict]]


class Reference(NamedTuple):
    field: str
    kinds: tuple[GroupKind, ...]  # the primary kinds that it may refer to
    namespace: str
    name: str


class SplitReference(msgspec.Struct, frozen=True, rename="camel"):
    object: ObjectName
    assigned: str  # the partition that has the object, or would have it
    field: str
    target: ObjectName
    target_assigned: str | None  # a partition, an unmanaged shard, or None

    @property
    def ends(self) -> tuple[ObjectName, ObjectName]:
        return self.object, self.target

    def __str__(self) -> str:
        return (
            f"{self.object}, in {self.assigned}, names {self.target} in {self.field}, "
            f"which is in {self.target_assigned or 'no shard'}"
        )


def references_in(obj: StoredObject, primary: Collection[GroupKind], other_kinds: Collection[str]) -> list[Reference]:
    """The references in an object's spec. `other_kinds` has the names of the cluster's kinds that are not primary."""
    if b"ef" not in obj.raw or obj.too_deep:
        return []
    found = []
    for path, subject, value in _reference_fields(obj.to_dict().get("spec")):
        if isinstance(value, str):  # a plain string, such as a Git ref, counts only in a field that names a kind
            value = dict(zip(("name", "namespace"), reversed(value.split("/")), strict=False))
            kinds = _named_by(subject, primary, other_kinds) or []
        elif isinstance(kind := value.get("kind"), str) and kind:
            kinds = [each for each in primary if each.kind == kind]
        else:
            named = _named_by(subject, primary, other_kinds)
            kinds = list(primary) if named is None else named
        group = value.get("group") or value.get("apiGroup") or str(value.get("apiVersion") or "").rpartition("/")[0]
        kinds = [each for each in kinds if not group or each.group == group]
        name, namespace = value.get("name"), value.get("namespace") or obj.meta.namespace
        if kinds and name and isinstance(name, str) and isinstance(namespace, str):
            found.append(Reference(path, tuple(kinds), namespace, name))
    return found


def split_references(state: OperatorState, judged: Judged, other_kinds: Collection[str]) -> list[SplitReference]:
    """The references among these objects whose target the referring object's operator cannot see."""
    by_name = {(obj.kind.group_kind, *obj.key): (obj, verdict) for obj, verdict in judged}
    primary = {kind for kind, _, _ in by_name}
    blind = {name for name in state.shards if state.sees_only_its_own(name)}
    found = []
    for obj, verdict in by_name.values():
        if verdict.assigned is None or verdict.assigned.shard not in blind or obj.meta.deletion_timestamp:
            continue
        for reference in references_in(obj, primary, other_kinds):
            keys = ((kind, where, reference.name) for kind in reference.kinds for where in {reference.namespace, ""})
            targets = [by_name[key] for key in sorted(keys) if key in by_name]
            if targets and not any(_together(state, verdict, theirs) for _, theirs in targets):
                target, theirs = targets[0]
                where = str(theirs.assigned) if theirs.assigned else theirs.unmanaged
                names = ObjectName.of(obj), ObjectName.of(target)
                found.append(SplitReference(names[0], str(verdict.assigned), reference.field, names[1], where))
    return found


def newly_split(before: Iterable[SplitReference], after: Iterable[SplitReference]) -> list[SplitReference]:
    already = {split.ends for split in before}
    return [split for split in after if split.ends not in already]


def describe_split(state: OperatorState, split: SplitReference, judged: Judged) -> Problem:
    ends = {name: pair for pair in judged if (name := ObjectName.of(pair[0])) in split.ends}
    (obj, ours), (_, theirs) = ends[split.object], ends[split.target]
    assert ours.assigned
    shard, moving = state.shards[theirs.winner] if theirs.winner else None, ours.root or obj
    if shard is None:
        remedy = f"Give {split.target} to {ours.assigned.shard}. `shardctl explain` says how."
    elif shard.name == ours.assigned.shard:
        remedy = f"Keep both in one namespace and give {shard.name} `hashBy: Namespace`, or give it one partition."
    elif command := label_command(moving, shard, state.shards.values()):
        remedy = f"Put both in one shard. To give {moving} to {shard.name}: {command}"
    else:
        remedy = "Put both in one shard. `shardctl move` says which Shards to edit."
    message = f"{split}. Its operator cannot see that object."
    return Problem(CommandCause.SPLIT_REFERENCE, (ours.assigned.shard,), message, remedy)


def _together(state: OperatorState, one: Verdict, other: Verdict) -> bool:
    """Two partitions of one shard count as together while one process holds both."""
    if one.assigned == other.assigned:
        return True
    holders = {
        lease.holder if each and (lease := state.live_leases.get(each)) else None
        for each in (one.assigned, other.assigned)
    }
    return one.winner == other.winner and len(holders) == 1 and None not in holders


def _named_by(subject: str, primary: Collection[GroupKind], other_kinds: Collection[str]) -> list[GroupKind] | None:
    """The primary kinds that a field's name stands for. It is empty for another kind, and None for no kind at all."""
    names = [name for name in (*(kind.kind for kind in primary), *other_kinds) if subject.endswith(name.lower())]
    if longest := max(names, key=len, default=None):  # clusterIssuerRef is not about an Issuer
        return [kind for kind in primary if kind.kind == longest]
    return [kind for kind in primary if subject and kind.kind.lower().endswith(subject)] or None


def _reference_fields(spec: object) -> Iterator[tuple[str, str, str | dict[str, Any]]]:
    """The path, the subject in lower case, and the value of each field whose name ends in Ref."""
    pending: list[tuple[str, str | None, object]] = [("spec", None, spec)]
    for path, subject, value in pending:  # a breadth-first search: the loop appends to this list
        if subject is not None and isinstance(value, str | dict):
            yield path, subject, value
        if isinstance(value, list):
            pending += [(f"{path}[{index}]", subject, item) for index, item in enumerate(value)]
        elif isinstance(value, dict):
            for key, item in value.items():
                field = _REFERENCE_FIELD.fullmatch(key) if len(key) < 100 else None
                pending.append((f"{path}.{key}", field[1].lower() if field else None, item))
