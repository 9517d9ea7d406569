"""The `Workload` of a partition behind a gateway. It runs nothing, as the operator finds its work by its own watches.

It keeps the gateway's share (what is claimed) up to date, and delays a release while the object is in the view (what
the operator process is shown).
"""

import asyncio
import time

from shardctl.gateway.share import HeldPartitions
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
    def __init__(self, share: HeldPartitions, partition: HeldPartition) -> None:
        self._share = share
        self._partition = share.held[partition.me] = partition
        self._served = share.served[partition.me] = set[OwnedObject]()
        self._backed_off: set[ObjectKey] = set()
        share.record.merge(partition.lease.lease.gateway_record or Record())
        share.taken_at = share.progressed_at = time.monotonic()
        share.changes.notify()

    def review(self, namespaces: Namespaces) -> None:
        self._share.changes.notify()

    def delays(self) -> tuple[list[LongRun], None]:
        """The gateway cannot see the operator's queue, so it knows of no slow reconciles."""
        return [], None

    def admits(self, candidate: StoredObject) -> bool:
        share, key, view = self._share, ObjectKey.of(candidate), self._share.view
        view.expected.discard(candidate.meta.uid)
        if share.is_new(candidate):
            if key.namespace not in share.namespaces.restricted and candidate.meta.uid not in view.objects:
                view.expected.add(candidate.meta.uid)
                if share.phase.has_share and str(self._partition.me) not in view.claims:
                    view.claims |= {str(self._partition.me)}
                    share.changes.notify()
            return True
        left = share.record.returns_at(str(key), share.instance.settings.timing.duration) - time.time()
        if left <= 0 or not share.record.keeps_moving(str(key)):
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
        share, uid = self._share, owned.obj.meta.uid
        if change is None:
            self._served.add(owned)
            self._partition.log.info("claimed", object=str(owned.key), trigger=trigger.change)
            if not share.view.shows(uid, owned.key):
                share.progressed_at = time.monotonic()
                share.changes.notify()
            share.view.expected.discard(uid)
        elif owned.phase is Phase.STOPPING:  # the object may have been assigned to this partition again
            share.changes.notify()

    async def finish(self, owned: OwnedObject) -> None:
        """Wait until the process that was shown the object has exited, unless the object is assigned here again."""
        share, partition = self._share, self._partition
        share.changes.notify()
        while share.view.may_have(owned.obj.meta.uid):
            if partition.draining or share.assigned_to(owned.obj) == partition.me:
                return
            await wait(share.view.replaced, share.instance.settings.timing.retry)

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str:
        """Returns the annotation value that tells the next owner that the object may have children."""
        share, uid = self._share, owned.obj.meta.uid
        if owned.phase is Phase.DROPPED and deadline is None:
            await share.check_deletion(owned.key, uid)
            if uid in share.view.objects:
                share.record.add_departure(str(owned.key), time.time())
        elif not self._partition.draining:
            share.record.add_departure(str(owned.key), time.time())
        elif share.view.may_have(uid) and self._partition.lease.good:
            self._partition.lease.work_left = True
        self._served.discard(owned)
        if uid not in share.view.deleted:
            share.changes.notify()
        return CHILDREN_UNKNOWN

    def close(self) -> None:
        share, lease = self._share, self._partition.lease
        del share.held[self._partition.me], share.served[self._partition.me]
        if not lease.good:
            share.kill_deadline = min(each for each in (lease.last_moment, share.kill_deadline) if each is not None)
        share.changes.notify()

    async def _claim_later(self, key: ObjectKey, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._backed_off.discard(key)
        self._partition.reconsider(key, Trigger.of(key, Reason.RETRY))
