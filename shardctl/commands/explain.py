"""`shardctl explain`: find the object, or the parent of a child, and read what its explanation needs."""

from shardctl.commands.explanation import Explanation, explain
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
from shardctl.commands.reading import read_events, read_operators
from shardctl.kube.client import Client
from shardctl.model.failure_event import event_namespace
from shardctl.model.names import keys_of
from shardctl.model.objects import StoredObject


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
    return explain(obj, state, events, via)
