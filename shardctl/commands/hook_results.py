"""Whether the hooks on one object fail or hang, according to its instance's health report and the object's Event."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, Problem, read_log, read_operators_log
from shardctl.model.conditions import timestamp
from shardctl.model.failure_event import HOOK_FAILING, FailureEvent, event_namespace
from shardctl.model.health_report import LongRun, token_of
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition


@dataclass
class FailureEvents:
    by_uid: dict[str, FailureEvent] = field(default_factory=dict)  # of the involved object
    forbidden_in: set[str] = field(default_factory=set)  # the namespaces in which the user may not list Events


class HookResults:
    def __init__(self, state: OperatorState, events: FailureEvents) -> None:
        self._state = state
        self._events = events

    def causes(self, obj: StoredObject) -> Iterator[Cause]:
        partition = self._state.claimed_by(obj)
        if partition is None:
            return
        reported = self._reported_tokens.get(partition, {})
        causes = [cause for cause, tokens in reported.items() if token_of(obj.meta.uid) in tokens]
        yield from causes
        if Cause.HOOK_FAILING not in causes and self.needs_events(partition) and self.event(obj, HOOK_FAILING):
            yield Cause.HOOK_FAILING
        if (run := self.long_run(obj)) and run.stuck:
            yield Cause.HOOK_STUCK

    def needs_events(self, partition: Partition) -> bool:
        """Whether the partition may have failing objects that only Events show, and its Lease does not."""
        if partition in self._state.unreadable:
            # An Event outlives the instance that wrote it, so it is ignored if the coordinator reports no failure.
            conditions = self._state.conditions.get(partition.shard)
            return not conditions or Cause.HOOK_FAILING in conditions
        return partition in self._state.health_reports and not self._state.health_reports[partition].failing.complete

    def event(self, obj: StoredObject, reason: str, partition: Partition | None = None) -> FailureEvent | None:
        """The object's Event with this reason, unless an earlier holder of the Lease is known to have written it."""
        event, partition = self._events.by_uid.get(obj.meta.uid), partition or self._state.claimed_by(obj)
        lease = self._state.live_leases.get(partition) if partition else None
        current = event and lease and (partition in self._state.unreadable or event.instance == lease.holder)
        return event if event and current and event.reason == reason else None

    def long_run(self, obj: StoredObject) -> LongRun | None:
        return self._long_runs.get((self._state.claimed_by(obj), str(obj))) if self._long_runs else None

    def describe(self, obj: StoredObject, cause: Cause) -> Problem:
        partition = self._state.claimed_by(obj)
        assert partition is not None
        remedy = read_log(self._state.live_leases[partition])
        if cause is Cause.NOT_ACCEPTED:
            message = f"{obj} fails the operator's `validate`, `required_name` or `singleton`, so it is not reconciled."
            remedy = "`shardctl explain` says what to correct in it."
        elif cause is Cause.STALLED:
            message = f"The observedGeneration of {obj} has been behind its generation for over two minutes."
            remedy = f"Its reconcile may be failing. {read_operators_log(self._state.live_leases[partition])}"
        elif cause is Cause.HOOK_STUCK and (run := self.long_run(obj)):
            message = f"A hook has been running on {obj} since {run.since}, and the object's changes wait for it."
            remedy = f"It is cancelled at its `timeout`. {remedy}"
        elif event := self.event(obj, HOOK_FAILING):
            message, remedy = f"Work on {obj} has {describe_failures(event)}", f"Fix the cause. {remedy}"
        else:
            forbidden = event_namespace(obj) in self._events.forbidden_in
            reason = "which you may not list" if forbidden else "which has not been written yet, or cannot be"
            message = f"Work on {obj} keeps failing. The error is in an Event, {reason}."
        return Problem(cause, (partition.shard,), message, remedy)

    @cached_property
    def _reported_tokens(self) -> dict[Partition, dict[Cause, frozenset[bytes]]]:
        return {
            partition: {
                Cause.HOOK_FAILING: report.failing.members(),
                Cause.NOT_ACCEPTED: report.refused.members(),
                Cause.STALLED: report.stalled.members(),
            }
            for partition, report in self._state.health_reports.items()
            if report.failing.count or report.refused.count or report.stalled.count
        }

    @cached_property
    def _long_runs(self) -> dict[tuple[Partition | None, str], LongRun]:
        reports = self._state.health_reports.items()
        return {(partition, run.object): run for partition, report in reports for run in report.running}


def describe_failures(event: FailureEvent) -> str:
    """How often and when the work has failed, and the error. The text completes "The work has ..."."""
    since, last = (timestamp(moment) if moment else "an unknown time" for moment in (event.since, event.last))
    often = f"once, at {since}" if event.count == 1 else f"{event.count:,} times since {since}, last at {last}"
    return f"failed {often}. {' '.join(event.message.split())}"
