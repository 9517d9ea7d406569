"""Remove a partition's stale claims when no instance can. The coordinator and commands do this under its Lease."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shardctl.kube.client import Client, Query
from shardctl.kube.exchange import Guard
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.names import keys_of
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases
from shardctl.tasks import each

_AT_ONCE = 8


def query_for(kind: Kind, shards: Iterable[Shard], labels: Selector | None = None) -> Query:
    """A query for metadata only, unless a Shard selects this kind by a field outside the metadata."""
    needs_body = any(shard.scope.fields.needs_body for shard in shards if kind.group_kind in shard.kinds)
    return Query(kind, labels or Selector(), metadata_only=not needs_body)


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
                for kind in kinds:
                    try:
                        objects = await self.client.find(query_for(kind, self.shards(), claimed))
                    except ApiError as error:
                        self.errors.append(error)
                        continue
                    await each(objects, lambda obj: self._free(obj, held_lease.writes, seconds), _AT_ONCE)
        finally:
            await leases.leave(held_lease)

    async def _free(self, listed: StoredObject, guard: Guard, drain_seconds: int | None) -> None:
        """Remove the claim if the object is assigned elsewhere. With `drain_seconds`, set it to `draining` instead."""
        names = keys_of(self.operator)
        obj: StoredObject | None = listed
        try:
            while obj and obj.meta.labels.get(names.claim) == str(self.partition):
                if assign(obj, self.shards()) == self.partition:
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
