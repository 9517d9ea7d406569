"""The problems that a shard's holders report on their Leases."""

import re
from collections.abc import Iterable, Iterator

from shardctl.health.problems import Absence, Cause, Problem, Survey, read_log, some
from shardctl.model.health_report import ObjectSet
from shardctl.model.lease import Lease
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.shard import Partition, Shard

_WHERE = re.compile(r" in namespace (\S+):")
_DENIED = "forbid"  # in the note of any 403, and not in that of a shortage of open files
_REMEDIES = {
    Cause.FORBIDDEN: "It keeps trying, and serves the rest of its scope meanwhile.",
    Cause.WATCH_FAILING: (
        "Objects there wait, or their changes go unseen. Check the API server, its priority and fairness settings, "
        "and the kind's conversion webhook."
    ),
}


def namespace_in(note: str) -> str | None:
    """The namespace that a holder's note is about."""
    found = _WHERE.search(note)
    return found[1] if found else None


def holders_problems(
    survey: Survey, shard: Shard, partitions: Iterable[Partition], namespace: str | None
) -> list[Problem]:
    """The problems that concern no single object. With a `namespace`, those of other namespaces are left out."""
    held = [partition for partition in partitions if partition in survey.leases]
    refusals = (note for partition in held for note in _refusals(survey, shard, survey.leases[partition], namespace))
    outages = (note for partition in held for note in survey.bulletins[partition].blind)
    return [
        *_folded(Cause.FORBIDDEN, shard, "is refused", refusals, namespace),
        *_folded(Cause.WATCH_FAILING, shard, "cannot see its objects", outages, namespace),
        *_backlog(survey, shard, held),
        *_blocked(survey, shard, held),
        *_behind_gateways(survey, shard, held, namespace),
    ]


def tallies(survey: Survey, shard: Shard) -> Iterator[Problem]:
    """How many objects have each problem, for whoever does not have the objects. It names only the first."""
    bulletins = [survey.bulletins[partition] for partition in shard.all_partitions if partition in survey.leases]
    stuck = [ObjectSet(1, run.object) for bulletin in bulletins for run in bulletin.running if run.stuck]
    for cause, rolls, words in (
        (Cause.HOOK_FAILING, [bulletin.failing for bulletin in bulletins], "Work keeps failing on"),
        (Cause.NOT_ACCEPTED, [bulletin.refused for bulletin in bulletins], "The operator does not accept"),
        (Cause.HOOK_STUCK, stuck, "A hook is not coming to an end on"),
    ):
        if count := sum(roll.count for roll in rolls):
            first = next(roll.first for roll in rolls if roll.count)
            which = first if count == 1 else f"{count:,} objects of shard {shard.name}, such as {first}"
            remedy = "`shardctl status` lists them, and `shardctl explain` says what is wrong with one."
            yield Problem(cause, shard.name, f"{words} {which}.", remedy, count)


def _refusals(survey: Survey, shard: Shard, lease: Lease, namespace: str | None) -> list[str]:
    """Leave out those in a namespace that has been deleted or has left the shard. Its RoleBindings are meant to go."""
    reached = lease.reach.namespaces if lease.problems and lease.reach else None
    leaving = (
        {name for name in reached.names if name not in shard.namespaces}
        if isinstance(reached, SomeNamespaces)
        else set()
    )
    # To whoever asks about that very namespace, a refusal may show why its deletion hangs.
    deleted = {name for name, absence in survey.missing.items() if absence is Absence.GONE or name != namespace}
    expected = leaving | deleted
    return [note for note in lease.problems if not (_DENIED in note and namespace_in(note) in expected)]


def _folded(cause: Cause, shard: Shard, plight: str, notes: Iterable[str], namespace: str | None) -> Iterator[Problem]:
    """One problem for all the namespaces in which the same is wrong."""
    alike: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        if namespace is None or namespace_in(note) in (None, namespace):
            alike.setdefault(_WHERE.split(note)[0], []).append(note)
    for first, *others in alike.values():
        elsewhere = sorted({namespace_in(note) or "" for note in others} - {"", namespace_in(first)})
        more = f" The same goes for {some(elsewhere)}." if elsewhere else ""
        yield Problem(cause, shard.name, f"An instance of shard {shard.name} {plight}. {first}{more}", _REMEDIES[cause])


def _backlog(survey: Survey, shard: Shard, partitions: list[Partition]) -> Iterator[Problem]:
    if backlogs := [backlog for partition in partitions if (backlog := survey.bulletins[partition].backlog)]:
        worst, waiting = max(backlogs, key=lambda each: each.seconds), sum(each.objects for each in backlogs)
        message = (
            f"Shard {shard.name} is not keeping up. Objects that wait for their turn: {waiting:,}. "
            f"The longest wait is {worst.seconds:,} s."
        )
        remedy = f"Raise {worst.limit}, give the shard more partitions and replicas, or make its hooks quicker."
        yield Problem(Cause.BACKLOG, shard.name, message, remedy, waiting)


def _blocked(survey: Survey, shard: Shard, partitions: list[Partition]) -> Iterator[Problem]:
    leases = (survey.leases[partition] for partition in partitions)
    for lease in {lease.holder: lease for lease in leases if lease.blocked_since}.values():
        message = (
            f"An instance of shard {shard.name} has done nothing since {lease.blocked_since}, "
            "as a hook blocks its event loop."
        )
        remedy = (
            f"Move the blocking call into `ctx.in_thread`. If the instance stays blocked, restart it. {read_log(lease)}"
        )
        yield Problem(Cause.HOOK_STUCK, shard.name, message, remedy)


def _behind_gateways(survey: Survey, shard: Shard, partitions: list[Partition], namespace: str | None) -> list[Problem]:
    found = []
    for lease in {survey.leases[each].holder: survey.leases[each] for each in partitions}.values():
        problems = lease.gateway_problems
        if problems.down:
            message = f"The operator behind a gateway of shard {shard.name} {problems.down}, so its objects wait."
            remedy = f"Read the operator's log: {lease.pod.logs} -c operator" if lease.pod else read_log(lease)
            found.append(Problem(Cause.OPERATOR_DOWN, shard.name, message, remedy))
        for text in problems.stuck:
            found.append(Problem(Cause.HANDOVER_STUCK, shard.name, f"A move of shard {shard.name} waits.", text))
        for text in problems.withheld:
            if namespace is None or f" {namespace}/" in text:
                message = f"Shard {shard.name} may have left an object behind."
                found.append(Problem(Cause.DELETE_WITHHELD, shard.name, message, text))
    return list(dict.fromkeys(found))
