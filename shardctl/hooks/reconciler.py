"""Reconcile or finalize an object, and report how that ended. Run its handover hook when it leaves."""

import asyncio
import contextlib
import random
import time

from shardctl.children.pruning import prune_former_kinds, sweep
from shardctl.children.relabeling import ChildRelabeler
from shardctl.children.sdk_ownership import Orphaner
from shardctl.children.served_parent import TooEarly
from shardctl.children.versions import renew_versions
from shardctl.health.problems import too_deep
from shardctl.hooks import retry
from shardctl.hooks.acceptance import Singleton, can_defer_accepted, check_acceptance
from shardctl.hooks.background import start_daemons, start_timers, stop_daemons, stop_timers, update_daemons
from shardctl.hooks.calling import run_hook
from shardctl.hooks.deletion import resolve_propagation
from shardctl.hooks.dispatcher import wait_unless_ready
from shardctl.hooks.retry import Conflicted, Failed, Interrupted, Postponed, RunResult, Succeeded, next_action
from shardctl.hooks.throttle import in_reconcile
from shardctl.instance.outcomes import Outcome, Result, error_text, log_outcome, trace_of
from shardctl.instance.trigger import Trigger
from shardctl.model.conditions import ACCEPTED
from shardctl.model.errors import ApiError, LeaseLost, PermanentError, ShardctlError
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.model.step import Finalize, Pause, Reconcile
from shardctl.ownership import claims
from shardctl.sdk.context import Context
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import Job, Progress, ServedObject

_SOURCE = "reconcile"  # the name under which a reconcile's failures are reported
_RESYNCED = (Result.SUCCESS, Result.REQUEUE_AFTER, Result.INVALID)
_FORMER_KINDS_SECONDS = 60.0  # the retry period for children of a kind that is no longer under `owns`
_FOREGROUND_POLL_SECONDS = 2.0  # a watched child's deletion enqueues its parent sooner


class Outdated(ShardctlError):
    """The object changed before its finalizers could be written. The reconcile is retried, and no failure is shown."""


class Reconciler:
    def __init__(
        self, runtime: Runtime, singletons: dict[PrimaryKind, Singleton], orphaner: Orphaner, relabeler: ChildRelabeler
    ) -> None:
        self._runtime = runtime
        self._client = runtime.instance.client
        self._keys = runtime.instance.keys
        self._singletons = singletons
        self._orphaner = orphaner
        self._relabeler = relabeler

    async def run(self, served: ServedObject, trigger: Trigger) -> None:
        started, key, partition = time.monotonic(), served.owned.key, served.partition
        outcome = forbidden = None
        in_reconcile.set(True)
        try:
            # Under `owns_any`, this or the orphaner may start watches on more kinds of children. The hook must wait for
            # their initial lists.
            await served.watches.recall(served)
            if served.primary.owns_any and wait_unless_ready(served, trigger):
                return
            with self._runtime.watchdog.guarding(partition.lease, f"a hook of {key}", cancellable=True):
                outcome = await self._take_step(served, trigger)
        except asyncio.CancelledError as error:
            log_outcome(partition.log, key, trigger, started, _outcome_of_cancellation(served))
            _cancelled(served, trigger, error)
            raise
        except TooEarly as early:
            _schedule(served, trigger, Postponed(early.seconds))
        except Outdated:
            _schedule(served, trigger, Conflicted())
        except LeaseLost as error:
            outcome = Outcome(Result.CANCELLED, {"reason": str(error)})
            _cancelled(served, trigger, error)
        except Exception as error:
            outcome, forbidden = _failed(served, trigger, error)
        else:
            _succeeded(served, trigger, outcome)
        if outcome:
            log_outcome(partition.log, key, trigger, started, outcome)
        served.report_forbidden(_SOURCE, forbidden)

    async def _take_step(self, served: ServedObject, trigger: Trigger) -> Outcome | None:
        """Reconcile, finalize or pause the object. Return None if there is no outcome to log."""
        partition = served.partition
        partition.lease.check()
        if served.progress is Progress.DELETED:
            return None
        await self._orphaner.ensure_done(served)
        obj = served.obj
        match partition.instance.next_step(obj, partition.me):
            case Reconcile():
                return await self._reconcile(served, obj, trigger)
            case Finalize():
                self._halt(served)
                return await self._finalize(served, obj, trigger)
            case Pause():
                self._halt(served)
                await renew_versions(served.children())  # it may be deleted while it is paused
                return Outcome(Result.PAUSED)
        partition.reconsider(served.owned.key, trigger)  # the object is assigned elsewhere
        raise TooEarly(1)  # in case it is assigned back here before the handover begins

    async def hand_over(self, served: ServedObject, trigger: Trigger, deadline: float | None) -> None:
        """Run the handover hook, if the object was reconciled here and still exists. An error is only logged."""
        if served.progress is not Progress.RECONCILED or "handover" not in served.primary.resource.hooks:
            return
        obj = served.obj
        ctx = Context(self._runtime, served, obj, trigger)
        try:
            if served.owned.phase is Phase.DROPPED and deadline is None and not await self._is_alive(obj):
                return
            # Even after the deadline, a hook that never awaits can run to its end.
            seconds = deadline and max(deadline - time.monotonic(), 0.001)
            await run_hook("handover", served, obj, ctx, seconds)
        except Exception as error:
            text, trace = (ctx.redactor.redact(words) for words in (error_text(error), trace_of(error)))
            log = served.partition.log
            log.error("handover hook failed", object=str(obj), error=text, **({"exception": trace} if trace else {}))

    def _halt(self, served: ServedObject) -> None:
        """Stop the object's timers and daemons. Postpone this job until they, their threads and their writes end."""
        stop_timers(served)
        stop_daemons(served)
        if served.unfinished.blocking or (served.primary.resource.daemons and served.owned.writes.has_pending):
            raise TooEarly(0)

    async def _is_alive(self, obj: StoredObject) -> bool:
        """Read the object, because the watch does not distinguish a deletion from a stripped claim."""
        try:
            live = await self._client.get(obj.kind, obj.key)
        except ApiError:
            return True  # an unneeded handover hook is harmless, as it only frees what this process holds
        return live is not None and live.meta.uid == obj.meta.uid

    async def _reconcile(self, served: ServedObject, obj: StoredObject, trigger: Trigger) -> Outcome | None:
        primary, children = served.primary, served.children()
        await self._relabeler.relabel_children(served)
        await renew_versions(children)
        if obj.too_deep:
            raise PermanentError(" ".join(too_deep(obj)))
        served.clear_dependencies()
        defer_accepted = can_defer_accepted(primary, obj)
        ctx = Context(self._runtime, served, obj, trigger, applier="reconcile", accepting=defer_accepted)
        if primary.has_rules:
            if refusal := await check_acceptance(served, obj, ctx, self._singletons.get(primary)):
                stop_timers(served)
                if refusal.reason != "Invalid":  # after an invalid edit, daemons go on with the last accepted version
                    stop_daemons(served)
                await ctx.set_condition(ACCEPTED, False, refusal.reason, refusal.message)
                return Outcome(Result.INVALID, {"reason": refusal.reason, "message": refusal.message})
            if not defer_accepted:
                await ctx.set_condition(ACCEPTED, True, ACCEPTED)
        if (finalizers := primary.wanted_finalizers(served.obj)) is not None:
            await self._set_finalizers(served, finalizers)
        current = served.obj
        if served.owned.phase is not Phase.SERVING or (current is not obj and primary.edited(obj, current)):
            served.enqueue(trigger)  # the object or its phase changed while it was being checked
            return None
        served.owned.writes.check()
        served.progress, served.children_known, strays = Progress.RECONCILED, False, len(served.strays)
        if primary.resource.spec or primary.resource.has_background_work:
            served.accepted = current
            start_timers(served)
            update_daemons(served)
        try:
            requeue = await run_hook("reconcile", served, current, ctx)
        except Exception:
            if defer_accepted:
                with contextlib.suppress(ShardctlError):  # the hook's own error is the one to report
                    await ctx.set_condition(ACCEPTED, True, ACCEPTED)
            raise
        finally:
            # The hook may have paused or deleted its own object, and its own write triggers no reconcile.
            if served.unfinished.daemons and primary.halted(served.obj):
                stop_daemons(served)
        served.children_known, served.strays = True, served.strays[strays:]
        if defer_accepted:
            await ctx.set_condition(ACCEPTED, True, ACCEPTED)
        if primary.resource.has_background_work:
            served.reconciled = frozenset(ctx.wanted)
        start_daemons(self._runtime, served)
        again_in = None if await prune_former_kinds(children, pruned=ctx.pruned) else _FORMER_KINDS_SECONDS
        if requeue:
            return Outcome(Result.REQUEUE_AFTER, again_in=min(requeue.after, again_in or requeue.after))
        return Outcome(Result.SUCCESS, again_in=again_in)

    async def _finalize(self, served: ServedObject, obj: StoredObject, trigger: Trigger) -> Outcome | None:
        primary, children = served.primary, served.children()
        if not primary.our_finalizers(obj):
            # The garbage collector still has to delete the children, which it cannot do by a retired API version.
            await renew_versions(children)
            return None
        await self._relabeler.relabel_children(served)
        await renew_versions(children)
        await resolve_propagation(served)
        if served.owned.phase is not Phase.SERVING:
            return None
        served.owned.writes.check()
        if served.progress is not Progress.FINALIZED:
            obj = served.obj
            if requeue := await run_hook("finalize", served, obj, Context(self._runtime, served, obj, trigger)):
                return Outcome(Result.REQUEUE_AFTER, again_in=requeue.after)
            served.progress = Progress.FINALIZED
        if left := await sweep(children):
            waiting = {"waiting_for": str(left[0])}
            return Outcome(Result.REQUEUE_AFTER, waiting, again_in=_FOREGROUND_POLL_SECONDS)
        others = [name for name in served.obj.meta.finalizers if name not in primary.our_finalizers(served.obj)]
        await self._set_finalizers(served, others)
        if not others:
            served.progress = Progress.DELETED
        return Outcome(Result.FINALIZED)

    async def _set_finalizers(self, served: ServedObject, finalizers: list[str]) -> None:
        obj, ours = served.obj, self._keys.finalizer
        send = claims.edit_metadata(self._client, obj, {"finalizers": finalizers}, served.owned.writes)
        response = await served.owned.cache.write(obj.key, send, quiet=False)
        if response is None:
            raise Outdated
        if served.primary.our_finalizers(response) != [name for name in finalizers if name == ours]:
            raise claims.Undone(response, "change the finalizers of", f"the finalizer {ours}")


def _schedule(served: ServedObject, trigger: Trigger, result: RunResult) -> float | None:
    """Schedule the object's next reconcile and return the delay, or None if there is to be none."""
    action = next_action(result, retry.RECONCILE, served.failures)
    served.failures = action.failures
    if action.delay is not None:
        trigger = Trigger.of(served.owned.key, action.reason) if action.reason else trigger
        (served.queue.retry if action.is_retry else served.queue.add_after)(Job(served), trigger, action.delay)
    return action.delay


def _succeeded(served: ServedObject, trigger: Trigger, outcome: Outcome | None) -> None:
    # With no outcome, no hook has run and the object is queued again, so an earlier failure must stay reported.
    if outcome or served.obj.meta.deletion_timestamp:
        served.recovered(_SOURCE)
        invalid = outcome is not None and outcome.result is Result.INVALID
        served.partition.report.set_accepted(served.owned.key, served.obj, not invalid)
    writes, period = served.owned.writes, served.primary.resource.resync
    resync = recheck = None
    if outcome and period and outcome.result in _RESYNCED:
        resync = period * random.uniform(1, 1.1)  # jitter spreads out objects that were listed together
    if writes.in_doubt or writes.unseen != served.unseen_writes:
        # A write whose response no hook saw may overwrite this run's, so reconcile again after it has had time to.
        recheck = writes.in_doubt + 1
        served.unseen_writes = writes.unseen
    _schedule(served, trigger, Succeeded(outcome.again_in if outcome else None, resync, recheck))


def _failed(served: ServedObject, trigger: Trigger, error: Exception) -> tuple[Outcome, str | None]:
    """Report a failure and schedule its retry. Return the outcome, and the public text of any 403 that caused it."""
    redactor = served.failed_hook or SecretRedactor()
    served.partition.report.set_accepted(served.owned.key, served.obj, True)
    if served.obj.too_deep and not served.obj.meta.deletion_timestamp:  # reported as TooDeep instead
        served.recovered(_SOURCE)
    else:
        served.failed(_SOURCE, redactor.describe(error))
    forbidden = redactor.refusal(error)
    delay = _schedule(served, trigger, Failed(error, forbidden=forbidden is not None))
    if delay is None:
        return Outcome(Result.ERROR, {"error": redactor.redact(error_text(error)), "retry": "on a change"}), None
    return Outcome.failed(error, delay, redactor.redact), forbidden.public if forbidden else None


def _cancelled(served: ServedObject, trigger: Trigger, error: BaseException) -> None:
    """Handle a cancellation or `LeaseLost`, which is expected only if the object is leaving this instance.

    Otherwise a hook has cancelled its own task or has used the `ctx` of an object that has left, and that is a failure.
    """
    serving = served.owned.phase is Phase.SERVING
    _schedule(served, trigger, Failed(error) if serving else Interrupted())
    if serving:
        served.failed(_SOURCE, "A hook was cancelled, and not by shardctl.")


def _outcome_of_cancellation(served: ServedObject) -> Outcome:
    """The watch can show the deletion, and so cancel the job, before the finalizer's removal gets its response."""
    if served.progress is Progress.FINALIZED and served.owned.phase is Phase.DROPPED:
        return Outcome(Result.FINALIZED)
    return Outcome(Result.CANCELLED, {"reason": "It is leaving this instance."})
