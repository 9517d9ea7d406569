"""Run a partition while its Lease is held: keep its watches and annotations up to date, and drain it at the end."""

import asyncio
import contextlib
import time
from collections import Counter

from shardctl.health.problems import Cause
from shardctl.health.publisher import HealthPublisher
from shardctl.health.store import CLAIM, WATCHES
from shardctl.instance.caches import coverage, watch_scope_of
from shardctl.instance.claim_controller import ClaimController
from shardctl.instance.instance import Instance
from shardctl.instance.owned import Place
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Reason
from shardctl.instance.workload import OpenWorkload, Strategy, Workload
from shardctl.model.errors import LeaseLost
from shardctl.model.lease import WATCH_SCOPE
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.phases import Phase
from shardctl.model.shard import Partition, Shard
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import shard_annotations
from shardctl.tasks import wait
from shardctl.telemetry import metrics

_OUTAGE_SECONDS = 10.0  # how long a watch must fail before it is reported


class PartitionRunner:
    # These exist once `serve` has begun, because they need the task group that ends with the Lease.
    _partition: HeldPartition
    _workload: Workload
    _claims: ClaimController
    _publisher: HealthPublisher

    def __init__(
        self, instance: Instance, me: Partition, lease: HeldLease, strategy: Strategy, scope: WatchScope
    ) -> None:
        """`scope` is the watch scope that was written on the Lease as it was taken."""
        self._instance = instance
        self._leases = instance.leases
        self._me = me
        self._lease = lease
        self._strategy = strategy
        self._log = instance.log.bind(partition=str(me))
        self._changed = asyncio.Event()
        self._shard_changes = instance.shard_changes  # the count as of the last reassignment
        self._stop_reason: str | None = None
        # The watch scope that is known to be persisted on the Lease, and the one that its renewals are writing.
        self._stored = self._requested = scope
        self._covered = scope  # the scope that the watches cover now
        lease.on_change = self._changed.set

    def stop(self, reason: str) -> None:
        """Drain, and give the Lease up."""
        self._stop_reason = self._stop_reason or reason
        self._changed.set()

    async def serve(self, open_workload: OpenWorkload, former: Namespaces) -> None:
        """Serve until the Lease is lost or `stop` is called.

        `former` are the namespaces that the Shard had before this process updated it. They are listed once, to find any
        of our claims that remain there.
        """
        instance, held_lease = self._instance, self._lease
        self._log.info("lease taken", lease=held_lease.lease.name)
        gauge = metrics.leases_held.labels(instance.operator, self._me.shard)
        with gauge.track_inprogress(), instance.reviews.including(self._changed), contextlib.ExitStack() as stack:
            try:
                async with held_lease.lasting() as tasks:
                    self._start(tasks, open_workload)
                    stack.callback(self._claims.close)
                    self._review(former)
                    while self._stop_reason is None:
                        await wait(self._changed, None)
                        self._review(NOWHERE)
                    self._log.info("draining", reason=self._stop_reason)
                    await self._claims.stopper.drain()
                    # Stop renewing now. Leaving the block waits for its tasks, and one of them may never end.
                    if held_lease.work_left:
                        self._leases.let_expire(held_lease)
            except LeaseLost:
                self._log.warning("lease lost, work cancelled", lease=held_lease.lease.name, cause=held_lease.why_lost)
                # Others may take the Lease a third of its duration after the renew deadline. Two retry periods fit
                # within that.
                deadline = time.monotonic() + 2 * instance.settings.timing.retry
                await self._claims.stopper.stop_all(Reason.LEASE_LOST, deadline)
            held_lease.trusted = self._claims.caches.verified(self._covered, self._claims.trusted)
            releasing = any(owned.phase is Phase.RELEASING for owned in self._partition.owned)
        if held_lease.work_left:
            self._log.warning("some work has not ended, so the lease is left to expire", lease=held_lease.lease.name)
            self._leases.let_expire(held_lease)
        elif releasing or held_lease.writes.may_be_persisted:
            self._log.warning(
                "a write may still be persisted, so the lease is left to expire", lease=held_lease.lease.name
            )
            self._leases.let_expire(held_lease)
        elif held_lease.good:
            await self._leases.give_up(held_lease)
            self._log.info("lease given up", lease=held_lease.lease.name, reason=self._stop_reason)

    def _start(self, tasks: asyncio.TaskGroup, open_workload: OpenWorkload) -> None:
        instance, lease = self._instance, self._lease
        partition = self._partition = HeldPartition(instance, self._me, lease, tasks, self._changed.set)
        self._workload = open_workload(partition)
        self._claims = ClaimController(partition, self._workload, lease.trusted or self._covered)
        tasks.create_task(self._claims.run())
        self._publisher = HealthPublisher(
            instance.client, instance.operator, lease, partition.report, instance.report, instance.failure_event_pace
        )
        self._publisher.start(tasks, self._report_delays)

    def _report_delays(self) -> None:
        report, groups = self._partition.report, (self._partition.cache_group, self._instance.cache_group)
        report.long_runs, report.backlog = self._workload.delays()
        report.set(Cause.WATCH_FAILING, WATCHES, [text for group in groups for text in group.outages(_OUTAGE_SECONDS)])

    def _review(self, also: Namespaces) -> None:
        """Update the watches and the Lease's annotations, and begin to drain if the Lease should be given up."""
        instance, report, caches = self._instance, self._partition.report, self._claims.caches
        shard = instance.shard
        serving = shard if shard and self._me.number < shard.partitions else None
        self._cover(serving, also)
        if self._shard_changes != instance.shard_changes:
            self._shard_changes = instance.shard_changes
            self._claims.reassign()
        self._workload.review(instance.namespaces() | caches.namespaces)
        watches = caches.all + instance.workload_caches
        report.set(Cause.FORBIDDEN, WATCHES, [text for cache in watches for text in cache.refusals])
        report.set(Cause.FORBIDDEN, CLAIM, self._claims.refusal_messages)
        if shard:
            self._lease.annotate(shard_annotations(shard))
        self._publisher.annotate_problems()
        if self._lease.asked_by and self._strategy.may_yield(self._me):
            self.stop(f"asked by {self._lease.asked_by}")
        elif serving is None and not self._partition.owned.places and all(cache.tried for cache in caches.all):
            self.stop("the partition is retired")

    def _cover(self, shard: Shard | None, also: Namespaces) -> None:
        """Adjust the watches, and the watch scope on the Lease.

        The coordinator removes claims outside that scope without taking the Lease. So the watches widen only after the
        wider scope is persisted, and the scope narrows only after the work outside it has ended.
        """
        claims, places, kinds = self._claims, self._partition.owned.places, self._instance.kinds
        wanted = claims.caches.with_unlisted(coverage(shard, kinds, self._releasable(), also))
        needed = watch_scope_of(wanted) | watch_scope_of(coverage(None, kinds, places, NOWHERE))
        if self._lease.is_persisted(WATCH_SCOPE):
            self._stored = self._requested
        requested = self._requested | needed
        if self._stored.includes(needed):
            self._stored = self._covered = requested = needed
            claims.trusted &= needed
            claims.cover(shard, wanted)
        if requested != self._requested:
            self._requested = requested
            self._lease.annotate({WATCH_SCOPE: requested.annotation})
            self._lease.hurry()

    def _releasable(self) -> list[Place]:
        """Where we still hold objects, not counting the stopped ones that RBAC forbids us to release.

        Leaving those out of the watch scope lets the coordinator release them.
        """
        owned = self._partition.owned
        forbidden = (owned.get(key) for key, error in self._claims.refusals.items() if error.reason == "Forbidden")
        stopped = (each.key for each in forbidden if each and each.phase in (Phase.STOPPED, Phase.RELEASING))
        return list(owned.places - Counter((key.kind, key.namespace) for key in stopped))
