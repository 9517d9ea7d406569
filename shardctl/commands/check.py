"""`shardctl check -f`: prove that two Shards can never match one object, or else find an object that both match.

A scope constrains each label, each field and each namespace label independently, either to a finite set of values or
to all values but a finite set. So two scopes overlap exactly when these sets intersect for every label and field.
`percent` is treated as 100.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from shardctl.commands.manifests import Manifests
from shardctl.model.assign import contend
from shardctl.model.errors import BadInput
from shardctl.model.labels import Requirement, Selector
from shardctl.model.names import check_name
from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces
from shardctl.model.objects import GroupKind
from shardctl.model.shard import Shard
from shardctl.model.suggestions import did_you_mean

MAX_OVERLAPS = 100

_Variable = tuple[str, str]  # "label", "field" or "namespace label", and its key
_NAME, _NAMESPACE = ("field", "metadata.name"), ("field", "metadata.namespace")
_NAME_LABEL = "kubernetes.io/metadata.name"  # the API server sets it on every namespace, to the name


class ExampleObject(msgspec.Struct, frozen=True, rename="camel"):
    """An object that could exist. It has no labels or fields other than these."""

    kind: str  # with its group
    name: str
    namespace: str  # "" if it is cluster-scoped
    labels: dict[str, str]
    fields: dict[str, str]
    namespace_labels: dict[str, str]


@dataclass(frozen=True, slots=True)
class Overlap:
    first: Shard
    second: Shard
    example: ExampleObject


class _Values(NamedTuple):
    """A set of values: only `these`, or all values except `these`. None stands for an absent label."""

    only: bool
    these: frozenset[str | None]

    @classmethod
    def of(cls, only: bool, *these: str | None) -> "_Values":
        return cls(only, frozenset(these))

    def __and__(self, other: "_Values") -> "_Values":
        if self.only:
            return _Values(True, self.these & other.these if other.only else self.these - other.these)
        return other & self if other.only else _Values(False, self.these | other.these)

    def intersects(self, other: "_Values") -> bool:
        if self.only:
            return not (self.these.isdisjoint(other.these) if other.only else self.these <= other.these)
        return not other.only or not other.these <= self.these

    def pick(self, absent: str | None) -> str | None:
        """The simplest value in the set, which is `absent` if that is allowed."""
        if (absent in self.these) == self.only:
            return absent
        if self.only:
            return min(self.these, key=str)
        names = (f"example-{number}" if number else "example" for number in itertools.count())
        return next(name for name in names if name not in self.these)


_Constraints = dict[_Variable, _Values]


class Pair(msgspec.Struct):
    shards: list[str]
    places: list[str]  # the file and document of each Shard
    priority: int
    example: ExampleObject = msgspec.field(name="witness")


class Proof(msgspec.Struct):
    shards: int
    overlaps: list[Pair]
    truncated: bool


def prove(manifests: Manifests, cluster_scoped: Iterable[str]) -> Proof:
    """A kind counts as namespaced unless it is in `cluster_scoped`, or its CRD is among the manifests and is not."""
    namespaced = dict(manifests.namespaced)
    kinds = {kind for shard in manifests.shards.values() for kind in shard.kinds}
    for typed in cluster_scoped:
        meant = [kind for kind in kinds if typed.strip().lower() in (kind.kind.lower(), str(kind).lower())]
        if not meant:
            remedy = did_you_mean(typed, (kind.kind for kind in kinds)) or " Write it as spec.kinds does."
            raise BadInput(f"No Shard lists the kind {typed!r:.100}.{remedy}")
        namespaced |= dict.fromkeys(meant, False)

    def pair(found: Overlap) -> Pair:
        names = [found.first.object_name, found.second.object_name]
        return Pair(names, [manifests.places[name] for name in names], found.first.priority, found.example)

    found = overlaps(manifests.shards.values(), lambda kind: namespaced.get(kind, True))
    pairs = [pair(each) for each in itertools.islice(found, MAX_OVERLAPS + 1)]
    return Proof(len(manifests.shards), pairs[:MAX_OVERLAPS], len(pairs) > MAX_OVERLAPS)


def overlaps(shards: Iterable[Shard], namespaced: Callable[[GroupKind], bool]) -> Iterator[Overlap]:
    """Each pair of one operator and priority that can match one object, with an example of such an object."""
    peers: dict[tuple[str, int], list[tuple[Shard, dict[GroupKind, _Constraints]]]] = defaultdict(list)
    for shard in sorted(shards, key=lambda shard: shard.object_name):
        each = {kind: _constraints(shard, kind, namespaced(kind)) for kind in sorted(shard.kinds)}
        peers[shard.operator, shard.priority].append((shard, {kind: found for kind, found in each.items() if found}))
    for group in peers.values():
        for (first, ours), (second, theirs) in itertools.combinations(group, 2):
            for kind, constraints in ours.items():
                if kind in theirs and _compatible(constraints, theirs[kind]) and contend(first, second):
                    both = _combined([*constraints.items(), *theirs[kind].items()])
                    yield Overlap(first, second, _example(kind, both))
                    break


def _compatible(ours: _Constraints, theirs: _Constraints) -> bool:
    for variable, values in ours.items():
        other = theirs.get(variable)
        if other is not None and not values.intersects(other):
            return False
    return True


def _constraints(shard: Shard, kind: GroupKind, namespaced: bool) -> _Constraints | None:
    """The values that the shard allows for an object of this kind. None if no object can match."""
    selector, namespaces = shard.selectors[kind], shard.scope.namespaces
    parts = [(("label", each.key), _admitted(each)) for each in selector.requirements]
    parts += [(("field", term.path), _Values.of(term.equal, term.value)) for term in shard.scope.fields.terms]
    parts += [(_NAME, _Values.of(False, "")), (_NAMESPACE, _Values.of(not namespaced, ""))]
    if not namespaced:
        if namespaces != EVERYWHERE and not selector:
            return None
    elif isinstance(namespaces, SomeNamespaces):
        parts.append((_NAMESPACE, _Values.of(True, *namespaces.names)))
    elif isinstance(namespaces, Selector):
        for each in namespaces.requirements:
            parts.append((_NAMESPACE if each.key == _NAME_LABEL else ("namespace label", each.key), _admitted(each)))
    constraints = _combined(parts)
    if namespaced and constraints[_NAMESPACE].only:
        constraints[_NAMESPACE] = _Values.of(True, *filter(_can_name_a_namespace, constraints[_NAMESPACE].these))
    return None if any(values.only and not values.these for values in constraints.values()) else constraints


def _admitted(requirement: Requirement) -> _Values:
    return _Values.of(requirement.op in ("In", "DoesNotExist"), *requirement.values or (None,))


def _combined(parts: Iterable[tuple[_Variable, _Values]]) -> _Constraints:
    constraints: _Constraints = {}
    for variable, values in parts:
        constraints[variable] = constraints[variable] & values if variable in constraints else values
    return constraints


def _can_name_a_namespace(name: str | None) -> bool:
    try:
        return bool(check_name("namespace", name or ""))
    except BadInput:
        return False


def _example(kind: GroupKind, constraints: _Constraints) -> ExampleObject:
    chosen: dict[str, dict[str, str]] = defaultdict(dict)
    for (part, key), values in sorted(constraints.items()):
        absent = "" if part == "field" else None
        value = values.pick(absent)
        if value is not None and value != absent:
            chosen[part][key] = value
    fields = chosen["field"]
    name, namespace = fields.pop(_NAME[1]), fields.pop(_NAMESPACE[1], "")
    return ExampleObject(str(kind), name, namespace, chosen["label"], fields, chosen["namespace label"])
