"""Resolve each Shard's namespaces into its status, so that instances need no right to list them."""

import asyncio

from shardctl.coordinator.view import View
from shardctl.model.labels import Selector
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.shard import Shard
from shardctl.tasks import wait


async def resolve_namespaces(view: View) -> None:
    with view.waking(asyncio.Event()) as changed:
        while True:
            written = True
            for obj in view.shard_objects.store:
                operator, _, name = obj.meta.name.partition(".")
                shard = view.shards.of(operator).get(name)
                if shard and (names := _resolved(view, shard)) != shard.resolved.names:
                    written &= await view.write_status(obj, {"namespaces": sorted(names) or None})
            await wait(changed, None if written else view.timing.retry)


def _resolved(view: View, shard: Shard) -> frozenset[str]:
    match shard.scope.namespaces:
        case Selector() as selector if view.namespaces.synced(""):
            # One that is terminating stays, as its objects are still to be finalized.
            return frozenset(each.meta.name for each in view.namespaces.store if selector.matches(each.meta.labels))
        case Selector():
            return shard.resolved.names
        case SomeNamespaces(names):
            return names  # so that a change from a list to a selector lets go of nothing while it is resolved
        case _:
            return frozenset()
