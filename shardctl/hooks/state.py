"""What hooks have in common: in the whole process, and in one partition."""

import asyncio
from dataclasses import dataclass
from typing import Any

from shardctl.children.watches import ChildCaches
from shardctl.hooks.redaction import SecretRedactor
from shardctl.hooks.served import Dependents
from shardctl.hooks.singleton import Singleton
from shardctl.hooks.watchdog import Abort, Watchdog
from shardctl.instance.state import InstanceState
from shardctl.instance.workload import HeldPartition
from shardctl.sdk.primary import PrimaryKind
from shardctl.sdk.reads import Reads
from shardctl.sdk.wake import Waker
from shardctl.telemetry import metrics


class OperatorState:
    def __init__(self, instance: InstanceState, primaries: list[PrimaryKind], abort: Abort) -> None:
        self._instance = instance
        self.primaries = {primary.kind: primary for primary in primaries}
        self.dependents = Dependents()
        self.reads = Reads(instance.cache_group, primaries, self.dependents)
        self.singletons = {
            primary: Singleton(instance.cache_group, primary, self.dependents)
            for primary in primaries
            if primary.resource.singleton
        }
        instance.caches += [*self.reads.caches, *(singleton.cache for singleton in self.singletons.values())]
        self.workers = asyncio.Semaphore(instance.settings.workers)
        for primary in primaries:
            metrics.max_workers.labels(primary.kind.name.lower()).set(instance.settings.workers)
            metrics.active_workers_of(primary.kind.name)
        self.witness = SecretRedactor()  # of the lifespan's reads
        self.watchdog = Watchdog(instance.settings.timing, abort)
        self.waker = Waker(self.primaries)
        self.lifespan: Any = None  # what it has yielded

    def cover(self) -> None:
        self.reads.cover(self._instance.namespaces())
        for singleton in self.singletons.values():
            singleton.cover(self._instance.namespaces())


@dataclass(frozen=True)
class PartitionState:
    instance: InstanceState
    operator: OperatorState
    partition: HeldPartition
    children: ChildCaches
