"""What `shardctl explain` reports: who owns one object, why no other shard does, and what holds the object up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from shardctl.commands.hook_results import FailureEvents, HookResults, describe_failures
from shardctl.commands.references import Judged, describe_split, split_references
from shardctl.commands.status_report import Holder
from shardctl.health.object_problems import describe, findings_for
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import START_COORDINATOR, Cause, CommandCause, ObjectName, Problem
from shardctl.health.shard_conditions import COORDINATOR_CANNOT, HOOK_CAUSES, from_conditions, ownership_conditions
from shardctl.health.shard_problems import counted_problems, hot_loops, reported_problems, shard_problems
from shardctl.model.assign import Miss, Verdict, mismatch, rank
from shardctl.model.conditions import conditions_of
from shardctl.model.failure_event import CLAIM_FAILING, HOOK_FAILING, FailureEvent, event_namespace
from shardctl.model.labels import Selector
from shardctl.model.names import PAUSED, keys_of
from shardctl.model.objects import StoredObject
from shardctl.model.progress import is_behind, latest_observed, observed_generation
from shardctl.model.reasons import why_outranked, why_unmatched
from shardctl.model.relabel import kubectl, label_command
from shardctl.model.shard import HashBy, Shard
from shardctl.model.step import is_paused

_MAX_TEXT = 1000


class Condition(msgspec.Struct, rename="camel"):
    type: str
    status: str
    reason: str
    message: str
    observed_generation: int | None


class ObjectStatus(msgspec.Struct, rename="camel"):
    """The object's own conditions, and which generation they describe."""

    generation: int
    observed_generation: int | None  # the status's own, or else the latest among its conditions
    behind: bool
    conditions: list[Condition]

    @classmethod
    def of(cls, obj: StoredObject) -> "ObjectStatus":
        """A CRD may give the status any shape, so no field is assumed to have the usual type."""
        conditions = [
            Condition(
                _text(each.get("type")),
                _text(each.get("status")),
                _text(each.get("reason")),
                _text(each.get("message")),
                observed_generation(each),
            )
            for each in conditions_of(obj.to_dict())
        ]
        observed = latest_observed(obj)
        return cls(obj.meta.generation, observed, is_behind(obj, observed), conditions)


class ShardMatch(msgspec.Struct):
    """Whether one shard selects the object, and why it wins or loses."""

    name: str
    matches: bool
    reason: str
    command: str | None  # the kubectl command that would move the object to this shard


class Explanation(msgspec.Struct, rename="camel"):
    object: ObjectName
    operator: str
    labels: dict[str, str]
    claim: str | None
    assigned: str | None = msgspec.field(name="due")  # the partition that should have the object
    instance: str | None  # the live holder of the claim's Lease
    shards: list[ShardMatch]
    problems: list[Problem]
    unseen: list[str]  # what could not be read, in sentences
    holder: Holder | None  # more about `instance`
    failure: FailureEvent | None
    unmanaged: str | None  # the shard that wins the object, if that shard is unmanaged
    status: ObjectStatus
    shard_problems: list[Problem]  # the other problems of the claiming shard and the assigned shard
    via: list[ObjectName]  # the child that the user named, and each owner between that child and the object
    follows: ObjectName | None  # the owner that the object follows
    root: ObjectName | None  # the owner at the top. `shards` is then about that object, as its labels decide
    keeps_claim: bool  # its owner is gone, so it stays where it is claimed


@dataclass
class Related:
    """What was read besides the object itself."""

    via: Sequence[StoredObject]
    events: FailureEvents
    referenced: Judged = field(default_factory=list)  # the primary objects that the object's spec names
    other_kinds: set[str] = field(default_factory=set)
    unseen: list[str] = field(default_factory=list)


def explain(obj: StoredObject, verdict: Verdict, state: OperatorState, related: Related) -> Explanation:
    shards, events, judged = (
        sorted(state.shards.values(), key=rank),
        related.events,
        [*related.referenced, (obj, verdict)],
    )
    holder, results, deciding = state.claimed_by(obj), HookResults(state, events), verdict.root or obj
    winner = state.shards[verdict.winner] if verdict.winner else None
    splits = [
        each for each in split_references(state, judged, related.other_kinds) if each.object == ObjectName.of(obj)
    ]
    live = holder is not None and holder not in state.unreadable and state.is_served(holder)
    instance = state.live_leases[holder].holder if holder and live else None
    problems = [
        *ownership_problems(obj, state, verdict),
        *_problems_in_object(obj),
        *_reported_problems(obj, state, results, verdict),
        *_no_coordinator(obj, state, verdict),
        *(describe_split(state, split, judged) for split in splits),
    ]
    unreadable = sorted({str(each) for each in (holder, verdict.assigned) if each in state.unreadable})
    unseen = [f"You may not read the Lease of {each}, so its instance is not known." for each in unreadable]
    unseen += related.unseen
    failing = any(problem.cause is Cause.HOOK_FAILING for problem in problems)
    if holder and results.needs_events(holder) and not failing:
        if event_namespace(obj) in events.forbidden_in:
            unseen.append("You may not list Events, so it is not known whether its hooks fail.")
        elif live:
            unseen.append(f"More objects of {holder} fail than its Lease has room to name, and this may be one.")
    return Explanation(
        ObjectName.of(obj),
        state.operator,
        obj.meta.labels,
        state.claim(obj),
        str(verdict.assigned) if verdict.assigned else None,
        instance,
        [
            _match(deciding, shard, winner, shards)
            for shard in sorted(shards, key=lambda each: each is not winner)
            if not verdict.keeps_claim
        ]
        + [ShardMatch(name, False, f"is not valid: {error}", None) for name, error in state.invalid_shards.items()],
        problems,
        unseen,
        Holder.of(state, instance) if instance else None,
        results.event(obj, HOOK_FAILING) if failing else None,
        verdict.unmanaged,
        ObjectStatus.of(obj),
        _other_problems(state, [each.shard for each in (holder, verdict.assigned) if each], problems),
        [ObjectName.of(each) for each in related.via],
        ObjectName.of(verdict.follows) if verdict.follows else None,
        ObjectName.of(verdict.root) if verdict.root else None,
        verdict.keeps_claim,
    )


def ownership_problems(obj: StoredObject, state: OperatorState, verdict: Verdict) -> list[Problem]:
    """What keeps the object from having a live owner."""
    assigned, problems = verdict.assigned, []
    for finding in {each.cause: each for each in findings_for(state, obj, verdict)}.values():
        problem = describe(state, finding)
        problems.append(
            replace(problem, cause=CommandCause.HANDOVER) if problem.cause is Cause.HANDOVER_STUCK else problem
        )
    if assigned is None or any(problem.cause is Cause.DELETION_BLOCKED for problem in problems):
        return problems
    shard = state.shards[assigned.shard]
    for problem in shard_problems(state, shard):
        unserved = problem.cause is Cause.NO_LIVE_INSTANCE and not state.is_served(assigned)
        if unserved or problem.cause is Cause.UNKNOWN_FIELD:  # a later version may assign the object differently
            problems.append(problem)
    problems += hot_loops(state, shard, ObjectName.of(obj).__eq__)
    return problems + reported_problems(state, shard, [assigned], obj.meta.namespace)


def _problems_in_object(obj: StoredObject) -> Iterator[Problem]:
    """What the object's own metadata and conditions show."""
    if obj.meta.deletion_timestamp:
        ours = {keys_of(name.partition(".")[0]).finalizer for name in obj.meta.finalizers}
        if others := [name for name in obj.meta.finalizers if name not in ours]:
            message = f"The deletion of {obj} waits on finalizers that are not shardctl's: {', '.join(others)}."
            yield Problem(Cause.DELETION_BLOCKED, (), message, "Check the controllers that added them.")
        return
    if is_paused(obj):
        remedy = f"To resume it: {kubectl('annotate', obj, f'{PAUSED}-')}"
        yield Problem(CommandCause.PAUSED, (), f"{obj} has the annotation {PAUSED}, so it is not reconciled.", remedy)
    for each in conditions_of(obj.to_dict()):
        if (each.get("type"), each.get("status")) == ("Accepted", "False"):
            message = f"{obj} is not accepted ({each.get('reason')}): {each.get('message', '')}"
            yield Problem(Cause.NOT_ACCEPTED, (), message, "Correct the object.")


def _reported_problems(
    obj: StoredObject, state: OperatorState, results: HookResults, verdict: Verdict
) -> Iterator[Problem]:
    """What the object's instance and the coordinator report."""
    holder, assigned = state.claimed_by(obj), verdict.assigned
    yield from (results.describe(obj, cause) for cause in results.causes(obj) if cause is not Cause.NOT_ACCEPTED)
    if (run := results.long_run(obj)) and not run.stuck:
        yield replace(results.describe(obj, Cause.HOOK_STUCK), cause=CommandCause.HOOK_RUNNING)
    if holder != assigned and (event := results.event(obj, CLAIM_FAILING, holder or assigned)):
        message = f"The write to the claim of {obj} has {describe_failures(event)}"
        yield Problem(CommandCause.CLAIM_FAILING, (), message, "It is tried again every 10 s.")
    if assigned:
        shard = state.shards[assigned.shard]
        # The coordinator's own permissions matter only to objects that it has to claim or to release.
        needs_coordinator = shard.drain_seconds is not None or holder != assigned
        for problem in from_conditions(state, shard, obj.meta.namespace):
            relevant = needs_coordinator or not problem.message.startswith(COORDINATOR_CANNOT)
            if relevant and problem.cause not in (*HOOK_CAUSES, Cause.MISSING_NAMESPACE):
                yield problem


def _no_coordinator(obj: StoredObject, state: OperatorState, verdict: Verdict) -> Iterator[Problem]:
    """Report that no coordinator runs, but only if the object may be waiting for one."""
    claim, holder = state.claim(obj), state.claimed_by(obj)
    if state.coordinator is not False:
        return
    if claim is not None and claim != str(verdict.assigned) and not (holder and state.holder_watches(holder, obj)):
        task = f"removes the claim {claim}"
    elif verdict.winner is None and any(_awaits_namespace(obj, shard) for shard in state.shards.values()):
        task = f"checks whether the namespace {obj.meta.namespace} has come to match a namespaceSelector"
    else:
        return
    yield Problem(CommandCause.NO_COORDINATOR, (), f"No coordinator is leading, so nothing {task}.", START_COORDINATOR)


def _awaits_namespace(obj: StoredObject, shard: Shard) -> bool:
    return isinstance(shard.scope.namespaces, Selector) and mismatch(obj, shard) is Miss.NAMESPACE


def _other_problems(state: OperatorState, shards: list[str], own: list[Problem]) -> list[Problem]:
    """One problem for each of these shards and each cause, except the causes that the object has itself."""
    skipped = {Cause.HANDOVER_STUCK if each.cause is CommandCause.HANDOVER else each.cause for each in own}
    skipped.add(Cause.UNOWNED)  # the coordinator puts this condition on every Shard, so it says nothing about one
    found: dict[tuple[str, str], Problem] = {}
    for shard in filter(None, map(state.shards.get, shards)):
        for problem in (
            *shard_problems(state, shard),
            *counted_problems(state, shard),
            *from_conditions(state, shard, None),
            *ownership_conditions(state, shard),
        ):
            if problem.cause not in skipped:
                found.setdefault((shard.name, problem.cause), problem)
    return list(found.values())


def _match(obj: StoredObject, shard: Shard, winner: Shard | None, shards: list[Shard]) -> ShardMatch:
    if shard is winner:
        together = shard.hash_by is HashBy.NAMESPACE and shard.partitions > 1 and obj.meta.namespace
        partition = f", and keeps the namespace {obj.meta.namespace} in one partition" if together else ""
        return ShardMatch(shard.name, True, f"wins, with the scope {shard.summary}{partition}", None)
    failed = mismatch(obj, shard)
    reason = why_unmatched(obj, shard, failed) if failed else why_outranked(shard, winner or shard)
    return ShardMatch(shard.name, not failed, reason, label_command(obj, shard, shards))


def _text(value: object) -> str:
    return str(value)[:_MAX_TEXT] if isinstance(value, str | int | float) else ""
