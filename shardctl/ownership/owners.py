"""Find the owners that primary objects follow, reading from the API server those that the caller does not watch."""

import dataclasses
import time
from typing import NamedTuple

from cachetools import LRUCache

from shardctl.kube.client import Client
from shardctl.model.assign import FindOwner, OwnerRef, Verdict, judge, no_owners
from shardctl.model.errors import UnknownKind
from shardctl.model.fields import FieldSelector
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard
from shardctl.ownership.shards import query_for

_MAX_READ = 10_000
_FRESH_SECONDS = 1.0  # the followers of one owner are decided together, and share one read


class _Read(NamedTuple):
    owner: StoredObject | None  # None if it is gone, which is final as a uid is never used again
    at: float


class Owners:
    def __init__(self, client: Client, watched: FindOwner = no_owners) -> None:
        self._client = client
        self._watched = watched
        self._read: LRUCache[str, _Read] = LRUCache(_MAX_READ)  # by uid

    def find(self, ref: OwnerRef) -> StoredObject | None:
        """An owner that is neither watched nor read yet counts as gone, so a claimed follower stays where it is."""
        return self._watched(ref) or self._read.get(ref.uid, _Read(None, 0)).owner

    def unwatched(self, obj: StoredObject, shards: list[Shard]) -> list[OwnerRef]:
        """The owners above an object that may be alive, and whose changes no watch will show."""
        asked: list[OwnerRef] = []

        def find(ref: OwnerRef) -> StoredObject | None:
            if not self._watched(ref) and (ref.uid not in self._read or self._read[ref.uid].owner):
                asked.append(ref)
            return self.find(ref)

        if obj.meta.owner_references:
            judge(obj, shards, find)
        return asked

    async def judge(self, obj: StoredObject, shards: list[Shard]) -> Verdict:
        """Assign an object, after reading the owners that are not watched."""
        fresh = time.monotonic() - _FRESH_SECONDS
        while stale := [ref for ref in self.unwatched(obj, shards) if not self._is_read_since(ref, fresh)]:
            began = time.monotonic()
            self._read[stale[0].uid] = _Read(await self._get(stale[0], shards), began)
        return judge(obj, shards, self.find)

    def forget(self, uid: str) -> None:
        """Called when a watch shows an object, so that an older read is not used once the watch has dropped it."""
        self._read.pop(uid, None)

    def _is_read_since(self, ref: OwnerRef, moment: float) -> bool:
        return ref.uid in self._read and self._read[ref.uid].at >= moment

    async def _get(self, ref: OwnerRef, shards: list[Shard]) -> StoredObject | None:
        """This lists by name, because a shard that is limited to namespaces may only list a cluster-scoped kind."""
        try:
            kind = await self._client.discovery.preferred(ref.kind)
        except UnknownKind:
            return None
        if kind.namespaced and not ref.namespace:  # Kubernetes allows no such reference
            return None
        named = FieldSelector.named(ref.name)
        query = dataclasses.replace(query_for(kind, shards), fields=named)
        found, _ = await self._client.snapshot(query, ref.namespace if kind.namespaced else None)
        return next((each for each in found if each.meta.uid == ref.uid), None)
