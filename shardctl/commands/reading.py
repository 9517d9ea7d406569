"""Read Shards, Leases and primary objects, as far as the caller's rights go."""

import contextlib
from collections.abc import Iterable

from shardctl.commands.leases import read_leases
from shardctl.commands.roster import Listing, Roster, last_edit
from shardctl.health.problems import Absence
from shardctl.health.reports import namespace_in
from shardctl.health.shard_conditions import reported_absence
from shardctl.kube.client import Client, Query
from shardctl.model.conditions import conditions_of
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.failure_event import CLAIM_FAILING, EVENT, HOOK_FAILING, FailureEvent
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.labels import Selector
from shardctl.model.lease import COORDINATOR_LEASE, lease_name, parse_lease_name
from shardctl.model.names import SYSTEM_NAMESPACE, is_name
from shardctl.model.namespaces import EVERYWHERE, NAMESPACE, NOWHERE, SomeNamespaces
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import SHARD, Shard
from shardctl.ownership.caretaker import query_for
from shardctl.ownership.shards import Shards, require_installed
from shardctl.tasks import each

Rosters = dict[str, Roster]


async def read_rosters(client: Client) -> tuple[Rosters, bool | None]:
    """Every operator that has a Shard or a Lease, and whether a coordinator is running."""
    await require_installed(client)
    objects = await client.find(Query(SHARD))
    shards = Shards(objects)
    expected = {
        lease_name(operator, partition)
        for operator, named in shards.by_operator.items()
        for shard in named.values()
        for partition in shard.all_partitions
    }
    reading = await read_leases(client, [COORDINATOR_LEASE, *expected])
    now, leases, unread = reading.now, reading.leases, reading.unread
    running = COORDINATOR_LEASE in reading.live
    coordinator = None if COORDINATOR_LEASE in unread else running
    rosters: Rosters = {}

    def roster_of(operator: str) -> Roster:
        return rosters.setdefault(operator, Roster(operator, now, coordinator, shards.of(operator)))

    for obj in objects:
        operator, _, name = obj.meta.name.partition(".")
        roster = roster_of(operator)
        roster.metadata[name] = obj.meta
        roster.edited = max(roster.edited, last_edit(obj))
        roster.conditions[name] = {each["type"]: each.get("message", "") for each in conditions_of(obj.outline())}
        if obj.meta.name in shards.broken:
            roster.broken[name] = shards.broken[obj.meta.name]
    for name in [*leases, *unread]:
        if parsed := parse_lease_name(name):
            roster, partition = roster_of(parsed[0]), parsed[1]
            if name in leases:
                roster.leases[partition] = leases[name]
            else:
                roster.unread.add(partition)
            if name in reading.live:
                roster.live.add(partition)
    await each(rosters.values(), lambda roster: _find_missing_namespaces(client, roster))
    return dict(sorted(rosters.items())), coordinator


async def _find_missing_namespaces(client: Client, roster: Roster) -> None:
    """Look only for those whose absence would explain a refusal, or why no instance holds a Lease."""
    refused = (namespace_in(note) for partition in roster.live for note in roster.leases[partition].problems)
    names = {name for name in refused if name and is_name(name)} | (set() if roster.live else {SYSTEM_NAMESPACE})

    async def look(name: str) -> None:
        try:
            absence = Absence.of(await client.get(NAMESPACE, ("", name), metadata_only=True))
        except ApiError as error:
            if error.status != 403:
                raise
            absence = reported_absence(roster, name)
        if absence:
            roster.missing[name] = absence

    await each(names, look)


async def read_events(client: Client, roster: Roster, namespaces: Iterable[str], field: str, value: str) -> None:
    """Add to the roster those of the operator's Events about failures that have this value in this field."""
    wanted = {"type": "Warning", "source": roster.operator, field: value}
    query = Query(EVENT, fields=FieldSelector(tuple(Term(key, True, text) for key, text in wanted.items())))

    async def read(namespace: str) -> None:
        found = await list_if_allowed(client, query, namespace)
        if found is None:
            roster.events_unread.add(namespace)
        for event in (obj.outline() for obj in found or ()):
            if event.get("reason") in (HOOK_FAILING, CLAIM_FAILING) and event.get("reportingInstance"):
                roster.events[event["involvedObject"].get("uid", "")] = FailureEvent.read(event)

    await each(namespaces, read)


async def served_kinds(client: Client, wanted: Iterable[GroupKind]) -> list[Kind]:
    async def served(kind: GroupKind) -> Kind | None:
        with contextlib.suppress(UnknownKind):
            return await client.discovery.preferred(kind)
        return None

    return [kind for kind in await each(sorted(set(wanted)), served) if kind]


async def list_objects(
    client: Client,
    kinds: Iterable[GroupKind],
    shards: Iterable[Shard],
    namespace: str | None = None,
    labels: Selector | None = None,
) -> Listing:
    """Across the cluster, or where that is forbidden, in the namespaces that the Shards and the context name."""
    wanted, shards = set(kinds), list(shards)
    served = await served_kinds(client, wanted)
    listing = Listing(missing=sorted(wanted - {kind.group_kind for kind in served}))
    named = {name for shard in shards for name in shard.namespaces.targets if name} | {client.namespace}
    for kind in served:
        await _list_kind(client, query_for(kind, shards, labels), namespace, sorted(named), listing)
    return listing


async def _list_kind(client: Client, query: Query, namespace: str | None, named: list[str], listing: Listing) -> None:
    kind = query.kind
    namespace = namespace if kind.namespaced else None
    found = await list_if_allowed(client, query, namespace)
    if found is not None:
        listing.objects += found
        listing.seen[kind] = SomeNamespaces.of(namespace) if namespace else EVERYWHERE
        return
    fallbacks = named if kind.namespaced and not namespace else []
    lists = await each(fallbacks, lambda name: list_if_allowed(client, query, name))
    allowed = {name: found for name, found in zip(fallbacks, lists, strict=True) if found is not None}
    listing.objects += [obj for found in allowed.values() for obj in found]
    listing.seen[kind] = seen = SomeNamespaces(frozenset(allowed))
    if seen != NOWHERE:
        listing.refusals.append(f"You may not list {kind.resource} across the cluster, so this covers only {seen}.")
    else:
        where = f"in namespace {namespace}" if namespace else "across the cluster"
        listing.refusals.append(f"You may not list {kind.resource} {where}, so none are counted.")


async def namespace_labels(client: Client) -> dict[str, dict[str, str]]:
    found = await list_if_allowed(client, Query(NAMESPACE, metadata_only=True), None)
    return {obj.meta.name: obj.meta.labels for obj in found or ()}


async def list_if_allowed(client: Client, query: Query, namespace: str | None) -> list[StoredObject] | None:
    try:
        return (await client.snapshot(query, namespace))[0]
    except ApiError as error:
        if error.status != 403:
            raise
        return None
