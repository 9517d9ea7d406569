"""Python hooks as an instance's workload: when each object gets a turn, and what follows from how it ends."""

import asyncio
import random
import time
from collections.abc import Callable, Iterable
from functools import cache, partial

from shardctl.cache.cache import Cache
from shardctl.cache.store import Change
from shardctl.instance.outcomes import Outcome, Result, error_text, report
from shardctl.instance.owned import OwnedObject
from shardctl.instance.queue import MAX_BACKOFF, URGENT_BACKOFF, Queue
from shardctl.instance.trigger import Trigger, Why
from shardctl.instance.workload import HeldPartition
from shardctl.library.child_caches import ChildCaches
from shardctl.library.children.restamp import Restamper
from shardctl.library.deletion import notice
from shardctl.library.served import ServedObject, TooEarly
from shardctl.library.state import OperatorState, PartitionState
from shardctl.library.steps import Outdated, Steps
from shardctl.library.turns import Turns
from shardctl.library.witness import Witness
from shardctl.model.bulletin import Backlog, LongRun
from shardctl.model.errors import LeaseLost, PermanentError
from shardctl.model.life import Phase
from shardctl.model.objects import StoredObject
from shardctl.model.parentage import parent_stamp
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import background, wait

_LOOK_AGAIN_SECONDS = 0.05
# Handover hooks have workers of their own, so that no handover waits behind other objects' reconciles.
_HANDOVERS_AT_ONCE = 64
_TURN = "turn"  # as a source of failures
_RESYNCED = (Result.SUCCESS, Result.REQUEUE_AFTER, Result.INVALID)


class HookWorkload:
    def __init__(self, operator: OperatorState, partition: HeldPartition) -> None:
        self._operator = operator
        self._partition = partition
        self._queue: Queue[ServedObject, Trigger] = Queue(partition.state.operator)
        self._turns = Turns(self._queue)
        self._served: dict[OwnedObject, ServedObject] = {}
        self._children = ChildCaches(partition, operator.primaries.values(), self._wake)
        state = PartitionState(partition.state, operator, partition, self._children)
        self._restamper = Restamper(partition)
        self._steps = Steps(state, self._restamper)
        self._handovers = asyncio.Semaphore(max(_HANDOVERS_AT_ONCE, partition.state.settings.workers))
        self._parked: dict[ServedObject, Trigger] = {}  # they wait for a first list, or for an answer, with no worker
        self._parking, self._reviewed = asyncio.Event(), asyncio.Event()
        self._refusals: dict[ServedObject, str] = {}  # objects whose last turn met a 403
        for job in (self._dispatch(), self._unpark(), self._restamper.run()):
            partition.cache_group.tasks.create_task(job)

    def review(self) -> Iterable[str]:
        self._reviewed.set()
        self._children.cover(self._partition.state.namespaces() | self._partition.caches.namespaces)
        return [*self._children.refusals, *self._refusals.values()]

    def delays(self) -> tuple[list[LongRun], Backlog | None]:
        return self._turns.delays()

    def admits(self, candidate: StoredObject) -> bool:
        return True

    def finalizers(self, candidate: StoredObject) -> list[str] | None:
        primary = self._operator.primaries[candidate.kind]
        # An object that is refused is never finalized, so it gets the finalizer only once it is accepted.
        return None if primary.has_rules else primary.finalizers_due(candidate)

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        served = self._served.get(owned)
        if served is None:
            if owned.phase is not Phase.SERVING:
                return
            primary = self._operator.primaries[owned.slot.kind]
            stamp, me = parent_stamp(primary.kind.group_kind, owned.slot.key), str(self._partition.me)
            served = ServedObject(owned, primary, stamp, me, self._children.of(primary), self._wake)
            self._served[owned] = self._children.parents[served.parent] = served
        notice(self._partition, served, change)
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
        await self.finish(owned)
        async with self._handovers, background() as tasks:  # in a task of its own, which a hook may cancel
            await asyncio.wait([tasks.create_task(self._steps.hand_over(served, trigger, deadline))])
        marker = self._restamper.marker(served)
        self._forget(served)
        return marker

    def close(self) -> None:
        self._queue.close()
        for served in self._served.values():
            self._operator.dependents.forget(served)

    def _wake(self, served: ServedObject, trigger: Trigger) -> None:
        if served.owned.phase is Phase.SERVING:
            self._queue.add(served, trigger, backlog=trigger.change == Why.LISTED)

    def _forget(self, served: ServedObject) -> None:
        del self._served[served.owned], self._children.parents[served.parent]
        self._operator.dependents.forget(served)
        self._restamper.forget(served)
        self._queue.forget(served)
        self._parked.pop(served, None)
        self._note_refusal(served, None)
        self._partition.failures.forget(served.owned.slot)

    async def _dispatch(self) -> None:
        """The workers are the process's. An object is chosen only once one is free, so that the freshest goes first."""
        lease = self._partition.lease
        while True:
            await self._queue.waiting()
            while lease.failure and lease.failure.status == 429:  # leave the server's seats to the renewal
                await wait(self._reviewed, None)
            await self._operator.workers.acquire()
            served, trigger = self._queue.take()
            serving = self._served.get(served.owned) is served and served.owned.phase is Phase.SERVING
            if serving and not self._park(served, trigger):
                served.turn = self._partition.cache_group.tasks.create_task(self._turn(served, trigger))
                served.turn.add_done_callback(partial(self._turn_ended, served))
                self._turns.began(served, served.turn)
            else:
                self._turn_ended(served)

    def _turn_ended(self, served: ServedObject, _: object = None) -> None:
        served.turn = served.witness = None
        self._turns.ended(served)
        self._queue.done(served)
        self._operator.workers.release()

    def _park(self, served: ServedObject, trigger: Trigger) -> bool:
        """Set the object aside unless it is ready, and return True if it has been."""
        if _ready(served, Cache.ready):
            self._parked.pop(served, None)
            return False
        self._parked.setdefault(served, trigger)
        self._parking.set()
        return True

    async def _unpark(self) -> None:
        while True:
            await wait(self._parking, None)
            while self._parked:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                listed = cache(Cache.ready)
                for served in [served for served in self._parked if _ready(served, listed)]:
                    self._wake(served, self._parked.pop(served))

    async def _turn(self, served: ServedObject, trigger: Trigger) -> None:
        started, slot, log = time.monotonic(), served.owned.slot, self._partition.cache_group.log
        outcome = refusal = None
        failures = self._partition.failures
        try:
            if await self._children.recall(served) and self._park(served, trigger):
                return
            outcome = await self._steps.take(served, trigger)
        except asyncio.CancelledError:
            report(log, slot, trigger, started, Outcome(Result.CANCELLED, {"reason": "It is leaving this instance."}))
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
        self._note_refusal(served, refusal)

    def _failed(self, served: ServedObject, error: Exception) -> tuple[Outcome, str | None]:
        """Return the outcome, and what the API server has refused, in words that every team may read."""
        witness, failures = served.witness or Witness(), self._partition.failures
        failures.judged(served.obj, refused=False)
        if served.obj.too_deep and not served.obj.meta.deletion_timestamp:  # which has a report of its own
            failures.mended(served.owned.slot, _TURN)
        else:
            failures.failed(served.obj, _TURN, witness.tell(error))
        if isinstance(error, PermanentError):
            self._queue.succeeded(served)
            return Outcome(Result.ERROR, {"error": witness.redact(error_text(error)), "retry": "on a change"}), None
        refusal = witness.refusal(error)
        longest = URGENT_BACKOFF if refusal else MAX_BACKOFF
        pause = self._queue.retry(served, Trigger.of(served.owned.slot, Why.RETRY), longest, error)
        return Outcome.failed(error, pause, witness.redact), refusal.public if refusal else None

    def _retry_if_it_stays(self, served: ServedObject) -> None:
        """A hook can cancel its own task, or raise the `LeaseLost` of another object's context."""
        if served.owned.phase is Phase.SERVING:
            self._queue.retry(served, Trigger.of(served.owned.slot, Why.RETRY))
            self._partition.failures.failed(served.obj, _TURN, "A hook was cancelled, and not by shardctl.")

    def _schedule(self, served: ServedObject, outcome: Outcome | None) -> None:
        due: list[tuple[float, Why]] = []
        writes, resync = served.owned.writes, served.primary.resource.resync
        if outcome and outcome.again_in is not None:
            due.append((outcome.again_in, Why.REQUEUE))
        if outcome and resync and outcome.result in _RESYNCED:
            # Spread out, so that objects which were listed together do not come back together for ever.
            due.append((resync * random.uniform(1, 1.1), Why.RESYNC))
        if writes.in_doubt or writes.unseen != served.unseen_writes:
            # A write that nobody saw land may be on top of this turn's. The watch will have shown it by then.
            due.append((writes.in_doubt + 1, Why.RETRY))
            served.unseen_writes = writes.unseen
        if due:
            seconds, why = min(due)
            self._queue.add_after(served, Trigger.of(served.owned.slot, why), seconds)

    def _note_refusal(self, served: ServedObject, refusal: str | None) -> None:
        if self._refusals.pop(served, None) != refusal:
            self._partition.cache_group.on_health()
        if refusal:
            self._refusals[served] = refusal


def _ready(served: ServedObject, listed: Callable[[Cache, str], bool]) -> bool:
    """Whether its children have been listed, and the writes of its last turn answered."""
    namespace = served.owned.slot.namespace
    return not served.owned.writes.unanswered and all(listed(each, namespace) for each in served.children.values())
