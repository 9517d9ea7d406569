"""The commands that only read: `status`, `explain` and `plan`."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from shardctl.commands.ancestry import find_ancestry
from shardctl.commands.explanation import Explanation, explain
from shardctl.commands.lookup import NotFound, find_kind, find_object, narrowed, only, serving_kind, unlisted
from shardctl.commands.preview import Preview, compare
from shardctl.commands.reading import list_objects, read_events, read_rosters
from shardctl.commands.roster import Roster
from shardctl.commands.status import Status, status_of, where_events_help
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ShardctlError
from shardctl.model.failure_event import HOOK_FAILING, event_namespace
from shardctl.model.labels import Selector
from shardctl.model.names import marks
from shardctl.model.namespaces import NAMESPACE, SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard
from shardctl.ownership.shards import require_selectable


async def read_status(client: Client, operator: str | None, namespace: str | None) -> Status:
    rosters, coordinator = await read_rosters(client)
    operators = []
    for roster in narrowed(rosters, operator).values():
        listing = await list_objects(client, roster.kinds, roster.shards.values(), namespace)
        if namespace:
            listing.objects = [obj for obj in listing.objects if obj.meta.namespace == namespace]
        await read_events(client, roster, where_events_help(roster, listing), "reason", HOOK_FAILING)
        operators.append(status_of(roster, listing, namespace))
    return Status(coordinator, operators)


async def follow_status(
    client: Client, operator: str | None, namespace: str | None, show: Callable[[Status | ShardctlError], None]
) -> None:
    """Show the status whenever it differs. Only the first reading may fail the command."""
    shown: Status | str | None = None
    while True:
        began = time.monotonic()
        try:
            if (status := await read_status(client, operator, namespace)) != shown:
                show(shown := status)
            # A large cluster is read less often, so that the API server spends little of its time on this.
            pause = 4 * (time.monotonic() - began)
        except ShardctlError as error:
            if shown is None:
                raise
            if not isinstance(shown, str):
                show(error)
            shown, pause = str(error), 0
        await asyncio.sleep(max(pause, 1))


async def read_explanation(
    client: Client, typed_kind: str, name: str, namespace: str | None, operator: str | None
) -> Explanation:
    """Explain the object, or if it is a child, its parent."""
    rosters = narrowed((await read_rosters(client))[0], operator)
    kind = await find_kind(client, typed_kind, rosters)
    via: list[StoredObject] = []
    if serving := serving_kind(rosters, kind):
        roster, obj = only(serving, kind), await find_object(client, kind, name, namespace)
    else:
        try:
            child = await find_object(client, kind, name, namespace)
        except NotFound as error:
            raise NotFound(
                f"{error} {unlisted(rosters, kind)} For a child that is missing, explain its parent."
            ) from None
        *via, obj = await find_ancestry(client, rosters, child)
        serving = serving_kind(rosters, obj.kind)
        tracking = {name: each for name, each in serving.items() if marks(name).parent in via[-1].meta.labels}
        roster = only(tracking or serving, obj.kind)
    await read_events(client, roster, [event_namespace(obj)], "involvedObject.uid", obj.meta.uid)
    return explain(obj, roster, via)


async def read_previews(client: Client, proposed: Iterable[Shard], namespace: str | None) -> list[Preview]:
    rosters, _ = await read_rosters(client)
    by_operator: dict[str, list[Shard]] = {}
    for shard in proposed:
        by_operator.setdefault(shard.operator, []).append(shard)
    return [
        await _preview(client, rosters.get(operator) or Roster(operator, datetime.now(UTC)), shards, namespace)
        for operator, shards in sorted(by_operator.items())
    ]


async def _preview(client: Client, roster: Roster, proposed: list[Shard], namespace: str | None) -> Preview:
    old = roster.shards
    applied = {shard.name: await _as_applied(client, shard, old.get(shard.name)) for shard in proposed}
    fates = {
        name: "create" if name not in old else "keep" if it == old[name] else "change" for name, it in applied.items()
    }
    both = [*old.values(), *applied.values()]
    listing = await list_objects(client, (kind for shard in both for kind in shard.kinds), both, namespace)
    for shard in proposed:
        for kind, seen in listing.seen.items():
            if shard.scope.fields and kind.group_kind in shard.kinds and seen.targets:
                await require_selectable(client, shard, kind, seen.targets[0])
    changes, ties = compare(listing.objects, old.values(), (old | applied).values())
    return Preview(roster.operator, fates, len(listing.objects), changes, ties, listing.gaps)


async def _as_applied(client: Client, shard: Shard, existing: Shard | None) -> Shard:
    """The Shard as it would be once applied: with its age, and the namespaces that its selector would find."""
    if existing:
        shard = dataclasses.replace(shard, created=existing.created, resolved=existing.resolved)
    wanted = shard.scope.namespaces
    if isinstance(wanted, Selector) and not (existing and existing.scope.namespaces == wanted):
        found = await client.find(Query(NAMESPACE, wanted, metadata_only=True))
        return dataclasses.replace(shard, resolved=SomeNamespaces(frozenset(obj.meta.name for obj in found)))
    return shard
