"""Keep a partition's objects with the owners that they follow.

A follower is claimed only after its owner, and is released before it. Its holder therefore holds the owner too, and the
two are never served by different partitions at once. Where they are apart all the same, as after an adoption, the
owner is in no watch here and is polled.
"""

from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import ObjectKey, Reason, Trigger
from shardctl.kube.cache import Cache
from shardctl.kube.store import Change
from shardctl.model.assign import may_reassign
from shardctl.model.objects import StoredObject
from shardctl.model.phases import Phase

_CLAIM_IS_CERTAIN = (Phase.SERVING, Phase.STOPPING, Phase.SETTLING, Phase.STOPPED)
_LIST_POLL_SECONDS = 0.1


class Followers:
    def __init__(self, partition: HeldPartition, held: list[Cache]) -> None:
        self._partition = partition
        self._instance = partition.instance
        self._owned = partition.owned
        self._held = self._instance.held_caches[partition.me] = held

    def close(self) -> None:
        del self._instance.held_caches[self._partition.me]

    def held_changed(self, change: Change, owned: OwnedObject | None) -> None:
        """Handle an event of the watch on this partition's claims."""
        self._instance.owners.forget(change.obj.meta.uid)
        if may_reassign(change.old, change.new, self._instance.shards):
            if owned and change.new:
                self._owned.record_owner(owned, change.new)
            self.reconsider_held(change.old or change.obj)
            self._instance.candidates.reconsider_followers(change.old or change.obj)

    def reconsider_held(self, owner: StoredObject) -> None:
        for follower in self._owned.controlled_by(owner.meta.uid):
            self._partition.reconsider(follower.key, Trigger.of(owner, Reason.REASSIGNED))

    def reconsider_owner(self, released: StoredObject) -> None:
        """The owner's own release may have been waiting for this one."""
        if owner := self._instance.judge(released).follows:
            self._partition.reconsider(ObjectKey.of(owner), Trigger.of(owner, Reason.RETRY))

    async def read_owners(self, obj: StoredObject) -> None:
        """Read the owners above an object that no watch shows. While one of them lives, this is repeated."""
        owners, instance = self._instance.owners, self._instance
        if owners.unwatched(obj, instance.shards):
            await self._lists_ended(obj)  # at the start, the owner's kind may just not be listed yet
            await owners.judge(obj, instance.shards)
            if owners.unwatched(obj, instance.shards):
                self._poll(obj, instance.settings.timing.duration)

    def owner_is_here(self, candidate: StoredObject) -> bool:
        """Whether the candidate follows no owner, or one that this partition has claimed and is not releasing."""
        owner = self._instance.judge(candidate).follows
        owned = self._owned.get(ObjectKey.of(owner)) if owner else None
        return owner is None or (owned is not None and owned.phase in _CLAIM_IS_CERTAIN)

    def have_left(self, owner: StoredObject) -> bool:
        """Whether no follower has this partition's claim, or may get it. If one does, the owner is enqueued again."""
        listing = any(cache.listing(owner.meta.namespace) for cache in self._held)
        if listing or any(map(self._may_follow, self._owned.controlled_by(owner.meta.uid))):
            self._poll(owner, _LIST_POLL_SECONDS if listing else self._instance.settings.timing.retry)
            return False
        return True

    def _may_follow(self, owned: OwnedObject) -> bool:
        if owned.phase in (Phase.CLAIMING, Phase.RELEASED):
            return owned.phase is Phase.CLAIMING
        return self._instance.judge(owned.obj).follows is not None

    async def _lists_ended(self, obj: StoredObject) -> None:
        for cache in self._held:
            if cache.listing(obj.meta.namespace):
                await cache.settle_briefly()

    def _poll(self, obj: StoredObject, seconds: float) -> None:
        self._partition.claim_queue.add_after(ObjectKey.of(obj), Trigger.of(obj, Reason.RETRY), seconds)
