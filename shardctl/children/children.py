"""Find, classify and edit the children of one primary object, for one run of a hook."""

import contextlib
from collections.abc import Awaitable
from dataclasses import replace
from typing import Literal

from shardctl.children.kinds import annotation_of_found, declared_kinds
from shardctl.children.metadata import Cleanup, applied_by_key, cleanup_of, metadata_patch
from shardctl.children.parentage import ChildOwnership, Parent, Parentage, whose
from shardctl.children.propagation import Propagation, propagation_of
from shardctl.children.served_parent import ServedParent
from shardctl.children.watches import ChildWatches
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError, BadInput, UnknownKind
from shardctl.model.labels import Selector
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import Json, Key, Kind, StoredObject
from shardctl.ownership.claims import edit_metadata

# How often a write to a child is tried. It is retried only if someone else wrote the child since we read it.
ATTEMPTS = 6

Applier = Literal["reconcile", "timer", "daemon"] | None


class Children:
    def __init__(self, watches: ChildWatches, served: ServedParent, applier: Applier = None) -> None:
        self.watches = watches
        self.served = served
        self.applier = applier
        self.instance = served.partition.instance
        self.client = served.partition.client.limited
        self.log = served.partition.log
        self.keys = served.partition.keys
        self.guard = served.owned.writes

    @property
    def caches(self) -> dict[Kind, Cache]:
        return self.served.child_caches

    @property
    def scope(self) -> Namespaces:
        return self.instance.namespaces()

    async def listed(self, kind: Kind, namespaces: Namespaces) -> list[StoredObject]:
        """List the metadata of objects with this parent's label from the API server, whatever their partition label."""
        label = Selector.equal(self.keys.parent, self.served.parent_label)
        try:
            return await self.client.find(Query(kind, label, metadata_only=True), namespaces)
        except ApiError as error:
            if error.status != 404:
                raise
        with contextlib.suppress(UnknownKind):  # if the kind's CRD has been deleted, so have its objects
            if (other := await self.client.discovery.preferred(kind.group_kind)) != kind:
                return await self.client.find(Query(other, label, metadata_only=True), namespaces)
        return []

    def cached(self) -> list[StoredObject]:
        """The cached objects that have this parent's label. They are not all proven to be its children."""
        return [child for cache in self.caches.values() for child in cache.store.labelled(self.served.parent_label)]

    def workloads(self) -> list[Json]:
        """The cached children that may have a pod template."""
        return [child.to_dict() for child in self.cached() if b'"template"' in child.raw and self.is_ours(child)]

    def is_ours(self, obj: StoredObject) -> bool:
        return self.classify(obj).ownership is ChildOwnership.OURS

    def classify(self, obj: StoredObject) -> Parentage:
        parent = self.served.as_parent
        labeled = obj.meta.labels.get(self.keys.parent) == parent.label
        return whose(obj, parent, () if labeled else self.instance.shards)

    async def find(self, kind: Kind, key: Key) -> StoredObject | None:
        cache = self.caches.get(kind)
        return (cache.store.get(key) if cache else None) or await self.client.get(kind, key)

    async def parent_of(self, child: StoredObject, cleanup: Cleanup) -> Parent:
        """Return the parent, read from the API server if an existing child is about to get an ownerReference to it.

        When a parent is deleted with the policy Orphan, the garbage collector removes those references. Our watch may
        show that before it shows the parent's deletion, and putting a reference back would get the child deleted.
        """
        parent = self.served.as_parent
        if cleanup is not Cleanup.REFERENCE or parent.propagation or parent.is_owner_of(child):
            return parent
        live = await self.client.get(parent.obj.kind, parent.obj.key)
        if live is None or live.meta.uid != parent.obj.meta.uid:
            return replace(parent, propagation=Propagation.UNKNOWN)
        return replace(parent, obj=live, propagation=propagation_of(live, self.keys))

    def applied_by(self, child: StoredObject) -> str | None:
        """The value for the child's applied-by annotation: "timer" or "daemon", or None if `reconcile` applies it."""
        recorded = child.meta.annotations.get(applied_by_key(self.served.as_parent))
        if self.applier == "reconcile":
            return None
        return recorded or (None if (child.kind.group_kind, child.key) in self.served.reconciled else self.applier)

    async def fix_metadata(
        self, live: StoredObject, *, proven: bool, orphaned: bool | None = None, applied: bool = False
    ) -> StoredObject | None:
        """Send the patch that `metadata_patch` returns, if any. Return None if `live` was out of date.

        With `applied`, the applied-by annotation is updated too.
        """
        cleanup = cleanup_of(live, self.served.as_parent, orphaned=orphaned)
        await self.ensure_finalizer(cleanup)
        metadata = metadata_patch(live, await self.parent_of(live, cleanup), proven=proven, orphaned=orphaned)
        key = applied_by_key(self.served.as_parent)
        if applied and (applier := self.applied_by(live)) != live.meta.annotations.get(key):
            metadata["annotations"] = {key: applier}
        return await self.edit(live, metadata) if metadata else live

    async def edit(self, live: StoredObject, metadata: Json) -> StoredObject | None:
        """Patch the child's metadata. Return None if `live` was out of date."""
        return await self.write(live.kind, live.key, edit_metadata(self.client, live, metadata, self.guard))

    async def delete(self, child: StoredObject, propagation: Propagation = Propagation.BACKGROUND) -> None:
        send = self.client.delete(child.kind, child.key, self.guard, uid=child.meta.uid, propagation=propagation)
        cache = self.caches.get(child.kind)
        await (cache.store.delete(child, send) if cache else send)

    def write(self, kind: Kind, key: Key, send: Awaitable[StoredObject | None]) -> Awaitable[StoredObject | None]:
        """Wrap a write to a child, so that the caches show it at once and it does not enqueue the parent."""
        send, cache = self.watches.write_through(kind, key, send, self.served), self.caches.get(kind)
        return cache.write(key, send, quiet=True) if cache else send

    async def watch_kind(self, kind: Kind) -> None:
        """Make sure that a kind of child is watched. Raises `BadInput` if the operator may not own that kind.

        With `owns_any`, the kind is added to the parent's kinds annotation, for the parent's next owner. All kinds are
        then recorded as found and none as declared, or a later version with an explicit `owns` would prune these
        children.
        """
        owns_any = self.served.primary.owns_any
        if kind in self.caches and not (owns_any and declared_kinds(self.served.kinds_annotation)):
            return
        parent = self.served.obj
        if not owns_any:
            raise BadInput(
                f"{kind.name} is not under `owns` of {parent.kind.name}. "
                f"Add ({kind.api_version!r}, {kind.name!r}) there, so that it is watched and cleaned up."
            )
        async with self.watches.kinds_lock:
            await self.annotate_parent({self.keys.kinds: annotation_of_found([*self.caches, kind])})
            cache = self.watches.add(self.served, kind)
        await cache.settle_briefly()

    async def record_kinds(self, *, new_child: bool) -> None:
        """Record the kinds under `owns` in the parent's kinds annotation.

        A parent that has never had the annotation is not written until it gets a new child.
        """
        served = self.served
        served.lists_kinds = served.lists_kinds or new_child or bool(served.kinds_annotation)
        if served.lists_kinds and (missing := served.primary.missing_annotations(served.obj)):
            await self.annotate_parent(missing)

    async def annotate_parent(self, annotations: Json) -> None:
        parent = self.served.obj
        patch = {"metadata": {"uid": parent.meta.uid, "annotations": annotations}}
        send = self.client.patch(parent.kind, parent.key, patch, self.guard)
        await self.served.owned.cache.write(parent.key, send, quiet=False)

    async def ensure_finalizer(self, cleanup: Cleanup) -> None:
        """If only the parent's finalizer can delete a child, add that finalizer before the child is written."""
        if cleanup is not Cleanup.FINALIZER:
            return
        primary, key = self.served.primary, self.served.owned.key.namespaced_name
        parent: StoredObject | None = self.served.obj
        while parent and parent.meta.uid == self.served.obj.meta.uid:
            finalizers = primary.wanted_finalizers(parent, needed=True)
            if finalizers is None and primary.our_finalizers(parent):
                return
            if finalizers is None:
                break
            send = edit_metadata(self.client, parent, {"finalizers": finalizers}, self.guard)
            edited = await self.served.owned.cache.write(key, send, quiet=False)
            parent = edited or await self.client.get(primary.kind, key)
        raise ApiError(409, "Conflict", f"{self.served.obj} is being deleted, so it gets no new child.")

    async def warn(self, reason: str, message: str, *, event: bool = True) -> None:
        """Log a warning and record an Event on the parent, once for as long as this instance serves the parent."""
        served = self.served
        if hash(message) in served.warned:
            return
        served.warned = (*served.warned[-999:], hash(message))
        self.log.warning(message, object=str(served.obj), reason=reason)
        if event:
            await self.instance.recorder.record(served.obj, reason, message, warning=True, guard=self.guard)

    async def report_kept(self, child: StoredObject, parentage: Parentage) -> None:
        unsure = parentage.ownership is ChildOwnership.UNPROVEN
        remedy = f" If it is someone else's, remove its label {self.keys.parent}." if unsure else ""
        await self.warn("ChildKept", f"{child} is kept: it {parentage.reason}.{remedy}", event=unsure)


def keeps_changing(what: object) -> ApiError:
    return ApiError(409, "Conflict", f"{what} changed again on every attempt to write it. Find out who else writes it.")
