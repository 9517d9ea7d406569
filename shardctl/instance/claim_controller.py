"""Decide on every change to a primary object whether to claim it, have it served, or hand it over.

The workers here wait only for the API server, so a slow hook delays no other object's claim or handover. `Stopper`
waits for a leaving object's work, in a separate task.
"""

import time

from shardctl.health.problems import Cause
from shardctl.health.store import CLAIM, WATCHES
from shardctl.instance.backoff import URGENT
from shardctl.instance.caches import Coverage, PartitionCaches
from shardctl.instance.claiming import ClaimWriter, restore
from shardctl.instance.followers import Followers
from shardctl.instance.outcomes import Outcome, error_text, log_outcome
from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.stopping import Stopper
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.instance.workload import Workload
from shardctl.kube.store import Change
from shardctl.model.assign import judge_by_scope, may_reassign
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Event, Phase
from shardctl.model.shard import Shard
from shardctl.model.step import Claim, HandOver, Skip, Step
from shardctl.model.stripped_claims import has_release_marker
from shardctl.model.watch_scope import WatchScope

# How long to wait for the watch to show our claim before reading the object. If the object is claimed and deleted
# between two lists, the watch never shows it.
_CLAIM_CHECK_SECONDS = 60.0


class ClaimController:
    def __init__(self, partition: HeldPartition, workload: Workload, trusted: WatchScope) -> None:
        self._partition = partition
        self._instance = partition.instance
        self._me = partition.me
        self._queue = partition.claim_queue
        self._owned = partition.owned
        self._report = partition.report
        self._workload = workload
        self._writer = ClaimWriter(partition)
        self._failures: dict[ObjectKey, int] = {}  # consecutive failures, for the backoff
        self.caches = PartitionCaches(partition, self._held_changed)
        self._followers = Followers(partition, list(self.caches.held.values()))
        self.stopper = Stopper(partition, workload)
        # Where the coordinator cannot be removing our claims. A claim that a list finds anywhere else is released and
        # made again before the object is served.
        self.trusted = trusted
        self.refusals: dict[ObjectKey, ApiError] = {}  # the 400, 403 or 422 of an object's last claim or release

    async def run(self) -> None:
        """Work through the queue, a few objects at once, until the partition begins to drain."""
        while True:
            await self._queue.waiting()
            release = await self._instance.claim_workers.enter()
            if self._partition.draining:
                release()
                return
            self._partition.tasks.create_task(self._process(*self._queue.take())).add_done_callback(release)

    def reassign(self) -> None:
        """After a change to a Shard, enqueue the objects to hand over or to claim. The others are not reconciled."""
        for cache in self.caches.held.values():
            for obj in cache.store:
                if self._may_have_to_leave(obj) or ObjectKey.of(obj) in self.refusals:
                    self._queue.add(ObjectKey.of(obj), Trigger.of(obj, Reason.REASSIGNED))
        for obj in self._instance.candidates.of(self._me):
            self._queue.add(ObjectKey.of(obj), Trigger.of(obj, Reason.REASSIGNED))

    def cover(self, shard: Shard | None, held: Coverage) -> None:
        """Watch for our claims in `held`, and for candidates in the Shard's scope. The Lease must record both."""
        self.caches.cover(held)
        if shard:
            self._instance.candidates.cover(self._me, shard, self._partition.lease, self._candidate_changed)
        else:
            self._instance.candidates.leave(self._me)

    @property
    def refusal_messages(self) -> list[str]:
        return [error.public for key, error in self.refusals.items() if not self._is_expected(key, error)]

    def _is_expected(self, key: ObjectKey, refusal: ApiError) -> bool:
        """A 403 is no problem in a namespace that has left the shard, because its RoleBindings go with it."""
        shard = self._instance.shard
        left = shard is not None and bool(key.namespace) and key.namespace not in shard.namespaces
        return left and refusal.reason == "Forbidden"

    def close(self) -> None:
        self._instance.candidates.leave(self._me)
        self._followers.close()
        self._queue.close()
        self._workload.close()
        self._owned.close()

    def _held_changed(self, change: Change) -> None:
        """Handle an event of the watch on the objects that carry this partition's claim."""
        obj, key = change.obj, ObjectKey.of(change.obj)
        owned = self._owned.get(key)
        self._report.set(Cause.TOO_DEEP, WATCHES, [str(key)] if change.new and obj.too_deep else [], key)
        self._followers.held_changed(change, owned)
        if change.new is None:
            if owned and owned.phase is not Phase.DROPPED:
                self._unseen(owned, obj)
        elif owned and owned.restoring:
            self._seen_again(owned, obj)
        elif owned is None or owned.phase is Phase.CLAIMING:
            self._seen(obj, Reason.LISTED if change.listed else Reason.CLAIMED)
        elif owned.phase is Phase.RELEASED and change.listed:
            self._owned.advance(owned, Event.SEEN)
            self._queue.add(key, Trigger.of(obj, Reason.LISTED))
        else:
            self._modified(owned, change)

    def _modified(self, owned: OwnedObject, change: Change) -> None:
        obj, key = change.obj, owned.key
        trigger = Trigger.of(obj, Reason.DELETED if obj.meta.deletion_timestamp else Reason.MODIFIED)
        if owned.phase.may_write:
            self._workload.serve(owned, trigger, change)
        if has_release_marker(obj, self._instance.keys) or (
            may_reassign(change.old, change.new, self._instance.shards)
            and (key in self.refusals or self._may_have_to_leave(obj))
        ):
            self._queue.add(key, trigger)

    def _may_have_to_leave(self, obj: StoredObject) -> bool:
        return self._instance.may_have_to_leave(obj, self._me)

    def _seen(self, obj: StoredObject, reason: Reason, *, owners_read: bool = False) -> None:
        """Start to serve an object that has appeared on the watch with our claim."""
        key, trigger = ObjectKey.of(obj), Trigger.of(obj, reason)
        ours = self._owned.get(key) is not None
        untrusted = not ours and reason is Reason.LISTED and not self.trusted.covers(key.kind.group_kind, key.namespace)
        owned = self._owned.begin(key, self.caches.held[key.kind])
        self._owned.record_owner(owned, obj)
        if not untrusted and not owners_read and self._instance.owners.unwatched(obj, self._instance.shards):
            self._queue.add(key, trigger)  # another shard may be serving its owner, so it stays CLAIMING until we know
            return
        self._queue.cancel_timer(key)
        self._failures.pop(key, None)
        self._report.recovered(key, CLAIM)
        self._owned.advance(owned, Event.SEEN_UNTRUSTED if untrusted else Event.SEEN)
        if self._partition.draining:
            self._owned.advance(owned, Event.ASSIGNED_ELSEWHERE)
        elif owned.phase is Phase.SERVING:
            self._workload.serve(owned, trigger, None)
        self._instance.candidates.reconsider_followers(obj)
        has_marker = has_release_marker(obj, self._instance.keys)
        if untrusted or has_marker or key in self.refusals or self._may_have_to_leave(obj):
            self._queue.add(key, trigger)

    def _unseen(self, owned: OwnedObject, last: StoredObject) -> None:
        """The watch has dropped the object, because it was deleted or no longer has our claim."""
        if owned.phase is not Phase.CLAIMING:
            self._owned.missing(owned, last)
        if owned.phase.needs_claim:
            owned.restoring = self._partition.tasks.create_task(restore(self._partition, owned, self._lost))
        else:
            self._lost(owned)

    def _seen_again(self, owned: OwnedObject, obj: StoredObject) -> None:
        """The watch shows an object of this name again, while its claim is being restored."""
        last = owned.obj
        if obj.meta.uid != last.meta.uid:
            self._lost(owned)
            return
        _stop_restoring(owned)
        self._owned.found(owned)
        self._partition.log.info("stripped claim put back", object=str(owned.key))
        self._modified(owned, Change(last, obj, listed=True))  # `listed`, because versions were missed
        self._queue.add(owned.key, Trigger.of(obj, Reason.MODIFIED))

    def _lost(self, owned: OwnedObject) -> None:
        """The object is no longer ours. Cancel any work that is still running on it."""
        _stop_restoring(owned)
        trigger = Trigger.of(owned.key, Reason.RELEASED)
        if self._owned.advance(owned, Event.UNSEEN) is Phase.DROPPED:
            self.stopper.drop(owned, trigger)
        else:
            self._queue.add(owned.key, trigger)  # it may be a candidate again already, and assigned to us

    def _candidate_changed(self, change: Change) -> None:
        key = ObjectKey.of(change.obj)
        owned = self._owned.get(key)
        if owned and owned.phase is not Phase.CLAIMING:
            return  # `_lost` enqueues it once the watch on our claims has dropped it
        if key in self.refusals and change.old and change.old.meta.labels == change.obj.meta.labels:
            # Our own claim may have caused this event, if admission removed the label from the patch. A retry is
            # already scheduled, and enqueueing the object would bypass its backoff.
            return
        self._queue.add(key, Trigger.of_change(change), backlog=change.listed)

    async def _process(self, key: ObjectKey, trigger: Trigger) -> None:
        started, refusal = time.monotonic(), None
        try:
            outcome = await self._decide(key, trigger)
            self._failures.pop(key, None)
            self._report.recovered(key, CLAIM)
            if (owned := self._owned.get(key)) and owned.phase is Phase.CLAIMING:
                self._queue.add_after(key, Trigger.of(key, Reason.RETRY), _CLAIM_CHECK_SECONDS)
        except LeaseLost:
            outcome = None
        except Exception as error:
            refusal = error if isinstance(error, ApiError) and error.status in (400, 403, 422) else None
            failures = self._failures.get(key, 0)
            self._failures[key], delay = failures + 1, URGENT.delay(failures, error)
            self._queue.retry(key, Trigger.of(key, Reason.RETRY), delay)
            outcome = Outcome.failed(error, delay)
            if refusal and self._is_expected(key, refusal):
                outcome = None
                if not any(other.namespace == key.namespace for other in self.refusals):
                    self._partition.log.info(
                        "the namespace left the shard with its permissions, so the coordinator frees its objects",
                        namespace=key.namespace,
                    )
            elif obj := self.caches.held[key.kind].store.get(key.namespaced_name) or self._candidate(key):
                self._report.failed(key, obj, CLAIM, error_text(error))
        finally:
            self._queue.done(key)
        if outcome:
            log_outcome(self._partition.log, key, trigger, started, outcome)
        if str(self.refusals.pop(key, None)) != str(refusal):
            self._partition.review()
        if refusal:
            self.refusals[key] = refusal

    async def _decide(self, key: ObjectKey, trigger: Trigger) -> Outcome | None:
        held = self.caches.held[key.kind].store
        if obj := held.get(key.namespaced_name):
            await self._followers.read_owners(obj)
        owned = self._owned.get(key)
        if owned is None or owned.phase is Phase.CLAIMING:
            # An object with our claim has waited here for its owners to be read, or for an earlier object of its name
            # to be dropped.
            if latest := held.get(key.namespaced_name):
                read = obj is not None and obj.meta.owner_references == latest.meta.owner_references
                self._seen(latest, Reason.LISTED, owners_read=read)
                return None
            return await self._decide_on_candidate(key, trigger)
        if owned.restoring:
            return None  # it is enqueued again once its claim is restored or lost
        self._owned.record_owner(owned, owned.obj)  # a hook's own patch causes no watch event
        match owned.phase, self._step(owned.obj, leaving=owned.phase is Phase.RELEASING):
            case Phase.SERVING, HandOver():
                self.stopper.begin(owned, trigger)
                self._followers.reconsider_held(owned.obj)
            case Phase.SERVING, _ if has_release_marker(owned.obj, self._instance.keys):
                await self._writer.claim_again(owned)
            case Phase.STOPPED | Phase.RELEASING, HandOver(to):
                obj = owned.obj
                if to != self._me and not self._followers.have_left(obj):
                    return None
                await self._writer.release(owned)
                self._followers.reconsider_owner(obj)
                return Outcome.skipped(obj, to, handover="done")
            case Phase.STOPPED, _ if not self._partition.draining:
                self.stopper.resume(owned, trigger)
                self._instance.candidates.reconsider_followers(owned.obj)
        return None

    async def _decide_on_candidate(self, key: ObjectKey, trigger: Trigger) -> Outcome | None:
        obj = self._candidate(key)
        if obj and obj.meta.owner_references:
            obj = await self._prepare_owned_candidate(obj)
        match obj and self._step(obj):
            case Claim() if obj and not self._followers.owner_is_here(obj):
                return None  # it is enqueued again when its owner has been claimed
            case Claim() if obj and (seconds := self._seconds_before_claim(obj)):
                self._queue.add_after(key, trigger, seconds)
                return None
            case Claim() if obj and self._workload.admits(obj):
                finalizers, annotations = self._workload.finalizers(obj), self._workload.annotations(obj)
                written = await self._writer.claim(obj, self.caches.held[key.kind], finalizers, annotations)
                if not written and (refusal := self.refusals.get(key)):
                    # The object had changed, and `_candidate_changed` may have ignored that change. Raising keeps the
                    # retries going, and the refusal reported, until a claim succeeds.
                    raise refusal.with_traceback(None)
                return None
            case Skip(assigned) if obj and trigger.change not in (Reason.RELEASED, Reason.RETRY):
                return Outcome.skipped(obj, assigned)
        await self._writer.check_claim(key)
        return None

    async def _prepare_owned_candidate(self, obj: StoredObject) -> StoredObject | None:
        """Read what is needed to decide on a candidate that has an owner. None if it has changed meanwhile."""
        key = ObjectKey.of(obj)
        if isinstance(self._step(obj), Claim) or judge_by_scope(obj, self._instance.shards).assigned == self._me:
            await self._followers.read_owners(obj)
        if isinstance(self._step(obj), Claim) and self._instance.candidates.lacks_body(obj):
            whole = await self._partition.client.get(key.kind, key.namespaced_name)
            if whole is None or whole.meta.resource_version != obj.meta.resource_version:
                return None
            obj = whole
        # `owned` is set if the watch on our claims has shown the object during the reads.
        owned = self._owned.get(key)
        return obj if owned is None or owned.phase is Phase.CLAIMING else None

    def _seconds_before_claim(self, candidate: StoredObject) -> float:
        """The seconds until an owner whose claim was stripped has either restored it or stopped all its work."""
        since = self._instance.candidates.stripped_since(candidate)
        return 0 if since is None else max(since + self._instance.settings.timing.duration - time.monotonic(), 0)

    def _candidate(self, key: ObjectKey) -> StoredObject | None:
        return self._instance.candidates.get(self._me, key.kind, key.namespaced_name)

    def _step(self, obj: StoredObject, *, leaving: bool = False) -> Step:
        return self._instance.next_step(obj, self._me, leaving=leaving)


def _stop_restoring(owned: OwnedObject) -> None:
    if owned.restoring:
        owned.restoring.cancel()
        owned.restoring = None
