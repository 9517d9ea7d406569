"""Run one piece of work against the cluster that the flags name."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from shardctl.kube.client import Client, connect
from shardctl.kube.credentials import Source

T = TypeVar("T")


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
