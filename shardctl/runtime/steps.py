"""The gate, which every trigger passes, and the steps behind it."""

import time
from dataclasses import dataclass, field
from functools import partial

from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.labels import format_labels
from shardctl.model.managed_fields import written_by
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.model.step import Claim, Finalize, HandOver, Pause, Reconcile, Skip, next_step
from shardctl.ownership import claims
from shardctl.runtime.acceptance import ACCEPTED, Refusal, examine
from shardctl.runtime.children import Children
from shardctl.runtime.context import Context
from shardctl.runtime.held import Held, Ref, Trigger
from shardctl.runtime.holdings import Holdings
from shardctl.runtime.hooks import run_hook
from shardctl.runtime.operator import Requeue
from shardctl.runtime.restamp import Restamper
from shardctl.telemetry import metrics


@dataclass(frozen=True, slots=True)
class Outcome:
    name: str
    details: dict[str, str] = field(default_factory=dict)
    requeue: Requeue | None = None


SUCCESS = Outcome("success")


class Outdated(ShardctlError):
    """The object changed between the decision and the write. Deciding again is all that it takes."""


class Steps:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._shared = holdings.shared
        self._client = holdings.shared.client
        self._marks = holdings.shared.marks
        self.restamper = Restamper(holdings)

    async def take(self, ref: Ref, trigger: Trigger, since: float) -> Outcome | None:
        """Do what is due for one object, in its own slot of the queue. None: there is nothing to report."""
        holdings = self._holdings
        if departed := holdings.departed.get(ref):
            await self._see_off(departed, trigger)
        holdings.held_lease.check()
        held = holdings.held.get(ref)
        obj = holdings.current(held) if held else holdings.candidates[ref[0]].store.get(ref[1])
        if obj is None and holdings.claiming.get(ref) is not None and trigger.change == "retry":
            await self._check_claim(ref)
        if obj is None or (held and held.finished):
            return None
        leaving = held is not None and held.leaving_since is not None
        match next_step(obj, holdings.me, self._shared.shards, self._marks, leaving=leaving), held:
            case Claim(), _:
                await self._claim(ref, obj)
            case HandOver(to), Held() as held:
                await self._hand_over(held, obj, trigger, since)
                return _skipped(obj, to, handover="done")
            case Reconcile(), Held() as held:
                return await self._reconcile(held, obj, trigger)
            case Finalize(), Held() as held:
                return await self._finalize(held, obj, trigger)
            case Pause(), _:
                return Outcome("paused")
            case Skip(due), _ if trigger.change != "released":
                return _skipped(obj, due)
        return None

    async def close_out(self, held: Held, trigger: Trigger, seconds: float | None = None) -> None:
        """Run the handover hook, if it is owed. Its errors block nothing."""
        if not held.reconciled:
            return
        obj = self._holdings.current(held)
        try:
            await run_hook("handover", held, obj, Context(self._holdings, held, obj, trigger), seconds)
        except Exception as error:
            known = isinstance(error, ShardctlError)
            self._holdings.log.error("handover hook failed", object=str(obj), error=str(error), exc_info=not known)
        held.reconciled = False

    async def _claim(self, ref: Ref, obj: StoredObject) -> None:
        primary, holdings, marks = ref[0], self._holdings, self._marks
        # Where there are rules the finalizer comes on acceptance, and so records that there is something to finalize.
        finalizers = None if primary.has_rules else primary.finalizers_due(obj)
        pending = ref in holdings.claiming
        holdings.claiming[ref] = marks.restamp not in obj.meta.annotations and (
            marks.finalizer in obj.meta.finalizers
            or (marks.prefix.encode() in obj.raw and written_by(obj.to_dict(), marks.prefix))
        )
        may_have_landed = True
        try:
            claimed = await claims.claim(self._client, obj, marks, holdings.me, holdings.held_lease.check, finalizers)
            may_have_landed = claimed is not None
        except ApiError as error:
            may_have_landed = error.in_doubt
            raise
        finally:
            if not may_have_landed and not pending:
                holdings.claiming.pop(ref, None)
                holdings.released()

    async def _check_claim(self, ref: Ref) -> None:
        """Stop waiting for a claim that got no answer, if it turns out never to have landed."""
        live = await self._client.get(ref[0].kind, ref[1])
        if live is None or live.meta.labels.get(self._marks.claim) != str(self._holdings.me):
            self._holdings.claiming.pop(ref, None)
            self._holdings.released()

    async def _hand_over(self, held: Held, obj: StoredObject, trigger: Trigger, since: float) -> None:
        holdings = self._holdings
        await self.close_out(held, trigger)
        if held.leaving_since is None:
            held.leaving_since = since
        marker = self.restamper.marker(held)
        live: StoredObject | None = holdings.current(held)
        while live and live.meta.uid == obj.meta.uid and live.meta.labels.get(self._marks.claim) == str(holdings.me):
            doubted, held.in_doubt = held.in_doubt, True
            try:
                if await claims.release(self._client, live, self._marks, holdings.held_lease.check, marker):
                    break
            except ApiError as error:
                held.in_doubt = doubted or error.in_doubt
                raise
            held.in_doubt = False  # the object has moved on, so no earlier attempt can land now
            live = await self._client.get(obj.kind, obj.key)
        held.in_doubt, held.finished = False, True
        metrics.handover_seconds.labels(self._shared.operator, holdings.me.shard).observe(
            time.monotonic() - held.leaving_since
        )

    async def _see_off(self, held: Held, trigger: Trigger) -> None:
        """The watch has dropped an object that we did not hand over: it was deleted, or its claim was stripped."""
        if held.reconciled and "handover" in held.ref[0].resource.hooks:
            live = await self._client.get(held.obj.kind, held.obj.key)
            if live and live.meta.uid == held.obj.meta.uid:
                await self.close_out(held, trigger)
        del self._holdings.departed[held.ref]
        self._holdings.released()

    async def _reconcile(self, held: Held, obj: StoredObject, trigger: Trigger) -> Outcome | None:
        primary = held.ref[0]
        if not await self._restamped(held, obj):
            return None
        self._shared.dependents.forget(held)
        ctx = Context(self._holdings, held, obj, trigger)
        if primary.has_rules:
            match await examine(held, obj, ctx, self._shared.singletons.get(primary)):
                case Requeue(after):
                    self._holdings.queue.add_after(held.ref, trigger, after)
                    return None
                case Refusal(reason, message):
                    await ctx.set_condition(ACCEPTED, False, reason, message)
                    return Outcome("invalid", {"reason": reason, "message": message})
            await ctx.set_condition(ACCEPTED, True, "Accepted")
        if (finalizers := primary.finalizers_due(self._holdings.current(held))) is not None:
            await self._edit(held, {"finalizers": finalizers})
        current = self._holdings.current(held)
        if current is not obj and primary.wakes(obj, current):
            held.wake(trigger)  # what passed the gate is no longer what is there
            return None
        self._holdings.check(held)
        held.reconciled, held.children_known, strays = True, False, len(held.strays)
        requeue = await run_hook("reconcile", held, current, ctx)
        held.children_known, held.strays = True, held.strays[strays:]
        return Outcome("requeue_after", requeue=requeue) if requeue else SUCCESS

    async def _finalize(self, held: Held, obj: StoredObject, trigger: Trigger) -> Outcome | None:
        primary = held.ref[0]
        if not primary.our_finalizers(obj) or not await self._restamped(held, obj):
            return None
        self._holdings.check(held)
        if not held.finalized:
            if requeue := await run_hook("finalize", held, obj, Context(self._holdings, held, obj, trigger)):
                return Outcome("requeue_after", requeue=requeue)
            held.finalized, held.reconciled = True, False
        await Children(self._holdings, held).delete_uncollected()
        current = self._holdings.current(held)
        others = [name for name in current.meta.finalizers if name not in primary.our_finalizers(current)]
        await self._edit(held, {"finalizers": others})
        held.finished = not others
        return Outcome("finalized")

    async def _restamped(self, held: Held, obj: StoredObject) -> bool:
        if held.ref[0].resource.owns_any:
            await self._holdings.open_kinds.recall(held, obj)
        marker = obj.meta.annotations.get(self._marks.restamp)
        if marker is None and not held.unmarked:
            return True
        if not await self.restamper.restamp(held, marker or claims.CHILDREN_UNKNOWN):
            return False
        held.unmarked = False
        if marker is not None:
            await self._edit(held, {"annotations": {self._marks.restamp: None}})
        return True

    async def _edit(self, held: Held, metadata: dict[str, object]) -> None:
        obj = self._holdings.current(held)
        send = claims.edit_metadata(self._client, obj, metadata, partial(self._holdings.check, held))
        if not await self._holdings.held_caches[held.ref[0]].write(obj.key, send, quiet=False):
            raise Outdated


def _skipped(obj: StoredObject, due: Partition | None, **details: str) -> Outcome:
    return Outcome(
        "skipped", {"labels": format_labels(obj.meta.labels), "due": due.shard if due else "<none>", **details}
    )
