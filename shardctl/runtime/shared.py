"""What all the partitions of one instance have in common."""

import asyncio
from dataclasses import dataclass
from typing import Any

from shardctl.cache.cache import Cache, CacheGroup
from shardctl.kube.events import Recorder
from shardctl.model.lease import Timing
from shardctl.model.names import marks
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.shard import Shard
from shardctl.ownership.shards import Shards
from shardctl.runtime.held import Dependents
from shardctl.runtime.primary import Primary
from shardctl.runtime.reads import Reads
from shardctl.runtime.singleton import Singleton


@dataclass(frozen=True)
class Settings:
    timing: Timing
    drain_timeout: float
    workers: int


class Shared:
    def __init__(
        self, watches: CacheGroup, operator: str, shard: str, primaries: list[Primary], settings: Settings
    ) -> None:
        self.client = watches.client
        self.log = watches.log
        self.operator = operator
        self.marks = marks(operator)
        self.shard_name = shard
        self.primaries = primaries
        self.settings = settings
        self.all_shards = Shards()
        self.dependents = Dependents()
        self.reads = Reads(watches, primaries, self.dependents)
        self.singletons = {
            primary: Singleton(watches, primary, self.dependents) for primary in primaries if primary.resource.singleton
        }
        self.recorder = Recorder(self.client, operator)
        self.slots = asyncio.Semaphore(settings.workers)
        self.state: Any = None

    @property
    def shards(self) -> list[Shard]:
        return list(self.all_shards.of(self.operator).values())

    @property
    def shard(self) -> Shard | None:
        """This instance's Shard, unless it has been deleted or turned over to an external operator."""
        shard = self.all_shards.of(self.operator).get(self.shard_name)
        return shard if shard and shard.drain_seconds is None else None

    def namespaces(self) -> Namespaces:
        shard = self.shard
        return shard.namespaces if shard else NOWHERE

    @property
    def caches(self) -> list[Cache]:
        return [*self.reads.caches, *(singleton.cache for singleton in self.singletons.values())]

    def cover(self) -> None:
        self.reads.cover(self.namespaces())
        for singleton in self.singletons.values():
            singleton.cover(self.namespaces())
