"""Timers and daemons: the work on an object that goes on between its reconciles.

Each run of a timer is a job in the partition's queue, so it never overlaps the object's other timers or hooks. A daemon
has its own task, and runs alongside them.
"""

import asyncio
import time

from shardctl.hooks import retry
from shardctl.hooks.background_context import BackgroundContext, DaemonContext
from shardctl.hooks.calling import argument, call_hook
from shardctl.hooks.retry import Action, Failed, Interrupted, RunResult, Succeeded, next_action
from shardctl.hooks.throttle import in_reconcile
from shardctl.instance.outcomes import Outcome, error_text
from shardctl.instance.trigger import Reason, Trigger
from shardctl.model.errors import LeaseLost
from shardctl.model.step import Reconcile
from shardctl.sdk.context import Context
from shardctl.sdk.declaration import AnyHook, Requeue, Timer
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import Job, ServedObject
from shardctl.tasks import background

_STEADY_SECONDS = 10.0  # a daemon that has run for this long no longer counts as failing
_CANCELLED_ITSELF = "It cancelled its own asyncio task."


def start_timers(served: ServedObject) -> None:
    """Start each stopped timer. It runs at once, or an object that moves often might never reach a long period."""
    for timer in served.primary.resource.timers:
        if timer not in served.timers:
            served.timers[timer] = 0
            served.queue.add(Job(served, timer), Trigger.of(served.owned.key, Reason.TIMER), backlog=True)


def stop_timers(served: ServedObject) -> None:
    for timer in served.primary.resource.timers:
        _stop_timer(served, timer)
        _report_success(served, f"timer {timer.name}")


async def run_timer(runtime: Runtime, served: ServedObject, timer: Timer, trigger: Trigger) -> None:
    if timer not in served.timers or not _timer_may_run(served):
        _stop_timer(served, timer)
        return
    started, source, ctx = time.monotonic(), f"timer {timer.name}", BackgroundContext(runtime, served, Reason.TIMER)

    def conclude(result: RunResult) -> None:
        action = next_action(result, retry.timer_policy(timer.every), served.timers.get(timer, 0))
        _report(served, source, ctx, result, action)
        if action.delay is None:
            _stop_timer(served, timer)
        elif timer in served.timers:  # it may have been stopped while it ran
            served.timers[timer] = action.failures
            (served.queue.retry if action.is_retry else served.queue.add_after)(
                Job(served, timer), trigger, action.delay
            )

    try:
        with runtime.watchdog.guarding(served.partition.lease, f"the {source} of {served.owned.key}", cancellable=True):
            obj = argument(served, served.obj, ctx)
            requeue = await call_hook(source, timer.hook, obj, ctx, served.primary.resource.timeout)
    except Exception as error:
        leaving = isinstance(error, LeaseLost) and not served.stays
        conclude(Interrupted() if leaving else Failed(error, forbidden=ctx.redactor.refusal(error) is not None))
    except asyncio.CancelledError:
        conclude(Failed(RuntimeError(_CANCELLED_ITSELF)) if served.stays else Interrupted())
        raise
    else:
        ctx.log.debug("timer", name=timer.name, seconds=round(time.monotonic() - started, 3))
        conclude(Succeeded(requeue.after if requeue else timer.every))


def _timer_may_run(served: ServedObject) -> bool:
    """Whether the object is still ours, active and accepted. If not, a later reconcile restarts the timer."""
    partition, obj = served.partition, served.obj
    if not served.stays or obj.too_deep:
        return False
    if not isinstance(partition.instance.next_step(obj, partition.me), Reconcile):
        # Enqueue a reconcile to restart the timer. If the change is soon undone, no watch event may trigger one.
        served.enqueue(Trigger.of(obj, Reason.MODIFIED))
        return False
    if not served.is_accepted:
        served.enqueue(Trigger.of(obj, Reason.MODIFIED))  # a reconcile that patches its own object triggers no other
    return served.is_accepted


def _stop_timer(served: ServedObject, timer: Timer) -> None:
    served.timers.pop(timer, None)
    served.queue.cancel_timer(Job(served, timer))


def start_daemons(runtime: Runtime, served: ServedObject) -> None:
    unfinished = served.unfinished
    for name, hook in served.primary.resource.daemons.items():
        if name not in unfinished.daemons and _daemon_may_run(served):
            supervisor = served.partition.tasks.create_task(_supervise_daemon(runtime, served, name, hook))
            unfinished.daemons = {**unfinished.daemons, name: supervisor}


def stop_daemons(served: ServedObject) -> None:
    """Cancel the object's daemons. They count as its `unfinished` work until they have ended."""
    served.unfinished.cancel_daemons()
    for name in served.primary.resource.daemons:
        _report_success(served, f"daemon {name}")


def update_daemons(served: ServedObject) -> None:
    """Update, in place, the object that each running daemon received as its argument."""
    for supervisor, update in served.daemon_updates:
        if supervisor in served.unfinished.daemons.values():
            update()


def _daemon_may_run(served: ServedObject) -> bool:
    return served.stays and not served.primary.halted(served.obj)


async def _supervise_daemon(runtime: Runtime, served: ServedObject, name: str, hook: AnyHook) -> None:
    """Run a daemon, and restart it after an error or a `Requeue`."""
    me, unfinished, source, failures = asyncio.current_task(), served.unfinished, f"daemon {name}", 0
    assert me is not None
    in_reconcile.set(False)  # this task has inherited the context of the reconcile that started it
    while _daemon_may_run(served):
        started, ctx = time.monotonic(), DaemonContext(runtime, served, me)
        # A separate task, so that a daemon which swallows CancelledError cannot swallow this task's cancellation.
        async with background() as tasks:
            run = tasks.create_task(_run_daemon(runtime, served, source, hook, ctx, me))
            if not (await asyncio.wait([run], timeout=_STEADY_SECONDS))[0]:
                _report_success(served, source)
                await asyncio.wait([run])
        ended = RuntimeError(_CANCELLED_ITSELF) if run.cancelled() else run.result()
        if isinstance(ended, Exception):
            result: RunResult = Failed(ended, ran_for=time.monotonic() - started)
        else:
            result = Succeeded(ended.after if ended else None)
        action = next_action(result, retry.DAEMON, failures)
        _report(served, source, ctx, result, action)
        if ended is None:
            ctx.log.debug("daemon returned", name=name)
            return
        if action.delay is None:
            break
        failures = action.failures
        await asyncio.sleep(action.delay)
        while threads := unfinished.threads_of(me):
            await asyncio.wait(threads)
    # Remove the entry, so that the next successful reconcile starts the daemon again. A daemon that returned None keeps
    # its entry, and stays stopped.
    unfinished.daemons = {other: task for other, task in unfinished.daemons.items() if task is not me}


async def _run_daemon(
    runtime: Runtime,
    served: ServedObject,
    source: str,
    hook: AnyHook,
    ctx: DaemonContext,
    supervisor: asyncio.Task[None],
) -> Exception | Requeue | None:
    if not _daemon_may_run(served):  # the object may have been paused or moved since this task was created
        return Requeue()
    try:
        with runtime.watchdog.guarding(served.partition.lease, f"the {source} of {served.owned.key}", cancellable=True):
            given = ctx.first_argument()
            served.daemon_updates += ((supervisor, ctx.follow),)
            return await call_hook(source, hook, given, ctx, None)
    except Exception as error:
        if supervisor.cancelling() and not isinstance(error, LeaseLost):
            ctx.log.error(f"{source} failed as it was stopped", error=ctx.redactor.redact(error_text(error)))
        return error
    finally:
        served.daemon_updates = tuple(each for each in served.daemon_updates if each[0] is not supervisor)


def _report(served: ServedObject, source: str, ctx: Context, result: RunResult, action: Action) -> None:
    """Log and report how a run ended. `source` is "timer" or "daemon" and a name, such as "timer measure"."""
    if isinstance(result, Succeeded):
        _report_success(served, source)
    if not isinstance(result, Failed):
        return
    error, redactor = result.error, ctx.redactor
    redactor.work = f"The {source}"
    served.failed(source, redactor.describe(error))
    forbidden = redactor.refusal(error)
    served.report_forbidden(source, forbidden.public if forbidden else None)
    if action.delay is None:
        details = {"error": redactor.redact(error_text(error)), "retry": "after the next reconcile"}
    else:
        outcome = Outcome.failed(error, action.delay, redactor.redact)
        details = outcome.details | ({"exception": outcome.trace} if outcome.trace else {})
    role, _, name = source.partition(" ")
    served.partition.log.error(f"{role} failed", object=str(served.owned.key), name=name, **details)


def _report_success(served: ServedObject, source: str) -> None:
    served.recovered(source)
    served.report_forbidden(source, None)
