"""A steady stream of edits, and checks that each was reconciled, by one operator process at a time."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from typing import NamedTuple

from scenarios.e2e.installation import OBJECTS
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ApiError
from shardctl.model.namespaces import SomeNamespaces
from shardctl.tasks import background
from shardctl.telemetry.logs import log
from shardctl.testing.loop import LoopThread
from tests.kit import SITE

EDITS_PER_SECOND = 10


class Served(NamedTuple):
    name: str
    edited: float
    waited: float


class Edits:
    """Edits the Sites round-robin inside a `with` block. An edit that the API server refuses does not count."""

    def __init__(self, kubeconfig, names):
        self.served = []
        self.violations = []
        self.paused = False
        self._kubeconfig, self._names = kubeconfig, names
        self._waiting = defaultdict(dict)  # by name: when each edit was sent
        self._shown = defaultdict(int)  # by name: the edit in its status

    def __enter__(self):
        self._thread = LoopThread()
        self._running = self._thread.submit(self._run())
        return self

    def __exit__(self, *_):
        self._thread.close()

    def has_served_until(self, moment):
        """Whether every edit that was accepted before this monotonic time has been served."""
        if self._running.done():
            self._running.result()
        return all(sent > moment for edits in list(self._waiting.values()) for sent in list(edits.values()))

    def longest_wait(self, names, since):
        return max(each.waited for each in list(self.served) if each.name in names and each.edited >= since)

    async def _run(self):
        async with connect(Source(str(self._kubeconfig)), "e2e") as client, background() as tasks:
            kind = await client.discovery.kind(*SITE)
            Cache(CacheGroup(client, tasks, log), "statuses", Query(kind), self._changed).cover(
                SomeNamespaces.of(OBJECTS)
            )
            locks = {name: asyncio.Lock() for name in self._names}

            async def edit(number, name):
                with contextlib.suppress(ApiError):
                    async with locks[name]:
                        await client.patch(kind, (OBJECTS, name), {"spec": {"edit": str(number)}})
                    self._waiting[name][number] = time.monotonic()
                    self._settle(name)

            for number, name in enumerate(itertools.cycle(self._names), 1):
                await asyncio.sleep(1 / EDITS_PER_SECOND)
                if not self.paused and not locks[name].locked():
                    tasks.create_task(edit(number, name))

    def _changed(self, change):
        name, shown = change.obj.meta.name, int(change.obj.status.get("edit", 0))
        if shown < self._shown[name]:
            self.violations.append(f"the status of {name} went back from edit {self._shown[name]} to {shown}")
        self._shown[name] = shown
        self._settle(name)

    def _settle(self, name):
        for number in [number for number in self._waiting[name] if number <= self._shown[name]]:
            sent = self._waiting[name].pop(number)
            self.served.append(Served(name, sent, time.monotonic() - sent))


def two_writers(entries):
    """List the cases in the journal where one process ended its work on an object after another had begun."""
    latest, found = {}, []
    for entry in entries:
        name, writer = entry["name"], entry["writer"]
        if entry["what"] == "start":
            latest[name] = writer
        elif latest.get(name, writer) != writer:
            found.append(f"{writer} and {latest[name]} worked on {name} at once")
    return found
