"""An unchanged program as the workload of one partition. It finds its own work, through its watches."""

import asyncio
import time
from collections.abc import Iterable

from shardctl.gateway.problems import Problems
from shardctl.gateway.share import HeldPartitions
from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.instance.workload import HeldPartition
from shardctl.kube.store import Change
from shardctl.model.gateway import Record
from shardctl.model.health_report import LongRun
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import wait


class GatewayWorkload:
    def __init__(self, share: HeldPartitions, problems: Problems, partition: HeldPartition) -> None:
        self._share = share
        self._problems = problems
        self._partition = share.held[partition.me] = partition
        self._served = share.served[partition.me] = set[OwnedObject]()
        self._backed_off: set[ObjectKey] = set()
        share.record.merge(partition.lease.lease.gateway_record or Record())
        share.taken = share.progressed = time.monotonic()
        share.changes.wake()

    def review(self) -> Iterable[str]:
        self._share.changes.wake()
        return self._problems.forbidden

    def delays(self) -> tuple[list[LongRun], None]:
        """None are known, as the operator's queue is its own."""
        return [], None

    def admits(self, candidate: StoredObject) -> bool:
        share, slot, view = self._share, ObjectKey.of(candidate), self._share.view
        view.expected.discard(candidate.meta.uid)
        if share.is_new(candidate):
            if slot.namespace not in share.namespaces.blind and candidate.meta.uid not in view.objects:
                view.expected.add(candidate.meta.uid)
                if share.phase.has_share and str(self._partition.me) not in view.claims:
                    view.claims |= {str(self._partition.me)}
                    share.changes.wake()
            return True
        left = share.record.returns_at(str(slot), share.state.settings.timing.duration) - time.time()
        if left <= 0 or not share.record.keeps_moving(str(slot)):
            return True
        if slot not in self._backed_off:
            self._backed_off.add(slot)
            self._partition.cache_group.tasks.create_task(self._claim_later(slot, left))
        return False

    def finalizers(self, candidate: StoredObject) -> None:
        """None, as the operator adds its own finalizers."""

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        return {}

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        share, uid = self._share, owned.obj.meta.uid
        if change is None:
            self._served.add(owned)
            self._partition.cache_group.log.info("claimed", object=str(owned.slot), trigger=trigger.change)
            if not share.view.shows(uid, owned.slot):
                share.progressed = time.monotonic()
                share.changes.wake()
            share.view.expected.discard(uid)
        elif owned.phase is Phase.STOPPING:  # it may be assigned here again
            share.changes.wake()

    async def finish(self, owned: OwnedObject) -> None:
        """The process's exit is the drain. It is not waited for if the object is assigned here again."""
        share, partition = self._share, self._partition
        share.changes.wake()
        while share.view.may_have(owned.obj.meta.uid):
            if partition.draining() or share.due(owned.obj) == partition.me:
                return
            await wait(share.view.replaced, share.state.settings.timing.retry)

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str:
        """The marker tells the next gateway that the object may have children."""
        share, uid = self._share, owned.obj.meta.uid
        if owned.phase is Phase.DROPPED and deadline is None:
            await share.check_deletion(owned.slot, uid)
            if uid in share.view.objects:
                share.record.note_departure(str(owned.slot), time.time())
        elif not self._partition.draining():
            share.record.note_departure(str(owned.slot), time.time())
        elif share.view.may_have(uid) and self._partition.lease.good:
            self._partition.lease.work_left = True
        self._served.discard(owned)
        if uid not in share.view.deleted:
            share.changes.wake()
        return CHILDREN_UNKNOWN

    def close(self) -> None:
        share, lease = self._share, self._partition.lease
        del share.held[self._partition.me], share.served[self._partition.me]
        if not lease.good:
            share.lost_by = min(lease.last_moment, lease.last_moment if share.lost_by is None else share.lost_by)
        share.changes.wake()

    async def _claim_later(self, slot: ObjectKey, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._backed_off.discard(slot)
        self._partition.reconsider(slot, Trigger.of(slot, Reason.RETRY))
