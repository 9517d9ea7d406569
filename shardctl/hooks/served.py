"""What the hooks' side remembers of each object that it serves, and which objects depend on what."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from shardctl.children.kinds import declared_kinds, noted_kinds
from shardctl.children.parentage import Parent
from shardctl.children.propagation import Propagation, propagation_of
from shardctl.hooks.redaction import SecretRedactor
from shardctl.hooks.unfinished import Unfinished
from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject
from shardctl.model.phases import Phase
from shardctl.sdk.primary import PrimaryKind


class TooEarly(Exception):
    """The object's turn must come again, in so many seconds at the latest. Nothing has failed."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Progress(Enum):
    UNTOUCHED = auto()
    RECONCILED = auto()  # so the handover hook is owed
    FINALIZED = auto()  # the finalize hook has succeeded
    DELETED = auto()  # the last finalizer is off, and the watch has yet to show it


@dataclass(slots=True, eq=False)
class ServedObject:
    """It lasts from when an object begins to be served until its work is stopped."""

    owned: OwnedObject
    primary: PrimaryKind
    parent: str  # the stamp that its children carry
    partition: str
    children: dict[Kind, Cache]  # shared by all the objects of a kind, and so replaced, never changed
    enqueue: Callable[["ServedObject", Trigger], None]
    progress: Progress = Progress.UNTOUCHED
    turn: asyncio.Task[None] | None = None  # the one that is running
    children_known: bool = True  # false while a write to a child may have landed unseen
    strays: tuple[str, ...] = ()  # uids of children that have left the watch, perhaps by losing their stamps
    witness: SecretRedactor | None = None  # of the hook that has just failed
    unseen_writes: int = 0  # as of its last good turn
    awaited: str = ""  # the uid of the object that it was last refused as not its own
    warned: tuple[int, ...] = ()  # hashes of the warnings about its children that have been given
    seen_propagation: Propagation | None = None  # None until its watch shows that it is being deleted
    watch_awaited_until: float = 0.0  # a monotonic time, once an answer has shown that before the watch
    recording: asyncio.Task[None] | None = None  # of that policy on the object
    accepted: StoredObject | None = None  # the version that was last reconciled, if a model, timer or daemon needs it
    left_writes: tuple[asyncio.Future[Any], ...] = ()  # those that were unanswered as its last turn ended
    # What `reconcile` applies here, if there is a timer or a daemon that might apply it too.
    reconciled: frozenset[tuple[GroupKind, Key]] = frozenset()
    versions_renewed: bool = False  # neither it nor its children name an API version that they should not
    kinds_noted: bool = False  # it has been seen to list the kinds of its children
    cleared: tuple[str, bool] | None = None  # that list, and whether the hook pruned, when former kinds were seen to
    unfinished: Unfinished = field(default_factory=Unfinished)

    @property
    def obj(self) -> StoredObject:
        return self.owned.obj

    @property
    def is_accepted(self) -> bool:
        """Whether a timer or a daemon may be given the object as it is now."""
        accepted, primary = self.accepted, self.primary
        return accepted is not None and not (primary.has_rules and primary.edited(accepted, self.obj))

    @property
    def propagation(self) -> Propagation | None:
        return propagation_of(self.obj, self.primary.marks, self.seen_propagation)

    @property
    def as_parent(self) -> Parent:
        sdk_ownership = self.primary.resource.sdk_ownership
        return Parent(self.obj, self.primary.marks, self.parent, self.partition, self.propagation, sdk_ownership)

    @property
    def kinds_note(self) -> str:
        return self.obj.meta.annotations.get(self.primary.marks.kinds, "")

    @property
    def former_kinds(self) -> set[GroupKind]:
        """The kinds of children that it lists, and that this version of the operator does not have under `owns`."""
        if self.primary.resource.owns_any or self.kinds_note in ("", self.primary.kinds_note):
            return set()
        noted = {GroupKind.of(*entry) for entry in noted_kinds(self.kinds_note)}
        return noted - {kind.group_kind for kind in self.children}

    @property
    def undeclared_kinds(self) -> set[GroupKind]:
        """The former kinds that were found under `owns_any`. No hook has had a say in them, so their children stay."""
        return self.former_kinds - declared_kinds(self.kinds_note)

    def wake(self, trigger: Trigger) -> None:
        self.enqueue(self, trigger)


class Dependents:
    """Which objects depend on what, as of their last reconcile."""

    def __init__(self) -> None:
        self._by_topic: dict[Hashable, set[ServedObject]] = {}
        self._topics: dict[ServedObject, set[Hashable]] = {}

    def add(self, served: ServedObject, topic: Hashable) -> None:
        if served.owned.phase in (Phase.SERVING, Phase.STOPPING):
            self._by_topic.setdefault(topic, set()).add(served)
            self._topics.setdefault(served, set()).add(topic)

    def forget(self, served: ServedObject) -> None:
        for topic in self._topics.pop(served, ()):
            self._by_topic[topic].remove(served)
            if not self._by_topic[topic]:
                del self._by_topic[topic]

    def on(self, topic: Hashable) -> set[ServedObject]:
        return self._by_topic.get(topic, set())
