"""Run one piece of work against the cluster that the flags name."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from shardctl.cache.tasks import background
from shardctl.kube.client import Client, connect
from shardctl.kube.credentials import Source

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Connection:
    """The values of `cluster_options`."""

    kubeconfig: str | None
    context: str | None

    def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with connect(Source(self.kubeconfig, self.context)) as client:
                return await work(client)

        return asyncio.run(connected())


async def each(items: Iterable[T], work: Callable[[T], Awaitable[R]], at_once: int = 16) -> list[R]:
    """The results in the items' order. The first error cancels the rest."""
    waiting = enumerate(items)
    results: dict[int, R] = {}

    async def worker() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    async with background() as tasks:
        await asyncio.wait([tasks.create_task(worker()) for _ in range(at_once)])
    return [results[index] for index in range(len(results))]
