"""Move the operator process through its phases, and restart it when its share changes.

The share is the primary objects that the gateway should serve now, and the view is those that the process is shown.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from datetime import datetime

import tenacity

from shardctl.gateway.held_partitions import HeldPartitions, Refusals
from shardctl.gateway.lease_strategy import GatewayStrategy
from shardctl.gateway.phases import Facts, Phase, next_phase
from shardctl.gateway.processes import CannotEnd, OperatorProcess
from shardctl.gateway.view import ProcessStart, View
from shardctl.kube.client import Client
from shardctl.model import phases
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, Key
from shardctl.tasks import wait

_POLL_SECONDS = 0.05
_OBJECTS_PER_SECOND = 20_000  # comparing a large share with the view takes time, so the poll slows down with its size
_QUIET_SECONDS = 1.0  # a batch of changes has ended when none has come for this long
_STALL_SECONDS = 2.0  # claims that make no progress for this long are not waited for
_HANG_SECONDS = 5.0  # the longest wait for an expected Lease, or for one slow namespace's first list
_LIST_SECONDS = 4.0  # fabric8 gives up on a list after 10 s, and its operator then exits
_RELIST_SECONDS = 90.0  # client-go waits up to a minute before it lists again


class Lifecycle:
    def __init__(
        self, partitions: HeldPartitions, strategy: GatewayStrategy, process: OperatorProcess, *, elects_leader: bool
    ) -> None:
        self._partitions = partitions
        self._strategy = strategy
        self._process = process
        self._instance = partitions.instance
        self._since = self._changed_at = time.monotonic()  # when the phase began, and when `_difference` changed
        self._difference: set[object] = set()
        self._first_view = partitions.view.serial  # the earliest view that the running process can have been shown
        self._elects_leader = elects_leader
        self._waiting_lists: list[float] = []  # when each first list that is being held back began
        self.kept_waiting = False  # the operator has given up on a first list
        self.stuck = ""  # why the process cannot be ended, with the remedy
        self.leader_leases: dict[Key, Json] = {}  # as the operator wrote them
        if process.has_cache:  # the gateway has restarted, and the operator has kept running
            partitions.view.cache_unknown, partitions.phase = True, Phase.GATHERING

    @property
    def undecided(self) -> bool:
        """Whether the process is about to be given a share."""
        partitions = self._partitions
        starting = not partitions.phase.has_share or partitions.phase is Phase.FILLING
        return starting and (bool(partitions.kept) or self._strategy.expects_more())

    @property
    def expects_leases(self) -> bool:
        return self._strategy.expects_more()

    async def wait_while(self, condition: Callable[[], bool], seconds: float | None) -> None:
        with self._partitions.changes.including(asyncio.Event()) as changed, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while condition():
                    await wait(changed, 5 * _POLL_SECONDS)

    async def wait_for_first_list(self) -> None:
        """A standby gets empty lists. An operator with no leader election would act on them, so it waits."""
        if self._partitions.phase is Phase.STARTING:
            self._waiting_lists.append(began := time.monotonic())
            self._partitions.changes.notify()
            try:
                await self.wait_while(lambda: self._partitions.phase is Phase.STARTING, None)
            finally:
                self._waiting_lists.remove(began)
                self.kept_waiting = (
                    self._partitions.phase is Phase.STARTING and time.monotonic() > began + _LIST_SECONDS
                )

    def resumed_from(self, serial: int) -> None:
        """Handle a watch that resumes from a list of an earlier view.

        A gateway that cannot end the operator takes a list with no watch for a one-off, like kubectl's, and changes the
        view with no restart. This watch shows that the list filled a cache.
        """
        if self._first_view <= serial < self._partitions.view.serial:
            self._partitions.view.cache_unknown = True
            self._partitions.phase = self._partitions.phase if self._partitions.phase.has_share else Phase.GATHERING
            self._partitions.changes.notify()

    async def run(self) -> None:
        partitions = self._partitions
        with partitions.changes.including(asyncio.Event()) as changed:
            while True:
                if partitions.phase.has_share:
                    partitions.was_down = bool(partitions.health.down)
                else:
                    partitions.kill_deadline = None
                    partitions.namespaces.show_scope()
                if (phase := next_phase(partitions.phase, self._facts())) is not partitions.phase:
                    await self._enter(phase)
                    continue
                await asyncio.sleep(_POLL_SECONDS + len(partitions.view.objects) / _OBJECTS_PER_SECOND)
                if partitions.phase is Phase.ACTING or not (
                    partitions.held or partitions.phase.has_share or self._waiting_lists
                ):
                    await wait(changed, self._instance.settings.timing.retry)

    async def stop(self) -> None:
        """Called when the gateway stops. Unless the operator has ended, the gateway's Leases are left to expire."""
        partitions, restarting = self._partitions, self._partitions.phase is Phase.ENDING
        if await self._process.stop(self._deadline(), partitions.health):
            partitions.view = View()
            self._strategy.reserve(restarting=restarting)

    def _facts(self) -> Facts:
        partitions, now = self._partitions, time.monotonic()
        if partitions.phase in (Phase.STARTING, Phase.STANDBY):
            waiting = self._waiting_lists if self._elects_leader else []
            stands_by = bool(waiting) and (not self.undecided or now > waiting[0] + _LIST_SECONDS)
            return Facts(self._is_share_known(), stands_by)
        if (difference := partitions.difference()) != self._difference:
            self._difference, self._changed_at = difference, now
        if not difference:
            partitions.kill_deadline = None
        # The changes of a large move arrive with longer gaps between them, so it needs a longer quiet time.
        pause = _QUIET_SECONDS * min(1 + len(difference) / 100, 3)
        quiet = now > max(self._changed_at, self._since) + pause
        overdue = now > self._since + self._instance.settings.timing.deadline
        urgent = partitions.phase is not Phase.STUCK and (
            partitions.kill_deadline is not None or partitions.view.cache_unknown
        )
        return Facts(
            listed_again=partitions.view.acting or self._has_listed_again(),
            changed=bool(difference),
            gathered=bool(difference) and (urgent or overdue or (quiet and not self._is_claiming())),
            has_cache=self._process.has_cache or (self._process.can_end and self._may_act()),
        )

    def _may_act(self) -> bool:
        """Whether a process that has not watched yet must be restarted all the same.

        That is so if it has listed, as it may be about to watch, or may poll. It is also so if it is the leader and the
        gateway has lost its last partition, or if it would now be allowed something that it was denied.
        """
        partitions = self._partitions
        return (
            partitions.view.listed or (bool(self.leader_leases) and not partitions.kept) or partitions.refusals.lifted
        )

    async def _enter(self, phase: Phase) -> None:
        partitions, before = self._partitions, self._partitions.phase
        partitions.phase, self._since = phase, time.monotonic()
        self._instance.log.debug("operator phase", phase=phase.name)
        partitions.view.acting |= phase is Phase.ACTING
        if phase is Phase.STARTING:
            self._begin_view(process_ended=before is Phase.STUCK)
        elif phase.has_share and not before.has_share:
            partitions.view.stale_watches.update(partitions.cursors.open_watches(partitions.view.serial))
            partitions.fill()
            self._instance.log.info(
                "share fixed", objects=len(partitions.view.objects), claims=sorted(partitions.view.claims)
            )
        elif phase is Phase.ENDING:
            await self._restart()
        if partitions.phase is not Phase.STUCK:
            self.stuck = ""
        partitions.changes.notify()

    async def _restart(self) -> None:
        partitions, log = self._partitions, self._instance.log
        if not self.stuck:
            log.info("the share has changed, so the operator must restart", changes=len(self._difference))
        try:
            await self._process.end(self._deadline())
        except CannotEnd as error:
            if str(error) != self.stuck:
                log.warning("cannot end the operator", error=str(error))
            partitions.phase, self._since, self.stuck = Phase.STUCK, time.monotonic(), str(error)
            return
        for held in list(partitions.held.values()):
            await held.lease.writes.wait_for_responses()
        self._begin_view(process_ended=True)
        self._first_view = partitions.view.serial
        partitions.start = await process_start(self._instance.client)
        partitions.namespaces.show_scope()
        partitions.health.restarted()
        self._process.start()

    def _begin_view(self, *, process_ended: bool) -> None:
        """Start an empty view. The objects that are leaving can now be released, as no process has them."""
        partitions = self._partitions
        partitions.view.replaced.set()
        partitions.phase, partitions.view, partitions.progressed_at = Phase.STARTING, View(), time.monotonic()
        if process_ended:
            self.leader_leases.clear()
            partitions.refusals = Refusals()
            partitions.health.restarted()
        partitions.compete()

    def _deadline(self) -> Callable[[], float]:
        """When the process is killed: after the drain timeout, or sooner if a lost Lease is about to expire."""
        drained = time.monotonic() + self._instance.settings.drain_timeout
        return lambda: min(
            drained, math.inf if self._partitions.kill_deadline is None else self._partitions.kill_deadline
        )

    def _is_share_known(self) -> bool:
        partitions, instance = self._partitions, self._instance
        if not partitions.kept:
            return False
        groups = instance.cache_group, *(partitions.held[me].cache_group for me in partitions.kept)
        listing = any(group.outages(0) for group in groups) or not all(
            instance.candidates.listed(me, instance.shard) for me in partitions.kept
        )
        if self._waits_to_claim():
            # An object leaves the candidates before it shows up as claimed, so its claim must then count as recent.
            partitions.progressed_at = time.monotonic()
            return False
        if time.monotonic() < partitions.progressed_at + _HANG_SECONDS:
            return not (listing or self._strategy.expects_more() or self._is_claiming())
        # While lists are failing, an empty share would make the operator think that all of its objects were deleted.
        return not listing or any(partitions.served.values())

    def _waits_to_claim(self) -> bool:
        """Whether older objects must still wait one Lease duration to be claimed, as their claim may have been removed.

        On a first install that can be every object in the share.
        """
        candidates, delay = self._instance.candidates, self._instance.settings.timing.duration + _STALL_SECONDS
        if not candidates.any_stripped or time.monotonic() >= self._partitions.taken_at + delay:
            return False
        return any(
            candidates.stripped_since(obj) and not self._partitions.is_new(obj)
            for me in self._partitions.kept
            for obj in candidates.of(me)
        )

    def _is_claiming(self) -> bool:
        """Whether objects older than the process are being claimed. Newer ones can be shown with no restart."""
        partitions = self._partitions
        return time.monotonic() < partitions.progressed_at + _STALL_SECONDS and any(
            any(not partitions.is_new(obj) for obj in self._instance.candidates.of(me))
            or any(owned.phase is phases.Phase.CLAIMING for owned in partitions.held[me].owned)
            for me in partitions.kept
        )

    def _has_listed_again(self) -> bool:
        """Whether a former standby has replaced its empty lists, which shows in its starting each watch again.

        The short quiet time covers a client that has listed and is just about to watch.
        """
        partitions, now = self._partitions, time.monotonic()
        quiet = now > partitions.cursors.last_activity(partitions.view.serial) + _QUIET_SECONDS / 2
        return (quiet and not +partitions.view.stale_watches) or now > self._since + _RELIST_SECONDS


async def process_start(client: Client) -> ProcessStart:
    """Wait for the API server, as most operators exit if it is not there when they start, and read its clock."""
    patiently = tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(ApiError), wait=tenacity.wait_fixed(0.5))
    now: datetime = await patiently(client.server_time)
    return ProcessStart(now.timestamp())
