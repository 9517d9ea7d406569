"""Python hooks as an instance's workload: start an object's work when it is claimed, and stop it when it leaves."""

import asyncio
import time
from collections.abc import Coroutine

from shardctl.children.parentage import parent_label_of
from shardctl.children.relabeling import ChildRelabeler
from shardctl.children.sdk_ownership import Orphaner
from shardctl.children.watches import ChildWatches
from shardctl.health.problems import Cause
from shardctl.health.store import CHILD_WATCHES
from shardctl.hooks.acceptance import Singleton, is_accepted_without_hooks
from shardctl.hooks.background import run_timer, stop_daemons, stop_timers, update_daemons
from shardctl.hooks.deletion import observe_deletion
from shardctl.hooks.dispatcher import Dispatcher
from shardctl.hooks.reconciler import Reconciler
from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.kube.store import Change
from shardctl.model.health_report import Backlog, LongRun
from shardctl.model.lease import OPERATOR_VERSION
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import Job, ServedObject
from shardctl.tasks import background

# Handover hooks have workers of their own, so that no handover waits behind other objects' reconciles.
_HANDOVERS_AT_ONCE = 64


class HookWorkload:
    def __init__(
        self,
        runtime: Runtime,
        workers: asyncio.Semaphore,
        singletons: dict[PrimaryKind, Singleton],
        version: str | None,
        partition: HeldPartition,
    ) -> None:
        self._runtime = runtime
        self._partition = partition
        self._served: dict[OwnedObject, ServedObject] = {}
        self._stopping: set[ServedObject] = set()  # leaving objects that wait for a thread or a daemon to end
        self._dispatcher = Dispatcher(partition, workers, self._run)
        self._watches = ChildWatches(partition, runtime.primaries.values(), runtime.reads.through)
        self._orphaner = Orphaner(self._watches)
        self._relabeler = ChildRelabeler(partition)
        self._reconciler = Reconciler(runtime, singletons, self._orphaner, self._relabeler)
        self._handovers = asyncio.Semaphore(max(_HANDOVERS_AT_ONCE, partition.instance.settings.workers))
        partition.tasks.create_task(self._relabeler.run())
        partition.tasks.create_task(runtime.watchdog.guard_event_loop(partition.lease))
        runtime.wake_handlers.add(self._enqueue)
        if version:
            partition.lease.annotate({OPERATOR_VERSION: f"{partition.lease.lease.holder} {version}"})
            partition.lease.hurry()

    def review(self, namespaces: Namespaces) -> None:
        self._dispatcher.reviewed.set()
        self._watches.cover(namespaces)
        self._partition.report.set(Cause.FORBIDDEN, CHILD_WATCHES, self._watches.refusals)

    def delays(self) -> tuple[list[LongRun], Backlog | None]:
        self._partition.report.hot_loops = self._dispatcher.throttle.report()
        return self._dispatcher.delays(self._stopping)

    def admits(self, candidate: StoredObject) -> bool:
        return True

    def finalizers(self, candidate: StoredObject) -> list[str] | None:
        primary = self._runtime.primaries[candidate.kind]
        # The finalize hook must not run for an object that was never accepted. So the claim adds the finalizer only if
        # acceptance is certain, and otherwise the first reconcile does.
        return primary.wanted_finalizers(candidate) if is_accepted_without_hooks(primary, candidate) else None

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        return self._runtime.primaries[candidate.kind].missing_annotations(candidate)

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        if owned not in self._served and owned.phase is not Phase.SERVING:
            return
        served = self._served.get(owned) or self._open(owned)
        observe_deletion(served, change)
        # A handover may have been called off, after the dispatcher dropped the timers' jobs. Mark the timers as
        # stopped, so that the next reconcile restarts them.
        if change is None:
            stop_timers(served)
        if served.unfinished.daemons and served.primary.halted(served.obj):
            stop_daemons(served)
        update_daemons(served)
        if change is None or change.old is None or served.primary.triggers_reconcile(change.old, change.obj):
            if change:
                self._dispatcher.throttle.observe(served, change)
            served.enqueue(trigger)

    async def finish(self, owned: OwnedObject) -> None:
        if (served := self._served.get(owned)) and served.running:
            await asyncio.wait([served.running])
        if served and served.recording:
            await asyncio.wait([served.recording])

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str:
        served = self._served.get(owned)
        if served is None:
            return CHILDREN_UNKNOWN
        if served.running:
            served.running.cancel()
        self._orphaner.cancel(served)
        served.unfinished.cancel_daemons()
        await self.finish(owned)
        if await self._wait_for_unfinished(served, deadline):
            async with self._handovers, background() as tasks:  # a separate task, as a hook may cancel its own
                await asyncio.wait([tasks.create_task(self._reconciler.hand_over(served, trigger, deadline))])
            await self._wait_for_unfinished(served, deadline)
        marker = self._relabeler.hand_over(served)
        del self._served[owned], self._watches.parents[served.parent_label]
        served.close()
        return marker

    def close(self) -> None:
        self._dispatcher.queue.close()
        self._runtime.wake_handlers.remove(self._enqueue)
        for served in self._served.values():
            served.close()

    def _open(self, owned: OwnedObject) -> ServedObject:
        primary, watches = self._runtime.primaries[owned.key.kind], self._watches
        served = ServedObject(
            owned,
            primary,
            self._partition,
            parent_label_of(primary.kind.group_kind, owned.key.namespaced_name),
            watches.of(primary),
            watches=watches,
            queue=self._dispatcher.queue,
            dependents=self._runtime.dependents,
        )
        self._served[owned] = watches.parents[served.parent_label] = served
        self._orphaner.start(served)
        return served

    async def _wait_for_unfinished(self, served: ServedObject, deadline: float | None) -> bool:
        """Wait for the object's threads and cancelled daemons. Return False if the deadline passes first."""
        if not served.unfinished.blocking:
            return True
        log = self._partition.log.bind(object=str(served.owned.key))
        self._stopping.add(served)
        try:
            async with asyncio.timeout(deadline and deadline - time.monotonic()):
                await served.unfinished.ended()
        except TimeoutError:
            log.error("work has not ended in time", work=", ".join(each.name for each in served.unfinished.blocking))
            self._partition.lease.work_left = True
            return False
        finally:
            self._stopping.discard(served)
        return True

    def _enqueue(self, key: ObjectKey) -> None:
        if (owned := self._partition.owned.get(key)) and (served := self._served.get(owned)):
            self._dispatcher.throttle.woken(served)
            served.enqueue(Trigger.of(key, Reason.WOKEN))

    def _run(self, job: Job, trigger: Trigger) -> Coroutine[None, None, None]:
        served, timer = job
        return run_timer(self._runtime, served, timer, trigger) if timer else self._reconciler.run(served, trigger)
