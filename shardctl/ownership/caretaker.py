"""Remove claims that no longer hold, in place of a holder that cannot."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shardctl.kube.client import Client, Query
from shardctl.kube.wire import Guard
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.names import marks
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases
from shardctl.tasks import each

_AT_ONCE = 8


def query_for(kind: Kind, shards: Iterable[Shard], labels: Selector | None = None) -> Query:
    """Ask for metadata alone, unless `assign` needs more of this kind."""
    needs_body = any(shard.scope.fields.needs_body for shard in shards if kind.group_kind in shard.kinds)
    return Query(kind, labels or Selector(), metadata_only=not needs_body)


@dataclass
class Sweep:
    """One pass over the objects that carry a partition's claim. Those that are still its own stay."""

    client: Client
    operator: str
    partition: Partition
    shards: Callable[[], list[Shard]]
    freed: int = 0
    draining: list[StoredObject] = field(default_factory=list)  # they came from an external shard, and must wait
    errors: list[ApiError] = field(default_factory=list)  # one kind or object that fails stops no other

    async def run(self, leases: Leases, held_lease: HeldLease, kinds: Iterable[Kind]) -> None:
        """Sweep under the partition's Lease, then give it up. Raises `LeaseLost` if that comes first."""
        claimed = Selector.equal(marks(self.operator).claim, str(self.partition))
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
        """Remove the object's claim, unless it holds. With `drain_seconds` it becomes `draining` instead."""
        names = marks(self.operator)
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
