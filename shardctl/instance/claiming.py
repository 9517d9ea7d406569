"""Write an object's claim and its release, and move its phase by what the answer shows."""

import time

from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import ObjectKey
from shardctl.instance.workload import HeldPartition
from shardctl.model.errors import ApiError
from shardctl.model.managed_fields import written_by
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Event, Phase
from shardctl.ownership import claims
from shardctl.telemetry import metrics


class ClaimWriter:
    def __init__(self, partition: HeldPartition) -> None:
        self._partition = partition
        self._client = partition.state.client
        self._marks = partition.state.marks
        self._owned = partition.owned
        self._writes = partition.lease.writes

    async def claim(self, obj: StoredObject, finalizers: list[str] | None, annotations: dict[str, str]) -> bool:
        """Return False if the object had changed, so that nothing was written."""
        slot, marks = ObjectKey.of(obj), self._marks
        first = self._owned.get(slot) is None
        owned = self._owned.begin(slot, self._partition.caches.held[slot.kind])
        owned.unmarked = marks.restamp not in obj.meta.annotations and (
            self._partition.state.candidates.stripped_since(obj) is not None
            or marks.finalizer in obj.meta.finalizers
            or (marks.prefix.encode() in obj.raw and written_by(obj.to_dict(), marks.prefix))
        )
        try:
            claimed = await claims.claim(
                self._client, obj, marks, self._partition.me, self._writes, finalizers, annotations
            )
        except ApiError as error:
            if not error.in_doubt and (first or not self._writes.in_doubt):
                self._owned.advance(owned, Event.NOT_CLAIMED)
            raise
        if claimed is None and first:
            self._owned.advance(owned, Event.NOT_CLAIMED)
        elif claimed is None:
            await self.check_claim(slot)  # what changed the object may be our own earlier claim
        elif marks.restamp in obj.meta.annotations.keys() - claimed.meta.annotations.keys():
            owned.unmarked = True  # it had no room for both the claim and the marker
        return claimed is not None

    async def claim_again(self, owned: OwnedObject) -> None:
        """Have the marker show that the object is claimed, as an older version's claim does not."""
        await claims.claim(self._client, owned.obj, self._marks, self._partition.me, self._writes)

    async def check_claim(self, slot: ObjectKey) -> None:
        """Stop waiting for the watch to show a claim, if the object does not have it."""
        if (owned := self._owned.get(slot)) and owned.phase is Phase.CLAIMING:
            live = await self._client.get(slot.kind, slot.key)
            if not (live and self._is_ours(live)):
                self._owned.advance(owned, Event.NOT_CLAIMED)

    async def release(self, owned: OwnedObject, marker: str) -> None:
        uid = owned.obj.meta.uid
        live: StoredObject | None = owned.obj
        first = owned.phase is Phase.STOPPED
        self._owned.advance(owned, Event.RELEASE_SENT)
        try:
            while live and live.meta.uid == uid and self._is_ours(live):
                if await claims.release(self._client, live, self._marks, self._writes, marker):
                    break
                live = await self._client.get(live.kind, live.key)
        except ApiError as error:
            if not error.in_doubt and (first or await self._none_has_landed(owned)):
                self._owned.advance(owned, Event.RELEASE_REFUSED)
            raise
        self._owned.advance(owned, Event.RELEASE_SHOWN)
        seconds = time.monotonic() - owned.since
        metrics.handover_seconds.labels(self._partition.state.operator, self._partition.me.shard).observe(seconds)

    async def _none_has_landed(self, owned: OwnedObject) -> bool:
        """A refusal says nothing of an earlier release, ours or a caretaker's. Wait that out, and then look."""
        if self._writes.in_doubt or time.monotonic() < owned.since + self._partition.state.settings.timing.duration:
            return False
        live = await self._client.get(owned.slot.kind, owned.slot.key)
        return live is not None and live.meta.uid == owned.obj.meta.uid and self._is_ours(live)

    def _is_ours(self, obj: StoredObject) -> bool:
        return obj.meta.labels.get(self._marks.claim) == str(self._partition.me)
