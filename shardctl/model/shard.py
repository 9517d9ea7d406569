"""The Shard, its scope and its partitions, and their form in a manifest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import inspect

from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import LabelSelector, Selector
from shardctl.model.names import MAX_PARTITIONS, MAX_SHARD_NAME, check_name, keys_of
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import GroupKind, Json, Kind, StoredObject

SHARD = Kind("shardctl.io/v1alpha1", "Shard", "shards", namespaced=False, has_status=True)
# Sorts after every timestamp: a Shard that is not in the cluster yet will be the youngest.
NOT_CREATED = "~"
_DRAIN_SECONDS = 30
_type_info = cache(inspect.type_info)
# Replaces a selector that has only unknown fields. Read as empty, that selector would match every object.
_MATCHES_NOTHING: Json = {"matchExpressions": [{"key": "shardctl.io/unknown-selector", "operator": "Exists"}]}


class Partition(NamedTuple):
    shard: str
    number: int

    @classmethod
    def parse(cls, claim: str) -> "Partition | None":
        """The partition that a claim names, or None if the claim is not of the form `<shard>.<number>`."""
        found = re.fullmatch(r"([a-z0-9](?:[-a-z0-9]*[a-z0-9])?)\.(0|[1-9][0-9]*)", claim)
        return cls(found[1], int(found[2])) if found else None

    def __str__(self) -> str:
        return f"{self.shard}.{self.number}"


class HashBy(StrEnum):
    """The key that is hashed for `partitions` and `percent`."""

    NAME = "Name"  # the namespace and name, so each object is placed separately
    NAMESPACE = "Namespace"


@dataclass(frozen=True, slots=True)
class Scope:
    """What a shard asks for. Every part must match, so the empty scope is a catch-all."""

    selector: Selector = field(default_factory=Selector)
    fields: FieldSelector = field(default_factory=FieldSelector)
    namespaces: Namespaces | Selector = EVERYWHERE

    def __str__(self) -> str:
        parts = [str(part) for part in (self.selector, self.fields) if part]
        if isinstance(self.namespaces, Selector):
            parts.append(f"namespaces with {self.namespaces}")
        elif self.namespaces != EVERYWHERE:
            parts.append(f"in {self.namespaces}")
        return "; ".join(parts) or "everything"


@dataclass(frozen=True)
class Shard:
    operator: str
    name: str
    kinds: Mapping[GroupKind, Selector]  # each with its own selector, which may be empty
    scope: Scope = field(default_factory=Scope)
    percent: int = 100
    priority: int = 0
    partitions: int = 1
    drain_seconds: int | None = None  # set for an external shard
    created: str = NOT_CREATED
    resolved: SomeNamespaces = NOWHERE  # the namespaces that the coordinator found for a namespace selector
    hash_by: HashBy = HashBy.NAME
    unmanaged: bool = False  # the objects that it wins get no claim
    unknown: tuple[str, ...] = field(default=(), compare=False)  # the paths of the stored fields that were ignored
    # For each kind, the scope's selector combined with the kind's own.
    selectors: Mapping[GroupKind, Selector] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        check_name("operator", self.operator)
        check_name("shard", self.name, MAX_SHARD_NAME)
        selectors = {kind: self.scope.selector & own for kind, own in self.kinds.items()}
        claim = keys_of(self.operator).claim
        if any(each.key == claim for selector in selectors.values() for each in selector.requirements):
            raise BadInput(f"A shard cannot select on {claim}, which shardctl writes. Select on a label of your own.")
        object.__setattr__(self, "selectors", selectors)

    @property
    def object_name(self) -> str:
        return f"{self.operator}.{self.name}"

    @property
    def namespaces(self) -> Namespaces:
        return self.resolved if isinstance(self.scope.namespaces, Selector) else self.scope.namespaces

    @property
    def all_partitions(self) -> list[Partition]:
        return [] if self.unmanaged else [Partition(self.name, number) for number in range(self.partitions)]

    @property
    def summary(self) -> str:
        """The scope in a few words, with the kinds' own selectors and the sample."""
        parts = [str(self.scope)] if self.scope != Scope() else []
        parts += [f"{kind.kind} {own}" for kind, own in self.kinds.items() if own]
        text = "; ".join(parts) or "everything"
        if self.percent == 100:
            return text
        return f"{self.percent}% of {text}" + (", by namespace" if self.hash_by is HashBy.NAMESPACE else "")

    @classmethod
    def from_manifest(cls, manifest: Json, *, strict: bool = True) -> "Shard":
        """Read a Shard. Use `strict=False` for one from a cluster, to ignore fields that a later version added."""
        unknown: list[str] = []
        if not strict:
            known, unknown = _split_unknown(manifest | {"metadata": None})
            manifest = known | {"metadata": manifest.get("metadata")}
        try:
            return _from_document(msgspec.convert(manifest, _Document), tuple(unknown))
        except msgspec.ValidationError as error:
            raise BadInput(f"{error}.") from None

    def to_manifest(self) -> Json:
        kinds = [
            {"group": kind.group, "kind": kind.kind, **({"selector": own.to_manifest()} if own else {})}
            for kind, own in self.kinds.items()
        ]
        spec: Json = {"operator": self.operator, "kinds": kinds}
        if self.scope.selector:
            spec["selector"] = self.scope.selector.to_manifest()
        if self.scope.fields:
            spec["fieldSelector"] = str(self.scope.fields)
        if isinstance(self.scope.namespaces, Selector):
            spec["namespaceSelector"] = self.scope.namespaces.to_manifest()
        elif isinstance(self.scope.namespaces, SomeNamespaces):
            spec["namespaces"] = sorted(self.scope.namespaces.names)
        spec |= {"percent": self.percent, "priority": self.priority, "partitions": self.partitions}
        if self.hash_by is not HashBy.NAME:
            spec["hashBy"] = self.hash_by.value
        if self.unmanaged:
            spec["unmanaged"] = True
        if self.drain_seconds is not None:
            spec["external"] = {"drainSeconds": self.drain_seconds}
        metadata = {"name": self.object_name}
        return {"apiVersion": SHARD.api_version, "kind": SHARD.name, "metadata": metadata, "spec": spec}


def drain_seconds(obj: StoredObject, operator: str) -> int:
    """How long an object that is draining from an external shard must wait."""
    text = obj.meta.annotations.get(keys_of(operator).drain_seconds, "")
    return int(text) if text.isdecimal() and len(text) < 6 else _DRAIN_SECONDS


class _KindEntry(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    group: str = ""
    selector: LabelSelector | None = None


class _External(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    drain_seconds: Annotated[int, msgspec.Meta(ge=0, le=86_400)] = _DRAIN_SECONDS


class _Spec(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    operator: str
    kinds: Annotated[list[_KindEntry], msgspec.Meta(min_length=1, max_length=32)]
    selector: LabelSelector | None = None
    field_selector: str | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    percent: Annotated[int, msgspec.Meta(ge=0, le=100)] = 100
    priority: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] = 0
    partitions: Annotated[int, msgspec.Meta(ge=1, le=MAX_PARTITIONS)] = 1
    hash_by: HashBy = HashBy.NAME
    external: _External | None = None
    unmanaged: bool = False


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    creation_timestamp: str | None = None


class _Condition(msgspec.Struct, rename="camel"):
    type: Any = None
    status: Any = None
    reason: Any = None
    message: Any = None
    observed_generation: Any = None
    last_transition_time: Any = None


class _Status(msgspec.Struct, rename="camel"):
    """Only `namespaces` is read. The other fields are declared so that they are not reported as unknown."""

    namespaces: list[str] = []
    observed_generation: Any = None
    scope: Any = None
    instances: Any = None
    objects: Any = None
    conditions: list[_Condition] = []


class _Document(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    spec: _Spec
    status: _Status | None = None
    api_version: str = ""
    kind: str = ""


def _from_document(document: _Document, unknown: tuple[str, ...]) -> Shard:
    spec = document.spec
    operator, _, name = document.metadata.name.partition(".")
    if operator != spec.operator or not name:
        raise BadInput(f"A Shard is named <operator>.<shard>. Name this one '{spec.operator}.{name or operator}'.")
    kinds = {GroupKind(each.group, each.kind): _selector("kinds[].selector", each.selector) for each in spec.kinds}
    for group, kind in kinds:
        if not re.fullmatch(r"[-a-z0-9.]{0,253}", group) or not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]{0,62}", kind):
            raise BadInput(
                f"spec.kinds has the group {group!r:.100} and the kind {kind!r:.100}. "
                "Give the group with no version, and the kind alone: {group: apps, kind: Deployment}."
            )
    if len(kinds) != len(spec.kinds):
        raise BadInput("spec.kinds lists a kind twice. Keep one entry for each kind.")
    if spec.unmanaged and spec.external:
        raise BadInput("spec has both unmanaged and external. Keep external if the coordinator is to claim for it.")
    fields = FieldSelector.parse(spec.field_selector or "")
    if spec.field_selector is not None and not fields:
        raise _empty("fieldSelector")
    return Shard(
        operator,
        name,
        kinds,
        Scope(_selector("selector", spec.selector), fields, _namespaces(spec)),
        spec.percent,
        spec.priority,
        spec.partitions,
        spec.external.drain_seconds if spec.external else None,
        document.metadata.creation_timestamp or NOT_CREATED,
        SomeNamespaces.of(*document.status.namespaces) if document.status else NOWHERE,
        spec.hash_by,
        spec.unmanaged,
        unknown,
    )


def _namespaces(spec: _Spec) -> Namespaces | Selector:
    if spec.namespaces is None:
        return _selector("namespaceSelector", spec.namespace_selector) or EVERYWHERE
    if spec.namespace_selector is not None:
        raise BadInput("spec has both namespaces and namespaceSelector. Keep one.")
    if not spec.namespaces:
        raise _empty("namespaces")
    return SomeNamespaces.of(*spec.namespaces)


def _selector(where: str, given: LabelSelector | None) -> Selector:
    selector = Selector.from_manifest(given)
    if given is not None and not selector:
        raise _empty(where)
    return selector


def _empty(where: str) -> BadInput:
    return BadInput(f"spec.{where} is empty. Fill it in, or leave it out if you mean to match everything.")


def _split_unknown(manifest: Json) -> tuple[Json, list[str]]:
    """The manifest with only the fields that this version knows, and the paths of the fields that were left out."""
    unknown: list[str] = []

    def known(node: Any, shape: inspect.Type, path: str) -> Any:
        match shape, node:
            case inspect.UnionType(types=(inner, _)), _:  # every union here is `X | None`
                return known(node, inner, path)
            case inspect.ListType(item_type=inner), list():
                return [known(item, inner, f"{path}[{index}]") for index, item in enumerate(node)]
            case inspect.StructType(cls=cls, fields=fields), dict():
                types = {each.encode_name: each.type for each in fields}
                unknown.extend(f"{path}.{key}"[1:] for key in node if key not in types)
                kept = {key: known(item, types[key], f"{path}.{key}") for key, item in node.items() if key in types}
                emptied = len(kept) < len(node) and not any(kept.values())
                return _MATCHES_NOTHING if emptied and cls is LabelSelector else kept
        return node

    return known(manifest, _type_info(_Document), ""), unknown
