"""A write to a child by its parent's own code, through `ctx.patch` or the proxy. It may orphan the child."""

from typing import Any

from shardctl.children.children import ATTEMPTS, Children, keeps_changing
from shardctl.children.metadata import Cleanup, cleanup_of, is_fenced_off, is_orphaned, shared_key
from shardctl.children.orphaning import (
    Write,
    orphans,
    recorded,
    replacement,
    shown_by,
    touches_labels_or_owners,
    without_tracking_labels,
)
from shardctl.children.parentage import ChildOwnership
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, Key, Kind, StoredObject


class Edit:
    """`before` is the child as it is stored, and `ownership` is what the rule makes of it."""

    def __init__(self, children: Children, before: StoredObject, ownership: ChildOwnership) -> None:
        self._children = children
        self._before = before
        self._ownership = ownership
        self._orphaned: bool | None = None

    async def amend(self, write: Write, body: Any) -> Any:
        """The body to send. It records that the child is orphaned, and a PUT drops none of our labels."""
        children, child, parent = self._children, self._before, self._children.served.as_parent
        self._orphaned = orphans(write, body, child, parent)
        labels: Json = {}
        if self._orphaned is not None and self._orphaned != is_orphaned(child, parent):
            await children.secure(cleanup_of(child, parent, orphaned=self._orphaned))
            labels[children.keys.orphaned] = "true" if self._orphaned else None
            if self._ownership is not ChildOwnership.UNPROVEN:
                labels |= parent.tracking_labels | {children.keys.seal: parent.seal(child)}
        if write is Write.PUT:
            return replacement(body, child, parent, labels, self._orphaned) if isinstance(body, dict) else body
        return recorded(write, body, child, parent, labels) if labels else body

    async def settle(self, after: StoredObject) -> StoredObject:
        """Record what the write itself could not, and put back our labels and reference if it has dropped."""
        before, parent = self._before, self._children.served.as_parent
        if after.meta.uid != before.meta.uid:
            return after
        shown = shown_by(before, after, parent)
        orphaned = next(each for each in (self._orphaned, shown, is_orphaned(before, parent)) if each is not None)
        if self._ownership is not ChildOwnership.UNPROVEN:
            return await make_child(self._children, after, orphaned=orphaned)
        return await follow(self._children, after, orphaned=orphaned)


async def before_patch(children: Children, kind: Kind, key: Key, patch: Any) -> tuple[Edit | None, Any]:
    """The patch that `ctx.patch` should send, and its `Edit` if it may change a child's labels or owners."""
    stored = await children.find(kind, key) if touches_labels_or_owners(patch) else None
    if stored is None:
        return None, patch
    ownership, write = children.judge(stored).ownership, Write.JSON_PATCH if isinstance(patch, list) else Write.MERGE
    if ownership in (ChildOwnership.OURS, ChildOwnership.UNPROVEN) or (
        ownership is ChildOwnership.ADOPTABLE and orphans(write, patch, stored, children.served.as_parent)
    ):
        edit = Edit(children, stored, ownership)
        return edit, await edit.amend(write, patch)
    return None, without_tracking_labels(patch, children.keys)


async def make_child(
    children: Children, child: StoredObject, *, orphaned: bool | None = None, seal: bool = False
) -> StoredObject:
    """Give our labels and reference to an object that is known to be the parent's, whatever labels it has now."""
    if children.served.primary.owns_any:
        await children.admit(child.kind)
    live: StoredObject | None = child
    for _ in range(ATTEMPTS):
        if live is None or live.meta.uid != child.meta.uid:
            return child
        proven = not seal and children.judge(live).ownership is ChildOwnership.OURS
        if result := await children.fix_metadata(live, proven=proven, orphaned=orphaned, applied=seal):
            return result
        live = await children.client.get(child.kind, child.key)
    raise keeps_changing(child)


async def follow(children: Children, child: StoredObject, *, orphaned: bool | None = None) -> StoredObject:
    """Keep watching an unproven child that the parent's code works on. It gets no seal and no reference."""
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


async def unfence(children: Children, obj: StoredObject, ownership: ChildOwnership | None) -> StoredObject:
    """Let a program's write through the chart's fence, which keeps each child to the partition in its labels.

    The parent's own child is relabeled. Another object's child, for which `ownership` is None, is labeled as shared,
    because Ansible roles make one ClusterRole or ServiceAccount for many objects. It stays the child of the first.
    """
    if not is_fenced_off(obj, children.served.as_parent):
        return obj
    try:
        if ownership is None:
            return await _share(children, obj)
        return await (follow(children, obj) if ownership is ChildOwnership.UNPROVEN else make_child(children, obj))
    except ApiError as error:
        if error.status not in (403, 404):  # the program's own request needs no permission to patch
            raise
        return obj


async def _share(children: Children, obj: StoredObject) -> StoredObject:
    """Return the labelled object only if nothing else has changed since `obj`."""
    parent = children.served.as_parent
    live: StoredObject | None = obj
    for _ in range(ATTEMPTS):
        if live is None or not is_fenced_off(live, parent):
            return obj
        if shared := await children.edit(live, {"labels": {shared_key(parent): "true"}}):
            return shared if live is obj else obj
        live = await children.client.get(obj.kind, obj.key)
    raise keeps_changing(obj)
