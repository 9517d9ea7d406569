"""Free the objects of deleted Shards, under the same rule as everyone: a claim is removed by its Lease's holder."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial

from shardctl.commands.roster import Roster
from shardctl.kube.cache import CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import LeaseLost, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.lease import CARETAKER, COORDINATOR_LEASE, Timing, is_caretaker, lease_name, parse_lease_name
from shardctl.model.names import DRAINING, marks
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import SHARD, Partition, drain_seconds
from shardctl.ownership import claims
from shardctl.ownership.caretaker import Sweep
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases, new_identity, open_leases, shard_notes
from shardctl.ownership.shards import Shards
from shardctl.tasks import background, each, wait
from shardctl.telemetry.logs import log

_LOOK_AGAIN_SECONDS = 0.5


class Freeing:
    """`roster` is from before any Shard was deleted. `say` is told of each wait, once."""

    def __init__(
        self, cache_group: CacheGroup, leases: Leases, roster: Roster, kinds: list[Kind], say: Callable[[str], None]
    ) -> None:
        self._cache_group = cache_group
        self._client = cache_group.client
        self._leases = leases
        self._roster = roster
        self._kinds = kinds
        self._say = say
        self._said: set[str] = set()
        self._marks = marks(roster.operator)
        self._shards = Shards()

    async def require_no_instance(self) -> None:
        """Wait until each Lease that names an instance has expired on our own clock, and fail if one is renewed."""
        sightings, ours = self._leases.sightings, f"{self._roster.operator}."
        first = dict(sightings)
        with self._leases.waking(asyncio.Event()) as changed:
            while held := [name for name in sightings if name.startswith(ours) and self._instance_holds(name)]:
                for lease in (sightings[name].lease for name in held):
                    if lease.name not in first or first[lease.name].lease.pulse != lease.pulse:
                        raise ShardctlError(
                            f"{self._roster.operator} still has a live instance: {lease.holder}. "
                            "Stop every instance, and run this again."
                        )
                self._tell("Waiting for the instances' Leases to expire.")
                await wait(changed, _LOOK_AGAIN_SECONDS)

    async def delete_shards(self, names: Iterable[str]) -> None:
        await each(names, lambda name: self._client.delete(SHARD, ("", f"{self._roster.operator}.{name}")))
        await self._shards.follow(self._cache_group, lambda _operator, _matters: None).settle()

    async def free(self, partitions: Iterable[Partition]) -> None:
        """Return once no object carries one of these claims."""
        await each(sorted(partitions), self._free, at_once=64)

    async def finish_draining(self) -> None:
        """Only the coordinator ends a drain. If there is none, hold its Lease for as long as that takes."""
        awaited = {obj.meta.uid for obj in await self._draining()}
        while draining := [obj for obj in await self._draining() if obj.meta.uid in awaited]:
            seconds = max(drain_seconds(obj, self._roster.operator) for obj in draining)
            self._tell(f"Waiting {seconds} s for the external operator to stop work on its objects.")
            held_lease = await self._leases.try_take(COORDINATOR_LEASE, {}, in_use=False)
            if held_lease is None:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
                continue
            with contextlib.suppress(LeaseLost):
                await self._drain(held_lease, awaited)

    async def _drain(self, held_lease: HeldLease, awaited: set[str]) -> None:
        async def release(listed: StoredObject) -> None:
            obj: StoredObject | None = listed
            while obj and obj.meta.uid == listed.meta.uid and self._roster.claim(obj) == DRAINING:
                if await claims.release(self._client, obj, self._marks, held_lease.check):
                    return
                obj = await self._client.get(obj.kind, obj.key)

        try:
            async with held_lease.lasting():
                draining = [obj for obj in await self._draining() if obj.meta.uid in awaited]
                await asyncio.sleep(max((drain_seconds(obj, self._roster.operator) for obj in draining), default=0))
                await each(draining, release)
        finally:
            if held_lease.good:
                await self._leases.give_up(held_lease)

    async def _free(self, partition: Partition) -> None:
        name, shard = lease_name(self._roster.operator, partition), self._roster.shards.get(partition.shard)
        in_use = partial(self._claimed, partition)
        with self._leases.waking(asyncio.Event()) as changed:
            # An instance that has not yet seen its Shard go may still claim, so its Lease must be free as well.
            while self._instance_holds(name) or await in_use():
                if partition.shard in self._shards.of(self._roster.operator):
                    raise ShardctlError(
                        f"The Shard {self._roster.operator}.{partition.shard} is back. Stop what makes it: "
                        "a GitOps tool, or an instance that starts with a scope. Then run this again."
                    )
                if held_lease := await self._leases.try_take(name, shard_notes(shard) if shard else {}, in_use):
                    await self._sweep(partition, held_lease)
                    continue
                if sighting := self._leases.sightings.get(name):
                    self._tell(f"Waiting for the holder of {partition} to hand over, or for its Lease to expire.")
                    if sighting.lease.problems:  # it lacks rights, so it may never finish by itself
                        await self._leases.ask(sighting.lease)
                await wait(changed, _LOOK_AGAIN_SECONDS)

    async def _sweep(self, partition: Partition, held_lease: HeldLease) -> None:
        operator = self._roster.operator
        sweep = Sweep(self._client, operator, partition, lambda: list(self._shards.of(operator).values()))
        with contextlib.suppress(LeaseLost):
            await sweep.run(self._leases, held_lease, self._kinds)
        if sweep.errors:
            raise ShardctlError(f"{sweep.errors[0]} Then run this again, to free the objects that are left.")

    def _instance_holds(self, name: str) -> bool:
        sighting = self._leases.sightings.get(name)
        return sighting is not None and sighting.held(time.monotonic()) and not is_caretaker(sighting.lease.holder)

    async def _claimed(self, partition: Partition) -> bool:
        return any(await each(self._queries(str(partition)), self._client.exists))

    async def _draining(self) -> list[StoredObject]:
        return [obj for found in await each(self._queries(DRAINING), self._client.find) for obj in found]

    def _queries(self, claim: str) -> list[Query]:
        return [Query(kind, Selector.equal(self._marks.claim, claim), metadata_only=True) for kind in self._kinds]

    def _tell(self, words: str) -> None:
        if words not in self._said:
            self._said.add(words)
            self._say(words)


@contextlib.asynccontextmanager
async def open_freeing(
    client: Client, roster: Roster, kinds: list[Kind], say: Callable[[str], None]
) -> AsyncIterator[Freeing]:
    # Whoever worked under a Lease that is now missing most likely had the duration of the operator's others.
    timing = Timing(max((lease.duration for lease in roster.leases.values()), default=Timing().duration))
    async with open_leases(client, new_identity(CARETAKER), timing) as leases, background() as tasks:
        cache_group = CacheGroup(client, tasks, log)
        await leases.follow(cache_group).settle()
        try:
            yield Freeing(cache_group, leases, roster, kinds, say)
        finally:
            with contextlib.suppress(ShardctlError):  # an ask that stays only makes someone wait for one Lease
                await each([name for name in leases.sightings if parse_lease_name(name)], leases.withdraw)
