"""Read Shards, Leases, Events and primary objects, as far as the user's permissions allow."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from shardctl.commands.hook_results import FailureEvents
from shardctl.commands.listing import Listing
from shardctl.commands.liveness import Clocks, is_alive
from shardctl.health.operator_state import NamespaceState, OperatorState
from shardctl.health.shard_conditions import reported_namespace_state
from shardctl.health.shard_problems import namespace_in
from shardctl.kube.client import Client, Query
from shardctl.model.conditions import conditions_of
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.failure_event import CLAIM_FAILING, EVENT, HOOK_FAILING, FailureEvent
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.labels import Selector
from shardctl.model.lease import COORDINATOR_LEASE, LEASE, Lease, lease_name, parse_lease_name
from shardctl.model.names import SYSTEM_NAMESPACE, is_name
from shardctl.model.namespaces import EVERYWHERE, NAMESPACE, NOWHERE, SomeNamespaces
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.progress import LONG_AGO, last_edit
from shardctl.model.shard import SHARD, Partition, Shard
from shardctl.ownership.shards import Shards, query_for, require_installed
from shardctl.tasks import each

Operators = dict[str, OperatorState]  # by name
_POLL_SECONDS = 0.25


@dataclass
class LeaseReading:
    now: datetime  # by the API server's clock
    leases: dict[str, Lease]  # by name, including free and expired ones
    live: set[str]  # those whose holder is alive
    unreadable: set[str]  # those that the user may not read

    @property
    def coordinator(self) -> bool | None:
        """Whether a coordinator is running. None if the user may not read its Lease."""
        return None if COORDINATOR_LEASE in self.unreadable else COORDINATOR_LEASE in self.live


async def read_operators(client: Client) -> tuple[Operators, bool | None]:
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
    names = {obj.meta.name.partition(".")[0] for obj in objects}
    names |= {parsed[0] for parsed in map(parse_lease_name, [*reading.leases, *reading.unreadable]) if parsed}
    states = [_state_of(name, objects, shards, reading) for name in sorted(names)]
    states = await each(states, lambda state: _with_missing_namespaces(client, state))
    return {state.operator: state for state in states}, reading.coordinator


def _state_of(operator: str, objects: list[StoredObject], shards: Shards, reading: LeaseReading) -> OperatorState:
    def partitions(lease_names: Iterable[str]) -> dict[Partition, str]:
        return {parsed[1]: name for name in lease_names if (parsed := parse_lease_name(name)) and parsed[0] == operator}

    named = ((obj.meta.name.partition("."), obj) for obj in objects)
    own = {name: obj for (its_operator, _, name), obj in named if its_operator == operator}
    conditions = {
        name: {condition["type"]: condition.get("message", "") for condition in conditions_of(obj.to_dict())}
        for name, obj in own.items()
    }
    return OperatorState(
        operator,
        shards.of(operator),
        invalid_shards={
            name: shards.broken[obj.meta.name] for name, obj in own.items() if obj.meta.name in shards.broken
        },
        leases={partition: reading.leases[name] for partition, name in partitions(reading.leases).items()},
        live=set(partitions(reading.live)),
        unreadable=set(partitions(reading.unreadable)),
        coordinator=reading.coordinator,
        conditions={} if reading.coordinator is False else conditions,
        shard_metadata={name: obj.meta for name, obj in own.items()},
        shards_edited_at=max(map(last_edit, own.values()), default=LONG_AGO),
        read_at=reading.now,
    )


async def _with_missing_namespaces(client: Client, state: OperatorState) -> OperatorState:
    """Check only the namespaces whose deletion would explain a 403, or explain why no instance holds a Lease."""
    refused = (namespace_in(line) for partition in state.live for line in state.leases[partition].problems)
    names = list({name for name in refused if name and is_name(name)} | (set() if state.live else {SYSTEM_NAMESPACE}))

    async def check(name: str) -> NamespaceState | None:
        try:
            return NamespaceState.of(await client.get(NAMESPACE, ("", name), metadata_only=True))
        except ApiError as error:
            if error.status != 403:
                raise
            return reported_namespace_state(state, name)

    missing = {
        name: namespace_state
        for name, namespace_state in zip(names, await each(names, check), strict=True)
        if namespace_state
    }
    return dataclasses.replace(state, missing_namespaces=missing)


async def read_leases(client: Client, expected: Collection[str], prove: Collection[str] = ()) -> LeaseReading:
    """Read all the Leases, or only the `expected` ones if the user may not list Leases.

    A Lease in `prove` counts as live only once a renewal of it has been seen.
    """
    clocks = Clocks(server=await client.server_time(), local=datetime.now(UTC))
    pending, unreadable = await _get_leases(client, expected)
    first = {name: Lease.of(obj) for name, obj in pending.items()}
    reading, began, watched = LeaseReading(clocks.server, dict(first), set(), unreadable), time.monotonic(), 0.0
    while True:
        alive = {
            name: is_alive(first[name], obj, clocks, watched, prove=name in prove) for name, obj in pending.items()
        }
        reading.live.update(name for name in alive if alive[name])
        if not (undecided := [name for name in alive if alive[name] is None]):
            return reading
        await asyncio.sleep(_POLL_SECONDS)
        watched = time.monotonic() - began
        latest, _ = await _get_leases(client, undecided)
        pending = {name: latest[name] for name in undecided if name in latest}
        reading.leases |= {name: Lease.of(obj) for name, obj in pending.items()}


async def _get_leases(client: Client, expected: Collection[str]) -> tuple[dict[str, StoredObject], set[str]]:
    unreadable = set()

    async def read(name: str) -> StoredObject | None:
        try:
            return await client.get(LEASE, (SYSTEM_NAMESPACE, name))
        except ApiError as error:
            if error.status != 403:
                raise
            unreadable.add(name)
            return None

    try:
        found, _ = await client.snapshot(Query(LEASE), SYSTEM_NAMESPACE)
    except ApiError as error:
        if error.status != 403:
            raise
        found = [obj for obj in await each(expected, read) if obj]  # a team may get its own Leases by name
    return {obj.meta.name: obj for obj in found}, unreadable


async def read_events(
    client: Client, operator: str, namespaces: Iterable[str], field: str, value: str
) -> FailureEvents:
    """The operator's Events about failures in these namespaces, narrowed by a field selector."""
    events = FailureEvents()
    wanted = {"type": "Warning", "source": operator, field: value}
    query = Query(EVENT, fields=FieldSelector(tuple(Term(key, True, text) for key, text in wanted.items())))

    async def read(namespace: str) -> None:
        found = await list_if_allowed(client, query, namespace)
        if found is None:
            events.forbidden_in.add(namespace)
        for event in (obj.to_dict() for obj in found or ()):
            if event.get("reason") in (HOOK_FAILING, CLAIM_FAILING) and event.get("reportingInstance"):
                events.by_uid[event["involvedObject"].get("uid", "")] = FailureEvent.read(event)

    await each(namespaces, read)
    return events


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
    *,
    references: bool = False,
) -> Listing:
    """List across the cluster. If that is forbidden, list in the namespaces that the Shards and the context name.

    Only metadata is read, unless a Shard selects by a field or the caller looks for `references`.
    """
    wanted, shards = set(kinds), list(shards)
    served = await served_kinds(client, wanted)
    listing = Listing(missing=sorted(wanted - {kind.group_kind for kind in served}))
    named = {name for shard in shards for name in shard.namespaces.targets if name} | {client.namespace}
    for kind in served:
        whole = references and kind.resource != "secrets"  # a Secret has no spec
        query = Query(kind, labels or Selector()) if whole else query_for(kind, shards, labels)
        await _list_kind(client, query, namespace, sorted(named), listing)
    if references:
        listing.other_kinds = await other_kinds(client, wanted)
    return listing


async def other_kinds(client: Client, primary: Collection[GroupKind]) -> set[str]:
    return {kind.name for kind in await client.discovery.everything() if kind.group_kind not in primary}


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
