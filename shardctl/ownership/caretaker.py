"""Remove claims that no longer hold, in place of a holder that cannot."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from shardctl.kube.client import Client, Query
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.names import marks
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases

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
    _in_doubt: int = 0

    async def run(self, leases: Leases, held_lease: HeldLease, kinds: Iterable[Kind]) -> None:
        """Sweep under the partition's Lease, then give it up. Raises `LeaseLost` if that comes first."""
        claimed = Selector.equal(marks(self.operator).claim, str(self.partition))
        try:
            async with held_lease.lasting():
                for kind in kinds:
                    try:
                        objects = iter(await self.client.find(query_for(kind, self.shards(), claimed)))
                    except ApiError as error:
                        self.errors.append(error)
                        continue
                    await asyncio.gather(*(self._free_all(objects, held_lease) for _ in range(_AT_ONCE)))
        finally:
            if self._in_doubt:
                leases.let_expire(held_lease)
            elif held_lease.good:
                await leases.give_up(held_lease)

    async def _free_all(self, objects: Iterator[StoredObject], held_lease: HeldLease) -> None:
        for obj in objects:
            try:
                await self._free(obj, held_lease)
            except ApiError as error:
                self.errors.append(error)

    async def _free(self, listed: StoredObject, held_lease: HeldLease) -> None:
        names, seconds = marks(self.operator), held_lease.lease.drain_seconds
        obj: StoredObject | None = listed
        while obj and obj.meta.labels.get(names.claim) == str(self.partition):
            if assign(obj, self.shards()) == self.partition:
                return
            self._in_doubt += 1
            try:
                if seconds is None:
                    done = await claims.release(self.client, obj, names, held_lease.check)
                else:
                    done = await claims.start_draining(self.client, obj, names, seconds, held_lease.check)
            except ApiError as error:
                self._in_doubt -= not error.in_doubt
                raise
            self._in_doubt -= 1
            if done:
                self.freed += seconds is None
                self.draining += [] if seconds is None else [obj]
                return
            obj = await self.client.get(obj.kind, obj.key)
