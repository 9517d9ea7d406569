"""What one turn at an object does: reconcile it or finalize it. And the last step, as it is handed over."""

import asyncio
import contextlib
import time

from shardctl.children.children import Children
from shardctl.children.propagation import Propagation, propagation_of
from shardctl.children.pruning import prune_former_kinds, shows_no_orphaning, sweep
from shardctl.children.relabeling import ChildRelabeler
from shardctl.children.sdk_ownership import Orphaner
from shardctl.children.versions import renew_versions
from shardctl.health.problems import too_deep
from shardctl.hooks.acceptance import examine, may_announce_late
from shardctl.hooks.calling import run_hook
from shardctl.hooks.daemons import Daemons
from shardctl.hooks.deletion import learn
from shardctl.hooks.served import Progress, ServedObject, TooEarly
from shardctl.hooks.state import PartitionState
from shardctl.hooks.timers import Timers
from shardctl.instance.outcomes import Outcome, Result, error_text, trace_of
from shardctl.instance.trigger import Trigger
from shardctl.model.conditions import ACCEPTED
from shardctl.model.errors import ApiError, PermanentError, ShardctlError
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.model.step import Finalize, Pause, Reconcile, next_step
from shardctl.ownership import claims
from shardctl.sdk.context import Context

_WATCH_PATIENCE_SECONDS = 30.0
_FORMER_KINDS_SECONDS = 60.0  # between tries at children that are out of reach
_FOREGROUND_POLL_SECONDS = 2.0  # the deletion of a child that is watched wakes its parent sooner


class Outdated(ShardctlError):
    """The object changed between the decision and the write. Deciding again is all that it takes."""


class Steps:
    def __init__(
        self, state: PartitionState, orphaner: Orphaner, restamper: ChildRelabeler, timers: Timers, daemons: Daemons
    ) -> None:
        self._state = state
        self._client = state.instance.client
        self._marks = state.instance.marks
        self._orphaner = orphaner
        self._restamper = restamper
        self._timers = timers
        self._daemons = daemons

    async def take(self, served: ServedObject, trigger: Trigger) -> Outcome | None:
        """Do what is due. None: there is nothing to report."""
        partition = self._state.partition
        partition.lease.check()
        if served.progress is Progress.DELETED:
            return None
        await self._orphaner.see_to(served)
        obj = served.obj
        match next_step(obj, partition.me, self._state.instance.shards, self._marks):
            case Reconcile():
                return await self._reconcile(served, obj, trigger)
            case Finalize():
                self._halt(served)
                return await self._finalize(served, obj, trigger)
            case Pause():
                self._halt(served)
                await renew_versions(Children(self._state, served))  # it may be deleted while it is paused
                return Outcome(Result.PAUSED)
        partition.reconsider(served.owned.slot, trigger)
        raise TooEarly(1)  # in case it is due here again by the time that the gate looks

    async def hand_over(self, served: ServedObject, trigger: Trigger, deadline: float | None) -> None:
        """Run the handover hook, if it is owed and the object is alive. Its errors block nothing."""
        if served.progress is not Progress.RECONCILED or "handover" not in served.primary.resource.hooks:
            return
        obj = served.obj
        ctx = Context(self._state, served, obj, trigger)
        try:
            if served.owned.phase is Phase.DROPPED and deadline is None and not await self._is_alive(obj):
                return
            seconds = deadline and max(deadline - time.monotonic(), 0.001)  # a hook that needs no waiting still runs
            await run_hook("handover", served, obj, ctx, seconds)
        except Exception as error:
            text, trace = (ctx.witness.redact(words) for words in (error_text(error), trace_of(error)))
            log = self._state.partition.cache_group.log
            log.error("handover hook failed", object=str(obj), error=text, **({"exception": trace} if trace else {}))

    def _halt(self, served: ServedObject) -> None:
        """Stop its timers and daemons. The turn comes again when those, their threads and their writes have ended."""
        self._timers.stop(served)
        self._daemons.stop(served)
        if served.unfinished.blocking or (served.primary.resource.daemons and served.owned.writes.unanswered):
            raise TooEarly(0)

    async def _is_alive(self, obj: StoredObject) -> bool:
        """A watch drops an object that was deleted just as it does one whose claim was stripped."""
        try:
            live = await self._client.get(obj.kind, obj.key)
        except ApiError:
            return True  # closing what is held in memory harms nothing
        return live is not None and live.meta.uid == obj.meta.uid

    async def _reconcile(self, served: ServedObject, obj: StoredObject, trigger: Trigger) -> Outcome | None:
        primary, family = served.primary, Children(self._state, served)
        await self._restamper.see_to(served)
        await renew_versions(family)
        if obj.too_deep:
            raise PermanentError(" ".join(too_deep(obj)))
        self._state.operator.dependents.forget(served)
        late = may_announce_late(primary, obj)
        ctx = Context(self._state, served, obj, trigger, applier="reconcile", accepting=late)
        if primary.has_rules:
            if refusal := await examine(served, obj, ctx, self._state.operator.singletons.get(primary)):
                self._timers.stop(served)
                if refusal.reason != "Invalid":  # after a wrong edit they go on with the version that was accepted
                    self._daemons.stop(served)
                await ctx.set_condition(ACCEPTED, False, refusal.reason, refusal.message)
                return Outcome(Result.INVALID, {"reason": refusal.reason, "message": refusal.message})
            if not late:
                await ctx.set_condition(ACCEPTED, True, ACCEPTED)
        if (finalizers := primary.finalizers_due(served.obj)) is not None:
            await self._set_finalizers(served, finalizers)
        current = served.obj
        if served.owned.phase is not Phase.SERVING or (current is not obj and primary.edited(obj, current)):
            served.wake(trigger)  # what was decided on is no longer what is there
            return None
        served.owned.writes()
        served.progress, served.children_known, strays = Progress.RECONCILED, False, len(served.strays)
        if primary.resource.spec or primary.resource.works_aside:
            served.accepted = current
            self._timers.start(served)
            self._daemons.show(served)
        try:
            requeue = await run_hook("reconcile", served, current, ctx)
        except Exception:
            if late:
                with contextlib.suppress(ShardctlError):  # the hook's own error is the one to report
                    await ctx.set_condition(ACCEPTED, True, ACCEPTED)
            raise
        finally:
            if served.unfinished.daemons and primary.halted(served.obj):  # by its own patch, which wakes nothing
                self._daemons.stop(served)
        served.children_known, served.strays = True, served.strays[strays:]
        if late:
            await ctx.set_condition(ACCEPTED, True, ACCEPTED)
        if primary.resource.works_aside:
            served.reconciled = frozenset(ctx.wanted)
        self._daemons.start(served)
        retry = None if await prune_former_kinds(family, pruned=ctx.pruned) else _FORMER_KINDS_SECONDS
        if requeue:
            return Outcome(Result.REQUEUE_AFTER, again_in=min(requeue.after, retry or requeue.after))
        return Outcome(Result.SUCCESS, again_in=retry)

    async def _finalize(self, served: ServedObject, obj: StoredObject, trigger: Trigger) -> Outcome | None:
        primary, family = served.primary, Children(self._state, served)
        if not primary.our_finalizers(obj):
            await renew_versions(family)  # a foreground deletion waits for the collector
            return None
        await self._restamper.see_to(served)
        await renew_versions(family)
        await self._settle_propagation(family)
        if served.owned.phase is not Phase.SERVING:
            return None
        served.owned.writes()
        if served.progress is not Progress.FINALIZED:
            obj = served.obj
            if requeue := await run_hook("finalize", served, obj, Context(self._state, served, obj, trigger)):
                return Outcome(Result.REQUEUE_AFTER, again_in=requeue.after)
            served.progress = Progress.FINALIZED
        if left := await sweep(family):
            waiting = {"waiting_for": str(left[0])}
            return Outcome(Result.REQUEUE_AFTER, waiting, again_in=_FOREGROUND_POLL_SECONDS)
        others = [name for name in served.obj.meta.finalizers if name not in primary.our_finalizers(served.obj)]
        await self._set_finalizers(served, others)
        if not others:
            served.progress = Progress.DELETED
        return Outcome(Result.FINALIZED)

    async def _settle_propagation(self, family: Children) -> None:
        """Find out all that can be known of the deletion's policy, and wait until it is recorded."""
        served = family.served
        if served.seen_propagation is None:  # an answer has shown the deletion before the watch, which knows more
            served.watch_awaited_until = served.watch_awaited_until or time.monotonic() + _WATCH_PATIENCE_SECONDS
            if (left := served.watch_awaited_until - time.monotonic()) > 0:
                raise TooEarly(left)
        if served.propagation is Propagation.UNKNOWN and await shows_no_orphaning(family):
            policy = propagation_of(served.obj, self._marks, served.seen_propagation, Propagation.BACKGROUND)
            learn(self._state.partition, served, policy)
        if served.recording and not served.recording.done():
            await asyncio.wait([served.recording])

    async def _set_finalizers(self, served: ServedObject, finalizers: list[str]) -> None:
        obj, ours = served.obj, self._marks.finalizer
        send = claims.edit_metadata(self._client, obj, {"finalizers": finalizers}, served.owned.writes)
        answer = await served.owned.cache.write(obj.key, send, quiet=False)
        if answer is None:
            raise Outdated
        if served.primary.our_finalizers(answer) != [name for name in finalizers if name == ours]:
            raise claims.Undone(answer, "change the finalizers of", f"the finalizer {ours}")
