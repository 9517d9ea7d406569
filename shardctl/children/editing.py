"""Keep a child's labels and ownerReference correct when the parent's own code writes the child.

That code is a hook that calls `ctx.patch`, or a program behind `ctx.proxy()`. Its write may orphan the child.
"""

from typing import Any

from shardctl.children.children import ATTEMPTS, Children, keeps_changing
from shardctl.children.metadata import Cleanup, cleanup_of, is_orphaned, policy_blocks_write, shared_key
from shardctl.children.orphaning import (
    Write,
    orphaned_by_result,
    orphans,
    patch_with_labels,
    put_with_labels,
    touches_labels_or_owners,
    without_tracking_labels,
)
from shardctl.children.parentage import ChildOwnership
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, Key, Kind, StoredObject


class Edit:
    """One write to a child. `before` is the child as it was stored, and `ownership` says whose child it was."""

    def __init__(self, children: Children, before: StoredObject, ownership: ChildOwnership) -> None:
        self._children = children
        self._before = before
        self._ownership = ownership
        self._orphaned: bool | None = None

    async def prepare(self, write: Write, body: Any) -> Any:
        """Return the body to send. It records whether the child is orphaned, and as a PUT it keeps our labels."""
        children, child, parent = self._children, self._before, self._children.served.as_parent
        self._orphaned = orphans(write, body, child, parent)
        labels: Json = {}
        if self._orphaned is not None and self._orphaned != is_orphaned(child, parent):
            await children.ensure_finalizer(cleanup_of(child, parent, orphaned=self._orphaned))
            labels[children.keys.orphaned] = "true" if self._orphaned else None
            if self._ownership is not ChildOwnership.UNPROVEN:
                labels |= parent.tracking_labels | {children.keys.seal: parent.seal(child)}
        if write is Write.PUT:
            return put_with_labels(body, child, parent, labels, self._orphaned) if isinstance(body, dict) else body
        return patch_with_labels(write, body, child, parent, labels) if labels else body

    async def record_result(self, after: StoredObject) -> StoredObject:
        """After the write, set the labels that it could not carry, and restore any of our metadata that it dropped."""
        before, parent = self._before, self._children.served.as_parent
        if after.meta.uid != before.meta.uid:
            return after
        shown = orphaned_by_result(before, after, parent)
        orphaned = next(each for each in (self._orphaned, shown, is_orphaned(before, parent)) if each is not None)
        if self._ownership is not ChildOwnership.UNPROVEN:
            return await make_child(self._children, after, orphaned=orphaned)
        return await track_unproven(self._children, after, orphaned=orphaned)


async def before_patch(children: Children, kind: Kind, key: Key, patch: Any) -> tuple[Edit | None, Any]:
    """Return the patch that `ctx.patch` should send, with an `Edit` if it may change a child's labels or owners."""
    stored = await children.find(kind, key) if touches_labels_or_owners(patch) else None
    if stored is None:
        return None, patch
    ownership, write = children.classify(stored).ownership, Write.JSON_PATCH if isinstance(patch, list) else Write.MERGE
    if ownership in (ChildOwnership.OURS, ChildOwnership.UNPROVEN) or (
        ownership is ChildOwnership.ADOPTABLE and orphans(write, patch, stored, children.served.as_parent)
    ):
        edit = Edit(children, stored, ownership)
        return edit, await edit.prepare(write, patch)
    return None, without_tracking_labels(patch, children.keys)


async def make_child(
    children: Children, child: StoredObject, *, orphaned: bool | None = None, seal: bool = False
) -> StoredObject:
    """Give the tracking labels and the ownerReference to an object that the caller knows to be the parent's child."""
    if children.served.primary.owns_any:
        await children.watch_kind(child.kind)
    live: StoredObject | None = child
    for _ in range(ATTEMPTS):
        if live is None or live.meta.uid != child.meta.uid:
            return child
        proven = not seal and children.classify(live).ownership is ChildOwnership.OURS
        if result := await children.fix_metadata(live, proven=proven, orphaned=orphaned, applied=seal):
            return result
        live = await children.client.get(child.kind, child.key)
    raise keeps_changing(child)


async def track_unproven(children: Children, child: StoredObject, *, orphaned: bool | None = None) -> StoredObject:
    """Label an unproven child with this partition, so that it is watched, but do not make it a proven child.

    The exception is a child that must outlive its parent and still has an ownerReference. `make_child` removes that.
    """
    parent, keys = children.served.as_parent, children.keys
    labels: Json = {keys.partition: parent.partition}
    if orphaned is not None:
        labels[keys.orphaned] = "true" if orphaned else None
    if all(child.meta.labels.get(key) == value for key, value in labels.items()):
        return child
    if cleanup_of(child, parent, orphaned=orphaned) is Cleanup.NONE and parent.is_owner_of(child):
        return await make_child(children, child, orphaned=orphaned)
    patch = {"metadata": {"uid": child.meta.uid, "labels": labels}}
    send = children.client.patch(child.kind, child.key, patch, children.guard)
    return await children.write(child.kind, child.key, send) or child


async def allow_write(children: Children, obj: StoredObject, ownership: ChildOwnership | None) -> StoredObject:
    """Relabel an object if the chart's admission policy would refuse a program's write to it.

    The policy lets only the partition in a child's partition label write the child. The parent's own child gets this
    partition's label. Another parent's child, for which `ownership` is None, is labeled as shared and stays that
    parent's child. Ansible roles often create one ClusterRole or ServiceAccount for many parents.
    """
    if not policy_blocks_write(obj, children.served.as_parent):
        return obj
    try:
        if ownership is None:
            return await _share(children, obj)
        return await (
            track_unproven(children, obj) if ownership is ChildOwnership.UNPROVEN else make_child(children, obj)
        )
    except ApiError as error:
        if error.status not in (403, 404):  # the program's own request may be allowed even if our patch is not
            raise
        return obj


async def _share(children: Children, obj: StoredObject) -> StoredObject:
    """Label the object as shared. Return the new version only if nobody else has changed the object since `obj`."""
    parent = children.served.as_parent
    live: StoredObject | None = obj
    for _ in range(ATTEMPTS):
        if live is None or not policy_blocks_write(live, parent):
            return obj
        if shared := await children.edit(live, {"labels": {shared_key(parent): "true"}}):
            return shared if live is obj else obj
        live = await children.client.get(obj.kind, obj.key)
    raise keeps_changing(obj)
