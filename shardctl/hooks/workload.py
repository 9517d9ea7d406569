"""Python hooks as an instance's workload: when each object gets a turn, and what follows from how it ends."""

import asyncio
import random
import time
from collections.abc import Coroutine, Iterable

from shardctl.children.parentage import parent_stamp
from shardctl.children.relabeling import ChildRelabeler
from shardctl.children.sdk_ownership import Orphaner
from shardctl.children.watches import ChildCaches
from shardctl.hooks.acceptance import accepts_at_sight
from shardctl.hooks.daemons import Daemons
from shardctl.hooks.deletion import notice
from shardctl.hooks.dispatcher import Dispatcher
from shardctl.hooks.error_reporter import ErrorReporter
from shardctl.hooks.jobs import Job, Tick
from shardctl.hooks.redaction import SecretRedactor
from shardctl.hooks.served import Progress, ServedObject, TooEarly
from shardctl.hooks.state import OperatorState, PartitionState
from shardctl.hooks.steps import Outdated, Steps
from shardctl.hooks.timers import Timers
from shardctl.instance.outcomes import Outcome, Result, error_text, report
from shardctl.instance.owned import OwnedObject
from shardctl.instance.queue import MAX_BACKOFF, URGENT_BACKOFF
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.instance.workload import HeldPartition
from shardctl.kube.store import Change
from shardctl.model.errors import LeaseLost, PermanentError
from shardctl.model.health_report import Backlog, LongRun
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import background

# Handover hooks have workers of their own, so that no handover waits behind other objects' reconciles.
_HANDOVERS_AT_ONCE = 64
_TURN = "turn"  # as a source of failures
_RESYNCED = (Result.SUCCESS, Result.REQUEUE_AFTER, Result.INVALID)


class HookWorkload:
    def __init__(self, operator: OperatorState, partition: HeldPartition) -> None:
        self._operator = operator
        self._partition = partition
        self._dispatcher = Dispatcher(partition, operator.workers, self._run)
        self._queue = self._dispatcher.queue
        self._served: dict[OwnedObject, ServedObject] = {}
        self._stopping: set[ServedObject] = set()  # they wait for a thread or a daemon
        self._children = ChildCaches(partition, operator.primaries.values(), self._wake)
        state = PartitionState(partition.state, operator, partition, self._children)
        self._orphaner = Orphaner(state)
        self._restamper = ChildRelabeler(partition)
        self._setbacks = ErrorReporter(partition)
        self._timers = Timers(state, self._queue, self._setbacks)
        self._daemons = Daemons(state, self._setbacks)
        self._steps = Steps(state, self._orphaner, self._restamper, self._timers, self._daemons)
        self._handovers = asyncio.Semaphore(max(_HANDOVERS_AT_ONCE, partition.state.settings.workers))
        partition.cache_group.tasks.create_task(self._restamper.run())
        partition.cache_group.tasks.create_task(operator.watchdog.guard_event_loop(partition.lease))
        operator.waker.partitions.add(self._wake_slot)

    def review(self) -> Iterable[str]:
        self._dispatcher.reviewed.set()
        self._children.cover(self._partition.state.namespaces() | self._partition.caches.namespaces)
        return [*self._children.refusals, *self._setbacks.refusals]

    def delays(self) -> tuple[list[LongRun], Backlog | None]:
        return self._dispatcher.delays(self._stopping)

    def admits(self, candidate: StoredObject) -> bool:
        return True

    def finalizers(self, candidate: StoredObject) -> list[str] | None:
        primary = self._operator.primaries[candidate.kind]
        # An object that is refused is never finalized, so it gets the finalizer only once it is accepted.
        return primary.finalizers_due(candidate) if accepts_at_sight(primary, candidate) else None

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        return self._operator.primaries[candidate.kind].annotations_due(candidate)

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        served = self._served.get(owned)
        if served is None:
            if owned.phase is not Phase.SERVING:
                return
            primary = self._operator.primaries[owned.slot.kind]
            stamp, me = parent_stamp(primary.kind.group_kind, owned.slot.key), str(self._partition.me)
            served = ServedObject(owned, primary, stamp, me, self._children.of(primary), self._wake)
            self._served[owned] = self._children.parents[served.parent] = served
            self._orphaner.start(served)
        notice(self._partition, served, change)
        if change is None:  # it may have been about to leave, and its timers dropped from the queue
            self._timers.stop(served)
        if served.unfinished.daemons and served.primary.halted(served.obj):
            self._daemons.stop(served)
        self._daemons.show(served)
        if change is None or change.old is None or served.primary.wakes(change.old, change.obj):
            self._wake(served, trigger)

    async def finish(self, owned: OwnedObject) -> None:
        if (served := self._served.get(owned)) and served.turn:
            await asyncio.wait([served.turn])
        if served and served.recording:
            await asyncio.wait([served.recording])

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str:
        served = self._served.get(owned)
        if served is None:
            return CHILDREN_UNKNOWN
        if served.turn:
            served.turn.cancel()
        self._orphaner.forget(served)
        served.unfinished.cancel_daemons()
        await self.finish(owned)
        if await self._outlast(served, deadline):
            async with self._handovers, background() as tasks:  # in a task of its own, which a hook may cancel
                await asyncio.wait([tasks.create_task(self._steps.hand_over(served, trigger, deadline))])
            await self._outlast(served, deadline)
        marker = self._restamper.marker(served)
        self._forget(served)
        return marker

    def close(self) -> None:
        self._queue.close()
        self._operator.waker.partitions.remove(self._wake_slot)
        for served in self._served.values():
            served.unfinished.closed = True
            self._operator.dependents.forget(served)

    async def _outlast(self, served: ServedObject, deadline: float | None) -> bool:
        """Wait for the object's threads and cancelled daemons. Return False if the deadline has come first."""
        if not served.unfinished.blocking:
            return True
        log = self._partition.cache_group.log.bind(object=str(served.owned.slot))
        self._stopping.add(served)
        try:
            async with asyncio.timeout(deadline and deadline - time.monotonic()):
                await served.unfinished.ended()
        except TimeoutError:
            log.error("work has not ended in time", work=", ".join(each.name for each in served.unfinished.blocking))
            self._partition.lease.work_left = True
            return False
        finally:
            self._stopping.discard(served)
        return True

    def _wake_slot(self, slot: ObjectKey) -> None:
        if (owned := self._partition.owned.get(slot)) and (served := self._served.get(owned)):
            self._wake(served, Trigger.of(slot, Reason.WOKEN))

    def _wake(self, served: ServedObject, trigger: Trigger) -> None:
        if served.owned.phase is Phase.SERVING:
            self._queue.add(served, trigger, backlog=trigger.change == Reason.LISTED)

    def _forget(self, served: ServedObject) -> None:
        del self._served[served.owned], self._children.parents[served.parent]
        self._operator.dependents.forget(served)
        self._restamper.forget(served)
        self._queue.forget(served)
        self._dispatcher.forget(served)
        self._setbacks.forget(served)
        self._timers.stop(served)
        served.unfinished.closed = True

    def _run(self, job: Job, trigger: Trigger) -> Coroutine[None, None, None]:
        return self._timers.run(job, trigger) if isinstance(job, Tick) else self._turn(job, trigger)

    async def _turn(self, served: ServedObject, trigger: Trigger) -> None:
        started, slot, log = time.monotonic(), served.owned.slot, self._partition.cache_group.log
        outcome = refusal = None
        failures = self._partition.failures
        try:
            await self._children.recall(served)  # the orphaner may have done so since this turn was given
            if served.primary.resource.owns_any and self._dispatcher.put_off(served, trigger):
                return
            with self._operator.watchdog.guarding(self._partition.lease, f"a hook of {slot}", cancellable=True):
                outcome = await self._steps.take(served, trigger)
        except asyncio.CancelledError:
            report(log, slot, trigger, started, _cut_short(served))
            self._retry_if_it_stays(served)
            raise
        except TooEarly as early:
            self._queue.add_after(served, trigger, early.seconds)
        except Outdated:
            self._queue.retry(served, trigger, URGENT_BACKOFF)
        except LeaseLost as error:
            outcome = Outcome(Result.CANCELLED, {"reason": str(error)})
            self._retry_if_it_stays(served)
        except Exception as error:
            outcome, refusal = self._failed(served, error)
        else:
            if outcome or served.obj.meta.deletion_timestamp:  # otherwise it was put off, and is tried again
                failures.mended(slot, _TURN)
                failures.judged(served.obj, refused=outcome is not None and outcome.result is Result.INVALID)
            self._queue.succeeded(served)
            self._schedule(served, outcome)
        if outcome:
            report(log, slot, trigger, started, outcome)
        self._setbacks.refused(served, _TURN, refusal)

    def _failed(self, served: ServedObject, error: Exception) -> tuple[Outcome, str | None]:
        """Return the outcome, and what the API server has refused, in words that every team may read."""
        witness, failures = served.witness or SecretRedactor(), self._partition.failures
        failures.judged(served.obj, refused=False)
        if served.obj.too_deep and not served.obj.meta.deletion_timestamp:  # reported as TooDeep instead
            failures.mended(served.owned.slot, _TURN)
        else:
            failures.failed(served.obj, _TURN, witness.tell(error))
        if isinstance(error, PermanentError):
            self._queue.succeeded(served)
            return Outcome(Result.ERROR, {"error": witness.redact(error_text(error)), "retry": "on a change"}), None
        refusal = witness.refusal(error)
        longest = URGENT_BACKOFF if refusal else MAX_BACKOFF
        pause = self._queue.retry(served, Trigger.of(served.owned.slot, Reason.RETRY), longest, error)
        return Outcome.failed(error, pause, witness.redact), refusal.public if refusal else None

    def _retry_if_it_stays(self, served: ServedObject) -> None:
        """A hook can cancel its own task, or raise the `LeaseLost` of another object's context."""
        if served.owned.phase is Phase.SERVING:
            self._queue.retry(served, Trigger.of(served.owned.slot, Reason.RETRY))
            self._partition.failures.failed(served.obj, _TURN, "A hook was cancelled, and not by shardctl.")

    def _schedule(self, served: ServedObject, outcome: Outcome | None) -> None:
        due: list[tuple[float, Reason]] = []
        writes, resync = served.owned.writes, served.primary.resource.resync
        if outcome and outcome.again_in is not None:
            due.append((outcome.again_in, Reason.REQUEUE))
        if outcome and resync and outcome.result in _RESYNCED:
            # Spread out, so that objects which were listed together do not come back together for ever.
            due.append((resync * random.uniform(1, 1.1), Reason.RESYNC))
        if writes.in_doubt or writes.unseen != served.unseen_writes:
            # A write that nobody saw land may be on top of this turn's. The watch will have shown it by then.
            due.append((writes.in_doubt + 1, Reason.RETRY))
            served.unseen_writes = writes.unseen
        if due:
            seconds, why = min(due)
            self._queue.add_after(served, Trigger.of(served.owned.slot, why), seconds)


def _cut_short(served: ServedObject) -> Outcome:
    """The watch may show that the last finalizer has gone before the answer to its removal does."""
    if served.progress is Progress.FINALIZED and served.owned.phase is Phase.DROPPED:
        return Outcome(Result.FINALIZED)
    return Outcome(Result.CANCELLED, {"reason": "It is leaving this instance."})
