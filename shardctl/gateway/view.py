"""The primary objects that one operator process is shown. They change only by real creation and real deletion."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from aiohttp import web
from cachetools import FIFOCache

from shardctl.instance.trigger import ObjectKey
from shardctl.model.conditions import read_timestamp
from shardctl.model.labels import Selector
from shardctl.model.names import Marks
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard

_MAX_DELETED = 10_000
# An unmanaged shard leaves no mark on what it has served, so beside one only an object this young counts as new.
_YOUNG_SECONDS = 5.0


@dataclass(eq=False)
class View:
    serial: int = field(default_factory=itertools.count().__next__)
    shard: Shard | None = None  # as it was when the share was fixed
    claims: frozenset[str] = frozenset()  # they narrow what the API server sends, and `objects` narrows the rest
    objects: dict[str, ObjectKey] = field(default_factory=dict)  # by uid
    expected: set[str] = field(default_factory=set)  # the uids of new objects whose claim is on its way
    deleted: FIFOCache[str, ObjectKey] = field(default_factory=lambda: FIFOCache(_MAX_DELETED))  # by uid
    acting: bool = False  # the process has taken this view in, so it may lead
    unknown: bool = False  # the process has a cache that came from another view, so it may have any object
    listers: set[web.RequestHandler] = field(default_factory=set)  # the connections on which it has been listed
    replaced: asyncio.Event = field(default_factory=asyncio.Event)
    behind: Counter[Hashable] = field(default_factory=Counter)  # a standby's watches that must list again, by topic

    def selector(self, marks: Marks) -> str:
        key = marks.claim
        return str(Selector.equal(key, *sorted(self.claims))) if self.claims else f"{key},!{key}"

    def shows(self, uid: str, slot: ObjectKey) -> bool:
        """Whether the process is sent this object, which has our claim. A new one joins the view here."""
        if uid in self.expected and uid not in self.deleted:
            self.objects[uid] = slot
        return uid in self.objects or uid in self.deleted

    def may_have(self, uid: str) -> bool:
        return self.unknown or uid in self.objects

    def note_deletion(self, uid: str) -> None:
        if slot := self.objects.pop(uid, None):
            self.expected.discard(uid)
            self.deleted[uid] = slot


@dataclass(frozen=True)
class ProcessStart:
    """When the operator process started, by the clock that writes creationTimestamp and by ours."""

    server: float
    monotonic: float = field(default_factory=time.monotonic)

    def is_new(self, obj: StoredObject, marks: Marks, *, beside_unmanaged: bool) -> bool:
        """Whether an object was created since then and no shard has had it, so that it has no children."""
        since = self.server
        if beside_unmanaged:
            since += max(0.0, time.monotonic() - self.monotonic - _YOUNG_SECONDS)
        created = read_timestamp(obj.meta.creation_timestamp)
        meta = obj.meta
        had_owner = (
            marks.claim in meta.labels or marks.restamp in meta.annotations or marks.finalizer in meta.finalizers
        )
        return created is not None and created.timestamp() >= since and not had_owner
