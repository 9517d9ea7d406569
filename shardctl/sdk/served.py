"""An object that hooks are serving, with all the state of that work. The state ends when the object is closed."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from shardctl.children.children import Applier, Children
from shardctl.children.served_parent import ServedParent
from shardctl.children.watches import ChildWatches
from shardctl.health.problems import Cause
from shardctl.instance.queue import Queue
from shardctl.instance.trigger import Reason, Trigger
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.sdk.declaration import Timer
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.redaction import SecretRedactor

Dependents = dict[Hashable, set["ServedObject"]]  # by what they depend on, for the whole process
_NO_DAEMONS: Mapping[str, asyncio.Task[None]] = MappingProxyType({})


class Job(NamedTuple):
    """What waits in a partition's queue: a run of one of an object's timers, or with no timer a reconcile."""

    served: "ServedObject"
    timer: Timer | None = None


class Progress(Enum):
    UNTOUCHED = auto()
    RECONCILED = auto()  # so the handover hook must run when the object leaves
    FINALIZED = auto()  # the finalize hook has succeeded
    DELETED = auto()  # the last finalizer has been removed, and the watch has yet to show that


class Straggler(NamedTuple):
    """A thread, or a daemon that has been cancelled."""

    ended: asyncio.Future[None]
    name: str
    since: float
    wall: datetime  # `since`, on the wall clock
    daemon: asyncio.Task[None] | None  # the one that started the thread


class Unfinished:
    """An object's threads and daemons. The collections are replaced and never changed, so empty ones are shared."""

    __slots__ = ("_stragglers", "daemons")

    def __init__(self) -> None:
        self.daemons = _NO_DAEMONS  # by name. One that has returned stays, so that it is not started again
        self._stragglers: tuple[Straggler, ...] = ()

    @property
    def blocking(self) -> list[Straggler]:
        """What the object's next hook and its next owner wait for. The threads of a running daemon are not among it."""
        return [each for each in self._stragglers if not each.ended.done() and each.daemon not in self.daemons.values()]

    def add(self, ended: asyncio.Future[None], name: str, daemon: asyncio.Task[None] | None = None) -> None:
        self._stragglers += (Straggler(ended, name, time.monotonic(), datetime.now(UTC), daemon),)
        ended.add_done_callback(self._remove)

    def threads_of(self, daemon: asyncio.Task[None]) -> list[asyncio.Future[None]]:
        return [each.ended for each in self._stragglers if each.daemon is daemon and not each.ended.done()]

    def cancel_daemons(self) -> None:
        for name, task in self.daemons.items():
            if task.cancel():
                self.add(task, f"the daemon {name}")
        self.daemons = _NO_DAEMONS

    async def ended(self) -> None:
        """Wait until nothing is `blocking`."""
        while blocking := self.blocking:
            await asyncio.wait([each.ended for each in blocking])

    def _remove(self, ended: object) -> None:
        self._stragglers = tuple(each for each in self._stragglers if each.ended is not ended)


@dataclass(slots=True, eq=False)
class ServedObject(ServedParent):
    primary: PrimaryKind
    watches: ChildWatches = field(kw_only=True)
    queue: Queue[Job, Trigger] = field(kw_only=True)
    dependents: Dependents = field(kw_only=True)
    closed: bool = False  # the object has left, so nothing more may start
    progress: Progress = Progress.UNTOUCHED
    running: asyncio.Task[None] | None = None  # the task of the job that is under way
    # The jobs that came up while it was busy, by their timers. They run in order, so that a timer and reconcile cannot
    # starve each other. The first is in the queue again, unless a job is running or the object is parked.
    waiting: dict[Timer | None, Trigger] = field(default_factory=dict)
    failures: int = 0  # of its reconciles, in a row
    timers: dict[Timer, int] = field(default_factory=dict)  # those that have been started, and their failures in a row
    unfinished: Unfinished = field(default_factory=Unfinished)
    # For each run of a daemon: its task, and what updates the object that the daemon was given.
    daemon_updates: tuple[tuple[asyncio.Task[None], Callable[[], None]], ...] = ()
    left_writes: tuple[asyncio.Future[Any], ...] = ()  # those that had no response when its last job ended
    dependencies: set[Hashable] | None = None  # as of its last reconcile
    failed_hook: SecretRedactor | None = None  # knows what the hook that has just failed has seen
    accepted: StoredObject | None = None  # the version that was last reconciled, if a model, timer or daemon needs it
    watch_awaited_until: float = 0.0  # a monotonic time, once a response has shown its deletion before the watch
    recording: asyncio.Task[None] | None = None  # writes the deletion's propagation policy on the object

    @property
    def is_accepted(self) -> bool:
        """Whether a timer or a daemon may be given the object as it is now."""
        accepted, primary = self.accepted, self.primary
        return accepted is not None and not (primary.has_rules and primary.edited(accepted, self.obj))

    @property
    def stays(self) -> bool:
        """Whether the object is neither leaving this instance nor about to, as its Lease is lost."""
        return self.owned.phase is Phase.SERVING and self.partition.lease.good

    def children(self, applier: Applier = None) -> Children:
        return Children(self.watches, self, applier)

    def enqueue(self, trigger: Trigger) -> None:
        if self.owned.phase is Phase.SERVING:
            self.queue.add(Job(self), trigger, backlog=trigger.change == Reason.LISTED)

    def depend_on(self, topic: Hashable) -> None:
        if self.owned.phase in (Phase.SERVING, Phase.STOPPING):
            self.dependents.setdefault(topic, set()).add(self)
            self.dependencies = self.dependencies or set()
            self.dependencies.add(topic)

    def clear_dependencies(self) -> None:
        for topic in self.dependencies or ():
            self.dependents[topic].remove(self)
            if not self.dependents[topic]:
                del self.dependents[topic]
        self.dependencies = None

    def report_forbidden(self, source: str, message: str | None) -> None:
        """Report the 403 that the source's last run has met, if any, in words that every team may read."""
        self.partition.report.set(Cause.FORBIDDEN, source, [message] if message else [], self.owned.key)

    def close(self) -> None:
        """Remove the object from the queue, the index of dependents and the health report."""
        self.closed = True
        for timer in (None, *self.primary.resource.timers):
            self.queue.cancel_timer(Job(self, timer))
        self.clear_dependencies()
        self.partition.report.forget(self.owned.key)
