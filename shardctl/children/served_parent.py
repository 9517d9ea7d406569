"""A primary kind and a primary object, as far as their children are concerned. The SDK extends both."""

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

_ROOM_FOR_ANNOTATIONS, _ROOM_FOR_OBJECT = 250_000, 1_400_000  # bytes, a little short of Kubernetes' limits


class TooEarly(Exception):
    """The object must be reconciled again, in so many seconds at the latest. Nothing has failed."""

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
        """What makes the object list the kinds under `owns`, for a version of the operator that lacks one of them."""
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
        """What a living object's finalizers should be changed to, if anything."""
        ours = self.our_finalizers(obj)
        needed = needed or bool(ours) or self.has_finalize_hook
        # Garbage collection does not work from a namespaced parent to a cluster-scoped child.
        needed = needed or (self.kind.namespaced and not all(kind.namespaced for kind in self.watched_from_the_start))
        if not needed or obj.meta.deletion_timestamp or ours == [self.keys.finalizer]:
            return None
        return [name for name in obj.meta.finalizers if name not in ours] + [self.keys.finalizer]


@dataclass(slots=True, eq=False)
class ServedParent(ABC):
    """It lasts from when an object begins to be served until its work is stopped."""

    owned: OwnedObject
    primary: ParentKind
    partition: HeldPartition
    parent_label: str  # the value of the parent label on its children
    child_caches: dict[Kind, Cache]  # shared by all the objects of a kind, and so replaced, never changed
    children_known: bool = True  # false while a write to a child may have been persisted without our seeing it
    strays: tuple[str, ...] = ()  # uids of children that have left the watch, perhaps by losing their tracking labels
    unseen_writes: int = 0  # the count of its writes with no response, as of its last successful reconcile
    awaited: str = ""  # the uid of someone else's object that has the name of a child which it wants
    warned: tuple[int, ...] = ()  # hashes of the warnings about its children that have been given
    seen_propagation: Propagation | None = None  # None until its watch shows that it is being deleted
    # The children that `reconcile` applies, if there is a timer or a daemon that might apply them too.
    reconciled: frozenset[tuple[GroupKind, Key]] = frozenset()
    versions_renewed: bool = False  # neither it nor its children name an API version that they should not
    lists_kinds: bool = False  # it has been seen to list the kinds of its children
    # That list, and whether the hook had pruned, when the children of former kinds were last dealt with.
    cleared: tuple[str, bool] | None = None
    orphaning: tuple[asyncio.Lock, asyncio.Task[None]] | None = None  # until `Orphaner` is done with its children

    @abstractmethod
    def enqueue(self, trigger: Trigger) -> None:
        """Have the object reconciled."""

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
        """The kinds of children that it lists, and that this version of the operator does not have under `owns`."""
        if self.primary.owns_any or self.kinds_annotation in ("", self.primary.kinds_annotation):
            return set()
        listed = {GroupKind.of(*entry) for entry in listed_kinds(self.kinds_annotation)}
        return listed - {kind.group_kind for kind in self.child_caches}

    @property
    def undeclared_kinds(self) -> set[GroupKind]:
        """The former kinds that were found under `owns_any`. No hook has declared them, so their children stay."""
        return self.former_kinds - declared_kinds(self.kinds_annotation)

    def failed(self, source: str, error: str) -> None:
        """`error` goes into the object's Event, so it must contain no Secret's value."""
        self.partition.report.failed(self.owned.key, self.obj, source, error)

    def recovered(self, source: str) -> None:
        self.partition.report.recovered(self.owned.key, source)
