"""Remove a partition's stale claims when no instance can. The coordinator and commands do this under its Lease."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from shardctl.kube.client import Client
from shardctl.kube.exchange import Guard
from shardctl.model.assign import judge, owners_among
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.names import keys_of
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases
from shardctl.ownership.owners import Owners
from shardctl.ownership.shards import query_for
from shardctl.tasks import each

_AT_ONCE = 8


@dataclass
class Sweep:
    """One pass over the objects that a partition has claimed. Those that are still assigned to it keep the claim."""

    client: Client
    operator: str
    partition: Partition
    shards: Callable[[], list[Shard]]
    freed: int = 0
    # The objects of an external shard that this pass has set to `draining`. They are released later.
    draining: list[StoredObject] = field(default_factory=list)
    errors: list[ApiError] = field(default_factory=list)  # a kind or an object that fails does not stop the others

    async def run(self, leases: Leases, held_lease: HeldLease, kinds: Iterable[Kind]) -> None:
        """Sweep while holding the partition's Lease, then give it up. Raises `LeaseLost` if the Lease is lost first."""
        claimed = Selector.equal(keys_of(self.operator).claim, str(self.partition))
        seconds = held_lease.lease.drain_seconds
        try:
            async with held_lease.lasting():
                objects: list[StoredObject] = []
                for kind in kinds:
                    try:
                        objects += await self.client.find(query_for(kind, self.shards(), claimed))
                    except ApiError as error:
                        self.errors.append(error)
                owners = Owners(self.client, owners_among(objects))
                free = partial(self._free, owners, held_lease.writes, seconds)
                for level in _followers_first(objects, self.shards()):
                    await each(level, free, _AT_ONCE)
        finally:
            await leases.leave(held_lease)

    async def _free(self, owners: Owners, guard: Guard, drain_seconds: int | None, listed: StoredObject) -> None:
        """Remove the claim if the object is assigned elsewhere. With `drain_seconds`, set it to `draining` instead."""
        names = keys_of(self.operator)
        obj: StoredObject | None = listed
        try:
            while obj and obj.meta.labels.get(names.claim) == str(self.partition):
                if (await owners.judge(obj, self.shards())).assigned == self.partition:
                    return
                if drain_seconds is None and await claims.release(self.client, obj, names, guard):
                    self.freed += 1
                    return
                if drain_seconds is not None and await claims.start_draining(
                    self.client, obj, names, drain_seconds, guard
                ):
                    self.draining.append(obj)
                    return
                obj = await self.client.get(obj.kind, obj.key)
        except ApiError as error:
            self.errors.append(error)


def _followers_first(objects: list[StoredObject], shards: list[Shard]) -> list[list[StoredObject]]:
    """Group the objects by their depth, so that no owner is released before the objects that follow it."""
    levels, find_owner = defaultdict(list), owners_among(objects)
    for obj in objects:
        levels[judge(obj, shards, find_owner).depth].append(obj)
    return [levels[depth] for depth in sorted(levels, reverse=True)]
