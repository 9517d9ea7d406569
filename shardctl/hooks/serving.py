"""Serve one shard of an `Operator`: an instance whose workload is its hooks."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from shardctl.hooks.state import OperatorState
from shardctl.hooks.watchdog import Abort, end_process
from shardctl.hooks.workload import HookWorkload
from shardctl.instance.instance import open_instance
from shardctl.instance.registration import ShardRequest
from shardctl.instance.state import Settings
from shardctl.kube.client import Client
from shardctl.model.names import marks
from shardctl.ownership.shards import require_installed
from shardctl.sdk.operator import Operator, check_complete
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.reader import Reader
from shardctl.tasks import each


@contextlib.asynccontextmanager
async def serve_shard(
    client: Client, operator: Operator, request: ShardRequest, settings: Settings, abort: Abort = end_process
) -> AsyncIterator[None]:
    """Serve while the block runs. Leaving it drains the partitions and frees their Leases.

    `abort` is called, on another thread, if a Lease is about to pass on with work that cannot be stopped.
    """
    check_complete(operator)
    for preflight in operator.preflight_hooks:
        preflight()
    await require_installed(client)
    primaries = [await PrimaryKind.resolve(client, resource, marks(operator.name)) for resource in operator.resources]
    kinds = {primary.kind: primary.resource.selector for primary in primaries}
    children = [query.kind for query in {query for it in primaries for query in it.watched_from_the_start.values()}]
    async with contextlib.AsyncExitStack() as stack:
        instance = await stack.enter_async_context(
            open_instance(client, operator.name, kinds, request, settings, children)
        )
        state = OperatorState(instance.state, primaries, abort)
        instance.on_change = state.cover
        state.cover()
        await each(instance.state.caches, lambda cache: cache.settle_briefly())
        if operator.lifespan_hook:
            reader = Reader(client, state.reads, state.waker, request.name, instance.state.namespaces, state.witness)
            lifespan = contextlib.asynccontextmanager(operator.lifespan_hook)
            state.lifespan = await stack.enter_async_context(lifespan(reader))
        async with instance.competing(partial(HookWorkload, state)):
            yield
