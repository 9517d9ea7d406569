"""What all the partitions of one instance have in common."""

from dataclasses import dataclass

from shardctl.instance.candidates import Candidates
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.events import Recorder
from shardctl.model.assign import assign
from shardctl.model.lease import Timing
from shardctl.model.names import marks
from shardctl.model.namespaces import NOWHERE, Namespaces
from shardctl.model.objects import Kind
from shardctl.model.shard import Shard
from shardctl.ownership.shards import Shards
from shardctl.tasks import Pace, TimedSemaphore

_TURN_SECONDS = 2.0  # a longer one gives up its worker, so that a namespace whose writes hang does not take them all
_RESTORES_AT_ONCE = 32


@dataclass(frozen=True)
class Settings:
    timing: Timing
    drain_timeout: float
    workers: int


class InstanceState:
    def __init__(
        self, cache_group: CacheGroup, operator: str, shard: str, kinds: list[Kind], settings: Settings
    ) -> None:
        self.cache_group = cache_group  # for caches that last as long as the process
        self.caches: list[Cache] = []  # those of them whose refusals every partition reports
        self.client = cache_group.client
        self.log = cache_group.log
        self.operator = operator
        self.marks = marks(operator)
        self.shard_name = shard
        self.kinds = kinds  # the primary ones
        self.settings = settings
        self.all_shards = Shards()
        self.candidates = Candidates(cache_group, shard, kinds, self.marks, lambda obj: assign(obj, self.shards))
        self.gate_turns = TimedSemaphore(settings.workers, _TURN_SECONDS)  # for claims and releases
        self.restore_turns = TimedSemaphore(
            _RESTORES_AT_ONCE, _TURN_SECONDS
        )  # for objects that a held watch has dropped
        self.recorder = Recorder(self.client, operator)
        self.event_pace = Pace()  # of the Events that tell of failures

    @property
    def shards(self) -> list[Shard]:
        return list(self.all_shards.of(self.operator).values())

    @property
    def shard(self) -> Shard | None:
        """This instance's Shard, unless it has been deleted or turned over to an external operator."""
        shard = self.all_shards.of(self.operator).get(self.shard_name)
        return shard if shard and shard.drain_seconds is None and not shard.unmanaged else None

    def namespaces(self) -> Namespaces:
        shard = self.shard
        return shard.namespaces if shard else NOWHERE
