"""Remove claims that no longer hold, in place of a holder that cannot."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from shardctl.kube.client import Client, Query
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.names import marks
from shardctl.model.objects import Head, Kind
from shardctl.model.shard import Partition, Shard
from shardctl.ownership import claims
from shardctl.ownership.leases import Leases
from shardctl.ownership.tenure import Tenure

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
    draining: list[Head] = field(default_factory=list)  # they came from an external shard, and must wait
    errors: list[ApiError] = field(default_factory=list)  # one kind or object that fails stops no other
    _in_doubt: int = 0

    async def run(self, leases: Leases, tenure: Tenure, kinds: Iterable[Kind]) -> None:
        """Sweep under the partition's Lease, then give it up. Raises `LeaseLost` if that comes first."""
        claimed = Selector.equal(marks(self.operator).claim, str(self.partition))
        try:
            async with tenure.lasting():
                for kind in kinds:
                    try:
                        objects = iter(await self.client.find(query_for(kind, self.shards(), claimed)))
                    except ApiError as error:
                        self.errors.append(error)
                        continue
                    await asyncio.gather(*(self._free_all(objects, tenure) for _ in range(_AT_ONCE)))
        finally:
            if self._in_doubt:
                leases.let_expire(tenure)
            elif tenure.good:
                await leases.give_up(tenure)

    async def _free_all(self, objects: Iterator[Head], tenure: Tenure) -> None:
        for obj in objects:
            try:
                await self._free(obj, tenure)
            except ApiError as error:
                self.errors.append(error)

    async def _free(self, listed: Head, tenure: Tenure) -> None:
        names, seconds = marks(self.operator), tenure.lease.drain_seconds
        obj: Head | None = listed
        while obj and obj.meta.labels.get(names.claim) == str(self.partition):
            if assign(obj, self.shards()) == self.partition:
                return
            self._in_doubt += 1
            try:
                if seconds is None:
                    done = await claims.release(self.client, obj, names, tenure.check)
                else:
                    done = await claims.start_draining(self.client, obj, names, seconds, tenure.check)
            except ApiError as error:
                self._in_doubt -= not error.in_doubt
                raise
            self._in_doubt -= 1
            if done:
                self.freed += seconds is None
                self.draining += [] if seconds is None else [obj]
                return
            obj = await self.client.get(obj.kind, obj.key)
