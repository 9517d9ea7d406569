"""An operator's shards, counts and problems: what `status` and `check` report of a cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from shardctl.commands.hook_results import FailureEvents, HookResults
from shardctl.commands.listing import Listing
from shardctl.commands.references import Judged, SplitReference, describe_split, split_references
from shardctl.health.object_problems import Finding, describe, findings_for
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, ObjectName, Problem
from shardctl.health.shard_conditions import from_conditions, ownership_conditions
from shardctl.health.shard_problems import counted_problems, invalid_shards, shard_problems
from shardctl.model.failure_event import HOOK_FAILING, event_namespace
from shardctl.model.names import DRAINING
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, AllNamespaces, Namespaces, SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.progress import last_edit
from shardctl.model.shard import HashBy, Shard, drain_seconds
from shardctl.model.step import is_paused

# A handover or deletion is reported once it is this old. That is longer than a failover, which takes a Lease's 15 s.
PATIENCE_SECONDS = 20
_MAX_EVENT_LISTS = 50


class Holder(msgspec.Struct, rename="camel"):
    """An instance, with the pod in which a person can find it."""

    identity: str
    pod: str | None  # None if it runs outside a pod, or its Lease does not say
    namespace: str | None
    logs: str | None  # the kubectl command that shows its log
    version: str | None  # shardctl's. None if its Lease does not say
    operator_version: str | None  # the version in its `Operator`, if that has one
    partitions: list[str]

    @classmethod
    def of(cls, state: OperatorState, identity: str) -> "Holder":
        held = {partition: lease for partition, lease in state.live_leases.items() if lease.holder == identity}
        # A Lease that was handed to this instance describes the previous holder until the instance first writes it.
        taken = [lease for lease in held.values() if lease.asked_by != identity]
        pod = next((lease.pod for lease in taken if lease.pod), None)
        version = next((lease.shardctl_version for lease in taken), None)
        its_own = next((lease.operator_version for lease in held.values() if lease.operator_version), None)
        partitions = [str(each) for each in sorted(held, key=lambda each: each.number)]
        if pod is None:
            return cls(identity, None, None, None, version, its_own, partitions)
        return cls(identity, pod.name, pod.namespace, pod.logs, version, its_own, partitions)

    def __str__(self) -> str:
        return f"pod {self.namespace}/{self.pod}" if self.pod else self.identity


class ShardStatus(msgspec.Struct, rename="camel"):
    name: str
    scope: str
    priority: int
    partitions: int
    hash_by: HashBy
    external: bool
    instances: list[str] | None  # None here and below means that the user may not read it
    objects: int | None  # how many the shard has claimed or, if it is unmanaged, how many it wins
    waiting: int | None  # how many are assigned to the shard but not yet claimed
    complete: bool  # whether the counts cover the shard's whole scope
    holders: list[Holder] | None  # more about each of the instances
    unmanaged: bool = False


class OperatorStatus(msgspec.Struct):
    name: str
    objects: int
    shards: list[ShardStatus]
    problems: list[Problem]
    unseen: list[str]  # what could not be read, in sentences
    paused: list[ObjectName]
    warnings: list[str]  # settings that are likely to cause a problem


class Status(msgspec.Struct):
    coordinator: bool | None
    operators: list[OperatorStatus]


def namespaces_with_useful_events(state: OperatorState, listing: Listing) -> list[str]:
    """Where to list Events: to quote one error for each shard, and to find failing objects that no Lease names."""
    results = HookResults(state, FailureEvents())
    samples: dict[str, str] = {}  # for each shard, the namespace of a failing object
    unknown: dict[str, None] = {}
    for obj in listing.objects:
        if holder := state.claimed_by(obj):
            if results.needs_events(holder):
                unknown[event_namespace(obj)] = None
            elif holder.shard not in samples and Cause.HOOK_FAILING in results.causes(obj):
                samples[holder.shard] = event_namespace(obj)
    return list(dict.fromkeys([*samples.values(), *unknown]))[:_MAX_EVENT_LISTS]


def status_of(
    state: OperatorState, listing: Listing, judged: Judged, events: FailureEvents, namespace: str | None
) -> OperatorStatus:
    """With a `namespace`, the listing must hold only its objects, and other namespaces' problems are left out.

    `judged` also has the cluster-scoped objects, which those of the namespace may follow or refer to.
    """
    held: Counter[str] = Counter()
    waiting: Counter[str] = Counter()
    unserved: dict[str, list[StoredObject]] = defaultdict(list)
    groups: dict[tuple[Cause, tuple[str, ...]], list[Finding]] = defaultdict(list)
    for obj, verdict in judged:
        if namespace not in (None, obj.meta.namespace):
            continue
        holder, assigned = state.claimed_by(obj), verdict.assigned
        if holder:
            held[holder.shard] += 1
        if verdict.unmanaged and not (holder and holder.shard == verdict.unmanaged):
            (waiting if holder else held)[verdict.unmanaged] += 1
        if assigned and assigned != holder:
            waiting[assigned.shard] += 1
        if assigned and not state.is_served(assigned):
            unserved[assigned.shard].append(obj)
        for finding in findings_for(state, obj, verdict):
            if finding.cause is Cause.OVERLAP:
                if finding.shard == verdict.winner:  # every shard in the overlap has a finding, and one is enough
                    groups[finding.cause, (finding.shard, *verdict.overlap)].append(finding)
            elif not finding.transient or state.condition(finding.shard, finding.cause) or _overdue(obj, state):
                groups[finding.cause, (finding.shard,) if finding.shard else ()].append(finding)

    shards = [shard for _, shard in sorted(state.shards.items())]
    shards = [shard for shard in shards if namespace is None or namespace in shard.namespaces or held[shard.name]]
    rows = [_row(shard, state, listing, held[shard.name], waiting[shard.name]) for shard in shards]
    problems = list(invalid_shards(state))
    problems += [
        _with_objects(problem, unserved[shard.name]) if problem.cause is Cause.NO_LIVE_INSTANCE else problem
        for shard in shards
        for problem in shard_problems(state, shard, namespace)
    ]
    for _, findings in sorted(groups.items()):
        problems.append(_with_objects(describe(state, findings[0]), (finding.obj for finding in findings)))
    problems += _hook_problems(state, listing, events)
    problems += _split_references(state, listing, judged, namespace)
    for shard, row in zip(shards, rows, strict=True):
        problems += _reported_by_others(state, events, shard, row, namespace, problems)
    unseen = listing.gaps
    for partition, report in state.health_reports.items():
        if partition.shard in held and not (
            report.failing.complete and report.refused.complete and report.stalled.complete
        ):
            unseen.append(f"More objects of {partition} fail or are refused than its Lease has room to name.")
    if unreadable := [row.name for row in rows if row.instances is None]:
        unseen.append(f"You may not read the Leases of {', '.join(unreadable)}, so their instances are not known.")
    paused = [ObjectName.of(obj) for obj in listing.objects if is_paused(obj)]
    warnings = [_hash_warning(shard) for shard in shards if _may_separate_kinds(state, shard)]
    return OperatorStatus(state.operator, len(listing.objects), rows, problems, unseen, paused, warnings)


def _may_separate_kinds(state: OperatorState, shard: Shard) -> bool:
    several = len(shard.kinds) > 1 and shard.partitions > 1
    return several and shard.hash_by is HashBy.NAME and state.has_gateway(shard.name)


def _hash_warning(shard: Shard) -> str:
    return (
        f"Shard {shard.name} has several kinds and partitions behind a gateway, and hashes by name. Objects that refer "
        "to each other can then go to different replicas. Give it `hashBy: Namespace`, or --hash-by namespace."
    )


def _split_references(
    state: OperatorState, listing: Listing, judged: Judged, namespace: str | None
) -> Iterator[Problem]:
    """One problem for each shard."""
    groups: dict[str, list[SplitReference]] = defaultdict(list)
    for split in split_references(state, judged, listing.other_kinds):
        if namespace in (None, split.object.namespace):
            groups[split.assigned.rpartition(".")[0]].append(split)
    for _, splits in sorted(groups.items()):
        objects = tuple(dict.fromkeys(split.object for split in splits))
        yield replace(describe_split(state, splits[0], judged), objects=objects)


def _with_objects(problem: Problem, objects: Iterable[StoredObject]) -> Problem:
    return replace(problem, objects=tuple(map(ObjectName.of, objects)))


def _hook_problems(state: OperatorState, listing: Listing, events: FailureEvents) -> Iterator[Problem]:
    results = HookResults(state, events)
    groups: dict[tuple[Cause, str], list[StoredObject]] = defaultdict(list)
    for obj in listing.objects:
        if holder := state.claimed_by(obj):
            for cause in results.causes(obj):
                groups[cause, holder.shard].append(obj)
    for (cause, _), objects in sorted(groups.items()):
        # The message describes the first object, so put one first whose error is known.
        objects.sort(key=lambda obj: results.event(obj, HOOK_FAILING) is None)
        yield _with_objects(results.describe(objects[0], cause), objects)


def _reported_by_others(
    state: OperatorState,
    events: FailureEvents,
    shard: Shard,
    row: ShardStatus,
    namespace: str | None,
    found: list[Problem],
) -> list[Problem]:
    """The problems that the coordinator or the instances report for a shard, and that are not yet among `found`."""
    reported = list(from_conditions(state, shard, namespace))
    if namespace is None and not row.complete:
        reported += [*counted_problems(state, shard), *ownership_conditions(state, shard)]
    known = {each.cause for each in found if each.objects and (shard.name in each.shards or not each.shards)}
    if namespace and row.objects is not None and namespace not in events.forbidden_in:
        known.add(Cause.HOOK_FAILING)  # the Events have shown whether any of the failing objects is in this namespace
    messages = {text for each in found for text in (each.message, str(each))}
    return [each for each in reported if each.cause not in known and each.message not in messages]


def _overdue(obj: StoredObject, state: OperatorState) -> bool:
    """Whether a handover or deletion has lasted too long, judged by the last write that could have started it."""
    claim, holder = state.claim(obj), state.claimed_by(obj)
    if claim is not None and state.coordinator is False and not (holder and state.is_served(holder)):
        return True  # no process is running that could remove the claim
    patience = PATIENCE_SECONDS + (drain_seconds(obj, state.operator) if claim == DRAINING else 0)
    return (state.read_at - max(last_edit(obj), state.shards_edited_at)).total_seconds() > patience


def _row(shard: Shard, state: OperatorState, listing: Listing, held: int, waiting: int) -> ShardStatus:
    coverage = [
        (seen, shard.namespaces if kind.namespaced else EVERYWHERE)
        for kind, seen in listing.seen.items()
        if kind.group_kind in shard.kinds
    ]
    complete = all(seen | scope == seen for seen, scope in coverage)
    counted = complete or held or any(_intersect(seen, scope) for seen, scope in coverage)
    instances = state.instances(shard.name) if state.can_read_leases(shard) else None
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
        None if instances is None else [Holder.of(state, identity) for identity in instances],
        unmanaged=shard.unmanaged,
    )


def _intersect(seen: Namespaces, scope: Namespaces) -> bool:
    if isinstance(seen, SomeNamespaces) and not isinstance(scope, AllNamespaces):
        return not seen.names.isdisjoint(scope.names)
    return seen != NOWHERE
