"""An operator's shards, counts and problems: what `status` and `check` report."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from shardctl.commands.holders import Holder
from shardctl.commands.roster import Listing, Roster, last_edit, verdicts
from shardctl.commands.work import Work
from shardctl.health.problems import Cause, Finding, Problem, Survey, invalid_shard
from shardctl.health.reports import holders_problems, tallies
from shardctl.health.shard_conditions import about_unseen_objects, from_conditions
from shardctl.model.failure_event import HOOK_FAILING, event_namespace
from shardctl.model.names import DRAINING
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, AllNamespaces, Namespaces, SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.shard import HashBy, Shard, drain_seconds
from shardctl.model.step import is_paused

# A handover or deletion that is older than this is reported. It is over a Lease's 15 s, so that a failover is not.
PATIENCE_SECONDS = 20
_MAX_EVENT_LISTS = 50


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
    holders: list[Holder] | None  # more about each of its instances
    unmanaged: bool = False  # then `objects` are those that it wins


class OperatorStatus(msgspec.Struct):
    name: str
    objects: int
    shards: list[ShardStatus]
    problems: list[Trouble]
    unseen: list[str]
    paused: list[ObjectName]


class Status(msgspec.Struct):
    coordinator: bool | None
    operators: list[OperatorStatus]


def where_events_help(roster: Roster, listing: Listing) -> list[str]:
    """The namespaces whose Events have an error to show, or are all that shows which objects fail."""
    work = Work(roster)
    samples: dict[str, str] = {}  # for each shard, the namespace of a failing object
    unknown: dict[str, None] = {}
    for obj in listing.objects:
        if holder := roster.holder(obj):
            if work.needs_event(holder):
                unknown[event_namespace(obj)] = None
            elif holder.shard not in samples and Cause.HOOK_FAILING in work.causes(obj):
                samples[holder.shard] = event_namespace(obj)
    return list(dict.fromkeys([*samples.values(), *unknown]))[:_MAX_EVENT_LISTS]


def status_of(roster: Roster, listing: Listing, namespace: str | None = None) -> OperatorStatus:
    """With a `namespace`, which is that of all the objects, it leaves out what does not concern that one."""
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
            elif not finding.passing or roster.condition(finding.shard, finding.cause) or _overdue(obj, roster, survey):
                alike[finding.cause, (finding.shard,) if finding.shard else ()].append(finding)

    shards = [shard for _, shard in sorted(roster.shards.items())]
    shards = [shard for shard in shards if namespace is None or namespace in shard.namespaces or held[shard.name]]
    rows = [_row(shard, roster, survey, listing, held[shard.name], waiting[shard.name]) for shard in shards]
    problems = [_trouble(invalid_shard(name, error), []) for name, error in sorted(roster.broken.items())]
    problems += [
        _trouble(problem, unserved[shard.name] if problem.cause is Cause.NO_LIVE_INSTANCE else [])
        for shard in shards
        for problem in (
            *survey.shard_problems(shard),
            *survey.missing_namespaces(shard, namespace),
            *holders_problems(survey, shard, shard.all_partitions, namespace),
        )
    ]
    for (cause, names), findings in sorted(alike.items()):
        first = survey.describe(findings[0])
        problems.append(
            Trouble(cause, [*names], first.message, first.remedy, [ObjectName.of(each.obj) for each in findings])
        )
    problems += _troubled_work(roster, listing)
    for shard, row in zip(shards, rows, strict=True):
        problems += _unnamed(roster, survey, shard, row, namespace, problems)
    unseen = listing.gaps
    for partition, bulletin in survey.bulletins.items():
        if partition.shard in held and not (bulletin.failing.complete and bulletin.refused.complete):
            unseen.append(f"More objects of {partition} fail or are refused than its Lease has room to name.")
    if unread := [row.name for row in rows if row.instances is None]:
        unseen.append(f"You may not read the Leases of {', '.join(unread)}, so their instances are not known.")
    paused = [ObjectName.of(obj) for obj in listing.objects if is_paused(obj)]
    return OperatorStatus(roster.operator, len(listing.objects), rows, problems, unseen, paused)


def _troubled_work(roster: Roster, listing: Listing) -> Iterator[Trouble]:
    work = Work(roster)
    alike: dict[tuple[Cause, str], list[StoredObject]] = defaultdict(list)
    for obj in listing.objects:
        if holder := roster.holder(obj):
            for cause in work.causes(obj):
                alike[cause, holder.shard].append(obj)
    for (cause, _), objects in sorted(alike.items()):
        objects.sort(key=lambda obj: work.event(obj, HOOK_FAILING) is None)  # the words are about the first
        yield _trouble(work.describe(objects[0], cause), [ObjectName.of(obj) for obj in objects])


def _unnamed(
    roster: Roster, survey: Survey, shard: Shard, row: ShardStatus, namespace: str | None, named: list[Trouble]
) -> list[Trouble]:
    """What others report of a shard, and the objects in view do not show."""
    reported = list(from_conditions(roster, shard, namespace))
    if namespace is None and not row.complete:
        reported += [*tallies(survey, shard), *about_unseen_objects(roster, shard)]
    known = {each.cause for each in named if each.objects and (shard.name in each.shards or not each.shards)}
    if namespace and row.objects is not None and namespace not in roster.events_unread:
        known.add(Cause.HOOK_FAILING)  # the namespace's Events have shown whether it has a part in that
    said = {text for each in named for text in (each.message, f"{each.message} {each.remedy}")}
    return [_trouble(each, []) for each in reported if each.cause not in known and each.message not in said]


def _trouble(problem: Problem, objects: list[ObjectName]) -> Trouble:
    return Trouble(problem.cause, [problem.shard], problem.message, problem.remedy, objects)


def _overdue(obj: StoredObject, roster: Roster, survey: Survey) -> bool:
    """A command sees one moment, so it tells how long a state has lasted by the last write that could have begun it."""
    claim, holder = roster.claim(obj), roster.holder(obj)
    if claim is not None and roster.coordinator is False and not (holder and survey.serving(holder)):
        return True  # nobody is there to remove the claim
    patience = PATIENCE_SECONDS + (drain_seconds(obj, roster.operator) if claim == DRAINING else 0)
    return (roster.now - max(last_edit(obj), roster.edited)).total_seconds() > patience


def _row(shard: Shard, roster: Roster, survey: Survey, listing: Listing, held: int, waiting: int) -> ShardStatus:
    views = [
        (seen, shard.namespaces if kind.namespaced else EVERYWHERE)
        for kind, seen in listing.seen.items()
        if kind.group_kind in shard.kinds
    ]
    complete = all(seen | scope == seen for seen, scope in views)
    counted = complete or held or any(_meet(seen, scope) for seen, scope in views)
    instances = roster.instances(shard)
    return ShardStatus(
        shard.name,
        shard.summary,
        shard.priority,
        shard.partitions,
        shard.hash_by,
        shard.drain_seconds is not None,
        instances,
        held if counted else None,
        waiting if counted else None,
        complete,
        None if instances is None else [Holder.of(survey, identity) for identity in instances],
        unmanaged=shard.unmanaged,
    )


def _meet(seen: Namespaces, scope: Namespaces) -> bool:
    if isinstance(seen, SomeNamespaces) and not isinstance(scope, AllNamespaces):
        return not seen.names.isdisjoint(scope.names)
    return seen != NOWHERE
