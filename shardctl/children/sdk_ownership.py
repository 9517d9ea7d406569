"""With `sdk_ownership`, remove the ownerReferences that an earlier version gave to children which must be kept.

This starts as soon as the parent is served. It cannot wait for a playbook to read the child, because a task may touch a
child only on install. Nor can it wait for a worker: playbooks may occupy them all for hours, and if the parent were
deleted meanwhile, the garbage collector would delete the child.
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

_CONCURRENCY = 16
_BACKOFF = Backoff(1.0, 60.0)


class Orphaner:
    def __init__(self, watches: ChildWatches) -> None:
        self._watches = watches
        self._workers = asyncio.Semaphore(_CONCURRENCY)

    def start(self, served: ServedParent) -> None:
        """Start removing the references in the background. Called when this instance begins to serve the parent."""
        if served.primary.sdk_ownership:
            served.orphaning = asyncio.Lock(), served.partition.tasks.create_task(self._keep_trying(served))

    def cancel(self, served: ServedParent) -> None:
        if served.orphaning:
            served.orphaning[1].cancel()
            served.orphaning = None

    async def ensure_done(self, served: ServedParent) -> None:
        """Return once the references are removed. Call this before any hook, and before `renew_versions`."""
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
        for child in await _possible_dependents(children, kind):
            must_stay = parent.is_owner_of(child) and outlives_under_sdk(child, parent)
            if must_stay and children.classify(child).ownership is not ChildOwnership.FOREIGN:
                await make_child(children, child)


async def _possible_dependents(children: Children, kind: Kind) -> list[StoredObject]:
    """The objects that have the parent's label, in the namespaces where they can have an ownerReference to it."""
    namespace, cache, label = children.served.obj.meta.namespace, children.caches[kind], children.served.parent_label
    if namespace and not kind.namespaced:
        return []
    # After a move, this partition's watch does not see the children until they are relabeled.
    moved = children.keys.release_marker in children.served.obj.meta.annotations or children.served.owned.marker_missing
    if namespace and not moved:
        if cache.listing(namespace):
            await cache.settle_briefly()
        if cache.synced(namespace):
            return list(cache.store.labelled(label))
    query = Query(kind, Selector.equal(children.keys.parent, label), metadata_only=True)
    namespaces = SomeNamespaces.of(namespace) if namespace else children.scope
    try:
        return await children.client.find(query, namespaces)
    except ApiError as error:
        if error.status not in (403, 404):  # the operator need not be allowed to list a kind that it does not watch
            raise
        return []
