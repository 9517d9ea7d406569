"""Timers. Each waits in the queue under a key of its own, so it has its own backoff, and runs as its object's turn."""

import asyncio
import time

from shardctl.hooks.calling import argument, call_hook
from shardctl.hooks.error_reporter import ErrorReporter
from shardctl.hooks.jobs import Job, Tick
from shardctl.hooks.served import ServedObject
from shardctl.hooks.state import PartitionState
from shardctl.instance.queue import URGENT_BACKOFF, Queue
from shardctl.instance.trigger import Reason, Trigger
from shardctl.model.errors import LeaseLost, PermanentError
from shardctl.model.phases import Phase
from shardctl.model.step import Reconcile, next_step
from shardctl.sdk.side_context import SideContext

# A timer that failed through an outage should be back soon after it, however short its period.
_LONGEST_BACKOFF = 60.0


class Timers:
    def __init__(self, state: PartitionState, queue: Queue[Job, Trigger], setbacks: ErrorReporter) -> None:
        self._state = state
        self._queue = queue
        self._setbacks = setbacks
        self._going: set[Tick] = set()

    def start(self, served: ServedObject) -> None:
        """Start each timer that is not running, with its first run at once. So moves cannot starve a long period."""
        for timer in served.primary.resource.timers:
            if (tick := Tick(served, timer)) not in self._going:
                self._going.add(tick)
                self._queue.add(tick, Trigger.of(served.owned.slot, Reason.TIMER), backlog=True)

    def stop(self, served: ServedObject) -> None:
        for timer in served.primary.resource.timers:
            self._stop(Tick(served, timer))
            self._setbacks.mended(served, f"timer {timer.name}")

    async def run(self, tick: Tick, trigger: Trigger) -> None:
        served, timer = tick
        if tick not in self._going or not self._may_run(served):
            self._stop(tick)
            return
        state, slot, started, source = self._state, served.owned.slot, time.monotonic(), f"timer {timer.name}"
        ctx, longest = SideContext(state, served, Reason.TIMER), max(timer.every, _LONGEST_BACKOFF)
        try:
            with state.operator.watchdog.guarding(state.partition.lease, f"the {source} of {slot}", cancellable=True):
                obj = argument(served, served.obj, ctx)
                requeue = await call_hook(source, timer.hook, obj, ctx, served.primary.resource.timeout)
        except PermanentError as error:
            self._stop(tick)
            self._setbacks.failed(served, source, error, ctx.witness, None)
        except Exception as error:
            if isinstance(error, LeaseLost) and not self._stays(served):
                self._stop(tick)
                return
            pause = self._queue.retry(tick, trigger, URGENT_BACKOFF if ctx.witness.refusal(error) else longest, error)
            self._setbacks.failed(served, source, error, ctx.witness, pause)
        except asyncio.CancelledError:
            if self._stays(served):
                pause, cause = self._queue.retry(tick, trigger, longest), RuntimeError("It cancelled its own task.")
                self._setbacks.failed(served, source, cause, ctx.witness, pause)
            raise
        else:
            ctx.log.debug("timer", name=timer.name, seconds=round(time.monotonic() - started, 3))
            self._setbacks.mended(served, source)
            self._queue.succeeded(tick)
            self._queue.add_after(tick, trigger, requeue.after if requeue else timer.every)

    def _may_run(self, served: ServedObject) -> bool:
        """Whether the timer may run now. If not, the next reconcile starts it again."""
        instance, partition, obj = self._state.instance, self._state.partition, served.obj
        if not self._stays(served) or obj.too_deep:
            return False
        if not isinstance(next_step(obj, partition.me, instance.shards, instance.marks), Reconcile):
            served.wake(Trigger.of(obj, Reason.MODIFIED))  # the watch may never say so, if it is undone in time
            return False
        if not served.is_accepted:
            served.wake(Trigger.of(obj, Reason.MODIFIED))  # a reconcile's patch of its own object wakes nothing
        return served.is_accepted

    def _stays(self, served: ServedObject) -> bool:
        return served.owned.phase is Phase.SERVING and self._state.partition.lease.good

    def _stop(self, tick: Tick) -> None:
        self._going.discard(tick)
        self._queue.forget(tick)
