"""A write to a child by its parent's own code, through `ctx.patch` or the proxy. It may let the child go."""

from typing import Any

from shardctl.children.children import ATTEMPTS, Children, keeps_changing
from shardctl.children.metadata import Hold, hold_on, is_fenced_off, is_let_go, shared_key
from shardctl.children.orphaning import Write, lets_go, recorded, replacement, shown_by, touches_marks, unstamped
from shardctl.children.parentage import ChildOwnership
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, Key, Kind, StoredObject


class Edit:
    """`before` is the child as it is stored, and `tie` is what the rule makes of it."""

    def __init__(self, family: Children, before: StoredObject, tie: ChildOwnership) -> None:
        self._family = family
        self._before = before
        self._tie = tie
        self._let_go: bool | None = None

    async def amend(self, write: Write, body: Any) -> Any:
        """The body to send. It records a letting go, and a PUT drops none of the child's marks."""
        family, child, parent = self._family, self._before, self._family.served.as_parent
        self._let_go = lets_go(write, body, child, parent)
        labels: Json = {}
        if self._let_go is not None and self._let_go != is_let_go(child, parent):
            await family.secure(hold_on(child, parent, let_go=self._let_go))
            labels[family.marks.let_go] = "true" if self._let_go else None
            if self._tie is not ChildOwnership.UNPROVEN:
                labels |= parent.stamps | {family.marks.seal: parent.seal(child)}
        if write is Write.PUT:
            return replacement(body, child, parent, labels, self._let_go) if isinstance(body, dict) else body
        return recorded(write, body, child, parent, labels) if labels else body

    async def settle(self, after: StoredObject) -> StoredObject:
        """Record what the write itself could not, and put back the marks that it has dropped."""
        before, parent = self._before, self._family.served.as_parent
        if after.meta.uid != before.meta.uid:
            return after
        shown = shown_by(before, after, parent)
        let_go = next(each for each in (self._let_go, shown, is_let_go(before, parent)) if each is not None)
        if self._tie is not ChildOwnership.UNPROVEN:
            return await make_child(self._family, after, let_go=let_go)
        return await follow(self._family, after, let_go=let_go)


async def before_patch(family: Children, kind: Kind, key: Key, patch: Any) -> tuple[Edit | None, Any]:
    """The patch that `ctx.patch` should send, and its `Edit` if it may change the marks of a child."""
    stored = await family.find(kind, key) if touches_marks(patch) else None
    if stored is None:
        return None, patch
    tie, write = family.judge(stored).tie, Write.JSON_PATCH if isinstance(patch, list) else Write.MERGE
    if tie in (ChildOwnership.OURS, ChildOwnership.UNPROVEN) or (
        tie is ChildOwnership.DUE and lets_go(write, patch, stored, family.served.as_parent)
    ):
        edit = Edit(family, stored, tie)
        return edit, await edit.amend(write, patch)
    return None, unstamped(patch, family.marks)


async def make_child(
    family: Children, child: StoredObject, *, let_go: bool | None = None, seal: bool = False
) -> StoredObject:
    """Give its marks to an object that is known to be the parent's, whatever its labels say at present."""
    if family.served.primary.owns_any:
        await family.admit(child.kind)
    live: StoredObject | None = child
    for _ in range(ATTEMPTS):
        if live is None or live.meta.uid != child.meta.uid:
            return child
        proven = not seal and family.judge(live).tie is ChildOwnership.OURS
        if result := await family.mark(live, proven=proven, let_go=let_go, applied=seal):
            return result
        live = await family.client.get(child.kind, child.key)
    raise keeps_changing(child)


async def follow(family: Children, child: StoredObject, *, let_go: bool | None = None) -> StoredObject:
    """Keep watching an unproven child that the parent's code works on. It gets no seal and no reference."""
    parent, marks = family.served.as_parent, family.marks
    labels: Json = {marks.partition: parent.partition}
    if let_go is not None:
        labels[marks.let_go] = "true" if let_go else None
    if all(child.meta.labels.get(key) == value for key, value in labels.items()):
        return child
    if hold_on(child, parent, let_go=let_go) is Hold.NONE and parent.is_owner_of(child):
        return await make_child(family, child, let_go=let_go)
    patch = {"metadata": {"uid": child.meta.uid, "labels": labels}}
    send = family.client.patch(child.kind, child.key, patch, family.guard)
    return await family.write(child.kind, child.key, send) or child


async def unfence(family: Children, obj: StoredObject, tie: ChildOwnership | None) -> StoredObject:
    """Let a program's write through the chart's fence, which keeps each child to the partition in its labels.

    The parent's own child is relabeled. Another object's child, for which `tie` is None, is labeled as shared: Ansible
    roles make one ClusterRole or ServiceAccount for many objects. It stays the child of the first, which watches it.
    """
    if not is_fenced_off(obj, family.served.as_parent):
        return obj
    try:
        if tie is None:
            return await _share(family, obj)
        return await (follow(family, obj) if tie is ChildOwnership.UNPROVEN else make_child(family, obj))
    except ApiError as error:
        if error.status not in (403, 404):  # the program's own request needs no permission to patch
            raise
        return obj


async def _share(family: Children, obj: StoredObject) -> StoredObject:
    """Return the labelled object only if nothing else has changed since `obj`."""
    parent = family.served.as_parent
    live: StoredObject | None = obj
    for _ in range(ATTEMPTS):
        if live is None or not is_fenced_off(live, parent):
            return obj
        if shared := await family.edit(live, {"labels": {shared_key(parent): "true"}}):
            return shared if live is obj else obj
        live = await family.client.get(obj.kind, obj.key)
    raise keeps_changing(obj)
