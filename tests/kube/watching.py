"""Run a watch beside an async test, and keep what it reports."""

import asyncio
import contextlib

from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.watch import ListWatch
from shardctl.model.objects import Kind
from shardctl.tasks import background
from shardctl.testing import wait_for

CONFIG_MAPS = Kind("v1", "ConfigMap", "configmaps")
SECRETS = Kind("v1", "Secret", "secrets")
SITES = Kind("demo.shardctl.io/v1", "Site", "sites", has_status=True, short_names=("st",))


async def until(condition):
    """`wait_for`, with the event loop left running."""
    return await asyncio.to_thread(wait_for, condition)


class Seen:
    def __init__(self):
        self.lists, self.events, self.errors, self.connections = [], [], [], 0

    def listed(self, objects):
        self.lists.append([obj.meta.name for obj in objects])

    def changed(self, obj, *, deleted):
        self.events.append((obj.meta.name, "deleted" if deleted else "changed"))
        self.last = obj

    def connected(self):
        self.connections += 1

    def failed(self, error):
        self.errors.append(error)


@contextlib.asynccontextmanager
async def watching(kubeconfig, namespace, query=None, *, timeout=30, **options):
    async with connect(Source(str(kubeconfig)), timeout=timeout) as client, background() as tasks:
        seen = Seen()
        tasks.create_task(ListWatch(client, query or Query(CONFIG_MAPS), namespace, seen, **options).run())
        await until(lambda: seen.connections or seen.errors)
        yield seen
