"""A proof that two Shards can never match one object, or else an object that both match.

A scope constrains each label, each field and each label of the namespace by itself, to a finite set of values or to
all but a finite set. So two scopes meet exactly when those sets meet for every one of them. `percent` counts as 100.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from shardctl.model.assign import contend
from shardctl.model.errors import BadInput
from shardctl.model.labels import Requirement, Selector
from shardctl.model.names import check_name
from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces
from shardctl.model.objects import GroupKind
from shardctl.model.shard import Shard

_Variable = tuple[str, str]  # "label", "field" or "namespace label", and its key
_NAME, _NAMESPACE = ("field", "metadata.name"), ("field", "metadata.namespace")
_NAME_LABEL = "kubernetes.io/metadata.name"  # the API server sets it on every namespace, to the name


class OverlapWitness(msgspec.Struct, frozen=True, rename="camel"):
    """An object that could exist. What it does not list is absent."""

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
    witness: OverlapWitness


class _Values(NamedTuple):
    """Just `these`, or all but them. None stands for an absent label."""

    only: bool
    these: frozenset[str | None]

    @classmethod
    def of(cls, only: bool, *these: str | None) -> "_Values":
        return cls(only, frozenset(these))

    def __and__(self, other: "_Values") -> "_Values":
        if self.only:
            return _Values(True, self.these & other.these if other.only else self.these - other.these)
        return other & self if other.only else _Values(False, self.these | other.these)

    def meets(self, other: "_Values") -> bool:
        if self.only:
            return not (self.these.isdisjoint(other.these) if other.only else self.these <= other.these)
        return not other.only or not other.these <= self.these

    def pick(self, absent: str | None) -> str | None:
        """The plainest value: none at all where that will do."""
        if (absent in self.these) == self.only:
            return absent
        if self.only:
            return min(self.these, key=str)
        names = (f"example-{number}" if number else "example" for number in itertools.count())
        return next(name for name in names if name not in self.these)


_Demands = dict[_Variable, _Values]


def overlaps(shards: Iterable[Shard], namespaced: Callable[[GroupKind], bool]) -> Iterator[Overlap]:
    """Each pair of one operator and priority that can match one object, with a witness."""
    peers: dict[tuple[str, int], list[tuple[Shard, dict[GroupKind, _Demands]]]] = defaultdict(list)
    for shard in sorted(shards, key=lambda shard: shard.object_name):
        each = {kind: _demands(shard, kind, namespaced(kind)) for kind in sorted(shard.kinds)}
        peers[shard.operator, shard.priority].append((shard, {kind: it for kind, it in each.items() if it}))
    for group in peers.values():
        for (first, ours), (second, theirs) in itertools.combinations(group, 2):
            for kind, demands in ours.items():
                if kind in theirs and _meet(demands, theirs[kind]) and contend(first, second):
                    both = _combined([*demands.items(), *theirs[kind].items()])
                    yield Overlap(first, second, _witness(kind, both))
                    break


def _meet(ours: _Demands, theirs: _Demands) -> bool:
    for variable, values in ours.items():
        other = theirs.get(variable)
        if other is not None and not values.meets(other):
            return False
    return True


def _demands(shard: Shard, kind: GroupKind, namespaced: bool) -> _Demands | None:
    """What the shard asks of an object of this kind. None if nothing can meet it."""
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
    demands = _combined(parts)
    if namespaced and demands[_NAMESPACE].only:
        demands[_NAMESPACE] = _Values.of(True, *filter(_can_name_a_namespace, demands[_NAMESPACE].these))
    return None if any(values.only and not values.these for values in demands.values()) else demands


def _admitted(requirement: Requirement) -> _Values:
    return _Values.of(requirement.op in ("In", "DoesNotExist"), *requirement.values or (None,))


def _combined(parts: Iterable[tuple[_Variable, _Values]]) -> _Demands:
    demands: _Demands = {}
    for variable, values in parts:
        demands[variable] = demands[variable] & values if variable in demands else values
    return demands


def _can_name_a_namespace(name: str | None) -> bool:
    try:
        return bool(check_name("namespace", name or ""))
    except BadInput:
        return False


def _witness(kind: GroupKind, demands: _Demands) -> OverlapWitness:
    chosen: dict[str, dict[str, str]] = defaultdict(dict)
    for (part, key), values in sorted(demands.items()):
        absent = "" if part == "field" else None
        value = values.pick(absent)
        if value is not None and value != absent:
            chosen[part][key] = value
    fields = chosen["field"]
    name, namespace = fields.pop(_NAME[1]), fields.pop(_NAMESPACE[1], "")
    return OverlapWitness(str(kind), name, namespace, chosen["label"], fields, chosen["namespace label"])
