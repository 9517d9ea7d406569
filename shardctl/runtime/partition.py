"""The life of one partition on one instance, which is the life of its Lease."""

import asyncio
import contextlib
import time

from shardctl.cache.cache import CacheGroup
from shardctl.model.errors import LeaseLost
from shardctl.model.lease import PROBLEMS
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases, shard_notes
from shardctl.runtime.held import Held, Trigger
from shardctl.runtime.holdings import Holdings
from shardctl.runtime.shared import Shared
from shardctl.runtime.steps import Steps
from shardctl.runtime.workers import Workers
from shardctl.tasks import wait
from shardctl.telemetry import metrics

# What the handover hooks get after a drain that took all its time. With the default drain it fits a pod's 30 s.
_CLOSING_SECONDS = 5.0
_MAX_PROBLEMS = 10


class PartitionRun:
    def __init__(self, shared: Shared, leases: Leases, me: Partition, held_lease: HeldLease) -> None:
        self._shared = shared
        self._leases = leases
        self._me = me
        self._held_lease = held_lease
        self._log = shared.log.bind(partition=str(me))
        self._changed = asyncio.Event()
        self._changed.set()
        self._reassign = False
        self._stop_reason: str | None = None
        held_lease.on_ask = lambda: self.stop(f"asked by {held_lease.lease.asked_by}")

    def stop(self, reason: str) -> None:
        """Drain, and give the Lease up."""
        self._stop_reason = self._stop_reason or reason
        self._changed.set()

    def review(self, *, reassign: bool = False) -> None:
        self._reassign |= reassign
        self._changed.set()

    async def serve(self, former: Namespaces = NOWHERE) -> None:
        """`former` is where the Shard reached before this instance narrowed it, to be looked in once."""
        self._log.info("lease taken", lease=self._held_lease.lease.name)
        gauge = metrics.leases_held.labels(self._shared.operator, self._me.shard)
        with gauge.track_inprogress(), contextlib.ExitStack() as stack:
            try:
                async with self._held_lease.lasting() as tasks:
                    watches = CacheGroup(self._shared.client, tasks, self._log, self._changed.set)
                    holdings = Holdings(self._shared, watches, self._me, self._held_lease)
                    stack.callback(holdings.close)
                    steps = Steps(holdings)
                    workers = Workers(holdings, steps)
                    holdings.cover(former)
                    tasks.create_task(steps.restamper.run())
                    for _ in range(self._shared.settings.workers):
                        tasks.create_task(workers.run())
                    await self._supervise(holdings, workers)
                    await self._drain(holdings, steps, workers)
            except LeaseLost:
                self._log.warning("lease lost, hooks cancelled", lease=self._held_lease.lease.name)
                # Two retries are what is left of the time before anyone else may start.
                await self._close_out(holdings, steps, "lease lost", 2 * self._shared.settings.timing.retry)
            in_doubt = any(held.in_doubt for held in holdings.held.values())
        if in_doubt:
            self._log.warning("a handover may yet land, so the lease is left to expire")
            self._leases.let_expire(self._held_lease)
        elif self._held_lease.good:
            await self._leases.give_up(self._held_lease)
            self._log.info("lease given up", lease=self._held_lease.lease.name, reason=self._stop_reason)

    async def _supervise(self, holdings: Holdings, workers: Workers) -> None:
        while self._stop_reason is None:
            await wait(self._changed, None)
            holdings.cover()
            if self._reassign:
                self._reassign = False
                holdings.reassign()
            refusals = [text for cache in holdings.caches + self._shared.caches for text in cache.refusals]
            problems = list(dict.fromkeys([*refusals, *workers.refusals.values()]))[:_MAX_PROBLEMS]
            shard = self._shared.shard
            lines = "\n".join(" ".join(problem.split())[:500] for problem in problems)
            self._held_lease.notes = {**(shard_notes(shard) if shard else {}), PROBLEMS: lines or None}
            if holdings.retired and holdings.empty:
                self.stop("the partition is retired")

    async def _drain(self, holdings: Holdings, steps: Steps, workers: Workers) -> None:
        self._log.info("draining", reason=self._stop_reason)
        deadline = time.monotonic() + self._shared.settings.drain_timeout
        workers.stop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._shared.settings.drain_timeout):
                await workers.idle.wait()
        while not workers.idle.is_set():
            # Again and again, as a worker that was between two hooks may start the next.
            for held in _everything(holdings):
                held.cancel()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await workers.idle.wait()
        await self._close_out(holdings, steps, "lease given up", max(deadline - time.monotonic(), _CLOSING_SECONDS))

    async def _close_out(self, holdings: Holdings, steps: Steps, why: str, seconds: float) -> None:
        owed = iter([held for held in _everything(holdings) if held.reconciled])
        deadline = time.monotonic() + seconds

        async def close_some() -> None:
            for held in owed:
                # Past the deadline each hook still starts, so that one which needs no waiting does its work.
                await steps.close_out(held, Trigger.of(held.obj, why), max(deadline - time.monotonic(), 0.001))

        await asyncio.gather(*(close_some() for _ in range(self._shared.settings.workers)))


def _everything(holdings: Holdings) -> list[Held]:
    return [*holdings.held.values(), *holdings.departed.values()]
