"""Add, remove or restore an object's claim, and change the object's phase by what the response shows."""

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
        self._owned.record_owner(owned, obj)
        # An earlier owner may have left children, and without a release marker they have to be searched for.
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
            # Forget the object only if neither this attempt nor an earlier one can still be persisted.
            if not error.in_doubt and (first or not self._writes.in_doubt):
                self._owned.advance(owned, Event.NOT_CLAIMED)
            raise
        if claimed is None and first:
            self._owned.advance(owned, Event.NOT_CLAIMED)
        elif claimed is None:
            await self.check_claim(key)  # the conflict may come from our own earlier attempt
        elif keys.release_marker in obj.meta.annotations.keys() - claimed.meta.annotations.keys():
            owned.marker_missing = True  # the object was too large for both the claim and the marker
        return claimed is not None

    async def claim_again(self, owned: OwnedObject) -> None:
        """Add the `claimed:` prefix to the release marker of an object that we hold. Older versions did not."""
        await claims.claim(self._client, owned.obj, self._keys, self._partition.me, self._writes)

    async def check_claim(self, key: ObjectKey) -> None:
        """Read an object that is `CLAIMING`. If it lacks our claim, stop waiting for the watch to show one."""
        if (owned := self._owned.get(key)) and owned.phase is Phase.CLAIMING:
            live = await self._client.get(key.kind, key.namespaced_name)
            if not (live and self._is_ours(live)):
                self._owned.advance(owned, Event.NOT_CLAIMED)

    async def release(self, owned: OwnedObject) -> None:
        """Remove our claim and leave the release marker. After a conflict, read the object and try again."""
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
        """Whether the object is certain to keep our claim, after the API server has refused a repeated release.

        An earlier release, ours or the coordinator's, may still be persisted for one Lease duration. Only after that
        does reading the object prove anything.
        """
        if self._writes.in_doubt or time.monotonic() < owned.since + self._partition.instance.settings.timing.duration:
            return False
        live = await self._client.get(owned.key.kind, owned.key.namespaced_name)
        return live is not None and live.meta.uid == owned.obj.meta.uid and self._is_ours(live)

    def _is_ours(self, obj: StoredObject) -> bool:
        return obj.meta.labels.get(self._keys.claim) == str(self._partition.me)


async def restore(partition: HeldPartition, owned: OwnedObject, on_lost: Callable[[OwnedObject], None]) -> None:
    """Find out why the watch has dropped an object that is in use, and restore its claim if it was stripped.

    To the watch, a deleted object and one that has lost its claim look the same. Other shards wait one Lease duration
    before they claim a stripped object, so we have one renew deadline to restore the claim, and then cancel the work.
    The claim controller cancels this task when the watch shows the object again. Otherwise it ends with `on_lost`.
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
    """Restore the claim, and return only if the object is deleted or gets another partition's claim.

    This polls, because a watch that relists can miss events. The claim is restored at most once for each time that the
    watch drops the object. Otherwise a lagging watch could show the claim again after the object has been handed over.
    """
    instance, last, me = partition.instance, owned.obj, str(partition.me)
    client, keys, timing = partition.client, partition.keys, instance.settings.timing
    # The object's own guard refuses every write once its work has ended, so check only the Lease.
    writes = owned.writes.part(partition.lease.check)
    restored = False
    async with asyncio.timeout(timing.deadline) as timeout:
        while True:
            try:
                async with instance.restore_workers.hold():
                    read_at = asyncio.get_running_loop().time()
                    live = await client.get(last.kind, last.key, metadata_only=True)
                    if live is None or live.meta.uid != last.meta.uid or live.meta.labels.get(keys.claim, me) != me:
                        return
                    if keys.claim in live.meta.labels:
                        restored = True
                        timeout.reschedule(read_at + timing.deadline)
                    elif not restored and not writes.in_doubt:
                        restored = await claims.restore(client, live, last, keys, writes)
            except ApiError as error:
                if not error.in_doubt and error.status != 429:
                    raise
            await asyncio.sleep(timing.retry if restored else _RESTORE_RETRY_SECONDS)
