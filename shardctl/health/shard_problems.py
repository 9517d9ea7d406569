"""The problems of a shard as a whole: those that its Shard shows, and those that instances report on their Leases.

Instances and coordinators of other versions write and parse some of these sentences. The constants below mark the
words that must not change.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from shardctl.health.gateway_problems import gateway_problems
from shardctl.health.operator_state import NamespaceState, OperatorState
from shardctl.health.problems import START_COORDINATOR, Cause, ObjectName, Problem, read_log, some
from shardctl.model.health_report import ObjectSet
from shardctl.model.labels import Selector
from shardctl.model.lease import Lease, is_coordinator_or_command
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.shard import Partition, Shard

THE_NAMESPACE = "The namespace"  # starts the message about a listed namespace that is missing
OTHER_NAMESPACES = " The same goes for "  # precedes the other namespaces that have the same error
_IN_NAMESPACE = re.compile(r" in namespace (\S+):")
_FORBIDDEN = "forbid"  # an instance's message has this for every 403, and not when it has run out of open files

_REMEDIES = {
    Cause.FORBIDDEN: "It keeps trying, and serves the rest of its scope meanwhile.",
    Cause.WATCH_FAILING: (
        "Objects there wait, or their changes go unseen. Check the API server, its priority and fairness settings, "
        "and the kind's conversion webhook."
    ),
}


def shard_problems(state: OperatorState, shard: Shard, namespace: str | None = None) -> list[Problem]:
    """The problems that concern no single object. With a `namespace`, those of other namespaces are left out."""
    return [
        *_no_live_instance(state, shard),
        *_spec_problems(shard),
        *_missing_namespaces(state, shard, namespace),
        *reported_problems(state, shard, shard.all_partitions, namespace),
        *hot_loops(state, shard, lambda name: namespace in (None, name.namespace)),
    ]


def hot_loops(state: OperatorState, shard: Shard, wanted: Callable[[ObjectName], bool]) -> Iterator[Problem]:
    reports = (state.health_reports[each] for each in shard.all_partitions if each in state.live_leases)
    loops = {name: loop for report in reports for loop in report.hot if wanted(name := ObjectName.parse(loop.object))}
    if loop := next(iter(loops.values()), None):
        if state.has_gateway(shard.name):
            message = f"The operator works on {loop.object} in a loop, with {loop.trigger} again and again."
        else:
            message = (
                f"Each reconcile of {loop.object} writes, and is triggered again by {loop.trigger}. "
                "It has been slowed to one reconcile a second."
            )
        remedy = "Find the other writer with `kubectl get --show-managed-fields`, and make the two agree."
        yield Problem(Cause.HOT_LOOP, (shard.name,), message, remedy, tuple(loops), len(loops))


def invalid_shards(state: OperatorState) -> Iterator[Problem]:
    for name, error in sorted(state.invalid_shards.items()):
        yield Problem(Cause.INVALID_SHARD, (name,), f"Shard {name} is not valid, and matches nothing.", error)


def reported_problems(
    state: OperatorState, shard: Shard, partitions: Iterable[Partition], namespace: str | None
) -> list[Problem]:
    """The part of `shard_problems` that the holders of these partitions report on their Leases."""
    held = [partition for partition in partitions if partition in state.live_leases]
    leases = [state.live_leases[partition] for partition in held]
    refusals = (line for lease in leases for line in _unexpected_refusals(state, shard, lease, namespace))
    outages = (line for partition in held for line in state.health_reports[partition].blind)
    return [
        *_grouped(Cause.FORBIDDEN, shard, "is refused", refusals, namespace),
        *_grouped(Cause.WATCH_FAILING, shard, "cannot see its objects", outages, namespace),
        *_backlog(state, shard, held),
        *_blocked_event_loops(shard, leases),
        *gateway_problems(state, shard, leases, namespace),
    ]


def counted_problems(state: OperatorState, shard: Shard) -> Iterator[Problem]:
    """How many objects are failing, rejected, stalled or stuck, for a caller that cannot name them itself."""
    reports = [state.health_reports[partition] for partition in shard.all_partitions if partition in state.live_leases]
    stuck = [ObjectSet(1, run.object) for report in reports for run in report.running if run.stuck]
    for cause, groups, words in (
        (Cause.HOOK_FAILING, [report.failing for report in reports], "Work keeps failing on"),
        (Cause.NOT_ACCEPTED, [report.refused for report in reports], "The operator does not accept"),
        (Cause.STALLED, [report.stalled for report in reports], "The operator has stalled on"),
        (Cause.HOOK_STUCK, stuck, "A hook is stuck on"),
    ):
        if count := sum(group.count for group in groups):
            first = next(group.first for group in groups if group.count)
            which = first if count == 1 else f"{count:,} objects of shard {shard.name}, such as {first}"
            remedy = "`shardctl status` lists them, and `shardctl explain` says what is wrong with one."
            yield Problem(cause, (shard.name,), f"{words} {which}.", remedy, count=count)


def how_to_serve(state: OperatorState, shard: Shard) -> str:
    """The remedy for a shard with no live instance. Its instances may be running, and unable to write a Lease."""
    if missing := state.missing_namespaces.get(SYSTEM_NAMESPACE):
        return (
            f"No process can hold a Lease, as the namespace {SYSTEM_NAMESPACE} {missing}. Create it again with "
            "`shardctl install` or the platform chart, and upgrade the teams' releases to restore their Roles "
            "there. Instances that are running then carry on."
        )
    if shard.drain_seconds is not None:
        return f"It is external, so the coordinator claims for it. {START_COORDINATOR}"
    lapsed = [state.leases[each] for each in shard.all_partitions if each in state.leases and each not in state.live]
    if last := next((lease for lease in lapsed if lease.holder and not is_coordinator_or_command(lease.holder)), None):
        lead = (
            "Its last instance has stopped renewing its Lease. It has crashed, is frozen, or cannot write to the "
            "API server, as when etcd is full."
        )
        if last.pod is None:
            return f"{lead} Read the log of {last.holder}, and start it again if it has ended."
        return (
            f"{lead} Check its Deployment. "
            f"If the pod is still there, read its log, with --previous if it has restarted: {last.pod.logs}"
        )
    gateway = any(lease.gateway_record is not None for lease in lapsed)
    commands = "`shardctl gateway`" if gateway else "`shardctl run` or `shardctl gateway`"
    return (
        f"If none is running, scale up its Deployment, or start {commands} with --shard {shard.name}. "
        "If one is, its log says why it cannot take the Lease."
    )


def namespace_in(message: str) -> str | None:
    """The namespace that an instance's error message is about."""
    found = _IN_NAMESPACE.search(message)
    return found[1] if found else None


def _no_live_instance(state: OperatorState, shard: Shard) -> Iterator[Problem]:
    if unserved := [str(partition) for partition in shard.all_partitions if not state.is_served(partition)]:
        which = f" for {some(unserved)}" if shard.partitions > 1 else ""
        message = f"Shard {shard.name} has no live instance{which}, so its objects wait."
        yield Problem(Cause.NO_LIVE_INSTANCE, (shard.name,), message, how_to_serve(state, shard))


def _spec_problems(shard: Shard) -> Iterator[Problem]:
    if isinstance(shard.scope.namespaces, Selector) and not shard.resolved.names:
        message = f"Shard {shard.name} has no namespace: none is known to match {shard.scope.namespaces}."
        remedy = "Label a namespace to match, and check that the coordinator is running."
        yield Problem(Cause.MISSING_NAMESPACE, (shard.name,), message, remedy)
    if shard.unknown:
        message = (
            f"Shard {shard.name} has fields that this version of shardctl does not know, and ignores: "
            f"{some(path[:200] for path in shard.unknown)}. A later version may assign objects by them."
        )
        remedy = "Upgrade the coordinator, every instance and this command, or take the fields out."
        yield Problem(Cause.UNKNOWN_FIELD, (shard.name,), message, remedy)


def _missing_namespaces(state: OperatorState, shard: Shard, namespace: str | None) -> Iterator[Problem]:
    listed = shard.scope.namespaces.names if isinstance(shard.scope.namespaces, SomeNamespaces) else frozenset()
    remedies = {
        NamespaceState.GONE: "The others are served. Create it, or take it out of the Shard.",
        NamespaceState.TERMINATING: "The others are served. Take it out of the Shard once it has gone, and not before.",
    }
    for name, namespace_state in sorted(state.missing_namespaces.items()):
        if name in listed and namespace in (None, name):
            message = f"{THE_NAMESPACE} {name} of shard {shard.name} {namespace_state}."
            yield Problem(Cause.MISSING_NAMESPACE, (shard.name,), message, remedies[namespace_state])


def _unexpected_refusals(state: OperatorState, shard: Shard, lease: Lease, namespace: str | None) -> list[str]:
    """A namespace that is deleted or leaves the shard loses its RoleBindings, so a 403 there is expected."""
    watched = lease.watch_scope.namespaces if lease.problems and lease.watch_scope else None
    names = watched.names if isinstance(watched, SomeNamespaces) else frozenset()
    leaving = {name for name in names if name not in shard.namespaces}
    # A user who asks about a terminating namespace is shown its 403s, because they may be why the deletion hangs.
    deleted = {
        name
        for name, namespace_state in state.missing_namespaces.items()
        if namespace_state is NamespaceState.GONE or name != namespace
    }
    expected = leaving | deleted
    return [line for line in lease.problems if not (_FORBIDDEN in line and namespace_in(line) in expected)]


def _grouped(
    cause: Cause, shard: Shard, summary: str, errors: Iterable[str], namespace: str | None
) -> Iterator[Problem]:
    """One problem for each error, however many namespaces have that error."""
    groups: dict[str, list[str]] = {}
    for error in dict.fromkeys(errors):
        if namespace is None or namespace_in(error) in (None, namespace):
            groups.setdefault(_IN_NAMESPACE.split(error)[0], []).append(error)
    for first, *others in groups.values():
        elsewhere = sorted({namespace_in(error) or "" for error in others} - {"", namespace_in(first)})
        more = f"{OTHER_NAMESPACES}{some(elsewhere)}." if elsewhere else ""
        message = f"An instance of shard {shard.name} {summary}. {first}{more}"
        yield Problem(cause, (shard.name,), message, _REMEDIES[cause])


def _backlog(state: OperatorState, shard: Shard, partitions: list[Partition]) -> Iterator[Problem]:
    if backlogs := [backlog for partition in partitions if (backlog := state.health_reports[partition].backlog)]:
        worst, waiting = max(backlogs, key=lambda each: each.seconds), sum(each.objects for each in backlogs)
        message = (
            f"Shard {shard.name} is not keeping up. Objects that wait to be reconciled: {waiting:,}. "
            f"The longest wait is {worst.seconds:,} s."
        )
        remedy = f"Raise {worst.limit}, give the shard more partitions and replicas, or make its hooks quicker."
        yield Problem(Cause.BACKLOG, (shard.name,), message, remedy, count=waiting)


def _blocked_event_loops(shard: Shard, leases: list[Lease]) -> Iterator[Problem]:
    for lease in {lease.holder: lease for lease in leases if lease.blocked_since}.values():
        message = (
            f"An instance of shard {shard.name} has done nothing since {lease.blocked_since}, "
            "as a hook blocks its event loop."
        )
        remedy = (
            f"Move the blocking call into `ctx.in_thread`. If the instance stays blocked, restart it. {read_log(lease)}"
        )
        yield Problem(Cause.HOOK_STUCK, (shard.name,), message, remedy)
