"""Let a program's write through the chart's fence, which keeps each child to the partition of its stamp.

Roles make one ClusterRole or ServiceAccount for many objects. It stays the child of the first, which watches it.
"""

from shardctl.children.children import ATTEMPTS, Children, keeps_changing
from shardctl.children.editing import follow, make_child
from shardctl.children.metadata import is_fenced_off, shared_key
from shardctl.children.parentage import ChildOwnership
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject


async def unfence(family: Children, obj: StoredObject, tie: ChildOwnership | None) -> StoredObject:
    """Restamp the parent's own child, or label another's as shared. `tie` is None for another's."""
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
