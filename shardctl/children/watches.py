"""One partition's watches on children. A change to a child enqueues its parent.

With `owns_any`, the kinds of children are known only at run time. Each parent then lists them in an annotation, so that
its next owner can relabel, watch and delete its children.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable

from shardctl.children.kinds import listed_kinds
from shardctl.children.metadata import Cleanup, cleanup_of, is_orphaned, references_at
from shardctl.children.parentage import ChildOwnership, Parent, parent_label_of, whose
from shardctl.children.served_parent import ParentKind, ServedParent
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Trigger
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.errors import ShardctlError, UnknownKind
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import GroupKind, Json, Key, Kind, Owner, StoredObject
from shardctl.ownership.claims import edit_metadata
from shardctl.tasks import wait

# Wraps a parent's write, so that the caches of the kinds under `reads` show it at once.
WriteThrough = Callable[[Kind, Key, Awaitable[StoredObject | None], ServedParent], Awaitable[StoredObject | None]]
_RETRY_SECONDS = 60.0


class ChildWatches:
    def __init__(
        self,
        partition: HeldPartition,
        primaries: Collection[ParentKind],
        write_through: WriteThrough,
    ) -> None:
        self.write_through = write_through
        self._cache_group = partition.cache_group
        self._keys = partition.keys
        self._me = partition.me
        self._reference_fixer = _StaleReferenceFixer(partition, primaries)
        partition.tasks.create_task(self._reference_fixer.run())
        self._namespaces: Namespaces = NOWHERE
        self._declared: dict[Query, Cache] = {}
        self._found: dict[tuple[Kind, bool], Cache] = {}  # by kind, and whether it is watched
        self._of = {
            primary: {kind: self._declare(query) for kind, query in primary.watched_from_the_start.items()}
            for primary in primaries
        }
        self.parents: dict[str, ServedParent] = {}  # by the parent label that their children carry
        self.kinds_lock = asyncio.Lock()  # a program may create several kinds at once, and each updates the annotation
        self.deleted_by_parent: set[str] = set()  # uids of children that a program deleted, until the watch shows that

    def of(self, primary: ParentKind) -> dict[Kind, Cache]:
        return self._of[primary]

    @property
    def refusals(self) -> list[str]:
        """The messages of the watches that the API server refuses, except for kinds that no longer exist."""
        caches = (*self._declared.values(), *self._found.values())
        return [text for cache in caches if not cache.gone for text in cache.refusals]

    def cover(self, namespaces: Namespaces) -> None:
        """Watch children in these namespaces from now on."""
        self._namespaces = namespaces
        for cache in (*self._declared.values(), *(cache for (_, watched), cache in self._found.items() if watched)):
            cache.cover(namespaces if cache.query.kind.namespaced else EVERYWHERE)

    def add(self, served: ServedParent, kind: Kind) -> Cache:
        """Return the cache of a kind found under `owns_any`. It watches nothing if `watch_if` rejects the kind."""
        watch_if = served.primary.watch_if
        key = kind, watch_if is None or watch_if(kind.api_version, kind.name, kind.namespaced)
        if key not in self._found:
            self._found[key] = self._cache(Query(kind), self._found_child_changed)
            self.cover(self._namespaces)
        served.child_caches = served.child_caches | {kind: self._found[key]}
        return self._found[key]

    async def recall(self, served: ServedParent) -> None:
        """With `owns_any`, start watching the kinds in the parent's kinds annotation."""
        if not served.primary.owns_any:
            return
        for api_version, name in listed_kinds(served.kinds_annotation):
            with contextlib.suppress(UnknownKind):  # if the kind's CRD has been deleted, so have the children
                kind = await self._resolve_kind(served, api_version, name)
                if kind not in served.child_caches:
                    self.add(served, kind)

    async def _resolve_kind(self, served: ServedParent, api_version: str, name: str) -> Kind:
        """Look up a kind at this API version, or at another if this version is no longer served."""
        discovery = self._cache_group.client.discovery
        with contextlib.suppress(UnknownKind):
            kind = await discovery.kind(api_version, name)
            if kind not in served.child_caches or not served.child_caches[kind].gone:
                return kind
        wanted = GroupKind.of(api_version, name)
        watched = (kind for kind, cache in served.child_caches.items() if kind.group_kind == wanted and not cache.gone)
        return next(watched, None) or await discovery.preferred(wanted)

    def _declare(self, query: Query) -> Cache:
        if query not in self._declared:
            self._declared[query] = self._cache(query, self._child_changed)
        return self._declared[query]

    def _cache(self, query: Query, on_change: Callable[[Change], None]) -> Cache:
        def changed(change: Change) -> None:
            if change.new:
                self._reference_fixer.notice(change.new)
            on_change(change)

        labeled = query.of_part(self._keys.partition, str(self._me))
        return Cache(self._cache_group, "children", labeled, changed, index=self._keys.parent)

    def _child_changed(self, change: Change) -> None:
        before, after = (obj.meta.labels.get(self._keys.parent, "") if obj else "" for obj in (change.old, change.new))
        for label in {before, after}:
            served = self.parents.get(label)
            if served and any(self._triggers_reconcile(served, obj) for obj in (change.old, change.new) if obj):
                if label != after and not is_orphaned(change.obj, served.as_parent):
                    served.strays = (*served.strays[-999:], change.obj.meta.uid)
                served.enqueue(Trigger.of_change(change))

    def _triggers_reconcile(self, served: ServedParent, obj: StoredObject) -> bool:
        """Whether a change to this object enqueues the parent. An object that only copies a child's labels does not.

        With `owns_any`, an unproven child with no seal label does, because a program run by version 0.1.0 may have
        created it.
        """
        ownership = whose(obj, served.as_parent).ownership
        unsealed = served.primary.owns_any and self._keys.seal not in obj.meta.labels
        return (
            ownership is ChildOwnership.OURS
            or obj.meta.uid == served.conflicting_uid
            or (ownership is ChildOwnership.UNPROVEN and unsealed)
        )

    def _found_child_changed(self, change: Change) -> None:
        """Running a program is costly, so only drift enqueues the parent: not a new child, nor a change of status."""
        uid = change.obj.meta.uid
        served = self.parents.get(change.obj.meta.labels.get(self._keys.parent, ""))
        if uid in self.deleted_by_parent:
            if change.new is None:
                self.deleted_by_parent.remove(uid)
        elif change.old is None:
            if served and served.conflicting_uid == uid:
                self._child_changed(change)
        elif change.new is None or _content(change.old) != _content(change.new):
            self._child_changed(change)


def _content(obj: StoredObject) -> Json:
    whole = obj.to_dict()
    whole.pop("status", None)
    for name in ("resourceVersion", "managedFields", "generation"):
        whole["metadata"].pop(name, None)
    return whole


class _StaleReferenceFixer:
    """Fixes children whose parent is gone, and whose ownerReference names another API version than the operator uses.

    If that version is retired, the garbage collector cannot look up the owner, and never deletes the child. Only the
    version is corrected. The garbage collector then does the rest.
    """

    def __init__(self, partition: HeldPartition, primaries: Iterable[ParentKind]) -> None:
        self._partition = partition
        self._client = partition.client
        self._primaries = {primary.kind.group_kind: primary for primary in primaries}
        self._pending: dict[str, tuple[StoredObject, Owner, ParentKind]] = {}  # by uid
        self._added = asyncio.Event()

    def notice(self, child: StoredObject) -> None:
        for owner in child.meta.owner_references:
            primary = self._primaries.get(GroupKind.of(owner.api_version, owner.kind))
            if primary and primary.kind.api_version != owner.api_version:
                self._pending[child.meta.uid] = child, owner, primary
                self._added.set()

    async def run(self) -> None:
        while True:
            await wait(self._added, _RETRY_SECONDS if self._pending else None)
            for uid in list(self._pending):
                pending = self._pending.pop(uid)
                try:
                    await self._correct(*pending)
                except ShardctlError as error:  # not only ApiError, as the owner's name may be invalid
                    self._pending.setdefault(uid, pending)
                    log = self._partition.log
                    log.warning("cannot update an ownerReference", child=str(pending[0]), error=str(error))

    async def _correct(self, child: StoredObject, owner: Owner, primary: ParentKind) -> None:
        """A conflict needs no retry here, because the watch delivers the changed child again."""
        kind = primary.kind
        key = child.meta.namespace if kind.namespaced else "", owner.name
        gone = StoredObject.of(kind, {"metadata": {"namespace": key[0], "name": owner.name, "uid": owner.uid}})
        label, me = parent_label_of(kind.group_kind, key), str(self._partition.me)
        parent = Parent(gone, primary.keys, label, me, sdk_ownership=primary.sdk_ownership)
        if cleanup_of(child, parent) is Cleanup.NONE:
            return
        # If a parent of that name exists, it fixes its own children, even if it was recreated with another uid.
        if await self._client.get(kind, key, metadata_only=True) is None:
            edit = references_at(child, owner.uid, kind.api_version)
            await edit_metadata(self._client, child, edit, self._partition.lease.writes)
