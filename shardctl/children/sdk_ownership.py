"""With `sdk_ownership`, remove the ownerReferences that an earlier version gave to children which must stay.

A task may have made a child once, on install, so this cannot wait until a run next reads that child. Nor does it wait
for a worker, as playbooks may hold them all for hours, and the object may be deleted meanwhile.
"""

import asyncio

from shardctl.children.children import Children
from shardctl.children.editing import make_child
from shardctl.children.parentage import ChildOwnership, outlives_under_sdk
from shardctl.children.served_parent import ServedParent
from shardctl.children.watches import ChildWatches
from shardctl.instance.backoff import Backoff
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Kind, StoredObject

_AT_ONCE = 16
_BACKOFF = Backoff(1.0, 60.0)


class Orphaner:
    def __init__(self, watches: ChildWatches) -> None:
        self._watches = watches
        self._workers = asyncio.Semaphore(_AT_ONCE)

    def start(self, served: ServedParent) -> None:
        """Called as an object begins to be served."""
        if served.primary.sdk_ownership:
            served.orphaning = asyncio.Lock(), served.partition.tasks.create_task(self._keep_trying(served))

    def cancel(self, served: ServedParent) -> None:
        if served.orphaning:
            served.orphaning[1].cancel()
            served.orphaning = None

    async def ensure_done(self, served: ServedParent) -> None:
        """Return once the references are gone. A hook, or a repair of their API version, must not come first."""
        if served.orphaning is None:
            return
        async with served.orphaning[0]:
            if served.orphaning:
                await self._watches.recall(served)
                await _orphan_outliving(Children(self._watches, served))
                served.orphaning = None

    async def _keep_trying(self, served: ServedParent) -> None:
        failures, log = 0, served.partition.log
        while served.orphaning:
            try:
                async with self._workers:
                    await self.ensure_done(served)
            except ShardctlError as error:
                log.warning("cannot orphan children, will retry", object=str(served.owned.key), error=str(error))
                await asyncio.sleep(_BACKOFF.delay(failures))
                failures += 1


async def _orphan_outliving(children: Children) -> None:
    parent = children.served.as_parent
    for kind in children.caches:
        for child in await _beside_parent(children, kind):
            must_stay = parent.is_owner_of(child) and outlives_under_sdk(child, parent)
            if must_stay and children.judge(child).ownership is not ChildOwnership.FOREIGN:
                await make_child(children, child)


async def _beside_parent(children: Children, kind: Kind) -> list[StoredObject]:
    """The objects with the parent's label that may have a reference to it."""
    namespace, cache, label = children.served.obj.meta.namespace, children.caches[kind], children.served.parent_label
    if namespace and not kind.namespaced:
        return []
    # Until they are relabeled, the children of an object that has moved are not under this partition's watch.
    moved = children.keys.release_marker in children.served.obj.meta.annotations or children.served.owned.marker_missing
    if namespace and not moved:
        if cache.listing(namespace):
            await cache.settle_briefly()
        if cache.synced(namespace):
            return list(cache.store.labelled(label))
    query = Query(kind, Selector.equal(children.keys.parent, label), metadata_only=True)
    places = SomeNamespaces.of(namespace) if namespace else children.scope
    try:
        return await children.client.find(query, places)
    except ApiError as error:
        if error.status not in (403, 404):  # a run needs no permission to list a kind that is not watched
            raise
        return []
