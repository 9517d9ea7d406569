"""How work on one object is going, by its holder's bulletin and the object's Event."""

from collections.abc import Iterator
from functools import cached_property

from shardctl.commands.roster import Roster
from shardctl.health.problems import Cause, Problem, read_log
from shardctl.model.conditions import timestamp
from shardctl.model.failure_event import HOOK_FAILING, FailureEvent, event_namespace
from shardctl.model.health_report import LongRun, token_of
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition


class Work:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._survey = roster.survey()

    def causes(self, obj: StoredObject) -> Iterator[Cause]:
        holder = self._roster.holder(obj)
        if holder is None:
            return
        rolls = self._rolls.get(holder, {})
        listed = [cause for cause, members in rolls.items() if token_of(obj.meta.uid) in members]
        yield from listed
        if Cause.HOOK_FAILING not in listed and self.needs_event(holder) and self.event(obj, HOOK_FAILING):
            yield Cause.HOOK_FAILING
        if (run := self.long_run(obj)) and run.stuck:
            yield Cause.HOOK_STUCK

    def needs_event(self, partition: Partition) -> bool:
        """Whether an object of this partition may be failing, with only its Event to show it."""
        if partition in self._roster.unread:
            # An Event outlasts its writer, so it is not believed against the coordinator.
            conditions = self._roster.conditions.get(partition.shard)
            return not conditions or self._roster.coordinator is False or Cause.HOOK_FAILING in conditions
        return partition in self._survey.bulletins and not self._survey.bulletins[partition].failing.complete

    def event(self, obj: StoredObject, reason: str, partition: Partition | None = None) -> FailureEvent | None:
        """The object's Event, unless it is known to be an earlier holder's."""
        event, partition = self._roster.events.get(obj.meta.uid), partition or self._roster.holder(obj)
        lease = self._survey.leases.get(partition) if partition else None
        current = event and lease and (partition in self._roster.unread or event.instance == lease.holder)
        return event if event and current and event.reason == reason else None

    def long_run(self, obj: StoredObject) -> LongRun | None:
        return self._runs.get((self._roster.holder(obj), str(obj))) if self._runs else None

    def describe(self, obj: StoredObject, cause: Cause) -> Problem:
        holder = self._roster.holder(obj)
        assert holder is not None
        log = read_log(self._survey.leases[holder])
        if cause is Cause.NOT_ACCEPTED:
            message = f"{obj} fails the operator's `validate`, `required_name` or `singleton`, so it is not reconciled."
            return Problem(cause, holder.shard, message, "`shardctl explain` says what to correct in it.")
        if cause is Cause.HOOK_STUCK and (run := self.long_run(obj)):
            message = f"A hook has been running on {obj} since {run.since}, and its changes wait for that."
            return Problem(cause, holder.shard, message, f"It is cancelled at its `timeout`. {log}")
        if event := self.event(obj, HOOK_FAILING):
            return Problem(cause, holder.shard, f"Work on {obj} has {account_of(event)}", f"Fix the cause. {log}")
        refused = event_namespace(obj) in self._roster.events_unread
        why = "which you may not list" if refused else "which has not been written yet, or cannot be"
        return Problem(cause, holder.shard, f"Work on {obj} keeps failing. The error is in an Event, {why}.", log)

    @cached_property
    def _rolls(self) -> dict[Partition, dict[Cause, frozenset[bytes]]]:
        return {
            partition: {Cause.HOOK_FAILING: bulletin.failing.members(), Cause.NOT_ACCEPTED: bulletin.refused.members()}
            for partition, bulletin in self._survey.bulletins.items()
            if bulletin.failing.count or bulletin.refused.count
        }

    @cached_property
    def _runs(self) -> dict[tuple[Partition | None, str], LongRun]:
        bulletins = self._survey.bulletins.items()
        return {(partition, run.object): run for partition, bulletin in bulletins for run in bulletin.running}


def account_of(event: FailureEvent) -> str:
    since, last = (timestamp(moment) if moment else "an unknown time" for moment in (event.since, event.last))
    often = f"once, at {since}" if event.count == 1 else f"{event.count:,} times since {since}, last at {last}"
    return f"failed {often}. {' '.join(event.message.split())}"
