"""A problem: what is wrong with a shard or an object, and what to do about it."""

from collections.abc import Iterable
from enum import StrEnum

import msgspec

from shardctl.model.decoding import MAX_NESTING
from shardctl.model.lease import Lease
from shardctl.model.objects import StoredObject

START_COORDINATOR = (
    "If none is running, start `shardctl coordinator` or its Deployment. If one is, its log says why it holds no Lease."
)


class Cause(StrEnum):
    """Each value is also the type of a Shard condition, the reason of an Event and a label of a metric."""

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
    STALLED = "Stalled"
    REVIEW_DENIED = "ReviewDenied"
    CLUSTER_DUTIES = "ClusterDuties"
    WRITE_CONFLICT = "WriteConflict"
    HOT_LOOP = "HotLoop"


class CommandCause(StrEnum):
    """Only the commands find these, so they have no condition, Event or alert."""

    SPLIT_REFERENCE = "SplitReference"  # it takes whole objects, which the coordinator does not read
    # `shardctl explain` alone reports the rest, which say why one object is waiting.
    HANDOVER = "Handover"  # like HandoverStuck, however recently the handover began
    PAUSED = "Paused"
    HOOK_RUNNING = "HookRunning"
    CLAIM_FAILING = "ClaimFailing"
    NO_COORDINATOR = "NoCoordinator"


class ObjectName(msgspec.Struct, frozen=True, order=True):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: StoredObject) -> "ObjectName":
        return cls(obj.kind.name, *obj.key)

    @classmethod
    def parse(cls, text: str) -> "ObjectName":
        kind, _, path = text.partition(" ")
        return cls(kind, *path.rpartition("/")[::2])

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Problem(msgspec.Struct, frozen=True):
    cause: Cause | CommandCause
    shards: tuple[str, ...]  # usually one. An overlap has several, and an unowned object has none
    message: str
    remedy: str
    objects: tuple[ObjectName, ...] = ()  # those known to have the problem. The message describes the first
    count: int = 1  # how many objects have the problem, where a Lease gives only their number

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


def read_log(lease: Lease) -> str:
    """A remedy that points to the log of the Lease's holder."""
    return f"Read its instance's log: {lease.pod.logs}" if lease.pod else f"Read the log of {lease.holder}."


def read_operators_log(lease: Lease) -> str:
    """The same, for the operator behind a gateway."""
    return f"Read the operator's log: {lease.pod.logs} -c operator" if lease.pod else read_log(lease)


def too_deep(obj: StoredObject) -> tuple[str, str]:
    message = f"{obj} nests maps or lists more than {MAX_NESTING} levels deep, so no hook reconciles it."
    return message, "Flatten it."


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit} more" if len(listed) > limit else "")
