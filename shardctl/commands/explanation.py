"""Who owns one object, why no other shard does, and what holds it up."""

from collections.abc import Sequence

import msgspec

from shardctl.commands.holders import Holder
from shardctl.commands.object_status import ObjectStatus
from shardctl.commands.roster import Roster
from shardctl.commands.status import ObjectName
from shardctl.commands.work import Work, account_of
from shardctl.health.problems import START_COORDINATOR, Cause, Problem, Survey
from shardctl.health.reports import holders_problems, tallies
from shardctl.health.shard_conditions import ABOUT_OBJECTS, COORDINATOR_CANNOT, about_unseen_objects, from_conditions
from shardctl.model.assign import Miss, Verdict, judge, mismatch, rank
from shardctl.model.conditions import conditions_of
from shardctl.model.failure_event import CLAIM_FAILING, HOOK_FAILING, FailureEvent, event_namespace
from shardctl.model.labels import Selector
from shardctl.model.names import PAUSED, marks
from shardctl.model.objects import StoredObject
from shardctl.model.reasons import outranked, unmet
from shardctl.model.relabel import kubectl, label_command
from shardctl.model.shard import HashBy, Shard
from shardctl.model.step import is_paused

_HANDOVER = "Handover"  # of any age


class Standing(msgspec.Struct):
    """One shard and the object."""

    name: str
    matches: bool
    reason: str
    command: str | None  # the kubectl line that would give it the object


class Obstacle(msgspec.Struct):
    cause: str
    message: str
    remedy: str

    @classmethod
    def of(cls, problem: Problem) -> "Obstacle":
        return cls(problem.cause.value, problem.message, problem.remedy)


class Explanation(msgspec.Struct, rename="camel"):
    object: ObjectName
    operator: str
    labels: dict[str, str]
    claim: str | None
    due: str | None
    instance: str | None  # that holds the claim's Lease
    shards: list[Standing]
    problems: list[Obstacle]
    unseen: list[str]
    holder: Holder | None  # more about that instance
    failure: FailureEvent | None
    unmanaged: str | None  # the shard that wins it, if that is unmanaged
    status: ObjectStatus
    shard_problems: list[Obstacle]  # the other problems of the shards that have it and should have it
    via: list[ObjectName]  # the child that was asked about, and each owner between that and the object


def explain(obj: StoredObject, roster: Roster, via: Sequence[StoredObject] = ()) -> Explanation:
    survey, shards = roster.survey(), sorted(roster.shards.values(), key=rank)
    verdict, holder = judge(obj, shards), roster.holder(obj)
    winner = roster.shards[verdict.winner] if verdict.winner else None
    unread = sorted({str(each) for each in (holder, verdict.due) if each in roster.unread})
    live = holder is not None and holder not in roster.unread and survey.serving(holder)
    instance = survey.leases[holder].holder if holder and live else None
    work = Work(roster)
    holds = ownership_holds(obj, survey, verdict) + _own_holds(obj) + _work_holds(obj, roster, work, verdict)
    holds += _idle_coordinator(obj, roster, verdict)
    unseen = [f"You may not read the Lease of {each}, so its instance is not known." for each in unread]
    failing = any(hold.cause == Cause.HOOK_FAILING for hold in holds)
    if holder and work.needs_event(holder) and not failing:
        if event_namespace(obj) in roster.events_unread:
            unseen.append("You may not list Events, so it is not known whether its hooks fail.")
        elif live:
            unseen.append(f"More objects of {holder} fail than its Lease has room to name, and this may be one.")
    return Explanation(
        ObjectName.of(obj),
        roster.operator,
        obj.meta.labels,
        roster.claim(obj),
        str(verdict.due) if verdict.due else None,
        instance,
        [_standing(obj, shard, winner, shards) for shard in sorted(shards, key=lambda each: each is not winner)]
        + [Standing(name, False, f"is not valid: {error}", None) for name, error in roster.broken.items()],
        holds,
        unseen,
        Holder.of(survey, instance) if instance else None,
        work.event(obj, HOOK_FAILING) if failing else None,
        verdict.unmanaged,
        ObjectStatus.of(obj),
        _shard_problems(roster, [each.shard for each in (holder, verdict.due) if each], holds),
        [ObjectName.of(each) for each in via],
    )


def _shard_problems(roster: Roster, names: list[str], holds: list[Obstacle]) -> list[Obstacle]:
    """One problem for each shard and cause, unless the object's own obstacles have that cause already."""
    survey = roster.survey()
    told = {Cause.HANDOVER_STUCK if hold.cause == _HANDOVER else hold.cause for hold in holds}
    found: dict[tuple[str, Cause], Problem] = {}
    for shard in filter(None, map(roster.shards.get, names)):
        for problem in (
            *survey.shard_problems(shard),
            *survey.missing_namespaces(shard, None),
            *holders_problems(survey, shard, shard.all_partitions, None),
            *tallies(survey, shard),
            *from_conditions(roster, shard, None),
            *about_unseen_objects(roster, shard),
        ):
            if problem.cause not in told and problem.cause is not Cause.UNOWNED:  # every Shard has that condition
                found.setdefault((shard.name, problem.cause), problem)
    return [Obstacle.of(problem) for problem in found.values()]


def _standing(obj: StoredObject, shard: Shard, winner: Shard | None, shards: list[Shard]) -> Standing:
    if shard is winner:
        together = shard.hash_by is HashBy.NAMESPACE and shard.partitions > 1 and obj.meta.namespace
        partition = f", and keeps the namespace {obj.meta.namespace} in one partition" if together else ""
        return Standing(shard.name, True, f"wins, with the scope {shard.summary}{partition}", None)
    failed = mismatch(obj, shard)
    reason = unmet(obj, shard, failed) if failed else outranked(shard, winner or shard)
    return Standing(shard.name, not failed, reason, label_command(obj, shard, shards))


def ownership_holds(obj: StoredObject, survey: Survey, verdict: Verdict) -> list[Obstacle]:
    """What stands between the object and a live owner."""
    due, holds = verdict.due, []
    for finding in {each.cause: each for each in survey.findings(obj, verdict)}.values():
        problem = survey.describe(finding)
        cause = _HANDOVER if finding.cause is Cause.HANDOVER_STUCK else finding.cause.value
        holds.append(Obstacle(cause, problem.message, problem.remedy))
    if due is None or any(hold.cause == Cause.DELETION_BLOCKED for hold in holds):
        return holds
    for problem in survey.shard_problems(survey.shards[due.shard]):
        idle = problem.cause is Cause.NO_LIVE_INSTANCE and not survey.serving(due)
        if idle or problem.cause is Cause.UNKNOWN_FIELD:  # a later version may assign the object differently
            holds.append(Obstacle.of(problem))
    return [*holds, *map(Obstacle.of, holders_problems(survey, survey.shards[due.shard], [due], obj.meta.namespace))]


def _work_holds(obj: StoredObject, roster: Roster, work: Work, verdict: Verdict) -> list[Obstacle]:
    """What its instance and the coordinator say."""
    holder, due = roster.holder(obj), verdict.due
    holds = [Obstacle.of(work.describe(obj, cause)) for cause in work.causes(obj) if cause is not Cause.NOT_ACCEPTED]
    if (run := work.long_run(obj)) and not run.stuck:
        holds.append(msgspec.structs.replace(Obstacle.of(work.describe(obj, Cause.HOOK_STUCK)), cause="HookRunning"))
    if holder != due and (event := work.event(obj, CLAIM_FAILING, holder or due)):
        message = f"The write to the claim of {obj} has {account_of(event)}"
        holds.append(Obstacle(CLAIM_FAILING, message, "It is tried again every 10 s."))
    if due:
        shard = roster.shards[due.shard]
        for problem in from_conditions(roster, shard, obj.meta.namespace):
            # What the coordinator may not do holds up only the objects that it claims for, or must free.
            idle = problem.message.startswith(COORDINATOR_CANNOT) and shard.drain_seconds is None and holder == due
            if not idle and problem.cause not in (*ABOUT_OBJECTS, Cause.MISSING_NAMESPACE):
                holds.append(Obstacle.of(problem))
    return holds


def _idle_coordinator(obj: StoredObject, roster: Roster, verdict: Verdict) -> list[Obstacle]:
    """Report that no coordinator runs, but only if the object may be waiting for one."""
    claim, holder = roster.claim(obj), roster.holder(obj)
    if roster.coordinator is not False:
        return []
    if claim is not None and claim != str(verdict.due) and not (holder and roster.survey().at_work_on(holder, obj)):
        task = f"removes the claim {claim}"
    elif verdict.winner is None and any(_awaits_namespace(obj, shard) for shard in roster.shards.values()):
        task = f"checks whether the namespace {obj.meta.namespace} has come to match a namespaceSelector"
    else:
        return []
    return [Obstacle("NoCoordinator", f"No coordinator is leading, so nothing {task}.", START_COORDINATOR)]


def _awaits_namespace(obj: StoredObject, shard: Shard) -> bool:
    return isinstance(shard.scope.namespaces, Selector) and mismatch(obj, shard) is Miss.NAMESPACE


def _own_holds(obj: StoredObject) -> list[Obstacle]:
    """What the object itself says."""
    holds = []
    if obj.meta.deletion_timestamp:
        ours = {marks(name.partition(".")[0]).finalizer for name in obj.meta.finalizers}
        if others := [name for name in obj.meta.finalizers if name not in ours]:
            message = f"The deletion of {obj} waits on finalizers that are not shardctl's: {', '.join(others)}."
            holds.append(Obstacle(Cause.DELETION_BLOCKED.value, message, "Check the controllers that added them."))
        return holds
    if is_paused(obj):
        remedy = f"To resume it: {kubectl('annotate', obj, f'{PAUSED}-')}"
        holds.append(Obstacle("Paused", f"{obj} has the annotation {PAUSED}, so it is not reconciled.", remedy))
    for each in conditions_of(obj.outline()):
        if (each.get("type"), each.get("status")) == ("Accepted", "False"):
            message = f"{obj} is not accepted ({each.get('reason')}): {each.get('message', '')}"
            holds.append(Obstacle(Cause.NOT_ACCEPTED.value, message, "Correct the object."))
    return holds
