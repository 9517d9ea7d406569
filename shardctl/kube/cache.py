"""The cache of one kind: an informer for each namespace that it covers, or one for the whole cluster."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from shardctl.kube.client import Client, Query
from shardctl.kube.informer import Informer
from shardctl.kube.store import Change, Store
from shardctl.kube.watch import ListWatch
from shardctl.model.assign import OwnerRef
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces
from shardctl.model.objects import Key, StoredObject
from shardctl.telemetry.logs import Logger

# How long work in a namespace that has been listed waits for the lists of the other namespaces.
_PATIENCE_SECONDS = 3.0


@dataclass(frozen=True)
class CacheGroup:
    """What a set of caches has in common. Their watches end when `tasks` does."""

    client: Client
    tasks: asyncio.TaskGroup
    log: Logger
    on_health: Callable[[], None] = lambda: None
    unhealthy: dict[Informer, float] = field(default_factory=dict, compare=False)

    def outages(self, seconds: float) -> list[str]:
        """A sentence for each watch that has been failing for `seconds`, other than by a refusal."""
        long_ago = time.monotonic() - seconds
        return [
            informer.outage for informer, since in self.unhealthy.items() if since <= long_ago and not informer.refused
        ]


class Cache:
    """The cache is empty until `cover` says where to watch. Reading from it never starts an informer."""

    def __init__(
        self,
        cache_group: CacheGroup,
        purpose: str,
        query: Query,
        on_change: Callable[[Change], None],
        index: str | None = None,
        keeps: Callable[[StoredObject], bool] | None = None,
    ) -> None:
        """`keeps` narrows the query in a way that no selector can."""
        self._keeps = keeps
        self.query = query
        self.namespaces: Namespaces = NOWHERE
        self.store = Store(on_change, index)
        self._cache_group = cache_group
        self._purpose = purpose
        self._running: dict[str | None, tuple[Informer, asyncio.Task[None]]] = {}
        self._untried: list[Informer] = []
        self._last_started = 0.0
        self._namespaced = query.kind.namespaced  # a CRD can be deleted and created again with the other scope

    def cover(self, namespaces: Namespaces, query: Query | None = None) -> None:
        """Watch exactly these namespaces. One that is already watched keeps its watch, unless the query has changed."""
        if not self.query.kind.namespaced and namespaces != NOWHERE:
            namespaces = EVERYWHERE
        self.namespaces = namespaces
        targets = dict.fromkeys(namespaces.targets)
        renewed = (query is not None and query != self.query) or self._namespaced != self.query.kind.namespaced
        self._namespaced = self.query.kind.namespaced
        self.query = query or self.query
        for target in [target for target in self._running if renewed or target not in targets]:
            informer, task = self._running.pop(target)
            task.cancel()
            informer.tried.set()
        for namespace in self.store.namespaces:
            if namespace not in namespaces:
                self.store.replace(namespace, ())
        for target in targets:
            if target not in self._running:
                self._start(target)

    async def settle(self) -> None:
        """Wait until every informer's first list has succeeded or failed."""
        while self._untried:
            informer = self._untried[-1]
            await informer.tried.wait()
            if self._untried and self._untried[-1] is informer:
                self._untried.pop()

    async def settle_briefly(self) -> None:
        """Like `settle`, but give up on a namespace that hangs."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self.settle()

    def listing(self, namespace: str) -> bool:
        """Whether the first list of this namespace is still in progress."""
        running = self._running.get(None) or self._running.get(namespace)
        return running is not None and not running[0].tried.is_set()

    def ready(self, namespace: str) -> bool:
        """Whether work in a namespace may start.

        Its first list must have ended, and the lists of the other namespaces must have ended or had time to.
        """
        if self.listing(namespace):
            return False
        return time.monotonic() >= self._last_started + _PATIENCE_SECONDS or self.tried

    def synced(self, namespace: str) -> bool:
        running = self._running.get(None) or self._running.get(namespace)
        return running is not None and running[0].synced

    @property
    def tried(self) -> bool:
        return all(informer.tried.is_set() for informer in self._untried)

    @property
    def complete(self) -> bool:
        """Whether every informer has listed and is watching."""
        return all(informer.synced and not informer.error for informer, _ in self._running.values())

    @property
    def refusals(self) -> list[str]:
        """The errors of the watches that the server refuses or that have no socket. Outages are left out."""
        return [str(informer.error) for informer, _ in self._running.values() if informer.refused]

    @property
    def gone(self) -> bool:
        """Whether the server no longer serves the kind."""
        return any(informer.error and informer.error.status == 404 for informer, _ in self._running.values())

    async def write(self, key: Key, send: Awaitable[StoredObject | None], *, quiet: bool) -> StoredObject | None:
        """Await a write, and show its result before the watch does. With `quiet`, its watch event is not reported."""
        if not self.synced(key[0]):
            return await send
        return await self.store.write(key, send, self.query.matches, quiet=quiet)

    def _start(self, target: str | None) -> None:
        cache_group, query = self._cache_group, self.query
        log = cache_group.log.bind(
            watch=self._purpose,
            kind=query.kind.name,
            namespace=target or ("<all>" if query.kind.namespaced else "<cluster-scoped>"),
            labels=str(query.labels) or "<any>",
            fields=str(query.fields) or "<any>",
        )
        log.info("watching")
        informer = Informer(
            self.store, target, log, cache_group.on_health, cache_group.unhealthy, query.kind.resource, self._keeps
        )
        self._untried = [*(each for each in self._untried if not each.tried.is_set()), informer]
        self._last_started = time.monotonic()
        task = cache_group.tasks.create_task(ListWatch(cache_group.client, query, target, informer).run())
        task.add_done_callback(lambda _: cache_group.unhealthy.pop(informer, None))
        self._running[target] = informer, task


def owner_in(caches: Iterable[Cache], ref: OwnerRef) -> StoredObject | None:
    for cache in caches:
        if cache.query.kind.group_kind == ref.kind:
            owner = cache.store.get((ref.namespace if cache.query.kind.namespaced else "", ref.name))
            if owner and owner.meta.uid == ref.uid:
                return owner
    return None
