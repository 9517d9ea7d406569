"""A process that serves one shard, and the state that its partitions share."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass

from shardctl.health.store import HealthStore
from shardctl.instance.candidates import Candidates
from shardctl.instance.registration import ShardRequest, register
from shardctl.kube.cache import Cache, CacheGroup, owner_in
from shardctl.kube.client import Client
from shardctl.kube.events import Recorder
from shardctl.model.assign import OwnerRef, ShardIndex, Verdict, judge
from shardctl.model.labels import Selector
from shardctl.model.lease import Timing
from shardctl.model.names import keys_of
from shardctl.model.namespaces import NOWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.step import Step, next_step
from shardctl.ownership.leases import Leases, new_identity, open_leases
from shardctl.ownership.owners import Owners
from shardctl.ownership.shards import Shards
from shardctl.tasks import Notifier, Pace, TimedSemaphore, background, wait
from shardctl.telemetry.logs import log

# A claim, release or restore that takes longer frees its worker, so that one namespace whose writes hang cannot occupy
# them all.
_WORKER_SECONDS = 2.0
_RESTORES_AT_ONCE = 32


@dataclass(frozen=True)
class Settings:
    timing: Timing
    drain_timeout: float
    workers: int
    read_namespaces: SomeNamespaces = NOWHERE  # where kinds that are not primary can be read, beyond the shard's scope


class Instance:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        leases: Leases,
        operator: str,
        shard_name: str,
        kinds: list[Kind],
        settings: Settings,
        former_namespaces: Namespaces,
    ) -> None:
        self.client = client
        self.log = log
        self.tasks = tasks  # for tasks that run until the instance stops
        self.report = HealthStore(leases.identity, self.review)  # published on every Lease that is held
        self.leases = leases
        self.operator = operator
        self.keys = keys_of(operator)
        self.shard_name = shard_name
        self.kinds = kinds  # the primary kinds
        self.settings = settings
        self.former_namespaces = former_namespaces  # the Shard's namespaces before this process updated it
        self.all_shards = Shards()
        self.shards = ShardIndex()  # this operator's
        self.shard_changes = 0  # counts the changes to Shards that may assign an object elsewhere
        self.reviews = Notifier()
        self.on_change: Callable[[], None] = lambda: None  # set by the workload, and called by `review`
        self.cache_group = CacheGroup(client, tasks, log, self.review)
        self.held_caches: dict[Partition, list[Cache]] = {}  # each held partition's watches on its claim
        self.owners = Owners(client, self._watched_owner)
        self.candidates = Candidates(self.cache_group, shard_name, kinds, self.keys, self.judge, self.owners)
        self.workload_caches: list[Cache] = []  # every partition reports the 403s of these watches
        self.claim_workers = TimedSemaphore(settings.workers, _WORKER_SECONDS)
        self.restore_workers = TimedSemaphore(_RESTORES_AT_ONCE, _WORKER_SECONDS)
        self.recorder = Recorder(client.limited, operator)
        self.failure_event_pace = Pace()
        self.follows_leases = False

    @property
    def shard(self) -> Shard | None:
        """This instance's Shard. None if it has been deleted, or has been made external or unmanaged."""
        shard = self.all_shards.of(self.operator).get(self.shard_name)
        return shard if shard and shard.drain_seconds is None and not shard.unmanaged else None

    def namespaces(self) -> Namespaces:
        shard = self.shard
        return shard.namespaces if shard else NOWHERE

    def judge(self, obj: StoredObject) -> Verdict:
        return judge(obj, self.shards, self.owners.find)

    def next_step(self, obj: StoredObject, me: Partition, *, leaving: bool = False) -> Step:
        return next_step(obj, me, self.shards, self.keys, self.owners.find, leaving=leaving)

    def may_have_to_leave(self, obj: StoredObject, me: Partition) -> bool:
        """Whether an object is assigned elsewhere, or has an owner that must be read to tell."""
        return self.judge(obj).assigned != me or bool(self.owners.unwatched(obj, self.shards))

    def review(self) -> None:
        """Have every Lease and partition checked again, after a change to a Shard, a watch's health or a problem."""
        self.reviews.notify()
        self.on_change()

    async def follow_shards(self) -> None:
        """Start to watch Shards, and wait for the first list."""
        with self.reviews.including(asyncio.Event()) as changed:
            shards = self.all_shards.follow(self.cache_group, self._shards_changed)
            while not shards.synced(""):
                await wait(changed, None)

    def _watched_owner(self, ref: OwnerRef) -> StoredObject | None:
        return owner_in(itertools.chain(*self.held_caches.values(), self.candidates.caches.values()), ref)

    def _shards_changed(self, operator: str, affects_assignment: bool) -> None:
        if operator == self.operator and affects_assignment:
            if self.shard is None and self.follows_leases:
                log.warning("the Shard is gone, so this instance serves nothing", shard=self.shard_name)
            self.shards = ShardIndex(self.all_shards.of(operator).values())
            self.shard_changes += 1
            self.review()


@contextlib.asynccontextmanager
async def open_instance(
    client: Client,
    operator: str,
    kinds: Mapping[Kind, Selector],
    request: ShardRequest,
    settings: Settings,
    children: Sequence[Kind] = (),
) -> AsyncIterator[Instance]:
    """Register the Shard and watch it. `kinds` maps each primary kind to the selector that the operator gives it."""
    former = await register(client, operator, kinds, request, children)
    async with open_leases(client, new_identity(), settings.timing) as leases, background() as tasks:
        instance = Instance(client, tasks, leases, operator, request.name, list(kinds), settings, former)
        await instance.follow_shards()
        yield instance
