"""What an instance remembers of each object that it owns, and what wakes one."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from shardctl.cache.cache import Cache
from shardctl.model.objects import Key, Kind, StoredObject, path_of
from shardctl.runtime.primary import Primary

Ref = tuple[Primary, Key]  # an object's slot in the queue


class Trigger(NamedTuple):
    """Which object changed, and how."""

    kind: str
    namespace: str | None
    name: str
    change: str

    @classmethod
    def of(cls, obj: StoredObject, change: str) -> "Trigger":
        return cls(obj.kind.name, obj.meta.namespace or None, obj.meta.name, change)

    def __str__(self) -> str:
        return f"{self.kind} {path_of((self.namespace or '', self.name))} {self.change}"


@dataclass(slots=True, eq=False)
class Held:
    """It lasts from when the held watch shows an object until that watch drops it."""

    ref: Ref
    obj: StoredObject  # as the watch last showed it
    parent: str  # the stamp that its children carry
    since: float
    enqueue: Callable[[Ref, Trigger], None]
    children: dict[Kind, Cache]  # shared by all the objects of a kind, and so replaced, never changed
    unmarked: bool = False  # it had an earlier owner, who left no marker
    reconciled: bool = False  # so the handover hook is owed
    children_known: bool = True  # false while a write to a child may have landed unseen
    strays: tuple[str, ...] = ()  # uids of children that have left the watch, perhaps by losing their stamps
    running: asyncio.Timeout | None = None  # of the hook, to cancel it by
    leaving_since: float | None = None  # set once the handover is to be sent
    in_doubt: bool = False  # a handover may yet land
    finalized: bool = False  # the finalize hook has succeeded
    finished: bool = False  # released or gone, so there is only the watch to wait for
    lost: bool = False  # the watch has dropped it

    def wake(self, trigger: Trigger) -> None:
        self.enqueue(self.ref, trigger)

    def cancel(self) -> None:
        if self.running and not self.running.expired():
            self.running.reschedule(0)


class Dependents:
    """Which objects depend on what, as of their last reconcile."""

    def __init__(self) -> None:
        self._by_topic: dict[Hashable, set[Held]] = {}
        self._topics: dict[Held, set[Hashable]] = {}

    def add(self, held: Held, topic: Hashable) -> None:
        if not held.lost:
            self._by_topic.setdefault(topic, set()).add(held)
            self._topics.setdefault(held, set()).add(topic)

    def forget(self, held: Held) -> None:
        for topic in self._topics.pop(held, ()):
            self._by_topic[topic].remove(held)
            if not self._by_topic[topic]:
                del self._by_topic[topic]

    def on(self, topic: Hashable) -> set[Held]:
        return self._by_topic.get(topic, set())
