"""Read a Lease and its annotations, and decide when it can be taken or asked for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from shardctl.model.conditions import read_timestamp
from shardctl.model.gateway import GatewayProblems, Record, Reservation, parse_annotation
from shardctl.model.health_report import HealthReport
from shardctl.model.names import is_name
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.stripped_claims import write_times
from shardctl.model.watch_scope import WatchScope

LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
COORDINATOR_LEASE = "coordinator"

ASKED_BY = "shardctl.io/asked-by"
PROBLEMS = "shardctl.io/problems"  # the requests that the API server refuses, one on each line
# The next two annotations keep what is needed to find and drain a Shard's objects after the Shard is deleted.
KINDS = "shardctl.io/kinds"
DRAIN_SECONDS = "shardctl.io/drain-seconds"
# The next annotations describe one holder. They are valid only while the Lease's `leaseTransitions` equals the value of
# ANNOTATED_IN_TERM, because 0.1.0 did not clear them when it took a Lease.
WATCH_SCOPE = "shardctl.io/reach"
VERSION = "shardctl.io/version"
TOO_DEEP = "shardctl.io/too-deep"  # the objects that nest too deep to be reconciled, one on each line
HEALTH_REPORT = "shardctl.io/bulletin"
BLOCKED = "shardctl.io/blocked-since"  # when the holder's event loop last ran
POD = "shardctl.io/pod"
ANNOTATED_IN_TERM = "shardctl.io/noted-in"
OPERATOR_VERSION = "shardctl.io/operator-version"  # the holder and, after a space, the version in its `Operator`
# Gateways write these. model/gateway.py has their formats.
GATEWAY = "shardctl.io/gateway"
GATEWAY_PROBLEMS = "shardctl.io/gateway-problems"
RESERVED = "shardctl.io/reserved"

# The placeholder holder of a Lease that was deleted and created again while its last holder may still be working.
# Nobody renews such a Lease.
UNKNOWN_HOLDER = "shardctl/unknown"
# The prefix of the identity of a holder that serves no objects: the coordinator, or a command.
NON_INSTANCE_PREFIX = "shardctl/"


@dataclass(frozen=True, slots=True)
class Timing:
    """A holder renews every `retry` seconds, and stops work after `deadline` seconds without a renewal.

    Others wait for the whole `duration` before they take the Lease, which leaves a third of it as a margin.
    """

    duration: float = 15.0

    @property
    def deadline(self) -> float:
        return self.duration * 2 / 3

    @property
    def retry(self) -> float:
        return self.duration * 2 / 15


def lease_name(operator: str, partition: Partition) -> str:
    return f"{operator}.{partition}"


def parse_lease_name(name: str) -> tuple[str, Partition] | None:
    operator, _, claim = name.partition(".")
    partition = Partition.parse(claim)
    return (operator, partition) if partition else None


def is_coordinator_or_command(holder: str) -> bool:
    return holder.startswith(NON_INSTANCE_PREFIX)


def holder_pod(holder: str) -> str | None:
    """The name of a holder's pod, or of its host if it is in no pod. None if the identity is not in our format."""
    found = re.fullmatch(r"(.+)_\d+_[0-9a-f]{4}", holder.removeprefix(NON_INSTANCE_PREFIX))
    return found[1] if found else None


class Pod(NamedTuple):
    """Where the holder of a Lease runs."""

    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Pod | None":
        """Parse `namespace/name`. Both must be valid names, because they appear in a command for the user to run."""
        parts = text.split("/")
        named = all(is_name(word) for part in parts for word in part.split("."))
        return cls(*parts) if named and len(parts) == 2 else None

    @property
    def annotation(self) -> str:
        return "/".join(self)

    @property
    def logs(self) -> str:
        return f"kubectl logs {self.name} -n {self.namespace}"


class _Spec(msgspec.Struct, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    lease_transitions: int | None = None
    renew_time: str | None = None


class _Document(msgspec.Struct):
    spec: _Spec = msgspec.field(default_factory=_Spec)


@dataclass(frozen=True, slots=True)
class Lease:
    name: str
    uid: str
    version: str  # the resourceVersion
    holder: str  # "" when it is free
    duration: float
    term: int  # `leaseTransitions`
    renewed: datetime | None
    annotations: Mapping[str, str]
    written: datetime | None = None  # when it last changed, by the API server's clock

    @classmethod
    def of(cls, obj: StoredObject) -> "Lease":
        spec, meta = msgspec.json.decode(obj.raw, type=_Document).spec, obj.meta
        return cls(
            meta.name,
            meta.uid,
            meta.resource_version,
            spec.holder_identity or "",
            spec.lease_duration_seconds or Timing().duration,
            spec.lease_transitions or 0,
            read_timestamp(spec.renew_time),
            meta.annotations,
            max(write_times(obj), default=None),
        )

    @property
    def heartbeat(self) -> object:
        """A value that changes when the Lease is renewed or taken, and not when it is only annotated."""
        return self.uid, self.holder, self.term, self.renewed

    @property
    def asked_by(self) -> str:
        return self.annotations.get(ASKED_BY, "")

    @property
    def problems(self) -> list[str]:
        return self.annotations.get(PROBLEMS, "").splitlines()

    @property
    def kinds(self) -> list[GroupKind]:
        names = (name.partition(".") for name in self.annotations.get(KINDS, "").split())
        return [GroupKind(group, kind) for kind, _, group in names]

    @property
    def drain_seconds(self) -> int | None:
        text = self.annotations.get(DRAIN_SECONDS, "")
        return int(text) if text.isdecimal() and len(text) < 6 else None

    @property
    def shardctl_version(self) -> str | None:
        """The version of shardctl that last took the Lease. None for 0.1.0, which did not record it."""
        return self._holder_annotation(VERSION)

    @property
    def operator_version(self) -> str | None:
        """The annotation names its holder, because an earlier shardctl that takes the Lease leaves it in place."""
        holder, _, version = self.annotations.get(OPERATOR_VERSION, "").rpartition(" ")
        return version if holder and holder == self.holder else None

    @property
    def watch_scope(self) -> WatchScope | None:
        """The kinds and namespaces in which the last holder may be working. None means all.

        The coordinator, a command and the placeholder holder record no scope, and neither did 0.1.0.
        """
        text = self._holder_annotation(WATCH_SCOPE)
        return WatchScope.parse(text) if text else None

    @property
    def too_deep(self) -> list[str]:
        """The holder's objects that nest too deep to be reconciled, each as its kind and path."""
        return (self._holder_annotation(TOO_DEEP) or "").splitlines()

    @property
    def health_report(self) -> HealthReport:
        return HealthReport.parse(self._holder_annotation(HEALTH_REPORT))

    @property
    def gateway_record(self) -> Record | None:
        """None if no gateway has held the Lease."""
        return parse_annotation(self.annotations.get(GATEWAY), Record)

    @property
    def gateway_problems(self) -> GatewayProblems:
        return parse_annotation(self._holder_annotation(GATEWAY_PROBLEMS), GatewayProblems) or GatewayProblems()

    @property
    def blocked_since(self) -> str | None:
        return self._holder_annotation(BLOCKED)

    @property
    def stays_blocked(self) -> bool:
        """Whether the holder's event loop has been blocked for two durations. Both times are by the holder's clock."""
        since = read_timestamp(self.blocked_since)
        return bool(since and self.renewed and self.renewed.timestamp() - since.timestamp() >= 2 * self.duration)

    @property
    def pod(self) -> Pod | None:
        """The holder's pod. None just after a Lease was passed on, while the annotation names the previous holder's."""
        pod = Pod.parse(self._holder_annotation(POD) or "")
        return pod if pod and pod.name == holder_pod(self.holder) else None

    def _holder_annotation(self, key: str) -> str | None:
        return self.annotations.get(key) if self.annotations.get(ANNOTATED_IN_TERM) == str(self.term) else None

    def looks_held(self, now: datetime) -> bool:
        """An estimate that compares two machines' clocks. Use it for reports, and never to decide to take the Lease."""
        return bool(self.holder and self.renewed and abs(now - self.renewed).total_seconds() < self.duration)


@dataclass(frozen=True, slots=True)
class ObservedLease:
    """A Lease, and when the observer last saw it renewed or taken, on the observer's monotonic clock."""

    lease: Lease
    since: float

    @classmethod
    def after(cls, earlier: "ObservedLease | None", lease: Lease, now: float) -> "ObservedLease":
        return cls(lease, earlier.since if earlier and earlier.lease.heartbeat == lease.heartbeat else now)

    @property
    def expires(self) -> float:
        return self.since + self.lease.duration

    def held(self, now: float) -> bool:
        return bool(self.lease.holder) and now < self.expires

    def reservation(self, now: float) -> Reservation | None:
        """The gateway's reservation on a free Lease, unless it has expired."""
        found = None if self.lease.holder else parse_annotation(self.lease.annotations.get(RESERVED), Reservation)
        return found if found and now < self.since + found.seconds else None

    def open_to(self, me: str, now: float) -> bool:
        """Whether `me` may take it: it is free, has expired, or was passed to `me`."""
        return not self.held(now) or self.lease.holder == me


def lease_to_ask_for(me: str, leases: list[Lease]) -> Lease | None:
    """Choose which of a shard's held Leases `me` should ask for, if any.

    Prefer one whose holder's event loop stays blocked. Otherwise choose one whose holder has at least two Leases more
    than `me`. A Lease that has been asked for counts as the asker's, and `me` asks for one at a time.
    """
    if any(lease.asked_by == me for lease in leases):
        return None
    counts = Counter(lease.asked_by or lease.holder for lease in leases)
    available = [lease for lease in leases if not lease.asked_by and not is_coordinator_or_command(lease.holder)]
    if blocked := next((lease for lease in available if lease.stays_blocked and lease.holder != me), None):
        return blocked
    busiest = max(available, key=lambda lease: (counts[lease.holder], lease.name), default=None)
    return busiest if busiest and counts[busiest.holder] >= counts[me] + 2 else None


def primary_kinds(shards: Iterable[Shard], leases: Iterable[Lease]) -> set[GroupKind]:
    """An operator's primary kinds, including those that only the Lease of a deleted Shard still lists."""
    return {kind for shard in shards for kind in shard.kinds}.union(*(lease.kinds for lease in leases))
