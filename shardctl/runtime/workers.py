"""Take objects from the queue, and turn each outcome into a log line, a metric and a queue action."""

import asyncio
import random
import time

from shardctl.model.errors import ApiError, LeaseLost, PermanentError, ShardctlError
from shardctl.model.objects import path_of
from shardctl.runtime.held import Ref, Trigger
from shardctl.runtime.holdings import Holdings
from shardctl.runtime.hooks import Cancelled
from shardctl.runtime.queue import MAX_BACKOFF
from shardctl.runtime.steps import Outcome, Outdated, Steps
from shardctl.telemetry import metrics

# While a claim or a handover fails nobody serves the object, and a missing right is mended by hand and then waited for.
_URGENT_BACKOFF = 10.0


class Workers:
    def __init__(self, holdings: Holdings, steps: Steps) -> None:
        self._holdings = holdings
        self._steps = steps
        self._queue = holdings.queue
        self._busy = 0
        self._stopped = False
        self.idle = asyncio.Event()
        self.idle.set()
        self.refusals: dict[Ref, str] = {}  # objects whose last attempt met a 403

    def stop(self) -> None:
        """Start no more work. `idle` is set once what is running has ended."""
        self._stopped = True

    async def run(self) -> None:
        holdings = self._holdings
        while holdings.held_lease.good:
            ref = await self._queue.get()
            for cache in holdings.caches:
                await cache.settle()
            async with holdings.shared.slots:
                if self._stopped:
                    return
                self._busy += 1
                self.idle.clear()
                try:
                    await self._work(ref)
                finally:
                    self._queue.done(ref)
                    self._busy -= 1
                    if not self._busy:
                        self.idle.set()

    async def _work(self, ref: Ref) -> None:
        trigger, since = self._queue.begin(ref)
        started = time.monotonic()
        refusal = None
        try:
            outcome = await self._steps.take(ref, trigger, since)
        except Outdated:
            self._queue.retry(ref, trigger, _URGENT_BACKOFF)
        except (Cancelled, LeaseLost) as error:
            self._report(ref, trigger, started, Outcome("cancelled", {"reason": str(error)}))
        except PermanentError as error:
            self._queue.succeeded(ref)
            self._report(ref, trigger, started, Outcome("error", {"error": str(error), "retry": "on a change"}))
        except Exception as error:
            refusal = str(error) if isinstance(error, ApiError) and error.status == 403 else None
            held = self._holdings.held.get(ref)
            urgent = refusal or held is None or held.leaving_since is not None
            pause = self._queue.retry(ref, _own(ref, "retry"), _URGENT_BACKOFF if urgent else MAX_BACKOFF)
            outcome = Outcome("error", {"error": str(error) or type(error).__name__, "retry": f"{pause:g}s"})
            self._report(ref, trigger, started, outcome, traceback=not isinstance(error, ShardctlError))
        else:
            self._queue.succeeded(ref)
            if outcome:
                self._schedule(ref, outcome)
                self._report(ref, trigger, started, outcome)
        if self.refusals.pop(ref, None) != refusal:
            self._holdings.review()
        if refusal:
            self.refusals[ref] = refusal

    def _schedule(self, ref: Ref, outcome: Outcome) -> None:
        resync = ref[0].resource.resync
        if outcome.requeue and not (resync and resync < outcome.requeue.after):
            self._queue.add_after(ref, _own(ref, "requeue"), outcome.requeue.after)
        elif resync and outcome.name in ("success", "requeue_after", "invalid"):
            # Spread out, so that objects which were listed together do not come back together for ever.
            self._queue.add_after(ref, _own(ref, "resync"), resync * random.uniform(1, 1.1), backlog=True)

    def _report(self, ref: Ref, trigger: Trigger, started: float, outcome: Outcome, traceback: bool = False) -> None:
        seconds, kind = time.monotonic() - started, ref[0].kind.name
        metrics.reconciled(kind.lower(), outcome.name, seconds)
        log = self._holdings.log
        (log.error if outcome.name == "error" else log.info)(
            "reconcile",
            object=f"{kind} {path_of(ref[1])}",
            outcome=outcome.name,
            trigger=str(trigger),
            **outcome.details,
            seconds=round(seconds, 3),
            **({"exc_info": True} if traceback else {}),
        )


def _own(ref: Ref, change: str) -> Trigger:
    return Trigger(ref[0].kind.name, ref[1][0] or None, ref[1][1], change)
