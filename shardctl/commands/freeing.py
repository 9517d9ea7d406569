"""The steps that `remove` and `uninstall` share: delete Shards, and remove their claims from the objects.

A command follows the same rule as an instance: only the holder of a partition's Lease removes that partition's claims.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial

from shardctl.commands.listing import Listing
from shardctl.commands.reading import list_objects
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import ObjectName
from shardctl.kube.cache import CacheGroup
from shardctl.kube.client import Client, Query
from shardctl.model.errors import LeaseLost, ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.lease import (
    COORDINATOR_LEASE,
    NON_INSTANCE_PREFIX,
    Timing,
    is_coordinator_or_command,
    lease_name,
    parse_lease_name,
)
from shardctl.model.names import DRAINING, keys_of
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import SHARD, Partition, drain_seconds
from shardctl.ownership import claims
from shardctl.ownership.held_lease import HeldLease
from shardctl.ownership.leases import Leases, new_identity, open_leases, shard_annotations
from shardctl.ownership.shards import Shards
from shardctl.ownership.sweep import Sweep
from shardctl.tasks import background, each, wait
from shardctl.telemetry.logs import log

Say = Callable[[str], None]  # tells the user what the command is waiting for
_POLL_SECONDS = 0.5


class ClaimRemover:
    """`state` must have been read before any Shard was deleted."""

    def __init__(
        self, cache_group: CacheGroup, leases: Leases, state: OperatorState, kinds: list[Kind], say: Say
    ) -> None:
        self._cache_group = cache_group
        self._client = cache_group.client
        self._leases = leases
        self._state = state
        self._kinds = kinds
        self._say = say
        self._said: set[str] = set()
        self._keys = keys_of(state.operator)
        self._shards = Shards()

    async def require_no_instance(self) -> None:
        """Wait until each Lease that names an instance has expired on our own clock, and fail if one is renewed."""
        observed, ours = self._leases.observed_leases, f"{self._state.operator}."
        first = dict(observed)
        with self._leases.notifying(asyncio.Event()) as changed:
            while held := [name for name in observed if name.startswith(ours) and self._instance_holds(name)]:
                for lease in (observed[name].lease for name in held):
                    if lease.name not in first or first[lease.name].lease.heartbeat != lease.heartbeat:
                        raise ShardctlError(
                            f"{self._state.operator} still has a live instance: {lease.holder}. "
                            "Stop every instance, and run this again."
                        )
                self._say_once("Waiting for the instances' Leases to expire.")
                await wait(changed, _POLL_SECONDS)

    async def delete_shards(self, names: Iterable[str]) -> None:
        await each(names, lambda name: self._client.delete(SHARD, ("", f"{self._state.operator}.{name}")))
        await self._shards.follow(self._cache_group, lambda _operator, _matters: None).settle()

    async def free(self, partitions: Iterable[Partition]) -> None:
        """Return once no object carries one of these claims."""
        await each(sorted(partitions), self._free, at_once=64)

    async def finish_draining(self) -> None:
        """Wait until the draining objects are released. If no coordinator runs, take its Lease and release them."""
        awaited = {obj.meta.uid for obj in await self._draining()}
        while draining := [obj for obj in await self._draining() if obj.meta.uid in awaited]:
            seconds = max(drain_seconds(obj, self._state.operator) for obj in draining)
            self._say_once(f"Waiting {seconds} s for the external operator to stop work on its objects.")
            held_lease = await self._leases.try_take(COORDINATOR_LEASE, {}, in_use=False)
            if held_lease is None:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            with contextlib.suppress(LeaseLost):
                await self._drain(held_lease, awaited)

    async def _drain(self, held_lease: HeldLease, awaited: set[str]) -> None:
        async def release(listed: StoredObject) -> None:
            obj: StoredObject | None = listed
            while obj and obj.meta.uid == listed.meta.uid and self._state.claim(obj) == DRAINING:
                if await claims.release(self._client, obj, self._keys, held_lease.check):
                    return
                obj = await self._client.get(obj.kind, obj.key)

        try:
            async with held_lease.lasting():
                draining = [obj for obj in await self._draining() if obj.meta.uid in awaited]
                await asyncio.sleep(max((drain_seconds(obj, self._state.operator) for obj in draining), default=0))
                await each(draining, release)
        finally:
            if held_lease.good:
                await self._leases.give_up(held_lease)

    async def _free(self, partition: Partition) -> None:
        name, shard = lease_name(self._state.operator, partition), self._state.shards.get(partition.shard)
        in_use = partial(self._claimed, partition)
        with self._leases.notifying(asyncio.Event()) as changed:
            # An instance that has not yet seen its Shard go may still claim, so its Lease must be free as well.
            while self._instance_holds(name) or await in_use():
                if partition.shard in self._shards.of(self._state.operator):
                    raise ShardctlError(
                        f"The Shard {self._state.operator}.{partition.shard} is back. Stop what makes it: "
                        "a GitOps tool, or an instance that starts with a scope. Then run this again."
                    )
                if held_lease := await self._leases.try_take(name, shard_annotations(shard) if shard else {}, in_use):
                    await self._sweep(partition, held_lease)
                    continue
                if observed := self._leases.observed_leases.get(name):
                    self._say_once(f"Waiting for the holder of {partition} to hand over, or for its Lease to expire.")
                    if observed.lease.problems:  # the holder lacks permissions, so it may never finish by itself
                        await self._leases.ask(observed.lease)
                await wait(changed, _POLL_SECONDS)

    async def _sweep(self, partition: Partition, held_lease: HeldLease) -> None:
        operator = self._state.operator
        sweep = Sweep(self._client, operator, partition, lambda: list(self._shards.of(operator).values()))
        with contextlib.suppress(LeaseLost):
            await sweep.run(self._leases, held_lease, self._kinds)
        if sweep.errors:
            raise ShardctlError(f"{sweep.errors[0]} Then run this again, to free the objects that are left.")

    def _instance_holds(self, name: str) -> bool:
        observed = self._leases.observed_leases.get(name)
        return (
            observed is not None
            and observed.held(time.monotonic())
            and not is_coordinator_or_command(observed.lease.holder)
        )

    async def _claimed(self, partition: Partition) -> bool:
        return any(await each(self._queries(str(partition)), self._client.exists))

    async def _draining(self) -> list[StoredObject]:
        return [obj for found in await each(self._queries(DRAINING), self._client.find) for obj in found]

    def _queries(self, claim: str) -> list[Query]:
        return [Query(kind, Selector.equal(self._keys.claim, claim), metadata_only=True) for kind in self._kinds]

    def _say_once(self, words: str) -> None:
        if words not in self._said:
            self._said.add(words)
            self._say(words)


@contextlib.asynccontextmanager
async def open_claim_remover(
    client: Client, state: OperatorState, kinds: list[Kind], say: Say
) -> AsyncIterator[ClaimRemover]:
    # If a Lease is missing, assume that it had the longest duration among the operator's other Leases.
    timing = Timing(max((lease.duration for lease in state.leases.values()), default=Timing().duration))
    async with open_leases(client, new_identity(NON_INSTANCE_PREFIX), timing) as leases, background() as tasks:
        cache_group = CacheGroup(client, tasks, log)
        await leases.follow(cache_group).settle()
        try:
            yield ClaimRemover(cache_group, leases, state, kinds, say)
        finally:
            # Withdraw our requests for Leases. One that stays only delays the next holder by one Lease duration.
            with contextlib.suppress(ShardctlError):
                await each([name for name in leases.observed_leases if parse_lease_name(name)], leases.withdraw)


def awaiting_finalizer(objects: list[StoredObject], operator: str) -> list[ObjectName]:
    """The objects that are being deleted and still have the operator's finalizer."""
    finalizer = keys_of(operator).finalizer
    return [ObjectName.of(obj) for obj in objects if obj.meta.deletion_timestamp and finalizer in obj.meta.finalizers]


def all_partitions(state: OperatorState, listing: Listing) -> set[Partition]:
    """Every partition that a Shard declares, that has a Lease, or that a claim names."""
    declared = {partition for shard in state.shards.values() for partition in shard.all_partitions}
    return declared.union(state.leases, filter(None, map(state.claimed_by, listing.objects)))


async def list_all_or_fail(client: Client, state: OperatorState, kinds: list[GroupKind]) -> Listing:
    listing = await list_objects(client, kinds, state.shards.values())
    if listing.refusals or state.unreadable:
        raise ShardctlError(
            f"You may not list all the objects and Leases of {state.operator}, so some could be left claimed. "
            "Nothing was changed. Run this as an administrator."
        )
    return listing


@contextlib.asynccontextmanager
async def time_limit(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ShardctlError(
            f"Not finished after {seconds:g} s. `shardctl status` shows what holds it up. Run this again to go on."
        ) from None
