"""Problems with the ownership of one object: no owner, an overlap, a stuck handover or a blocked deletion."""

import difflib
from dataclasses import dataclass

from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, Problem, read_log, some, too_deep
from shardctl.health.shard_problems import how_to_serve
from shardctl.model.assign import Verdict
from shardctl.model.labels import format_labels
from shardctl.model.names import DRAINING, keys_of
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import label_command
from shardctl.model.shard import Partition, Shard
from shardctl.model.stripped_claims import has_release_marker, is_edited


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem that has no message yet. A remedy can take a search over labels, so only a few are described."""

    cause: Cause
    shard: str  # "" if the problem belongs to no shard
    obj: StoredObject
    verdict: Verdict
    # A healthy handover or deletion briefly looks the same, so this is a problem only if it lasts.
    transient: bool = False


def findings_for(state: OperatorState, obj: StoredObject, verdict: Verdict) -> list[Finding]:
    assigned, claim = verdict.assigned, state.claim(obj)
    found = []
    if verdict.overlap and verdict.winner:
        found += [Finding(Cause.OVERLAP, shard, obj, verdict) for shard in (verdict.winner, *verdict.overlap)]
    if assigned and state.shards[assigned.shard].drain_seconds is None and _nests_too_deep(state, obj):
        found.append(Finding(Cause.TOO_DEEP, assigned.shard, obj, verdict))
    if obj.meta.deletion_timestamp and keys_of(state.operator).finalizer in obj.meta.finalizers:
        transient = assigned is not None and state.is_served(assigned)
        found.append(Finding(Cause.DELETION_BLOCKED, assigned.shard if assigned else "", obj, verdict, transient))
    elif claim is None and assigned is None:
        if not obj.meta.deletion_timestamp and not verdict.unmanaged:
            found.append(Finding(Cause.UNOWNED, "", obj, verdict))
    elif claim is None:
        if assigned and state.is_served(assigned):  # otherwise the shard is reported as NoLiveInstance
            found.append(Finding(Cause.HANDOVER_STUCK, assigned.shard, obj, verdict, transient=True))
    elif claim != str(assigned):
        holder = Partition.parse(claim)
        shard = holder.shard if holder and holder.shard in state.shards else assigned.shard if assigned else ""
        found.append(Finding(Cause.HANDOVER_STUCK, shard, obj, verdict, transient=True))
    return found


def describe(state: OperatorState, finding: Finding) -> Problem:
    obj, verdict = finding.obj, finding.verdict
    shards: tuple[str, ...] = (finding.shard,) if finding.shard else ()
    match finding.cause:
        case Cause.OVERLAP:
            assert verdict.winner
            shards = verdict.winner, *verdict.overlap
            message = (
                f"{obj}, with labels {format_labels(obj.meta.labels)}, matches the shards {some(shards)}, "
                f"which have the same priority. It goes to {verdict.winner}, which came first."
            )
            remedy = "Narrow one of their scopes, or give one a higher priority."
        case Cause.DELETION_BLOCKED:
            message, remedy = _blocked_deletion(state, obj, verdict)
        case Cause.HANDOVER_STUCK:
            message, remedy = _stuck_handover(state, obj, verdict.assigned)
        case Cause.TOO_DEEP:
            message, remedy = too_deep(obj)
        case _:
            message, remedy = (
                f"{obj} has no owner: {_why_unassigned(state, obj, verdict)}",
                _how_to_assign(state, verdict.root or obj),
            )
    return Problem(finding.cause, shards, message, remedy)


def _nests_too_deep(state: OperatorState, obj: StoredObject) -> bool:
    return not obj.meta.deletion_timestamp and (obj.too_deep or (bool(state.too_deep) and str(obj) in state.too_deep))


def _refusal(state: OperatorState, obj: StoredObject, partition: Partition) -> str | None:
    """The error that the partition's holder reports on its Lease for the object's namespace, or else its kind."""
    where = f" in namespace {obj.meta.namespace}:" if obj.meta.namespace else f" {obj.kind.resource}:"
    return next((line for line in state.live_leases[partition].problems if where in line), None)


def _why_unassigned(state: OperatorState, obj: StoredObject, verdict: Verdict) -> str:
    if verdict.unmanaged:
        return f"it has gone to {verdict.unmanaged}, which is unmanaged, so no instance finalizes it."
    whose = f"it follows {verdict.root}, whose" if verdict.root else "its"
    labels = format_labels((verdict.root or obj).meta.labels)
    return f'{whose} labels are {labels}, and no shard of "{state.operator}" selects it.'


def _how_to_assign(state: OperatorState, obj: StoredObject) -> str:
    """Suggest the shard whose selector is most like the object's labels, because the cause is usually a typo."""
    labels = format_labels(obj.meta.labels)

    def similarity(shard: Shard) -> float:
        return difflib.SequenceMatcher(None, labels, str(shard.selectors.get(obj.kind.group_kind, ""))).ratio()

    for shard in sorted(state.shards.values(), key=lambda shard: (-similarity(shard), shard.name)):
        if not shard.unmanaged and (command := label_command(obj, shard, list(state.shards.values()))):
            return f"To give it to {shard.name}: {command}"
    return "No change of labels would help. Widen a Shard's scope, or add a Shard that covers it."


def _blocked_deletion(state: OperatorState, obj: StoredObject, verdict: Verdict) -> tuple[str, str]:
    assigned = verdict.assigned
    lead = f"The deletion of {obj} waits on the finalizer of {state.operator}:"
    if assigned is None:
        return f"{lead} {_why_unassigned(state, obj, verdict)}", _how_to_assign(state, verdict.root or obj)
    shard = state.shards[assigned.shard]
    if not state.is_served(assigned):
        return f"{lead} shard {shard.name} has no live instance.", how_to_serve(state, shard)
    if shard.drain_seconds is not None:
        return f"{lead} shard {shard.name} is external, and does not know that finalizer.", (
            "Give the object to a shard that runs on shardctl, which will finalize it."
        )
    if refusal := _refusal(state, obj, assigned):
        return f"{lead} the instance of {shard.name} is refused. {refusal}", (
            "A namespace that is being deleted takes no new RoleBinding, so grant the permission with a "
            "ClusterRoleBinding until the deletion has ended."
        )
    return f"{lead} shard {shard.name} has not finished with it.", read_log(state.live_leases[assigned])


def _stuck_handover(state: OperatorState, obj: StoredObject, assigned: Partition | None) -> tuple[str, str]:
    claim = state.claim(obj)
    holder = assigned if claim is None else Partition.parse(claim)
    if claim is None:
        message = f"{obj} is assigned to {assigned}, which has not claimed it."
    elif claim == DRAINING:
        message = f"{obj} is draining from an external shard, on its way to {assigned or 'no shard'}."
    else:
        message = f"{obj} is assigned to {assigned or 'no shard'}, but {claim} has not released it."
    if holder is None or not (state.is_served(holder) if claim is None else state.holder_watches(holder, obj)):
        return message, "The coordinator frees such objects: check that it is running, and may patch this kind."
    if refusal := _refusal(state, obj, holder):
        return message, refusal
    lease = state.live_leases[holder]
    if stuck := lease.gateway_problems.stuck:
        return message, stuck[0]
    if claim is not None:
        return message, f"A hook may still be running, or every worker busy. {read_log(lease)}"
    if is_edited(obj) and not has_release_marker(obj, keys_of(state.operator)):
        return message, (
            f"It was edited and no shard has released it, so its first claim waits {lease.duration:g} s, in case "
            f"another shard still works on it. If that has passed, every worker may be busy. {read_log(lease)}"
        )
    return message, f"Every worker may be busy. {read_log(lease)}"
