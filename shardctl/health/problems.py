"""What is wrong with an operator's shards and objects, with cause and remedy. The coordinator and the CLI share it."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from shardctl.model.assign import Verdict, judge
from shardctl.model.decoding import MAX_NESTING
from shardctl.model.health_report import HealthReport
from shardctl.model.labels import Selector, format_labels
from shardctl.model.lease import UNKNOWN_HOLDER, Lease, is_caretaker
from shardctl.model.names import DRAINING, SYSTEM_NAMESPACE, marks
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import label_command
from shardctl.model.shard import Partition, Shard

THE_NAMESPACE = "The namespace"  # starts the message about a listed namespace that is missing
START_COORDINATOR = (
    "If none is running, start `shardctl coordinator` or its Deployment. If one is, its log says why it holds no Lease."
)


class Absence(StrEnum):
    """What is the matter with a namespace, as the end of a sentence."""

    TERMINATING = "is being deleted"
    GONE = "does not exist"

    @classmethod
    def of(cls, namespace: StoredObject | None) -> "Absence | None":
        if namespace is None:
            return cls.GONE
        return cls.TERMINATING if namespace.meta.deletion_timestamp else None


class Cause(StrEnum):
    UNOWNED = "Unowned"
    OVERLAP = "Overlap"
    NO_LIVE_INSTANCE = "NoLiveInstance"
    HANDOVER_STUCK = "HandoverStuck"
    DELETION_BLOCKED = "DeletionBlocked"
    FORBIDDEN = "Forbidden"
    MISSING_NAMESPACE = "MissingNamespace"
    INVALID_SHARD = "InvalidShard"
    UNKNOWN_FIELD = "UnknownField"
    TOO_DEEP = "TooDeep"
    HOOK_FAILING = "HookFailing"
    HOOK_STUCK = "HookStuck"
    NOT_ACCEPTED = "NotAccepted"
    BACKLOG = "Backlog"
    WATCH_FAILING = "WatchFailing"
    OPERATOR_DOWN = "OperatorDown"
    DELETE_WITHHELD = "DeleteWithheld"


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem with one object. It is cheap to make: `Survey.describe` finds the words."""

    cause: Cause
    shard: str  # "" if it is no one shard's
    obj: StoredObject
    verdict: Verdict
    # It is also how every healthy handover or deletion looks for a moment, so it is a problem only if it lasts.
    passing: bool = False


@dataclass(frozen=True, slots=True)
class Problem:
    cause: Cause
    shard: str
    message: str
    remedy: str
    count: int = 1  # of the objects that it stands for

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


@dataclass(frozen=True)
class Survey:
    """One operator at one moment. `leases` holds only the Leases whose holder is alive."""

    operator: str
    shards: Mapping[str, Shard]
    leases: Mapping[Partition, Lease]
    lapsed: Mapping[Partition, Lease] = field(default_factory=dict)  # those that are free or have expired
    missing: Mapping[str, Absence] = field(default_factory=dict)  # namespaces, as far as they were looked for

    @cached_property
    def too_deep(self) -> frozenset[str]:
        """The objects that their holders have found too deep. A list of metadata alone does not show it."""
        return frozenset(name for lease in self.leases.values() for name in lease.too_deep)

    @cached_property
    def bulletins(self) -> dict[Partition, HealthReport]:
        return {partition: lease.bulletin for partition, lease in self.leases.items()}

    def serving(self, partition: Partition) -> bool:
        """Whether an instance holds it, or the coordinator does for an external shard."""
        lease, shard = self.leases.get(partition), self.shards.get(partition.shard)
        if lease is None or lease.holder == UNKNOWN_HOLDER:
            return False
        return not is_caretaker(lease.holder) or (shard is not None and shard.drain_seconds is not None)

    def at_work_on(self, partition: Partition, obj: StoredObject) -> bool:
        """Whether the holder still watches where the object is. Elsewhere only the coordinator removes its claims."""
        if not self.serving(partition):
            return False
        reach = self.leases[partition].reach
        return reach is None or reach.covers(obj.kind.group_kind, obj.meta.namespace)

    def instances(self, shard: str) -> list[str]:
        holders = {lease.holder for partition, lease in self.leases.items() if partition.shard == shard}
        return sorted(holder for holder in holders if not is_caretaker(holder))

    def shard_problems(self, shard: Shard) -> list[Problem]:
        problems = []
        if idle := [str(partition) for partition in shard.all_partitions if not self.serving(partition)]:
            which = f" for {some(idle)}" if shard.partitions > 1 else ""
            remedy = self.how_to_serve(shard)
            message = f"Shard {shard.name} has no live instance{which}, so its objects wait."
            problems.append(Problem(Cause.NO_LIVE_INSTANCE, shard.name, message, remedy))
        if isinstance(shard.scope.namespaces, Selector) and not shard.resolved.names:
            message = f"Shard {shard.name} has no namespace: none is known to match {shard.scope.namespaces}."
            remedy = "Label a namespace to match, and check that the coordinator is running."
            problems.append(Problem(Cause.MISSING_NAMESPACE, shard.name, message, remedy))
        if shard.unknown:
            message = (
                f"Shard {shard.name} has fields that this release does not know, and passes over: "
                f"{some(path[:200] for path in shard.unknown)}. A later release may assign objects by them."
            )
            remedy = "Upgrade the coordinator, every instance and this command, or take the fields out."
            problems.append(Problem(Cause.UNKNOWN_FIELD, shard.name, message, remedy))
        return problems

    def how_to_serve(self, shard: Shard) -> str:
        """The remedy for a shard with no live instance. Its instances may be running, and unable to write a Lease."""
        if absence := self.missing.get(SYSTEM_NAMESPACE):
            return (
                f"No process can hold a Lease, as the namespace {SYSTEM_NAMESPACE} {absence}. Create it again with "
                "`shardctl install` or the platform chart, and upgrade the teams' releases to restore their Roles "
                "there. Instances that are running then carry on."
            )
        if shard.drain_seconds is not None:
            return f"It is external, so the coordinator claims for it. {START_COORDINATOR}"
        leases = [self.lapsed[partition] for partition in shard.all_partitions if partition in self.lapsed]
        if last := next((lease for lease in leases if lease.holder and not is_caretaker(lease.holder)), None):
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
        gateway = any(lease.gateway_record is not None for lease in leases)
        commands = "`shardctl gateway`" if gateway else "`shardctl run` or `shardctl gateway`"
        return (
            f"If none is running, scale up its Deployment, or start {commands} with --shard {shard.name}. "
            "If one is, its log says why it cannot take the Lease."
        )

    def missing_namespaces(self, shard: Shard, namespace: str | None) -> list[Problem]:
        """Those that the Shard lists. With a `namespace`, the others are left out."""
        listed = shard.scope.namespaces.names if isinstance(shard.scope.namespaces, SomeNamespaces) else frozenset()
        remedies = {
            Absence.GONE: "The others are served. Create it, or take it out of the Shard.",
            Absence.TERMINATING: "The others are served. Take it out of the Shard once it has gone, and not before.",
        }
        return [
            Problem(
                Cause.MISSING_NAMESPACE,
                shard.name,
                f"{THE_NAMESPACE} {name} of shard {shard.name} {why}.",
                remedies[why],
            )
            for name, why in sorted(self.missing.items())
            if name in listed and namespace in (None, name)
        ]

    def findings(self, obj: StoredObject, verdict: Verdict | None = None) -> list[Finding]:
        verdict = verdict or judge(obj, self.shards.values())
        due, claim = verdict.due, self._claim(obj)
        found = []
        if verdict.overlap and verdict.winner:
            found += [Finding(Cause.OVERLAP, shard, obj, verdict) for shard in (verdict.winner, *verdict.overlap)]
        if due and self.shards[due.shard].drain_seconds is None and self._nests_too_deep(obj):
            found.append(Finding(Cause.TOO_DEEP, due.shard, obj, verdict))
        if obj.meta.deletion_timestamp and marks(self.operator).finalizer in obj.meta.finalizers:
            passing = due is not None and self.serving(due)
            found.append(Finding(Cause.DELETION_BLOCKED, due.shard if due else "", obj, verdict, passing))
        elif claim is None and due is None:
            if not obj.meta.deletion_timestamp and not verdict.unmanaged:
                found.append(Finding(Cause.UNOWNED, "", obj, verdict))
        elif claim is None:
            if due and self.serving(due):  # otherwise it is the shard's problem, and reported there
                found.append(Finding(Cause.HANDOVER_STUCK, due.shard, obj, verdict, passing=True))
        elif claim != str(due):
            holder = Partition.parse(claim)
            shard = holder.shard if holder and holder.shard in self.shards else due.shard if due else ""
            found.append(Finding(Cause.HANDOVER_STUCK, shard, obj, verdict, passing=True))
        return found

    def describe(self, finding: Finding) -> Problem:
        obj, verdict = finding.obj, finding.verdict
        match finding.cause:
            case Cause.OVERLAP:
                assert verdict.winner
                message = (
                    f"{obj}, with labels {format_labels(obj.meta.labels)}, matches the shards "
                    f"{some([verdict.winner, *verdict.overlap])}, which have the same priority. "
                    f"It goes to {verdict.winner}, which came first."
                )
                remedy = "Narrow one of their scopes, or give one a higher priority."
            case Cause.DELETION_BLOCKED:
                message, remedy = self._blocked(obj, verdict.due)
            case Cause.HANDOVER_STUCK:
                message, remedy = self._stuck(obj, verdict.due)
            case Cause.TOO_DEEP:
                message, remedy = too_deep(obj)
            case _:
                message, remedy = f"{obj} has no owner: {self._unselected(obj)}", self._adoption(obj)
        return Problem(finding.cause, finding.shard, message, remedy)

    def _nests_too_deep(self, obj: StoredObject) -> bool:
        return not obj.meta.deletion_timestamp and (obj.too_deep or (bool(self.too_deep) and str(obj) in self.too_deep))

    def _claim(self, obj: StoredObject) -> str | None:
        return obj.meta.labels.get(marks(self.operator).claim)

    def _notes(self, partition: Partition) -> list[str]:
        return self.leases[partition].problems if partition in self.leases else []

    def _refusal(self, obj: StoredObject, partition: Partition) -> str | None:
        """What the partition's instance has noted about the object's namespace."""
        where = f" in namespace {obj.meta.namespace}:" if obj.meta.namespace else f" {obj.kind.resource}:"
        return next((note for note in self._notes(partition) if where in note), None)

    def _unselected(self, obj: StoredObject) -> str:
        if unmanaged := judge(obj, self.shards.values()).unmanaged:
            return f"it has gone to {unmanaged}, which is unmanaged, so no instance finalizes it."
        return f'its labels are {format_labels(obj.meta.labels)}, and no shard of "{self.operator}" selects it.'

    def _adoption(self, obj: StoredObject) -> str:
        """How to give an object to the shard that it most nearly asks for."""
        labels = format_labels(obj.meta.labels)

        def likeness(shard: Shard) -> float:
            return difflib.SequenceMatcher(None, labels, str(shard.selectors.get(obj.kind.group_kind, ""))).ratio()

        for shard in sorted(self.shards.values(), key=lambda shard: (-likeness(shard), shard.name)):
            if not shard.unmanaged and (command := label_command(obj, shard, list(self.shards.values()))):
                return f"To give it to {shard.name}: {command}"
        return "No change of labels would help. Widen a Shard's scope, or add a Shard that covers it."

    def _blocked(self, obj: StoredObject, due: Partition | None) -> tuple[str, str]:
        lead = f"The deletion of {obj} waits on the finalizer of {self.operator}:"
        if due is None:
            return f"{lead} {self._unselected(obj)}", self._adoption(obj)
        if not self.serving(due):
            return f"{lead} shard {due.shard} has no live instance.", self.how_to_serve(self.shards[due.shard])
        if self.shards[due.shard].drain_seconds is not None:
            return f"{lead} shard {due.shard} is external, and knows nothing of it.", (
                "Give the object to a shard that runs on shardctl, which will finalize it."
            )
        if refusal := self._refusal(obj, due):
            return f"{lead} the instance of {due.shard} is refused. {refusal}", (
                "A namespace that is being deleted takes no new RoleBinding, so grant that with a ClusterRoleBinding "
                "until the deletion has ended."
            )
        return f"{lead} shard {due.shard} has not finished with it.", read_log(self.leases[due])

    def _stuck(self, obj: StoredObject, due: Partition | None) -> tuple[str, str]:
        claim = self._claim(obj)
        holder = due if claim is None else Partition.parse(claim)
        if claim is None:
            message = f"{obj} is due to {due}, which has not claimed it."
        elif claim == DRAINING:
            message = f"{obj} is draining from an external shard, on its way to {due or 'no shard'}."
        else:
            message = f"{obj} is due to {due or 'no shard'}, but {claim} has not let go of it."
        if holder is None or not (self.serving(holder) if claim is None else self.at_work_on(holder, obj)):
            return message, "The coordinator frees such objects: check that it is running, and may patch this kind."
        if refusal := self._refusal(obj, holder):
            return message, refusal
        if stuck := self.leases[holder].gateway_problems.stuck:
            return message, stuck[0]
        return message, f"A hook may still be running, or every worker busy. {read_log(self.leases[holder])}"


def read_log(lease: Lease) -> str:
    return f"Read its instance's log: {lease.pod.logs}" if lease.pod else f"Read the log of {lease.holder}."


def invalid_shard(name: str, error: str) -> Problem:
    return Problem(Cause.INVALID_SHARD, name, f"Shard {name} is not valid, and matches nothing.", error)


def too_deep(obj: StoredObject) -> tuple[str, str]:
    message = f"{obj} nests maps or lists more than {MAX_NESTING} levels deep, so no hook reconciles it."
    return message, "Flatten it."


def some(names: Iterable[str], limit: int = 5) -> str:
    listed = list(names)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")
