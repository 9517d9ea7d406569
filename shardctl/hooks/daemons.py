"""Daemons: a task for each object that runs beside its hooks, and starts again if it fails."""

import asyncio
import time

from shardctl.hooks.calling import call_hook
from shardctl.hooks.error_reporter import ErrorReporter
from shardctl.hooks.served import ServedObject
from shardctl.hooks.state import PartitionState
from shardctl.instance.outcomes import error_text
from shardctl.model.errors import LeaseLost, PermanentError
from shardctl.model.phases import Phase
from shardctl.sdk.declaration import AnyHook, Requeue
from shardctl.sdk.side_context import DaemonContext
from shardctl.tasks import background

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 60.0  # a daemon that has run for this long starts its backoff afresh
_STEADY_SECONDS = 10.0  # after which it no longer counts as failing


class Daemons:
    def __init__(self, state: PartitionState, setbacks: ErrorReporter) -> None:
        self._state = state
        self._setbacks = setbacks
        self._contexts: dict[asyncio.Task[None], DaemonContext] = {}  # of the runs under way, by their keepers

    def start(self, served: ServedObject) -> None:
        unfinished = served.unfinished
        for name, hook in served.primary.resource.daemons.items():
            if name not in unfinished.daemons and self._may_run(served):
                keeper = self._state.partition.cache_group.tasks.create_task(self._keep(served, name, hook))
                unfinished.daemons = {**unfinished.daemons, name: keeper}

    def stop(self, served: ServedObject) -> None:
        """Cancel them. They are among the object's `unfinished` work until they have ended."""
        served.unfinished.cancel_daemons()
        for name in served.primary.resource.daemons:
            self._setbacks.mended(served, f"daemon {name}")

    def show(self, served: ServedObject) -> None:
        """Bring the object that each daemon was given up to date."""
        for keeper in served.unfinished.daemons.values():
            if ctx := self._contexts.get(keeper):
                ctx.follow()

    def _may_run(self, served: ServedObject) -> bool:
        serving = served.owned.phase is Phase.SERVING and self._state.partition.lease.good
        return serving and not served.primary.halted(served.obj)

    async def _keep(self, served: ServedObject, name: str, hook: AnyHook) -> None:
        me, unfinished, source, backoff = asyncio.current_task(), served.unfinished, f"daemon {name}", _FIRST_BACKOFF
        assert me is not None
        while self._may_run(served):
            started, ctx = time.monotonic(), DaemonContext(self._state, served, me)
            async with background() as tasks:  # in a task of its own, so that it cannot swallow this one's cancellation
                run = tasks.create_task(self._run(served, source, hook, ctx, me))
                if not (await asyncio.wait([run], timeout=_STEADY_SECONDS))[0]:
                    self._setbacks.mended(served, source)
                    await asyncio.wait([run])
            result = RuntimeError("It cancelled its own task.") if run.cancelled() else run.result()
            if isinstance(result, PermanentError):
                self._setbacks.failed(served, source, result, ctx.witness, None)
                break
            if isinstance(result, Exception):
                pause = _FIRST_BACKOFF if time.monotonic() - started > _LONGEST_BACKOFF else backoff
                backoff = min(pause * 2, _LONGEST_BACKOFF)
                self._setbacks.failed(served, source, result, ctx.witness, pause)
            else:
                self._setbacks.mended(served, source)
                if result is None:
                    ctx.log.debug("daemon returned", name=name)
                    return
                pause, backoff = result.after, _FIRST_BACKOFF
            await asyncio.sleep(pause)
            while threads := unfinished.threads_of(me):
                await asyncio.wait(threads)
        # The next good reconcile starts it again.
        unfinished.daemons = {other: task for other, task in unfinished.daemons.items() if task is not me}

    async def _run(
        self, served: ServedObject, source: str, hook: AnyHook, ctx: DaemonContext, keeper: asyncio.Task[None]
    ) -> Exception | Requeue | None:
        lease, what = self._state.partition.lease, f"the {source} of {served.owned.slot}"
        if not self._may_run(served):  # the object may have been paused or moved since this task was made
            return Requeue()
        try:
            with self._state.operator.watchdog.guarding(lease, what, cancellable=True):
                given, self._contexts[keeper] = ctx.first_argument(), ctx
                return await call_hook(source, hook, given, ctx, None)
        except Exception as error:
            if keeper.cancelling() and not isinstance(error, LeaseLost):
                ctx.log.error(f"{source} failed as it was stopped", error=ctx.witness.redact(error_text(error)))
            return error
        finally:
            self._contexts.pop(keeper, None)
