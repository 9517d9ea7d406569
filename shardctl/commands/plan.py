"""`shardctl plan`: read the objects that the proposed Shards could affect."""

import dataclasses
from collections.abc import Collection

from shardctl.commands.listing import verdicts
from shardctl.commands.lookup import select_operator
from shardctl.commands.plan_report import OperatorPlan, compare
from shardctl.commands.reading import list_objects, read_operators
from shardctl.commands.references import newly_split, split_references
from shardctl.health.operator_state import OperatorState
from shardctl.kube.client import Client, Query
from shardctl.model.labels import Selector
from shardctl.model.namespaces import NAMESPACE, SomeNamespaces
from shardctl.model.shard import Shard
from shardctl.ownership.shards import require_selectable


async def read_plans(
    client: Client, proposed: Collection[Shard], operator: str | None, namespace: str | None
) -> list[OperatorPlan]:
    """With no proposed Shard, each operator is planned with the Shards that it has."""
    operators, _ = await read_operators(client)
    by_operator: dict[str, list[Shard]] = {
        name: [] for name in (() if proposed else select_operator(operators, operator))
    }
    for shard in proposed:
        by_operator.setdefault(shard.operator, []).append(shard)
    return [
        await _plan(client, operators.get(name) or OperatorState(name), shards, namespace)
        for name, shards in sorted(by_operator.items())
    ]


async def _plan(client: Client, state: OperatorState, proposed: list[Shard], namespace: str | None) -> OperatorPlan:
    old = state.shards
    applied = {shard.name: await _as_applied(client, shard, old.get(shard.name)) for shard in proposed}
    actions = {
        name: "create" if name not in old else "keep" if new == old[name] else "change" for name, new in applied.items()
    }
    both = [*old.values(), *applied.values()]
    planned = dataclasses.replace(state, shards={**old, **applied})
    kinds = {kind for shard in both for kind in shard.kinds}
    listing = await list_objects(client, kinds, both, namespace, references=planned.may_split_references)
    for shard in proposed:
        for kind, seen in listing.seen.items():
            if shard.scope.fields and kind.group_kind in shard.kinds and seen.targets:
                await require_selectable(client, shard, kind, seen.targets[0])
    before, after = (list(verdicts(listing.objects, each.shards.values())) for each in (state, planned))
    changes, overlaps = compare(state, before, after)
    splits = newly_split(
        split_references(state, before, listing.other_kinds), split_references(planned, after, listing.other_kinds)
    )
    return OperatorPlan(state.operator, actions, len(listing.objects), changes, overlaps, splits, listing.gaps)


async def _as_applied(client: Client, shard: Shard, existing: Shard | None) -> Shard:
    """The Shard once applied: with the creation time of the existing one, and its namespaces resolved."""
    if existing:
        shard = dataclasses.replace(shard, created=existing.created, resolved=existing.resolved)
    wanted = shard.scope.namespaces
    if isinstance(wanted, Selector) and not (existing and existing.scope.namespaces == wanted):
        found = await client.find(Query(NAMESPACE, wanted, metadata_only=True))
        return dataclasses.replace(shard, resolved=SomeNamespaces(frozenset(obj.meta.name for obj in found)))
    return shard
