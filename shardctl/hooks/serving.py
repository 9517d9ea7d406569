"""Serve one shard of an `Operator`: an instance whose workload is its hooks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial

from shardctl.hooks.acceptance import Singleton
from shardctl.hooks.workload import HookWorkload
from shardctl.instance.competing import competing
from shardctl.instance.instance import Settings, open_instance
from shardctl.instance.registration import ShardRequest
from shardctl.instance.watchdog import Abort, end_process
from shardctl.kube.client import Client
from shardctl.model.names import keys_of
from shardctl.ownership.shards import require_installed
from shardctl.sdk.operator import Operator, check_complete
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.reader import Reader
from shardctl.sdk.runtime import Runtime
from shardctl.tasks import each
from shardctl.telemetry import metrics


@contextlib.asynccontextmanager
async def serve_shard(
    client: Client, operator: Operator, request: ShardRequest, settings: Settings, abort: Abort = end_process
) -> AsyncIterator[None]:
    """Serve while the block runs. Leaving the block drains the partitions and gives up their Leases.

    `abort` is called, on another thread, if work is still running under a Lease that others are about to take.
    """
    check_complete(operator)
    for preflight in operator.preflight_hooks:
        preflight()
    await require_installed(client)
    primaries = [await PrimaryKind.resolve(client, resource, keys_of(operator.name)) for resource in operator.resources]
    kinds = {primary.kind: primary.resource.selector for primary in primaries}
    children = [query.kind for query in {query for it in primaries for query in it.watched_from_the_start.values()}]
    async with contextlib.AsyncExitStack() as stack:
        instance = await stack.enter_async_context(
            open_instance(client, operator.name, kinds, request, settings, children)
        )
        runtime = Runtime(instance, primaries, abort)
        singletons = {
            primary: Singleton(instance.cache_group, primary, runtime.dependents)
            for primary in primaries
            if primary.resource.singleton
        }
        instance.workload_caches += [*runtime.reads.caches, *(singleton.cache for singleton in singletons.values())]
        if operator.version:
            metrics.operator_info.labels(operator.name, request.name, operator.version).set(1)
        for primary in primaries:
            metrics.max_workers.labels(primary.kind.name.lower()).set(settings.workers)
            metrics.active_workers_of(primary.kind.name)

        def follow_scope() -> None:
            runtime.reads.cover(instance.namespaces())
            for singleton in singletons.values():
                singleton.cover(instance.namespaces())

        instance.on_change = follow_scope
        follow_scope()
        await each(instance.workload_caches, lambda cache: cache.settle_briefly())
        if operator.lifespan_hook:
            lifespan = contextlib.asynccontextmanager(operator.lifespan_hook)
            runtime.lifespan = await stack.enter_async_context(lifespan(Reader(runtime, runtime.redactor)))
        workers = asyncio.Semaphore(settings.workers)  # all partitions share them
        async with competing(instance, partial(HookWorkload, runtime, workers, singletons, operator.version)):
            yield
