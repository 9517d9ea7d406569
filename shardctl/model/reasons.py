"""Why a shard does or does not get an object, in words."""

from shardctl.model.assign import Mismatch, Miss
from shardctl.model.fields import Term
from shardctl.model.labels import Requirement, Selector
from shardctl.model.objects import GroupKind, StoredObject
from shardctl.model.shard import HashBy, Shard


def why_unmatched(obj: StoredObject, shard: Shard, failed: Mismatch) -> str:
    """Which part of the shard's scope the object fails. The text completes a sentence that starts with the shard."""
    match failed:
        case Requirement(key=key):
            has = f"{key}={obj.meta.labels[key]}" if key in obj.meta.labels else f"no label {key}"
            return f"needs {failed}, and the object has {has}"
        case Term(path=path):
            if obj.kind.group_kind == GroupKind("", "Secret"):
                return f"needs the field {failed}"
            return f"needs the field {failed}, and the object has {obj.field(path)!r:.100}"
        case Miss.KIND:
            return f"does not list the kind {obj.kind.name}"
        case Miss.NAMESPACE if isinstance(shard.scope.namespaces, Selector):
            return (
                f"needs a namespace with {shard.scope.namespaces}, "
                f"and the coordinator has not listed {obj.meta.namespace} as one"
            )
        case Miss.NAMESPACE:
            return f"serves {shard.namespaces}, and not the namespace {obj.meta.namespace}"
        case Miss.CLUSTER_SCOPED:
            return "is limited to namespaces, and needs a label selector to match a cluster-scoped object"
        case Miss.SAMPLE if shard.hash_by is HashBy.NAMESPACE and obj.meta.namespace:
            return f"takes {shard.percent}% of the namespaces, and {obj.meta.namespace} is not in that sample"
        case Miss.SAMPLE:
            return f"takes {shard.percent}% of what matches, and the object is not in that sample"


def why_outranked(loser: Shard, winner: Shard) -> str:
    """Why a shard that matches does not win. The text completes a sentence that starts with that shard."""
    if winner.priority != loser.priority:
        return f"matches, but {winner.name} has the higher priority ({winner.priority} over {loser.priority})"
    by = "is older" if winner.created != loser.created else "is as old and comes first by name"
    return f"matches at the same priority, but {winner.name} {by}"
