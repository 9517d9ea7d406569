"""How a reconcile, a claim or a release ended, as a log line and a metric."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from shardctl.instance.trigger import ObjectKey, Trigger
from shardctl.model.errors import ShardctlError
from shardctl.model.labels import format_labels
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.telemetry import metrics
from shardctl.telemetry.logs import Logger


class Result(StrEnum):
    SUCCESS = "success"
    REQUEUE_AFTER = "requeue_after"
    INVALID = "invalid"
    FINALIZED = "finalized"
    PAUSED = "paused"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Outcome:
    result: Result
    details: dict[str, str] = field(default_factory=dict)
    again_in: float | None = None  # seconds
    trace: str = ""  # the traceback of an unexpected error

    @classmethod
    def skipped(cls, obj: StoredObject, assigned: Partition | None, **details: str) -> "Outcome":
        labels = format_labels(obj.meta.labels)
        return cls(Result.SKIPPED, {"labels": labels, "due": assigned.shard if assigned else "<none>", **details})

    @classmethod
    def failed(cls, error: BaseException, delay: float, redact: Callable[[str], str] = str) -> "Outcome":
        details = {"error": redact(error_text(error)), "retry": f"{delay:g}s"}
        return cls(Result.ERROR, details, trace=redact(trace_of(error)))


def trace_of(error: BaseException) -> str:
    """The formatted traceback. It is empty for shardctl's own errors, whose messages give the cause."""
    return "" if isinstance(error, ShardctlError) else "".join(traceback.format_exception(error)).rstrip()


def error_text(error: BaseException) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:  # an operator's exception class may have a `__str__` that raises
        return type(error).__name__


def log_outcome(log: Logger, key: ObjectKey, trigger: Trigger, started: float, outcome: Outcome) -> None:
    seconds = time.monotonic() - started
    metrics.reconciled(key.kind.name.lower(), outcome.result.value, seconds)
    (log.error if outcome.result is Result.ERROR else log.info)(
        "reconcile",
        object=str(key),
        outcome=outcome.result.value,
        trigger=str(trigger),
        **outcome.details,
        seconds=round(seconds, 3),
        **({"exception": outcome.trace} if outcome.trace else {}),
    )
