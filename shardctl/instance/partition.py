"""The life of one partition on one instance, which is the life of its Lease."""

import asyncio
import contextlib
import time
from collections import Counter

from shardctl.instance.caches import coverage, reach_of
from shardctl.instance.claim_controller import ClaimController
from shardctl.instance.owned import Place
from shardctl.instance.posting import first_notes, post_bulletins
from shardctl.instance.state import InstanceState
from shardctl.instance.strategy import Strategy
from shardctl.instance.trigger import Reason
from shardctl.instance.workload import OpenWorkload
from shardctl.kube.cache import CacheGroup
from shardctl.model.errors import LeaseLost
from shardctl.model.lease import PROBLEMS, REACH, TOO_DEEP
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.phases import Phase
from shardctl.model.shard import Partition, Shard
from shardctl.model.watch_scope import WatchScope
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases, shard_notes
from shardctl.tasks import wait
from shardctl.telemetry import metrics

_MAX_TOO_DEEP = 100


class PartitionRun:
    def __init__(
        self,
        state: InstanceState,
        leases: Leases,
        me: Partition,
        held_lease: HeldLease,
        open_workload: OpenWorkload,
        strategy: Strategy,
    ) -> None:
        self._state = state
        self._leases = leases
        self._me = me
        self._held_lease = held_lease
        self._open_workload = open_workload
        self._strategy = strategy
        self._log = state.log.bind(partition=str(me))
        self._changed = asyncio.Event()
        self._reassign = False
        self._stop_reason: str | None = None
        self._noted = self._asked = WatchScope()  # what the Lease is known to say, and what it has been asked to
        self._covered = WatchScope()  # where the watches are
        held_lease.on_change = self._changed.set

    def stop(self, reason: str) -> None:
        """Drain, and give the Lease up."""
        self._stop_reason = self._stop_reason or reason
        self._changed.set()

    def review(self, *, reassign: bool = False) -> None:
        self._reassign |= reassign
        self._changed.set()

    async def serve(self, reach: WatchScope, former: Namespaces) -> None:
        """`reach` was noted as the Lease was taken. `former` is where the Shard once reached, to be looked in once."""
        held_lease = self._held_lease
        self._log.info("lease taken", lease=held_lease.lease.name)
        self._noted = self._asked = self._covered = reach
        gauge = metrics.leases_held.labels(self._state.operator, self._me.shard)
        with gauge.track_inprogress(), contextlib.ExitStack() as stack:
            try:
                async with held_lease.lasting() as tasks:
                    cache_group = CacheGroup(self._state.client, tasks, self._log, self._changed.set)
                    gate = ClaimController(self._state, self._me, held_lease, cache_group, self._open_workload)
                    gate.trusted = held_lease.trusted or reach
                    stack.callback(gate.close)
                    tasks.create_task(gate.run())
                    tasks.create_task(gate.partition.failures.write_events())
                    tasks.create_task(post_bulletins(gate.partition, gate.workload))
                    self._review(gate, former)
                    while self._stop_reason is None:
                        await wait(self._changed, None)
                        self._review(gate, NOWHERE)
                    self._log.info("draining", reason=self._stop_reason)
                    await gate.stopper.drain()
                    if held_lease.work_left:  # leaving the block waits for its tasks, and no renewal should go on
                        self._leases.let_expire(held_lease)
            except LeaseLost:
                self._log.warning("lease lost, work cancelled", lease=held_lease.lease.name, cause=held_lease.why_lost)
                # Two retries are what is left of the time before anyone else may start.
                await gate.stopper.stop_all(Reason.LEASE_LOST, time.monotonic() + 2 * self._state.settings.timing.retry)
            held_lease.trusted = gate.partition.caches.vouched(self._covered, gate.trusted)
            releasing = any(owned.phase is Phase.RELEASING for owned in gate.partition.owned)
        if held_lease.work_left:
            self._log.warning("some work has not ended, so the lease is left to expire", lease=held_lease.lease.name)
            self._leases.let_expire(held_lease)
        elif releasing or held_lease.writes.can_land:
            self._log.warning("a write may yet land, so the lease is left to expire", lease=held_lease.lease.name)
            self._leases.let_expire(held_lease)
        elif held_lease.good:
            await self._leases.give_up(held_lease)
            self._log.info("lease given up", lease=held_lease.lease.name, reason=self._stop_reason)

    def _review(self, gate: ClaimController, also: Namespaces) -> None:
        shard, caches = self._state.shard, gate.partition.caches
        serving = shard if shard and self._me.number < shard.partitions else None
        self._cover(gate, serving, also)
        if self._reassign:
            self._reassign = False
            gate.reassign()
        refusals = [text for cache in caches.all + self._state.caches for text in cache.refusals]
        refusals += gate.workload.review()
        refusals += [error.public for slot, error in gate.refusals.items() if not gate.has_moved_away(slot, error)]
        lines = "\n".join(first_notes(" ".join(refusal.split())[:500] for refusal in refusals))
        self._held_lease.note({**(shard_notes(shard) if shard else {}), PROBLEMS: lines or None})
        self._held_lease.note({TOO_DEEP: "\n".join(sorted(map(str, gate.too_deep))[:_MAX_TOO_DEEP]) or None})
        if self._held_lease.asked_by and self._strategy.may_yield(self._me):
            self.stop(f"asked by {self._held_lease.asked_by}")
        elif serving is None and not gate.partition.owned.places and all(cache.tried for cache in caches.all):
            self.stop("the partition is retired")

    def _cover(self, gate: ClaimController, shard: Shard | None, also: Namespaces) -> None:
        """Watch nowhere that the Lease does not name, and have it name no more than is needed."""
        caches, places, kinds = gate.partition.caches, gate.partition.owned.places, self._state.kinds
        wanted = caches.with_unlisted(coverage(shard, kinds, _releasable(gate), also))
        needed = reach_of(wanted) | reach_of(coverage(None, kinds, places, NOWHERE))
        if self._held_lease.noted(REACH):
            self._noted = self._asked
        asked = self._asked | needed
        if self._noted.includes(needed):
            self._noted = self._covered = asked = needed
            gate.trusted &= needed
            gate.cover(shard, wanted)
        if asked != self._asked:
            self._asked = asked
            self._held_lease.note({REACH: asked.note})
            self._held_lease.hurry()


def _releasable(gate: ClaimController) -> list[Place]:
    """Where there are objects to hand over. Where the rights to do so are gone, they are left to the coordinator."""
    owned = gate.partition.owned
    forbidden = (owned.get(slot) for slot, error in gate.refusals.items() if error.reason == "Forbidden")
    stopped = (each.slot for each in forbidden if each and each.phase in (Phase.STOPPED, Phase.RELEASING))
    return list(owned.places - Counter((slot.kind, slot.namespace) for slot in stopped))
