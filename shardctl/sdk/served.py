"""The state of one primary object for as long as this instance runs hooks for it."""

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

# For each thing that hooks have read, the objects to enqueue when it changes.
Dependents = dict[Hashable, set["ServedObject"]]
_NO_DAEMONS: Mapping[str, asyncio.Task[None]] = MappingProxyType({})


class Job(NamedTuple):
    """An entry in a partition's queue: a run of one of an object's timers, or a reconcile if `timer` is None."""

    served: "ServedObject"
    timer: Timer | None = None


class Progress(Enum):
    UNTOUCHED = auto()
    RECONCILED = auto()  # a reconcile has started, so the handover hook must run when the object leaves
    FINALIZED = auto()  # the finalize hook has succeeded
    DELETED = auto()  # the last finalizer has been removed, and the watch has yet to show that


class _Work(NamedTuple):
    """A thread or a cancelled daemon that has not ended yet."""

    ended: asyncio.Future[None]
    name: str
    since: float
    wall: datetime  # `since`, on the wall clock
    daemon: asyncio.Task[None] | None  # the daemon that started the thread, if any


class Unfinished:
    """An object's threads and daemons.

    The collections are replaced and never modified, so that all idle objects can share the same empty ones.
    """

    __slots__ = ("_work", "daemons")

    def __init__(self) -> None:
        self.daemons = _NO_DAEMONS  # by name. A daemon that has returned stays here, so that it is not restarted
        self._work: tuple[_Work, ...] = ()

    @property
    def blocking(self) -> list[_Work]:
        """The work that the object's next hook and next owner wait for. It excludes the threads of running daemons."""
        return [each for each in self._work if not each.ended.done() and each.daemon not in self.daemons.values()]

    def add(self, ended: asyncio.Future[None], name: str, daemon: asyncio.Task[None] | None = None) -> None:
        self._work += (_Work(ended, name, time.monotonic(), datetime.now(UTC), daemon),)
        ended.add_done_callback(self._remove)

    def threads_of(self, daemon: asyncio.Task[None]) -> list[asyncio.Future[None]]:
        return [each.ended for each in self._work if each.daemon is daemon and not each.ended.done()]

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
        self._work = tuple(each for each in self._work if each.ended is not ended)


@dataclass(slots=True, eq=False)
class ServedObject(ServedParent):
    primary: PrimaryKind
    watches: ChildWatches = field(kw_only=True)
    queue: Queue[Job, Trigger] = field(kw_only=True)
    dependents: Dependents = field(kw_only=True)
    closed: bool = False  # the object has left this instance, so no more work may start
    progress: Progress = Progress.UNTOUCHED
    running: asyncio.Task[None] | None = None  # the task of the job that is under way
    # The jobs that became ready while the object was busy, by timer, with None for a reconcile. They run in order, so
    # that timers and reconciles cannot starve each other. The first is also in the queue, unless a job is running or
    # the object is waiting for its threads or writes to end.
    waiting: dict[Timer | None, Trigger] = field(default_factory=dict)
    failures: int = 0  # consecutive failed reconciles
    reconciled_at: float = 0.0  # when the last reconcile began, in monotonic time
    timers: dict[Timer, int] = field(default_factory=dict)  # each started timer, and its consecutive failures
    unfinished: Unfinished = field(default_factory=Unfinished)
    # For each running daemon: its task, and the function that updates the object which the daemon was given.
    daemon_updates: tuple[tuple[asyncio.Task[None], Callable[[], None]], ...] = ()
    left_writes: tuple[asyncio.Future[Any], ...] = ()  # the writes that had no response yet when the last job ended
    dependencies: set[Hashable] | None = None  # this object's keys in `dependents`, from its last reconcile
    failed_hook: SecretRedactor | None = None  # the redactor of the hook that has just failed
    accepted: StoredObject | None = None  # the version that was last reconciled, if a model, timer or daemon needs it
    # Until when to wait for the watch to show a deletion that a response showed, in monotonic time.
    watch_awaited_until: float = 0.0
    recording: asyncio.Task[None] | None = None  # the task that writes the deletion's propagation policy on the object

    @property
    def is_accepted(self) -> bool:
        """Whether a timer or a daemon may be given the object as it is now."""
        accepted, primary = self.accepted, self.primary
        return accepted is not None and not (primary.has_rules and primary.edited(accepted, self.obj))

    @property
    def stays(self) -> bool:
        """Whether the object is staying on this instance: it is not being handed over, and the Lease is still held."""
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
        """Report the 403 that a hook's last run got, or clear it with None. Every team can read `message`."""
        self.partition.report.set(Cause.FORBIDDEN, source, [message] if message else [], self.owned.key)

    def close(self) -> None:
        """Remove the object from the queue, the index of dependents and the health report."""
        self.closed = True
        for timer in (None, *self.primary.resource.timers):
            self.queue.cancel_timer(Job(self, timer))
        self.clear_dependencies()
        self.partition.report.forget(self.owned.key)
