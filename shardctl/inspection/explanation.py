"""Who owns one object, why no other shard does, and what holds it up."""

import msgspec

from shardctl.inspection.problems import Cause, Survey
from shardctl.inspection.reasons import outranked, unmet
from shardctl.inspection.relabel import kubectl, label_command
from shardctl.inspection.roster import Roster
from shardctl.inspection.status import ObjectName
from shardctl.model.assign import Verdict, judge, mismatch, rank
from shardctl.model.conditions import conditions_of
from shardctl.model.names import PAUSED, marks
from shardctl.model.objects import StoredObject
from shardctl.model.shard import HashBy, Shard

_DISAGREEMENTS = (Cause.UNKNOWN_FIELD, Cause.OLDER_HOLDER)  # another process may assign the object otherwise


class Standing(msgspec.Struct):
    """One shard and the object."""

    name: str
    matches: bool
    reason: str
    command: str | None  # the kubectl line that would give it the object


class Hold(msgspec.Struct):
    cause: str
    message: str
    remedy: str


class Explanation(msgspec.Struct):
    object: ObjectName
    operator: str
    labels: dict[str, str]
    claim: str | None
    due: str | None
    instance: str | None  # that holds the claim's Lease
    shards: list[Standing]
    problems: list[Hold]
    unseen: list[str]
    unmanaged: str | None = None  # the shard that wins it, if that is unmanaged


def explain(obj: StoredObject, roster: Roster) -> Explanation:
    survey, shards = roster.survey(), sorted(roster.shards.values(), key=rank)
    verdict, holder = judge(obj, shards), roster.holder(obj)
    winner = roster.shards[verdict.winner] if verdict.winner else None
    unread = sorted({str(each) for each in (holder, verdict.due) if each in roster.unread})
    live = holder is not None and holder not in roster.unread and survey.serving(holder)
    return Explanation(
        ObjectName.of(obj),
        roster.operator,
        obj.meta.labels,
        roster.claim(obj),
        str(verdict.due) if verdict.due else None,
        survey.leases[holder].holder if holder and live else None,
        [_standing(obj, shard, winner, shards) for shard in sorted(shards, key=lambda each: each is not winner)]
        + [Standing(name, False, f"is not valid: {error}", None) for name, error in roster.broken.items()],
        ownership_holds(obj, survey, verdict) + _own_holds(obj),
        [f"You may not read the Lease of {each}, so its instance is not known." for each in unread],
        unmanaged=verdict.unmanaged,
    )


def _standing(obj: StoredObject, shard: Shard, winner: Shard | None, shards: list[Shard]) -> Standing:
    if shard is winner:
        together = shard.hash_by is HashBy.NAMESPACE and shard.partitions > 1 and obj.meta.namespace
        partition = f", and keeps the namespace {obj.meta.namespace} in one partition" if together else ""
        return Standing(shard.name, True, f"wins, with the scope {shard.summary}{partition}", None)
    failed = mismatch(obj, shard)
    reason = unmet(obj, shard, failed) if failed else outranked(shard, winner or shard)
    return Standing(shard.name, not failed, reason, label_command(obj, shard, shards))


def ownership_holds(obj: StoredObject, survey: Survey, verdict: Verdict) -> list[Hold]:
    """What stands between the object and a live owner."""
    due, holds = verdict.due, []
    for finding in {each.cause: each for each in survey.findings(obj, verdict)}.values():
        problem = survey.describe(finding)
        cause = "Handover" if finding.cause is Cause.HANDOVER_STUCK else finding.cause.value
        holds.append(Hold(cause, problem.message, problem.remedy))
    if due is None or any(hold.cause == Cause.DELETION_BLOCKED for hold in holds):
        return holds
    where = f" in namespace {obj.meta.namespace}:"
    for problem in survey.shard_problems(survey.shards[due.shard]):
        idle = problem.cause is Cause.NO_LIVE_INSTANCE and not survey.serving(due)
        elsewhere = " in namespace " in problem.message and where not in problem.message
        if idle or problem.cause in _DISAGREEMENTS or (problem.cause is Cause.FORBIDDEN and not elsewhere):
            holds.append(Hold(problem.cause.value, problem.message, problem.remedy))
    return holds


def _own_holds(obj: StoredObject) -> list[Hold]:
    """What the object itself says."""
    holds = []
    if obj.meta.deletion_timestamp:
        ours = {marks(name.partition(".")[0]).finalizer for name in obj.meta.finalizers}
        if others := [name for name in obj.meta.finalizers if name not in ours]:
            message = f"The deletion of {obj} waits on finalizers that are not shardctl's: {', '.join(others)}."
            holds.append(Hold(Cause.DELETION_BLOCKED.value, message, "Check the controllers that added them."))
        return holds
    if obj.meta.annotations.get(PAUSED) == "true":
        remedy = f"To resume it: {kubectl('annotate', obj, f'{PAUSED}-')}"
        holds.append(Hold("Paused", f"{obj} has the annotation {PAUSED}, so it is not reconciled.", remedy))
    for each in conditions_of(obj.outline()):
        if (each.get("type"), each.get("status")) == ("Accepted", "False"):
            message = f"{obj} is not accepted ({each.get('reason')}): {each.get('message', '')}"
            holds.append(Hold("NotAccepted", message, "Mend the object, or delete it."))
    return holds
