"""With `sdk_ownership`, remove the ownerReferences that an earlier version gave to children which must stay.

A task may have made a child once, on install, so this cannot wait until a run next reads that child. Nor does it wait
for a worker, as playbooks may hold them all for hours, and the object may be deleted meanwhile.
"""

import asyncio

from shardctl.children.children import Children
from shardctl.children.editing import make_child
from shardctl.children.parentage import ChildOwnership, outlives_under_sdk
from shardctl.hooks.served import ServedObject
from shardctl.hooks.state import PartitionState
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Kind, StoredObject

_AT_ONCE = 16
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


class Orphaner:
    def __init__(self, state: PartitionState) -> None:
        self._state = state
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._pending: dict[ServedObject, tuple[asyncio.Lock, asyncio.Task[None]]] = {}

    def start(self, served: ServedObject) -> None:
        """Called as an object begins to be served."""
        if served.primary.resource.sdk_ownership:
            task = self._state.partition.cache_group.tasks.create_task(self._keep_trying(served))
            self._pending[served] = asyncio.Lock(), task

    def forget(self, served: ServedObject) -> None:
        if pending := self._pending.pop(served, None):
            pending[1].cancel()

    async def see_to(self, served: ServedObject) -> None:
        """Return once the references are gone. A hook, or a repair of their API version, must not come first."""
        if served not in self._pending:
            return
        async with self._pending[served][0]:
            if served in self._pending:
                await self._state.children.recall(served)
                await _orphan_outliving(Children(self._state, served))
                self._pending.pop(served, None)

    async def _keep_trying(self, served: ServedObject) -> None:
        pause, log = _FIRST_PAUSE, self._state.partition.cache_group.log
        while served in self._pending:
            try:
                async with self._places:
                    await self.see_to(served)
            except ShardctlError as error:
                log.warning("cannot orphan children, will retry", object=str(served.owned.slot), error=str(error))
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)


async def _orphan_outliving(family: Children) -> None:
    parent = family.served.as_parent
    for kind in family.caches:
        for child in await _beside_parent(family, kind):
            must_stay = parent.is_owner_of(child) and outlives_under_sdk(child, parent)
            if must_stay and family.judge(child).tie is not ChildOwnership.FOREIGN:
                await make_child(family, child)


async def _beside_parent(family: Children, kind: Kind) -> list[StoredObject]:
    """The stamped children that may have a reference."""
    namespace, cache, stamp = family.served.obj.meta.namespace, family.caches[kind], family.served.parent
    if namespace and not kind.namespaced:
        return []
    # Until they are restamped, the children of an object that has moved are not under this partition's watch.
    moved = family.marks.restamp in family.served.obj.meta.annotations or family.served.owned.unmarked
    if namespace and not moved:
        if cache.listing(namespace):
            await cache.settle_briefly()
        if cache.synced(namespace):
            return list(cache.store.labelled(stamp))
    query = Query(kind, Selector.equal(family.marks.parent, stamp), metadata_only=True)
    places = SomeNamespaces.of(namespace) if namespace else family.state.instance.namespaces()
    try:
        return await family.client.find(query, places)
    except ApiError as error:
        if error.status not in (403, 404):  # a run needs no permission to list a kind that is not watched
            raise
        return []
