"""A view is the set of primary objects that one operator process is shown. Only creations and deletions change it."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from cachetools import FIFOCache

from shardctl.instance.trigger import ObjectKey
from shardctl.model.conditions import read_timestamp
from shardctl.model.labels import Selector
from shardctl.model.names import MetadataKeys
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard

_MAX_DELETED = 10_000
# An unmanaged shard puts no label on the objects that it serves. If there is one, only an object this young is new.
_YOUNG_SECONDS = 5.0


@dataclass(eq=False)
class View:
    serial: int = field(default_factory=itertools.count().__next__)
    shard: Shard | None = None  # as it was when the view was filled
    claims: frozenset[str] = frozenset()  # the API server filters by these labels, and the gateway then by `objects`
    objects: dict[str, ObjectKey] = field(default_factory=dict)  # by uid
    expected: set[str] = field(default_factory=set)  # the uids of new objects whose claim is on its way
    deleted: FIFOCache[str, ObjectKey] = field(default_factory=lambda: FIFOCache(_MAX_DELETED))  # by uid
    acting: bool = False  # the process's cache has been filled from this view, so it may lead
    cache_unknown: bool = False  # the process has a cache that came from another view, so it may have any object
    listed: bool = False  # the process has listed or watched a primary kind
    replaced: asyncio.Event = field(default_factory=asyncio.Event)
    # How many watches must list again before the process may lead, by their cursor's topic.
    stale_watches: Counter[Hashable] = field(default_factory=Counter)

    def selector(self, keys: MetadataKeys) -> str:
        """The label selector for the view's claims. With no claims it matches nothing."""
        key = keys.claim
        return str(Selector.equal(key, *sorted(self.claims))) if self.claims else f"{key},!{key}"

    def shows(self, uid: str, key: ObjectKey) -> bool:
        """Whether a claimed object is sent to the process. This call adds an expected new object to the view."""
        if uid in self.expected and uid not in self.deleted:
            self.objects[uid] = key
        return uid in self.objects or uid in self.deleted

    def may_have(self, uid: str) -> bool:
        return self.cache_unknown or uid in self.objects

    def record_deletion(self, uid: str) -> None:
        if key := self.objects.pop(uid, None):
            self.expected.discard(uid)
            self.deleted[uid] = key


@dataclass(frozen=True)
class ProcessStart:
    """When the operator process started, by the API server's clock and by the gateway's."""

    server: float
    monotonic: float = field(default_factory=time.monotonic)

    def is_new(self, obj: StoredObject, keys: MetadataKeys, *, beside_unmanaged: bool) -> bool:
        """Whether an object is newer than the process and no shard has had it, so that it has no children."""
        since = self.server
        if beside_unmanaged:
            since += max(0.0, time.monotonic() - self.monotonic - _YOUNG_SECONDS)
        created = read_timestamp(obj.meta.creation_timestamp)
        meta = obj.meta
        had_owner = (
            keys.claim in meta.labels or keys.release_marker in meta.annotations or keys.finalizer in meta.finalizers
        )
        return created is not None and created.timestamp() >= since and not had_owner
