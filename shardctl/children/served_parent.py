"""What this package needs to know of a primary kind and of a primary object. `shardctl.sdk` extends both classes."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from shardctl.children.kinds import declared_kinds, listed_kinds, with_declared
from shardctl.children.parentage import Parent
from shardctl.children.propagation import Propagation, propagation_of
from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.model.names import MetadataKeys
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject

_ROOM_FOR_ANNOTATIONS, _ROOM_FOR_OBJECT = 250_000, 1_400_000  # bytes, a little below Kubernetes' size limits


class TooEarly(Exception):
    """The object cannot be reconciled yet, and must be tried again within `seconds`. This is not a failure."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


@dataclass(frozen=True, eq=False)
class ParentKind:
    kind: Kind
    keys: MetadataKeys
    owns: dict[Kind, Query]
    owns_any: bool
    watch_if: Callable[[str, str, bool], bool] | None
    sdk_ownership: bool
    has_finalize_hook: bool
    previous_finalizers: tuple[str, ...]

    @property
    def watched_from_the_start(self) -> dict[Kind, Query]:
        return {} if self.owns_any else self.owns

    @cached_property
    def kinds_annotation(self) -> str:
        return with_declared("", self.watched_from_the_start)

    def missing_annotations(self, obj: StoredObject) -> dict[str, str]:
        """The annotation to add so that the object lists the kinds under `owns`, or {}.

        With that list, a version of the operator that lacks one of the kinds can still find the children.
        """
        stored = obj.meta.annotations.get(self.keys.kinds, "")
        if not self.kinds_annotation or stored == self.kinds_annotation:
            return {}
        wanted = with_declared(stored, self.watched_from_the_start)
        others = sum(len(key.encode()) + len(value.encode()) for key, value in obj.meta.annotations.items())
        has_room = others + len(wanted) < _ROOM_FOR_ANNOTATIONS and len(obj.raw) < _ROOM_FOR_OBJECT
        return {self.keys.kinds: wanted} if wanted != stored and has_room else {}

    def our_finalizers(self, obj: StoredObject) -> list[str]:
        ours = (self.keys.finalizer, *self.previous_finalizers)
        return [name for name in obj.meta.finalizers if name in ours]

    def wanted_finalizers(self, obj: StoredObject, *, needed: bool = False) -> list[str] | None:
        """The finalizers that the object should have, or None if they need no change or it is being deleted."""
        ours = self.our_finalizers(obj)
        needed = needed or bool(ours) or self.has_finalize_hook
        # A cluster-scoped child cannot have an ownerReference to a namespaced parent, so the finalizer must delete it.
        needed = needed or (self.kind.namespaced and not all(kind.namespaced for kind in self.watched_from_the_start))
        if not needed or obj.meta.deletion_timestamp or ours == [self.keys.finalizer]:
            return None
        return [name for name in obj.meta.finalizers if name not in ours] + [self.keys.finalizer]


@dataclass(slots=True, eq=False)
class ServedParent(ABC):
    """The state of one parent's children, kept from when this instance starts serving the parent until it stops."""

    owned: OwnedObject
    primary: ParentKind
    partition: HeldPartition
    parent_label: str  # the value of the parent label on its children
    child_caches: dict[Kind, Cache]  # shared by all parents of a kind, so replace the dict and never modify it
    children_known: bool = True  # false while a write to a child may have been persisted without the cache showing it
    strays: tuple[str, ...] = ()  # uids of children that left the watch, perhaps because their labels were removed
    unseen_writes: int = 0  # how many of the parent's writes had got no response, when that was last checked
    conflicting_uid: str = ""  # someone else's object that has the name which a hook wants for a child
    warned: tuple[int, ...] = ()  # hashes of the warnings already given, so that none is repeated
    seen_propagation: Propagation | None = None  # None until the watch shows that the parent is being deleted
    # The children that `reconcile` applies. Tracked only if a timer or a daemon might apply them too.
    reconciled: frozenset[tuple[GroupKind, Key]] = frozenset()
    versions_renewed: bool = False  # `renew_versions` has finished for the parent and all its children
    lists_kinds: bool = False  # the parent has had the kinds annotation, so it is restored if removed
    # The kinds annotation, and whether the hook had called `prune`, when `prune_former_kinds` last succeeded.
    former_kinds_done: tuple[str, bool] | None = None
    orphaning: tuple[asyncio.Lock, asyncio.Task[None]] | None = None  # set until `Orphaner` has finished

    @abstractmethod
    def enqueue(self, trigger: Trigger) -> None:
        """Queue the object for a reconcile."""

    @property
    def obj(self) -> StoredObject:
        return self.owned.obj

    @property
    def propagation(self) -> Propagation | None:
        return propagation_of(self.obj, self.primary.keys, self.seen_propagation)

    @property
    def as_parent(self) -> Parent:
        primary, partition = self.primary, str(self.partition.me)
        return Parent(self.obj, primary.keys, self.parent_label, partition, self.propagation, primary.sdk_ownership)

    @property
    def kinds_annotation(self) -> str:
        return self.obj.meta.annotations.get(self.primary.keys.kinds, "")

    @property
    def former_kinds(self) -> set[GroupKind]:
        """The kinds in the parent's kinds annotation that this version of the operator does not have under `owns`."""
        if self.primary.owns_any or self.kinds_annotation in ("", self.primary.kinds_annotation):
            return set()
        listed = {GroupKind.of(*entry) for entry in listed_kinds(self.kinds_annotation)}
        return listed - {kind.group_kind for kind in self.child_caches}

    @property
    def undeclared_kinds(self) -> set[GroupKind]:
        """The former kinds that were found under `owns_any` and not declared in `owns`. Their children are kept."""
        return self.former_kinds - declared_kinds(self.kinds_annotation)

    def failed(self, source: str, error: str) -> None:
        """Report a failure. `error` goes into an Event, so it must not contain the value of any Secret."""
        self.partition.report.failed(self.owned.key, self.obj, source, error)

    def recovered(self, source: str) -> None:
        self.partition.report.recovered(self.owned.key, source)
