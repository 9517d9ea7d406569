"""Add an object's claim, remove it or put it back, and change the object's phase by what the response shows."""

import asyncio
import time
from collections.abc import Callable

from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.cache import Cache
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.managed_fields import written_by
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Event, Phase
from shardctl.ownership import claims
from shardctl.telemetry import metrics

_RESTORE_RETRY_SECONDS = 0.2


class ClaimWriter:
    def __init__(self, partition: HeldPartition) -> None:
        self._partition = partition
        self._client = partition.client
        self._keys = partition.keys
        self._owned = partition.owned
        self._writes = partition.lease.writes

    async def claim(
        self, obj: StoredObject, cache: Cache, finalizers: list[str] | None, annotations: dict[str, str]
    ) -> bool:
        """Return False if the object had changed, so that nothing was written."""
        key, keys = ObjectKey.of(obj), self._keys
        first = self._owned.get(key) is None
        owned = self._owned.begin(key, cache)
        owned.marker_missing = keys.release_marker not in obj.meta.annotations and (
            self._partition.instance.candidates.stripped_since(obj) is not None
            or keys.finalizer in obj.meta.finalizers
            or (keys.prefix.encode() in obj.raw and written_by(obj.to_dict(), keys.prefix))
        )
        try:
            claimed = await claims.claim(
                self._client, obj, keys, self._partition.me, self._writes, finalizers, annotations
            )
        except ApiError as error:
            if not error.in_doubt and (first or not self._writes.in_doubt):
                self._owned.advance(owned, Event.NOT_CLAIMED)
            raise
        if claimed is None and first:
            self._owned.advance(owned, Event.NOT_CLAIMED)
        elif claimed is None:
            await self.check_claim(key)  # what changed the object may be our own earlier claim
        elif keys.release_marker in obj.meta.annotations.keys() - claimed.meta.annotations.keys():
            owned.marker_missing = True  # it had no room for both the claim and the marker
        return claimed is not None

    async def claim_again(self, owned: OwnedObject) -> None:
        """Have the marker show that the object is claimed, as an older version's claim does not."""
        await claims.claim(self._client, owned.obj, self._keys, self._partition.me, self._writes)

    async def check_claim(self, key: ObjectKey) -> None:
        """Stop waiting for the watch to show a claim, if the object does not have it."""
        if (owned := self._owned.get(key)) and owned.phase is Phase.CLAIMING:
            live = await self._client.get(key.kind, key.namespaced_name)
            if not (live and self._is_ours(live)):
                self._owned.advance(owned, Event.NOT_CLAIMED)

    async def release(self, owned: OwnedObject) -> None:
        uid = owned.obj.meta.uid
        live: StoredObject | None = owned.obj
        first = owned.phase is Phase.STOPPED
        self._owned.advance(owned, Event.RELEASE_SENT)
        try:
            while live and live.meta.uid == uid and self._is_ours(live):
                if await claims.release(self._client, live, self._keys, self._writes, owned.marker):
                    break
                live = await self._client.get(live.kind, live.key)
        except ApiError as error:
            if not error.in_doubt and (first or await self._no_release_was_persisted(owned)):
                self._owned.advance(owned, Event.RELEASE_REFUSED)
            raise
        self._owned.advance(owned, Event.RELEASE_SHOWN)
        seconds = time.monotonic() - owned.since
        metrics.handover_seconds.labels(self._partition.instance.operator, self._partition.me.shard).observe(seconds)

    async def _no_release_was_persisted(self, owned: OwnedObject) -> bool:
        """A refusal says nothing of an earlier release, ours or a caretaker's, so wait that out and read the object."""
        if self._writes.in_doubt or time.monotonic() < owned.since + self._partition.instance.settings.timing.duration:
            return False
        live = await self._client.get(owned.key.kind, owned.key.namespaced_name)
        return live is not None and live.meta.uid == owned.obj.meta.uid and self._is_ours(live)

    def _is_ours(self, obj: StoredObject) -> bool:
        return obj.meta.labels.get(self._keys.claim) == str(self._partition.me)


async def restore(partition: HeldPartition, owned: OwnedObject, on_lost: Callable[[OwnedObject], None]) -> None:
    """Find out why the watch has dropped an object that is in use, and put its claim back if it was stripped.

    A watch drops a deleted object just as it does one without the claim. Other shards wait one Lease duration before
    they claim such an object, so the holder has one renew deadline to put the claim back, and then cancels the work.
    This runs until the object is lost. The task is cancelled when the watch shows the object again.
    """
    try:
        await _keep_claimed(partition, owned)
    except LeaseLost:
        pass
    except (ApiError, TimeoutError) as error:
        log, cause = partition.log, str(error) or "timed out"
        log.warning("cannot put the claim back, so work is cancelled", object=str(owned.key), error=cause)
    on_lost(owned)


async def _keep_claimed(partition: HeldPartition, owned: OwnedObject) -> None:
    """Return once the object is gone or has another claim. It polls, as a watch that lists again skips events.

    The claim is put back at most once for each time that the watch drops the object. Otherwise a watch that lags
    could show the claim once more after the object has been handed over.
    """
    instance, last, me = partition.instance, owned.obj, str(partition.me)
    client, keys, timing = partition.client, partition.keys, instance.settings.timing
    # The object's own guard refuses all writes once its work has ended.
    writes = owned.writes.part(partition.lease.check)
    was_back = False
    async with asyncio.timeout(timing.deadline) as patience:
        while True:
            try:
                async with instance.restore_workers.hold():
                    read_at = asyncio.get_running_loop().time()
                    live = await client.get(last.kind, last.key, metadata_only=True)
                    if live is None or live.meta.uid != last.meta.uid or live.meta.labels.get(keys.claim, me) != me:
                        return
                    if keys.claim in live.meta.labels:
                        was_back = True
                        patience.reschedule(read_at + timing.deadline)
                    elif not was_back and not writes.in_doubt:
                        was_back = await claims.restore(client, live, last, keys, writes)
            except ApiError as error:
                if not error.in_doubt and error.status != 429:
                    raise
            await asyncio.sleep(timing.retry if was_back else _RESTORE_RETRY_SECONDS)
