"""The `Workload` of a partition behind a gateway. It runs nothing, as the operator finds its work by its own watches.

It keeps the gateway's share (what is claimed) up to date, and delays a release while the object is in the view (what
the operator process is shown).
"""

import asyncio
import time

from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.stalls import Stalls
from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.kube.store import Change
from shardctl.model.gateway import Record
from shardctl.model.health_report import LongRun
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.tasks import wait


class GatewayWorkload:
    def __init__(self, partitions: HeldPartitions, partition: HeldPartition) -> None:
        self._partitions = partitions
        self._partition = partitions.held[partition.me] = partition
        self._served = partitions.served[partition.me] = set[OwnedObject]()
        self._backed_off: set[ObjectKey] = set()
        self._stalls = Stalls()
        self._changed: dict[OwnedObject, bool] = {}  # since the last `delays`. True for one that has just arrived
        partitions.record.merge(partition.lease.lease.gateway_record or Record())
        partitions.taken_at = partitions.progressed_at = time.monotonic()
        partitions.changes.notify()

    def review(self, namespaces: Namespaces) -> None:
        self._partitions.changes.notify()

    def delays(self) -> tuple[list[LongRun], None]:
        """The gateway cannot see the operator's queue, so it knows only which objects' status stays behind."""
        changed, self._changed, now = self._changed, {}, time.time()
        for owned, first in changed.items():
            if owned in self._served:
                self._stalls.observe(owned.obj, now, first=first)
        self._partition.report.stalled = self._stalls.stalled(now)
        return [], None

    def admits(self, candidate: StoredObject) -> bool:
        partitions, key, view = self._partitions, ObjectKey.of(candidate), self._partitions.view
        view.expected.discard(candidate.meta.uid)
        if partitions.is_new(candidate):
            if key.namespace not in partitions.namespaces.restricted and candidate.meta.uid not in view.objects:
                view.expected.add(candidate.meta.uid)
                if partitions.phase.has_share and str(self._partition.me) not in view.claims:
                    view.claims |= {str(self._partition.me)}
                    partitions.changes.notify()
            return True
        left = partitions.record.returns_at(str(key), partitions.instance.settings.timing.duration) - time.time()
        if left <= 0 or not partitions.record.keeps_moving(str(key)):
            return True
        if key not in self._backed_off:
            self._backed_off.add(key)
            self._partition.tasks.create_task(self._claim_later(key, left))
        return False

    def finalizers(self, candidate: StoredObject) -> None:
        """The gateway adds no finalizer, as the operator adds its own."""

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        return {}

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        partitions, uid = self._partitions, owned.obj.meta.uid
        self._changed.setdefault(owned, change is None)
        if change is None:
            self._served.add(owned)
            self._partition.log.info("claimed", object=str(owned.key), trigger=trigger.change)
            if not partitions.view.shows(uid, owned.key):
                partitions.progressed_at = time.monotonic()
                partitions.changes.notify()
            partitions.view.expected.discard(uid)
        elif owned.phase is Phase.STOPPING:  # the object may have been assigned to this partition again
            partitions.changes.notify()

    async def finish(self, owned: OwnedObject) -> None:
        """Wait until the process that was shown the object has exited, unless the object is assigned here again."""
        partitions, partition = self._partitions, self._partition
        partitions.changes.notify()
        while partitions.view.may_have(owned.obj.meta.uid):
            if partition.draining or partitions.assigned_to(owned.obj) == partition.me:
                return
            await wait(partitions.view.replaced, partitions.instance.settings.timing.retry)

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str:
        """Returns the annotation value that tells the next owner that the object may have children."""
        partitions, uid = self._partitions, owned.obj.meta.uid
        if owned.phase is Phase.DROPPED and deadline is None:
            await partitions.check_deletion(owned.key, uid)
            if uid in partitions.view.objects:
                partitions.record.add_departure(str(owned.key), time.time())
        elif not self._partition.draining:
            partitions.record.add_departure(str(owned.key), time.time())
        elif partitions.view.may_have(uid) and self._partition.lease.good:
            self._partition.lease.work_left = True
        self._served.discard(owned)
        self._stalls.forget(uid)
        if uid not in partitions.view.deleted:
            partitions.changes.notify()
        return CHILDREN_UNKNOWN

    def close(self) -> None:
        partitions, lease = self._partitions, self._partition.lease
        del partitions.held[self._partition.me], partitions.served[self._partition.me]
        if not lease.good:
            partitions.kill_deadline = min(
                each for each in (lease.last_moment, partitions.kill_deadline) if each is not None
            )
        partitions.changes.notify()

    async def _claim_later(self, key: ObjectKey, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._backed_off.discard(key)
        self._partition.reconsider(key, Trigger.of(key, Reason.RETRY))
