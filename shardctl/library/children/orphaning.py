"""With `sdk_ownership`, remove the ownerReferences that an earlier version gave to children which must stay."""

from shardctl.kube.client import Query
from shardctl.library.children.editing import make_child
from shardctl.library.children.family import Family
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.parentage import Tie, outlives_under_sdk


async def orphan_outliving(family: Family) -> None:
    """A task may have made a child once, on install, so this cannot wait until a run next reads that child."""
    parent = family.served.as_parent
    if not parent.sdk_ownership:
        return
    for kind in family.caches:
        for child in await _beside_parent(family, kind):
            must_stay = parent.is_owner_of(child) and outlives_under_sdk(child, parent)
            if must_stay and family.judge(child).tie is not Tie.FOREIGN:
                await make_child(family, child)


async def _beside_parent(family: Family, kind: Kind) -> list[StoredObject]:
    """The stamped children that may have a reference."""
    namespace, cache, stamp = family.served.obj.meta.namespace, family.caches[kind], family.served.parent
    if namespace and not kind.namespaced:
        return []
    if namespace and cache.synced(namespace):
        return list(cache.store.labelled(stamp))
    query = Query(kind, Selector.equal(family.marks.parent, stamp), metadata_only=True)
    places = SomeNamespaces.of(namespace) if namespace else family.state.instance.namespaces()
    try:
        return await family.client.find(query, places)
    except ApiError as error:
        if error.status not in (403, 404):  # a run needs no permission to list a kind that is not watched
            raise
        return []
