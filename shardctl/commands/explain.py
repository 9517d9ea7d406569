"""`shardctl explain`: find the object, or the parent of a child, and read what its explanation needs."""

from shardctl.commands.explanation import Explanation, Related, explain
from shardctl.commands.lookup import (
    NotFound,
    find_kind,
    find_object,
    not_primary,
    only_operator,
    select_operator,
    serving_kind,
)
from shardctl.commands.owner_chains import find_ancestors
from shardctl.commands.reading import list_if_allowed, other_kinds, read_events, read_operators, served_kinds
from shardctl.commands.references import references_in
from shardctl.health.operator_state import OperatorState
from shardctl.kube.client import Client, Query
from shardctl.model.assign import Verdict, judge
from shardctl.model.errors import ApiError
from shardctl.model.failure_event import event_namespace
from shardctl.model.fields import FieldSelector
from shardctl.model.names import is_name, keys_of
from shardctl.model.objects import StoredObject
from shardctl.ownership.owners import Owners

_MAX_REFERENCES = 100


async def read_explanation(
    client: Client, typed_kind: str, name: str, namespace: str | None, operator: str | None
) -> Explanation:
    """Explain the object, or if it is a child, its parent."""
    operators = select_operator((await read_operators(client))[0], operator)
    kind = await find_kind(client, typed_kind, operators)
    via: list[StoredObject] = []
    if serving := serving_kind(operators, kind):
        state, obj = only_operator(serving, kind), await find_object(client, kind, name, namespace)
    else:
        try:
            child = await find_object(client, kind, name, namespace)
        except NotFound as error:
            raise NotFound(
                f"{error} {not_primary(operators, kind)} For a child that is missing, explain its parent."
            ) from None
        *via, obj = await find_ancestors(client, operators, child)
        serving = serving_kind(operators, obj.kind)
        tracking = {name: each for name, each in serving.items() if keys_of(name).parent in via[-1].meta.labels}
        state = only_operator(tracking or serving, obj.kind)
    events = await read_events(client, state.operator, [event_namespace(obj)], "involvedObject.uid", obj.meta.uid)
    owners, related = Owners(client), Related(via, events)
    verdict = await _judge(owners, obj, state, related)
    if verdict.assigned and state.sees_only_its_own(verdict.assigned.shard):
        related.other_kinds = await other_kinds(client, state.kinds)
        for target in await _read_referenced(client, obj, state, related):
            related.referenced.append((target, await _judge(owners, target, state, related)))
    return explain(obj, verdict, state, related)


async def _judge(owners: Owners, obj: StoredObject, state: OperatorState, related: Related) -> Verdict:
    shards = list(state.shards.values())
    try:
        return await owners.judge(obj, shards)
    except ApiError as error:
        if error.status != 403:
            raise
        related.unseen.append(f"You may not list the owner of {obj}, so it may be assigned elsewhere.")
        return judge(obj, shards, owners.find)


async def _read_referenced(
    client: Client, obj: StoredObject, state: OperatorState, related: Related
) -> list[StoredObject]:
    found: list[StoredObject] = []
    for reference in references_in(obj, state.kinds, related.other_kinds)[:_MAX_REFERENCES]:
        named = FieldSelector.named(reference.name)
        for kind in await served_kinds(client, reference.kinds):
            if kind.namespaced and not is_name(reference.namespace):
                continue
            listed = await list_if_allowed(client, Query(kind, fields=named), reference.namespace)
            if listed is None:
                related.unseen.append(f"You may not list the {kind.name} that {reference.field} may name.")
            found += listed or ()
    return found
