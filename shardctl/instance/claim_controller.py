"""The gate, which every change to a primary object passes: claim it, have it served, or hand it over.

Its workers wait for the API server alone. Waiting for an object's work to end is a task of that object's own.
"""

import time

from shardctl.instance.caches import Coverage, PartitionCaches
from shardctl.instance.claiming import ClaimWriter
from shardctl.instance.failures import CLAIM, Failures
from shardctl.instance.outcomes import Outcome, error_text, report
from shardctl.instance.owned import OwnedObject, OwnedObjects
from shardctl.instance.queue import URGENT_BACKOFF, Queue
from shardctl.instance.restoring import restore
from shardctl.instance.state import InstanceState
from shardctl.instance.stopping import Stopper
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.instance.workload import HeldPartition, OpenWorkload
from shardctl.kube.cache import CacheGroup
from shardctl.kube.store import Change
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Event, Phase
from shardctl.model.shard import Partition, Shard
from shardctl.model.step import Claim, HandOver, Skip, Step, next_step
from shardctl.model.stripped_claims import has_release_marker
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership.held_lease import HeldLease

# A watch that lists again never shows an object which was claimed and deleted meanwhile.
_CLAIM_CHECK_SECONDS = 60.0


class ClaimController:
    def __init__(
        self, state: InstanceState, me: Partition, lease: HeldLease, group: CacheGroup, open_workload: OpenWorkload
    ) -> None:
        self._state = state
        self._me = me
        self._group = group
        self._queue: Queue[ObjectKey, Trigger] = Queue(state.operator)
        self._caches = PartitionCaches(state, group, me, self._held_changed)
        self._owned = OwnedObjects(state.operator, me.shard, lease, group.on_health)
        self._failures = Failures(state, lease)
        self.partition = HeldPartition(
            state,
            me,
            lease,
            group,
            self._caches,
            self._owned,
            self._failures,
            self._queue.add,
            lambda: self.stopper.draining,
        )
        self.workload = open_workload(self.partition)
        self.stopper = Stopper(self.partition, self.workload)
        self._writer = ClaimWriter(self.partition)
        self.trusted = WatchScope()  # where no caretaker can be removing claims without the Lease
        self.refusals: dict[ObjectKey, ApiError] = {}  # claims and releases that the API server will not have
        self.too_deep: set[ObjectKey] = set()  # held objects that are past the limit on nesting

    async def run(self) -> None:
        """Pass objects through, a few at once, until the partition begins to drain."""
        while True:
            await self._queue.waiting()
            leave = await self._state.gate_turns.enter()
            if self.stopper.draining:
                leave()
                return
            self._group.tasks.create_task(self._turn(*self._queue.take())).add_done_callback(leave)

    def reassign(self) -> None:
        """Run `assign` again on everything, after a change to a Shard. What stays is not woken."""
        shards = self._state.shards
        for cache in self._caches.held.values():
            for obj in cache.store:
                if assign(obj, shards) != self._me or ObjectKey.of(obj) in self.refusals:
                    self._queue.add(ObjectKey.of(obj), Trigger.of(obj, Reason.REASSIGNED))
        for obj in self._state.candidates.of(self._me):
            self._queue.add(ObjectKey.of(obj), Trigger.of(obj, Reason.REASSIGNED))

    def cover(self, shard: Shard | None, held: Coverage) -> None:
        """Watch for claims in `held`, and for candidates in the Shard's scope. The Lease must name both."""
        self._caches.cover(held)
        if shard:
            self._state.candidates.cover(self._me, shard, self.partition.lease, self._candidate_changed)
        else:
            self._state.candidates.leave(self._me)

    def has_moved_away(self, slot: ObjectKey, refusal: ApiError) -> bool:
        """Whether the refusal is to be expected, as the namespace has left the shard and taken its RoleBindings."""
        shard = self._state.shard
        left = shard is not None and bool(slot.namespace) and slot.namespace not in shard.namespaces
        return left and refusal.reason == "Forbidden"

    def close(self) -> None:
        self._state.candidates.leave(self._me)
        self._queue.close()
        self.workload.close()
        self._owned.close()

    def _held_changed(self, change: Change) -> None:
        obj, slot = change.obj, ObjectKey.of(change.obj)
        owned = self._owned.get(slot)
        if (change.new is not None and obj.too_deep) != (slot in self.too_deep):
            self.too_deep ^= {slot}
            self._group.on_health()
        if change.new is None:
            if owned and owned.phase is not Phase.DROPPED:
                self._unseen(owned, obj)
        elif owned and owned.restoring:
            self._seen_again(owned, obj)
        elif owned is None or owned.phase is Phase.CLAIMING:
            self._seen(obj, Reason.LISTED if change.listed else Reason.CLAIMED)
        elif owned.phase is Phase.RELEASED and change.listed:
            self._owned.advance(owned, Event.SEEN)
            self._queue.add(slot, Trigger.of(obj, Reason.LISTED))
        else:
            self._modified(owned, change)

    def _modified(self, owned: OwnedObject, change: Change) -> None:
        obj, slot = change.obj, owned.slot
        trigger = Trigger.of(obj, Reason.DELETED if obj.meta.deletion_timestamp else Reason.MODIFIED)
        if owned.phase.may_write:
            self.workload.serve(owned, trigger, change)
        if has_release_marker(obj, self._state.marks) or (
            self._may_have_moved(change) and (slot in self.refusals or assign(obj, self._state.shards) != self._me)
        ):
            self._queue.add(slot, trigger)

    def _may_have_moved(self, change: Change) -> bool:
        if change.old is None or change.old.meta.labels != change.obj.meta.labels:
            return True
        return any(shard.scope.fields for shard in self._state.shards)

    def _seen(self, obj: StoredObject, why: Reason) -> None:
        slot, trigger = ObjectKey.of(obj), Trigger.of(obj, why)
        ours = self._owned.get(slot) is not None
        unnoted = not ours and why is Reason.LISTED and not self.trusted.covers(slot.kind.group_kind, slot.namespace)
        owned = self._owned.begin(slot, self._caches.held[slot.kind])
        self._queue.forget(slot)
        self._failures.mended(slot, CLAIM)
        self._owned.advance(owned, Event.SEEN_UNNOTED if unnoted else Event.SEEN)
        if self.stopper.draining:
            self._owned.advance(owned, Event.DUE_ELSEWHERE)
        elif owned.phase is Phase.SERVING:
            self.workload.serve(owned, trigger, None)
        marked = has_release_marker(obj, self._state.marks)
        if unnoted or marked or slot in self.refusals or assign(obj, self._state.shards) != self._me:
            self._queue.add(slot, trigger)

    def _unseen(self, owned: OwnedObject, last: StoredObject) -> None:
        if owned.phase is not Phase.CLAIMING:
            self._owned.missing(owned, last)
        if owned.phase.needs_claim:
            owned.restoring = self._group.tasks.create_task(restore(self.partition, owned, self._lost))
        else:
            self._lost(owned)

    def _seen_again(self, owned: OwnedObject, obj: StoredObject) -> None:
        last = owned.obj
        if obj.meta.uid != last.meta.uid:
            self._lost(owned)
            return
        _stop_restoring(owned)
        self._owned.found(owned)
        self._group.log.info("stripped claim put back", object=str(owned.slot))
        self._modified(owned, Change(last, obj, listed=True))  # like a list, it skips the versions in between
        self._queue.add(owned.slot, Trigger.of(obj, Reason.MODIFIED))

    def _lost(self, owned: OwnedObject) -> None:
        _stop_restoring(owned)
        trigger = Trigger.of(owned.slot, Reason.RELEASED)
        if self._owned.advance(owned, Event.UNSEEN) is Phase.DROPPED:
            self.stopper.drop(owned, trigger)
        else:
            self._queue.add(owned.slot, trigger)  # it may be a candidate again already, and due to us

    def _candidate_changed(self, change: Change) -> None:
        slot = ObjectKey.of(change.obj)
        owned = self._owned.get(slot)
        if owned and owned.phase is not Phase.CLAIMING:
            return  # it is looked at again when its own watch drops it
        if slot in self.refusals and change.old and change.old.meta.labels == change.obj.meta.labels:
            return  # it may be the echo of a claim that was undone, whose retry is on its way
        self._queue.add(slot, Trigger.of_change(change), backlog=change.listed)

    async def _turn(self, slot: ObjectKey, trigger: Trigger) -> None:
        started, refusal = time.monotonic(), None
        try:
            outcome = await self._pass(slot, trigger)
            self._queue.succeeded(slot)
            self._failures.mended(slot, CLAIM)
            if (owned := self._owned.get(slot)) and owned.phase is Phase.CLAIMING:
                self._queue.add_after(slot, Trigger.of(slot, Reason.RETRY), _CLAIM_CHECK_SECONDS)
        except LeaseLost:
            outcome = None
        except Exception as error:
            refusal = error if isinstance(error, ApiError) and error.status in (400, 403, 422) else None
            outcome = Outcome.failed(
                error, self._queue.retry(slot, Trigger.of(slot, Reason.RETRY), URGENT_BACKOFF, error)
            )
            if refusal and self.has_moved_away(slot, refusal):
                outcome = None
                if not any(other.namespace == slot.namespace for other in self.refusals):
                    self._group.log.info(
                        "permissions left with the namespace, so its objects are left to the coordinator",
                        namespace=slot.namespace,
                    )
            elif obj := self._caches.held[slot.kind].store.get(slot.key) or self._candidate(slot):
                self._failures.failed(obj, CLAIM, error_text(error))
        finally:
            self._queue.done(slot)
        if outcome:
            report(self._group.log, slot, trigger, started, outcome)
        if str(self.refusals.pop(slot, None)) != str(refusal):
            self._group.on_health()
        if refusal:
            self.refusals[slot] = refusal

    async def _pass(self, slot: ObjectKey, trigger: Trigger) -> Outcome | None:
        owned = self._owned.get(slot)
        if owned is None and (obj := self._caches.held[slot.kind].store.get(slot.key)):
            self._seen(obj, Reason.LISTED)  # it came while the last object of this name was being dropped
            return None
        if owned is None or owned.phase is Phase.CLAIMING:
            return await self._pass_candidate(slot, trigger)
        if owned.restoring:
            return None  # it comes through again once it is found or lost
        match owned.phase, self._step(owned.obj, leaving=owned.phase is Phase.RELEASING):
            case Phase.SERVING, HandOver():
                self.stopper.begin(owned, trigger)
            case Phase.SERVING, _ if has_release_marker(owned.obj, self._state.marks):
                await self._writer.claim_again(owned)
            case Phase.STOPPED | Phase.RELEASING, HandOver(to):
                obj = owned.obj
                await self._writer.release(owned, self.stopper.marker(owned))
                return Outcome.skipped(obj, to, handover="done")
            case Phase.STOPPED, _ if not self.stopper.draining:
                self.stopper.recall(owned, trigger)
        return None

    async def _pass_candidate(self, slot: ObjectKey, trigger: Trigger) -> Outcome | None:
        obj = self._candidate(slot)
        match obj and self._step(obj):
            case Claim() if obj and (seconds := self._wait_for_last_owner(obj)):
                self._queue.add_after(slot, trigger, seconds)
                return None
            case Claim() if obj and self.workload.admits(obj):
                written = await self._writer.claim(obj, self.workload.finalizers(obj), self.workload.annotations(obj))
                if not written and (refusal := self.refusals.get(slot)):
                    # It stands until a try gets through. The change may have been passed over as an echo.
                    raise refusal.with_traceback(None)
                return None
            case Skip(due) if obj and trigger.change not in (Reason.RELEASED, Reason.RETRY):
                return Outcome.skipped(obj, due)
        await self._writer.check_claim(slot)
        return None

    def _wait_for_last_owner(self, candidate: StoredObject) -> float:
        """The seconds until a holder whose claim was stripped has either put it back, or has stopped all its work."""
        since = self._state.candidates.stripped_since(candidate)
        return 0 if since is None else max(since + self._state.settings.timing.duration - time.monotonic(), 0)

    def _candidate(self, slot: ObjectKey) -> StoredObject | None:
        return self._state.candidates.get(self._me, slot.kind, slot.key)

    def _step(self, obj: StoredObject, *, leaving: bool = False) -> Step:
        return next_step(obj, self._me, self._state.shards, self._state.marks, leaving=leaving)


def _stop_restoring(owned: OwnedObject) -> None:
    if owned.restoring:
        owned.restoring.cancel()
        owned.restoring = None
