"""The watches on kinds of children that are only known at run time.

A parent lists its kinds in an annotation, so that the next owner can restamp, watch and delete its children.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from shardctl.cache.cache import Cache, CacheGroup
from shardctl.cache.store import Change
from shardctl.kube.client import Query
from shardctl.kube.discovery import UnknownKind
from shardctl.model.labels import Selector
from shardctl.model.names import Marks
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.runtime.held import Held


def kinds_note(kinds: Iterable[Kind]) -> str:
    return ",".join(sorted({f"{kind.api_version}/{kind.name}" for kind in kinds}))


class OpenKinds:
    def __init__(
        self,
        watches: CacheGroup,
        marks: Marks,
        stamped: Selector,
        on_open: Callable[[Cache], None],
        on_change: Callable[[Change], None],
    ) -> None:
        self._watches = watches
        self._marks = marks
        self._stamped = stamped
        self._on_open = on_open
        self._on_change = on_change
        self._namespaces: Namespaces = NOWHERE
        self._caches: dict[tuple[Kind, bool], Cache] = {}  # by kind, and whether it is watched
        self.admitting = asyncio.Lock()  # a program may create several kinds at once, and each rewrites the annotation
        self.discarded: set[str] = set()  # uids that a parent's own program has deleted, and the watch still shows

    def cover(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        for (kind, watched), cache in self._caches.items():
            if watched:
                cache.cover(namespaces if kind.namespaced else EVERYWHERE)

    def add(self, held: Held, kind: Kind) -> Cache:
        watch_if = held.ref[0].resource.watch_if
        key = kind, watch_if is None or watch_if(kind.api_version, kind.name, kind.namespaced)
        if key not in self._caches:
            query = Query(kind, self._stamped)
            self._caches[key] = Cache(self._watches, "children", query, self._changed, index=self._marks.parent)
            self._on_open(self._caches[key])
            self.cover(self._namespaces)
        held.children = held.children | {kind: self._caches[key]}
        return self._caches[key]

    async def recall(self, held: Held, obj: StoredObject) -> None:
        """Watch the kinds that the object lists."""
        for entry in obj.meta.annotations.get(self._marks.kinds, "").split(","):
            api_version, _, name = entry.rpartition("/")
            if api_version and api_version.count("/") <= 1 and ".." not in api_version:
                with contextlib.suppress(UnknownKind):  # its CRD has gone, and the children with it
                    kind = await self._watches.client.discovery.kind(api_version, name)
                    await (held.children.get(kind) or self.add(held, kind)).settle()

    def _changed(self, change: Change) -> None:
        """Running a program is dear, so only drift wakes the parent: not a new child, nor a child's status."""
        uid = change.obj.meta.uid
        if uid in self.discarded:
            if change.new is None:
                self.discarded.remove(uid)
        elif change.old and (change.new is None or _content(change.old) != _content(change.new)):
            self._on_change(change)


def _content(obj: StoredObject) -> Json:
    whole = obj.to_dict()
    whole.pop("status", None)
    for name in ("resourceVersion", "managedFields", "generation"):
        whole["metadata"].pop(name, None)
    return whole
