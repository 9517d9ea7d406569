"""Read problems back from a Shard's conditions, where a command cannot find them with the user's permissions.

The message of a condition has one line for each problem. A coordinator of another version may have written it.
"""

import re
from collections.abc import Iterator

from shardctl.health.operator_state import NamespaceState, OperatorState
from shardctl.health.problems import Cause, Problem
from shardctl.health.shard_problems import OTHER_NAMESPACES, THE_NAMESPACE, namespace_in
from shardctl.model.shard import Shard

COORDINATOR_CANNOT = "The coordinator cannot"  # starts each line about the coordinator's own permissions

_SHARD_CAUSES = (
    Cause.NO_LIVE_INSTANCE,
    Cause.FORBIDDEN,
    Cause.WATCH_FAILING,
    Cause.BACKLOG,
    Cause.HOOK_STUCK,
    Cause.OPERATOR_DOWN,
    Cause.DELETE_WITHHELD,
    Cause.REVIEW_DENIED,
)
_COMPARED_CAUSES = (Cause.CLUSTER_DUTIES, Cause.WRITE_CONFLICT)  # it takes the other shards' Leases to find these
HOOK_CAUSES = (Cause.HOOK_FAILING, Cause.NOT_ACCEPTED, Cause.STALLED, Cause.HOT_LOOP)
_OWNERSHIP_CAUSES = (Cause.UNOWNED, Cause.OVERLAP, Cause.HANDOVER_STUCK, Cause.DELETION_BLOCKED, Cause.TOO_DEEP)
_REMEDY = "The coordinator reports this, in the Shard's conditions."


def from_conditions(state: OperatorState, shard: Shard, namespace: str | None) -> Iterator[Problem]:
    """The problems that only the coordinator can find, and those on Leases that the user may not read.

    With a `namespace`, the problems of other namespaces are left out.
    """
    for cause in (*_SHARD_CAUSES, *_COMPARED_CAUSES, *HOOK_CAUSES, Cause.MISSING_NAMESPACE):
        unreadable = bool(state.unreadable) if cause in _COMPARED_CAUSES else not state.can_read_leases(shard)
        for line in state.condition(shard.name, cause).splitlines():
            on_unreadable_lease = unreadable and cause is not Cause.MISSING_NAMESPACE
            needed = on_unreadable_lease or line.startswith((COORDINATOR_CANNOT, THE_NAMESPACE))
            if needed and (namespace is None or _concerns(line, namespace)):
                yield Problem(cause, (shard.name,), line, _REMEDY)


def ownership_conditions(state: OperatorState, shard: Shard) -> Iterator[Problem]:
    """The problems with objects' ownership, for a user who may not list all of the shard's objects."""
    for cause in _OWNERSHIP_CAUSES:
        if message := state.condition(shard.name, cause):
            yield Problem(cause, (shard.name,), message, _REMEDY)


def reported_namespace_state(state: OperatorState, namespace: str) -> NamespaceState | None:
    """Whether the coordinator reports a namespace as missing, for a user who may not read namespaces."""
    for shard in state.shards:
        message = state.condition(shard, Cause.MISSING_NAMESPACE)
        for namespace_state in NamespaceState:
            if f"{THE_NAMESPACE} {namespace} of shard {shard} {namespace_state}." in message:
                return namespace_state
    return None


def _concerns(line: str, namespace: str) -> bool:
    if line.startswith(THE_NAMESPACE):
        return line.startswith(f"{THE_NAMESPACE} {namespace} ")
    if one_object := re.search(r"^[^.,]* [A-Z]\w* ([a-z0-9-]+)/", line):  # as in "Work keeps failing on Site shop/web."
        return one_object[1] == namespace
    others = line.partition(OTHER_NAMESPACES)[2].partition(". ")[0]
    return namespace_in(line) in (None, namespace) or namespace in others.split(", ") or others.endswith(" more")
