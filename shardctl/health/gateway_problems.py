"""The problems that gateways report on their Leases, and those that show only when their reports are compared."""

from collections.abc import Iterator

from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, Problem, read_operators_log, some
from shardctl.model.lease import Lease
from shardctl.model.shard import Shard

_GIVE_DUTIES = "Give one shard --cluster-duties, which is the chart's value gateway.clusterDuties."


def gateway_problems(state: OperatorState, shard: Shard, leases: list[Lease], namespace: str | None) -> list[Problem]:
    """`leases` are the shard's live ones. With a `namespace`, the objects of other namespaces are left out."""
    found = [*_rival_duties(state, shard)] if leases else []
    for lease in {lease.holder: lease for lease in leases}.values():
        found += [*_reported(shard, lease, namespace), *_held_back(state, shard, lease)]
        found += _write_conflicts(state, shard, lease, namespace)
    return list(dict.fromkeys(found))


def _reported(shard: Shard, lease: Lease, namespace: str | None) -> Iterator[Problem]:
    problems, shards = lease.gateway_problems, (shard.name,)
    if problems.down:
        message = f"The operator behind a gateway of shard {shard.name} {problems.down}, so its objects wait."
        yield Problem(Cause.OPERATOR_DOWN, shards, message, read_operators_log(lease))
    for text in problems.stuck:
        yield Problem(Cause.HANDOVER_STUCK, shards, f"A move of shard {shard.name} waits.", text)
    for text in problems.withheld:
        if namespace is None or f" {namespace}/" in text:
            yield Problem(Cause.DELETE_WITHHELD, shards, f"Shard {shard.name} may have left an object behind.", text)
    for text in problems.denied:
        message = f"The operator of shard {shard.name} was denied an access review, and may have turned a part off."
        yield Problem(Cause.REVIEW_DENIED, shards, message, text)


def _rival_duties(state: OperatorState, shard: Shard) -> Iterator[Problem]:
    if len(having := state.shards_with_duties) > 1 and shard.name in having:
        others = some(name for name in having if name != shard.name)
        message = (
            f"Shard {shard.name} has --cluster-duties, and so has {others}. "
            "Their operators can overwrite each other's updates of cluster-scoped objects."
        )
        yield Problem(Cause.CLUSTER_DUTIES, (shard.name,), message, "Keep the flag on one shard only.")


def _held_back(state: OperatorState, shard: Shard, lease: Lease) -> Iterator[Problem]:
    """A user who may not read every Lease cannot tell that no shard has the duties, and relies on the coordinator."""
    names = lease.gateway_problems.held_back
    if names and len(state.shards) > 1 and not state.shards_with_duties and not state.unreadable:
        message = (
            f"The operator of shard {shard.name} has updated {some(names)}, which all shards have in common. "
            "No shard has the cluster duties, so that was not persisted."
        )
        yield Problem(Cause.CLUSTER_DUTIES, (shard.name,), message, _GIVE_DUTIES)


def _write_conflicts(state: OperatorState, shard: Shard, lease: Lease, namespace: str | None) -> Iterator[Problem]:
    for name in lease.gateway_problems.contested:
        rivals = {other for holder, other in state.contested[name].items() if holder != lease.holder}
        if rivals and (namespace is None or f" {namespace}/" in name or "/" not in name):
            who = some(sorted(f"shard {each}" if each != shard.name else "another of its replicas" for each in rivals))
            message = f"The operator of shard {shard.name} keeps writing {name}, and so does that of {who}."
            remedy = (
                "If two of their objects name it, give each its own, or put both in one shard. If every team "
                "reconciles its kind, make that a primary kind."
            )
            yield Problem(Cause.WRITE_CONFLICT, (shard.name,), message, remedy)
