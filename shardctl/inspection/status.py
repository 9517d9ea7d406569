"""An operator's shards, counts and problems: what `status` and `check` report."""

from collections import Counter, defaultdict

import msgspec

from shardctl.inspection.problems import Cause, Finding, Problem, Survey, invalid_shard
from shardctl.inspection.roster import Listing, Roster, last_edit, verdicts
from shardctl.model.names import DRAINING
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, AllNamespaces, Namespaces, SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.shard import HashBy, Shard, drain_seconds

# A handover or deletion that is older than this is reported. It is over a Lease's 15 s, so that a failover is not.
PATIENCE_SECONDS = 20


class ObjectName(msgspec.Struct, frozen=True, order=True):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: StoredObject) -> "ObjectName":
        return cls(obj.kind.name, *obj.key)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Trouble(msgspec.Struct):
    """A problem, and all the objects that have it. Where the words name an object, it is the first."""

    cause: Cause
    shards: list[str]
    message: str
    remedy: str
    objects: list[ObjectName]


class ShardStatus(msgspec.Struct, rename="camel"):
    name: str
    scope: str
    priority: int
    partitions: int
    hash_by: HashBy
    external: bool
    instances: list[str] | None
    objects: int | None  # that carry its claim
    waiting: int | None  # that are due to it, and do not carry that claim yet
    complete: bool  # whether the counts cover its whole scope
    unmanaged: bool = False  # then `objects` are those that it wins


class OperatorStatus(msgspec.Struct):
    name: str
    objects: int
    shards: list[ShardStatus]
    problems: list[Trouble]
    unseen: list[str]


class Status(msgspec.Struct):
    coordinator: bool | None
    operators: list[OperatorStatus]


def status_of(roster: Roster, listing: Listing) -> OperatorStatus:
    survey = roster.survey()
    held: Counter[str] = Counter()
    waiting: Counter[str] = Counter()
    unserved: dict[str, list[ObjectName]] = defaultdict(list)
    alike: dict[tuple[Cause, tuple[str, ...]], list[Finding]] = defaultdict(list)
    for obj, verdict in verdicts(listing.objects, roster.shards.values()):
        holder, due = roster.holder(obj), verdict.due
        if holder:
            held[holder.shard] += 1
        if verdict.unmanaged and not (holder and holder.shard == verdict.unmanaged):
            (waiting if holder else held)[verdict.unmanaged] += 1
        if due and due != holder:
            waiting[due.shard] += 1
        if due and not survey.serving(due):
            unserved[due.shard].append(ObjectName.of(obj))
        for finding in survey.findings(obj, verdict):
            if finding.cause is Cause.OVERLAP:
                if finding.shard == verdict.winner:  # each shard in it has a finding, and one will do
                    alike[finding.cause, (finding.shard, *verdict.overlap)].append(finding)
            elif not finding.passing or _overdue(obj, roster, survey):
                alike[finding.cause, (finding.shard,) if finding.shard else ()].append(finding)

    shards = [shard for _, shard in sorted(roster.shards.items())]
    problems = [_trouble(invalid_shard(name, error), []) for name, error in sorted(roster.broken.items())]
    problems += [
        _trouble(problem, unserved[shard.name] if problem.cause is Cause.NO_LIVE_INSTANCE else [])
        for shard in shards
        for problem in survey.shard_problems(shard)
    ]
    for (cause, names), findings in sorted(alike.items()):
        first = survey.describe(findings[0])
        problems.append(
            Trouble(cause, [*names], first.message, first.remedy, [ObjectName.of(each.obj) for each in findings])
        )
    rows = [_row(shard, roster, listing, held[shard.name], waiting[shard.name]) for shard in shards]
    unseen = listing.gaps
    if unread := [row.name for row in rows if row.instances is None]:
        unseen.append(f"You may not read the Leases of {', '.join(unread)}, so their instances are not known.")
    return OperatorStatus(roster.operator, len(listing.objects), rows, problems, unseen)


def _trouble(problem: Problem, objects: list[ObjectName]) -> Trouble:
    return Trouble(problem.cause, [problem.shard], problem.message, problem.remedy, objects)


def _overdue(obj: StoredObject, roster: Roster, survey: Survey) -> bool:
    """A command sees one moment, so it tells how long a state has lasted by the last write that could have begun it."""
    claim, holder = roster.claim(obj), roster.holder(obj)
    if claim is not None and roster.coordinator is False and not (holder and survey.serving(holder)):
        return True  # nobody is there to remove the claim
    patience = PATIENCE_SECONDS + (drain_seconds(obj, roster.operator) if claim == DRAINING else 0)
    return (roster.now - max(last_edit(obj), roster.edited)).total_seconds() > patience


def _row(shard: Shard, roster: Roster, listing: Listing, held: int, waiting: int) -> ShardStatus:
    views = [
        (seen, shard.namespaces if kind.namespaced else EVERYWHERE)
        for kind, seen in listing.seen.items()
        if kind.group_kind in shard.kinds
    ]
    complete = all(seen | scope == seen for seen, scope in views)
    counted = complete or held or any(_meet(seen, scope) for seen, scope in views)
    return ShardStatus(
        shard.name,
        shard.summary,
        shard.priority,
        shard.partitions,
        shard.hash_by,
        shard.drain_seconds is not None,
        roster.instances(shard),
        held if counted else None,
        waiting if counted else None,
        complete,
        unmanaged=shard.unmanaged,
    )


def _meet(seen: Namespaces, scope: Namespaces) -> bool:
    if isinstance(seen, SomeNamespaces) and not isinstance(scope, AllNamespaces):
        return not seen.names.isdisjoint(scope.names)
    return seen != NOWHERE
