"""Find the operator, shard, kind or object that the user typed. Kinds are written as for kubectl."""

from collections.abc import Callable, Collection, Sequence

from shardctl.commands.reading import Operators, list_if_allowed, served_kinds
from shardctl.health.operator_state import OperatorState
from shardctl.kube.client import Client, Query
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.fields import FieldSelector
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.suggestions import did_you_mean


class NotFound(ShardctlError):
    """There is no object of the name that was typed."""


def split_resource(words: Sequence[str]) -> tuple[str, list[str]]:
    """The kind and the names in `KIND NAME...` or `KIND/NAME...`."""
    words = [word.strip() for word in words]
    if "/" in words[0]:
        pairs = [word.partition("/") for word in words]
        kinds, names = {kind.lower() for kind, _, _ in pairs}, [name for _, _, name in pairs]
    else:
        kinds, names = {words[0]}, words[1:]
    if len(kinds) > 1 or "" in kinds or any(not name or "/" in name for name in names):
        raise BadInput(
            f"Cannot read {' '.join(words)!r:.200}. Write KIND/NAME or KIND NAME, of one kind, "
            "and give the namespace with -n."
        )
    return kinds.pop(), list(dict.fromkeys(names))


def select_operator(operators: Operators, operator: str | None) -> Operators:
    """The operator that --operator names, or all of them if the flag was not given."""
    if operator is None:
        return operators
    name = operator.strip()
    if name not in operators:
        raise BadInput(f"No operator {name!r:.100} has a Shard or a Lease in this cluster.{_hint(name, operators)}")
    return {name: operators[name]}


def find_shard(
    operators: Operators, typed: str, names: Callable[[OperatorState], Collection[str]]
) -> tuple[OperatorState, str]:
    """Find a shard by its short name, `team-a`, or by the name of its Shard, `sites.team-a`."""
    typed = typed.strip()
    known = [(state, name) for state in operators.values() for name in names(state)]
    found = [(state, name) for state, name in known if typed in (name, f"{state.operator}.{name}")]
    if not found:
        written = {f"{state.operator}.{name}" if "." in typed else name for state, name in known}
        raise BadInput(f"There is no shard {typed!r:.100}.{_hint(typed, written)}")
    if len(found) > 1:
        raise _several(f"have a shard {typed}", [state for state, _ in found])
    return found[0]


async def find_served_kind(client: Client, operators: Operators, typed: str) -> tuple[Kind, Operators]:
    """A primary kind, and the operators that serve it."""
    kind = await find_kind(client, typed, operators)
    if not (serving := serving_kind(operators, kind)):
        raise ShardctlError(
            f"{not_primary(operators, kind)} A child goes with its parent, which `shardctl explain` names."
        )
    return kind, serving


def serving_kind(operators: Operators, kind: Kind) -> Operators:
    return {name: state for name, state in operators.items() if kind.group_kind in state.kinds}


def not_primary(operators: Operators, kind: Kind) -> str:
    whose = f" of {', '.join(operators)}" if operators else ""
    return f"No Shard{whose} lists the kind {kind.group_kind}."


async def find_kind(client: Client, typed: str, operators: Operators) -> Kind:
    """If several kinds have the typed name, a primary kind of one of the operators is preferred."""
    names_of, wanted = client.discovery.names_of, typed.strip().lower()
    primary = await served_kinds(client, (kind for state in operators.values() for kind in state.kinds))
    found = [kind for kind in primary if wanted in names_of(kind)]
    every = [] if found else await client.discovery.everything()
    found = found or [kind for kind in every if wanted in names_of(kind)]
    if not found:
        ours, others = ([name for kind in kinds for name in names_of(kind)] for kinds in (primary, every))
        remedy = did_you_mean(wanted, ours) or did_you_mean(wanted, others) or " `kubectl api-resources` lists them."
        raise BadInput(f"The cluster has no kind {typed!r:.100}.{remedy}")
    if len(found) > 1:
        raise BadInput(f"{typed} names several kinds. Write one of {', '.join(kind.resource for kind in found)}.")
    return found[0]


def only_operator(operators: Operators, kind: Kind) -> OperatorState:
    if len(operators) > 1:
        raise _several(f"serve the kind {kind.name}", list(operators.values()))
    return next(iter(operators.values()))


async def find_object(client: Client, kind: Kind, name: str, namespace: str | None) -> StoredObject:
    """With no namespace, the name must be unique in the cluster."""
    named = Query(kind, fields=FieldSelector.named(name))
    if kind.namespaced and namespace is None:
        found = await client.find(named)
        if len(found) > 1:
            raise BadInput(f"There is a {kind.name} {name} in each of {_namespaces(found)}. Choose one with -n.")
        if not found:
            raise NotFound(f"There is no {kind.name} {name!r:.300} in any namespace. Check the name.")
        return found[0]
    if obj := await client.get(kind, (namespace or "" if kind.namespaced else "", name)):
        return obj
    where = f" in namespace {namespace}" if kind.namespaced else ""
    if elsewhere := await list_if_allowed(client, named, None):
        remedy = f" There is one in {_namespaces(elsewhere)}: give that with -n."
    else:
        others = await list_if_allowed(client, Query(kind, metadata_only=True), namespace) or []
        remedy = did_you_mean(name, (obj.meta.name for obj in others)) or " Check the name."
    raise NotFound(f"There is no {kind.name} {name!r:.300}{where}.{remedy}")


def _namespaces(objects: list[StoredObject]) -> str:
    return ", ".join(obj.meta.namespace for obj in objects[:10]) + (" and others" if len(objects) > 10 else "")


def _hint(typed: str, names: Collection[str]) -> str:
    return did_you_mean(typed, names) or " `shardctl status` lists them."


def _several(what: str, operators: list[OperatorState]) -> BadInput:
    names = ", ".join(state.operator for state in operators)
    return BadInput(f"Several operators {what}: {names}. Choose one with --operator.")
