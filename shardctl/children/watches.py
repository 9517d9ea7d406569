"""One partition's watches on children, and whom a change to a child wakes.

With `owns_any` the kinds are only known at run time. A parent then lists them in an annotation, so that the next
owner can restamp, watch and delete its children.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from shardctl.children.kinds import noted_kinds
from shardctl.children.metadata import is_let_go
from shardctl.children.parentage import ChildOwnership, whose
from shardctl.children.stranded import Stranded
from shardctl.hooks.served import ServedObject
from shardctl.instance.trigger import Trigger
from shardctl.instance.workload import HeldPartition
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.errors import UnknownKind
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import GroupKind, Json, Kind, StoredObject
from shardctl.sdk.primary import PrimaryKind


class ChildCaches:
    def __init__(
        self,
        partition: HeldPartition,
        primaries: Collection[PrimaryKind],
        wake: Callable[[ServedObject, Trigger], None],
    ) -> None:
        self._cache_group = partition.cache_group
        self._marks = partition.state.marks
        self._me = partition.me
        self._wake = wake
        self._stranded = Stranded(partition, primaries)
        partition.cache_group.tasks.create_task(self._stranded.run())
        self._namespaces: Namespaces = NOWHERE
        self._declared: dict[Query, Cache] = {}
        self._found: dict[tuple[Kind, bool], Cache] = {}  # by kind, and whether it is watched
        self._of = {
            primary: {kind: self._declare(query) for kind, query in primary.watched_from_the_start.items()}
            for primary in primaries
        }
        self.parents: dict[str, ServedObject] = {}  # by the stamp that their children carry
        self.admitting = asyncio.Lock()  # a program may create several kinds at once, and each rewrites the annotation
        self.discarded: set[str] = set()  # uids that a parent's own program has deleted, and the watch still shows

    def of(self, primary: PrimaryKind) -> dict[Kind, Cache]:
        return self._of[primary]

    @property
    def refusals(self) -> list[str]:
        """A kind that has gone has no children to miss."""
        caches = (*self._declared.values(), *self._found.values())
        return [text for cache in caches if not cache.gone for text in cache.refusals]

    def cover(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        for cache in (*self._declared.values(), *(cache for (_, watched), cache in self._found.items() if watched)):
            cache.cover(namespaces if cache.query.kind.namespaced else EVERYWHERE)

    def add(self, served: ServedObject, kind: Kind) -> Cache:
        watch_if = served.primary.resource.watch_if
        key = kind, watch_if is None or watch_if(kind.api_version, kind.name, kind.namespaced)
        if key not in self._found:
            self._found[key] = self._cache(Query(kind), self._found_child_changed)
            self.cover(self._namespaces)
        served.children = served.children | {kind: self._found[key]}
        return self._found[key]

    async def recall(self, served: ServedObject) -> None:
        """Watch the kinds that the object lists."""
        if not served.primary.resource.owns_any:
            return
        for api_version, name in noted_kinds(served.kinds_note):
            with contextlib.suppress(UnknownKind):  # its CRD has gone, and the children with it
                kind = await self._served_as(served, api_version, name)
                if kind not in served.children:
                    self.add(served, kind)

    async def _served_as(self, served: ServedObject, api_version: str, name: str) -> Kind:
        """A kind whose version is no longer served may live on at another."""
        discovery = self._cache_group.client.discovery
        with contextlib.suppress(UnknownKind):
            kind = await discovery.kind(api_version, name)
            if kind not in served.children or not served.children[kind].gone:
                return kind
        wanted = GroupKind.of(api_version, name)
        watched = (kind for kind, cache in served.children.items() if kind.group_kind == wanted and not cache.gone)
        return next(watched, None) or await discovery.preferred(wanted)

    def _declare(self, query: Query) -> Cache:
        if query not in self._declared:
            self._declared[query] = self._cache(query, self._child_changed)
        return self._declared[query]

    def _cache(self, query: Query, on_change: Callable[[Change], None]) -> Cache:
        def changed(change: Change) -> None:
            if change.new:
                self._stranded.notice(change.new)
            on_change(change)

        stamped = query.of_part(self._marks.partition, str(self._me))
        return Cache(self._cache_group, "children", stamped, changed, index=self._marks.parent)

    def _child_changed(self, change: Change) -> None:
        before, after = (obj.meta.labels.get(self._marks.parent, "") if obj else "" for obj in (change.old, change.new))
        for stamp in {before, after}:
            served = self.parents.get(stamp)
            if served and any(self._matters(served, obj) for obj in (change.old, change.new) if obj):
                if stamp != after and not is_let_go(change.obj, served.as_parent):
                    served.strays = (*served.strays[-999:], change.obj.meta.uid)
                self._wake(served, Trigger.of_change(change))

    def _matters(self, served: ServedObject, obj: StoredObject) -> bool:
        """A copy of a child's labels wakes nobody. What a program made under format 1 has no seal to tell it by."""
        tie = whose(obj, served.as_parent).tie
        unsealed = served.primary.resource.owns_any and self._marks.seal not in obj.meta.labels
        return (
            tie is ChildOwnership.OURS
            or obj.meta.uid == served.awaited
            or (tie is ChildOwnership.UNPROVEN and unsealed)
        )

    def _found_child_changed(self, change: Change) -> None:
        """Running a program is dear, so only drift wakes the parent: not a new child, nor a child's status."""
        uid = change.obj.meta.uid
        served = self.parents.get(change.obj.meta.labels.get(self._marks.parent, ""))
        if uid in self.discarded:
            if change.new is None:
                self.discarded.remove(uid)
        elif change.old is None:
            if served and served.awaited == uid:
                self._child_changed(change)
        elif change.new is None or _content(change.old) != _content(change.new):
            self._child_changed(change)


def _content(obj: StoredObject) -> Json:
    whole = obj.to_dict()
    whole.pop("status", None)
    for name in ("resourceVersion", "managedFields", "generation"):
        whole["metadata"].pop(name, None)
    return whole
