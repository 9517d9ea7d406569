"""`shardctl remove`: delete one Shard, and free its objects."""

import contextlib
from collections import Counter
from dataclasses import dataclass

import msgspec

from shardctl.commands.freeing import (
    Say,
    all_partitions,
    awaiting_finalizer,
    list_all_or_fail,
    open_claim_remover,
    time_limit,
)
from shardctl.commands.listing import verdicts
from shardctl.commands.lookup import find_shard, select_operator
from shardctl.commands.reading import Operators, list_objects, namespace_labels, read_operators
from shardctl.commands.rescoping import Advice, advise_removal
from shardctl.commands.shard_edits import Instruction, ShardSource
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import ObjectName
from shardctl.kube.client import Client
from shardctl.model.errors import BadInput
from shardctl.model.lease import lease_name
from shardctl.model.objects import Kind
from shardctl.model.shard import Partition
from shardctl.ownership.leases import require_lease_permissions


class RemovalSummary(msgspec.Struct):
    operator: str
    shard: str
    exists: bool  # False if the Shard is already gone, and only its Leases or claims are left
    instances: list[str]
    objects: int
    to: dict[str, int]  # how many of the objects go to each other shard
    unowned: int
    advice: Advice | None  # how to leave no object unowned
    afterwards: list[Instruction]  # how to keep the Shard from being created again
    unfinalized: list[ObjectName]  # objects that are being deleted, and that no remaining shard can finalize
    done: bool = False


@dataclass
class Removal:
    summary: RemovalSummary
    _state: OperatorState
    _kinds: list[Kind]
    _partitions: set[Partition]

    @classmethod
    async def prepare(cls, client: Client, typed: str, operator: str | None) -> "Removal":
        operators, _ = await read_operators(client)
        state, name = await _find_removable(client, select_operator(operators, operator), typed)
        listing = await list_all_or_fail(client, state, state.kinds)
        others = [shard for shard in state.shards.values() if shard.name != name]
        before, after = verdicts(listing.objects, state.shards.values()), verdicts(listing.objects, others)
        reassigned = [
            (obj, then)
            for (obj, now), (_, then) in zip(before, after, strict=True)
            if name in (state.claiming_shard(obj), now.winner)
        ]
        successors = Counter(verdict.winner for _, verdict in reassigned if verdict.winner)
        unowned, advice = [obj for obj, verdict in reassigned if not verdict.winner], None
        if unowned and name in state.shards:
            roots = [obj for obj, verdict in reassigned if not verdict.winner and not verdict.follows]
            advice = advise_removal(state, name, roots, listing.objects, await namespace_labels(client))
        afterwards = ShardSource(state.shard_metadata[name]).after_deletion() if name in state.shard_metadata else []
        exists, instances = name in state.shards or name in state.invalid_shards, state.instances(name)
        to = dict(sorted(successors.items()))
        unfinalized = awaiting_finalizer([obj for obj, verdict in reassigned if not verdict.assigned], state.operator)
        summary = RemovalSummary(
            state.operator, name, exists, instances, len(reassigned), to, len(unowned), advice, afterwards, unfinalized
        )
        partitions = {partition for partition in all_partitions(state, listing) if partition.shard == name}
        return cls(summary, state, list(listing.seen), partitions)

    async def run(self, client: Client, seconds: float, say: Say) -> None:
        state, name = self._state, self.summary.shard
        await require_lease_permissions(client, lease_name(state.operator, Partition(name, 0)))
        external = [lease.drain_seconds for partition, lease in state.leases.items() if partition.shard == name]
        external += [state.shards[name].drain_seconds] if name in state.shards else []
        async with open_claim_remover(client, state, self._kinds, say) as remover:
            await remover.delete_shards([name])
            async with time_limit(seconds):
                await remover.free(self._partitions)
                if any(drain is not None for drain in external):
                    await remover.finish_draining()
        self.summary.done = True


async def _find_removable(client: Client, operators: Operators, typed: str) -> tuple[OperatorState, str]:
    with contextlib.suppress(BadInput):
        return find_shard(operators, typed, lambda state: state.shard_names)
    # After a restore from a backup, claims may be all that is left of a shard.
    names = {}
    for operator, state in operators.items():
        holders = map(state.claimed_by, (await list_objects(client, state.kinds, [])).objects)
        names[operator] = state.shard_names | {holder.shard for holder in holders if holder}
    return find_shard(operators, typed, lambda state: names[state.operator])
