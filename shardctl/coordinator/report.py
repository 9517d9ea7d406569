"""Publish one operator's state and problems, as Shard status, Events and metrics."""

import asyncio
import time
from collections.abc import Hashable, Iterator
from datetime import UTC, datetime

from prometheus_client import Gauge

from shardctl.coordinator.census import Census
from shardctl.coordinator.diagnosis import Diagnosis, Diagnostician, Topic
from shardctl.coordinator.view import View
from shardctl.health.problems import Cause, Finding, Problem, Survey
from shardctl.kube.events import Recorder
from shardctl.model.conditions import conditions_of, find_condition, with_condition
from shardctl.model.objects import Json, StoredObject
from shardctl.tasks import each
from shardctl.telemetry import metrics
from shardctl.telemetry.logs import log

READY = "Ready"
PROBLEMS = "Problems"  # sums up the others, for the column of `kubectl get shards`
_EVENTS_PER_ROUND = 50
_REPEAT_SECONDS = 3000  # the API server forgets an Event after an hour
_CAUSES = {cause.value: cause for cause in Cause}
_OBSOLETE = "OlderHolder"  # a condition that an earlier coordinator may have left on a Shard
_Series = tuple[Gauge, tuple[str, ...]]


class Reporter:
    def __init__(self, view: View, census: Census) -> None:
        self._view = view
        self._census = census
        self._recorder = Recorder(view.client, "shardctl-coordinator")
        self._diagnostician = Diagnostician(view, census, self._standing())
        self._told: dict[Hashable, float] = {}
        self._series: set[_Series] = set()

    async def run(self) -> None:
        """Look twice in each retry period. A look at a cluster where nothing has changed costs next to nothing."""
        view, census = self._view, self._census
        reported: object = None
        try:
            while True:
                if view.current and census.taken:
                    live = view.live_leases(census.operator)
                    holders = {partition: (lease.holder, lease.term, lease.notes) for partition, lease in live.items()}
                    unknown = [shard.unknown for shard in census.shards.values()]
                    state = view.revision, census.revision, holders, unknown, time.monotonic() // 60
                    if state != reported:
                        reported = state if await self._publish(view.survey(census.operator, census.shards)) else None
                await asyncio.sleep(view.timing.retry / 2)
        finally:
            self._export({})

    async def _publish(self, survey: Survey) -> bool:
        """Return True if nothing is left to publish."""
        diagnosis = self._diagnostician.diagnose(survey)
        self._export(self._gauges(diagnosis))
        statuses = [(obj, self._status(name, obj, diagnosis)) for name, obj in self._shard_objects().items()]
        written = await each([pair for pair in statuses if pair[1]], lambda pair: self._view.write_status(*pair))
        return await self._record_events(diagnosis) and all(written) and not diagnosis.unripe

    def _shard_objects(self) -> dict[str, StoredObject]:
        named = ((obj.meta.name.partition("."), obj) for obj in self._view.shard_objects.store)
        return {name: obj for (operator, _, name), obj in named if operator == self._census.operator}

    def _standing(self) -> set[Topic]:
        return {
            (shard, _CAUSES[condition["type"]])
            for name, obj in self._shard_objects().items()
            for condition in conditions_of(obj.outline())
            for shard in (name, "")
            if condition["type"] in _CAUSES
        }

    def _objects(self, shard: str) -> int:
        return sum(count for claim, count in self._census.counts.items() if claim.rpartition(".")[0] == shard)

    def _status(self, name: str, obj: StoredObject, diagnosis: Diagnosis) -> Json:
        """What must change in a Shard's status."""
        shard, current = diagnosis.survey.shards.get(name), obj.outline()
        if shard != self._view.shards.of(self._census.operator).get(name):
            return {}  # the census has yet to catch up with it
        countable = (
            shard is not None and not shard.unmanaged and not shard.kinds.keys() & self._census.unreadable.keys()
        )
        wanted = {
            "observedGeneration": obj.meta.generation,
            "scope": shard.summary if shard else None,
            "instances": len(diagnosis.survey.instances(name)),
            "objects": self._objects(name) if countable else None,
            "conditions": _conditions(name, current, diagnosis),
        }
        return {key: value for key, value in wanted.items() if (current.get("status") or {}).get(key) != value}

    async def _record_events(self, diagnosis: Diagnosis) -> bool:
        """Return True if every case now has its Event."""
        earlier, self._told = self._told, {}
        now, due = time.monotonic(), []
        for key, obj, case in self._cases(diagnosis):
            if key in earlier and now - earlier[key] < _REPEAT_SECONDS:
                self._told[key] = earlier[key]
            else:
                due.append((key, obj, case))
        for key, obj, case in due[:_EVENTS_PER_ROUND]:
            if key not in self._told:
                self._told[key] = now
                problem = case if isinstance(case, Problem) else diagnosis.survey.describe(case)
                log.warning("problem", operator=self._census.operator, problem=problem.cause, message=str(problem))
                guard = self._view.leadership.check
                await self._recorder.record(obj, problem.cause, str(problem), warning=True, guard=guard)
        return len(due) <= _EVENTS_PER_ROUND

    def _cases(self, diagnosis: Diagnosis) -> Iterator[tuple[Hashable, StoredObject, Problem | Finding]]:
        shards = self._shard_objects()
        # The first case goes on the Shard as well, as a terminating namespace takes no Event.
        for (name, cause), cases in diagnosis.cases.items():
            if name in shards:
                yield (shards[name].meta.uid, cause), shards[name], cases[0]
        for findings in diagnosis.findings.values():
            for finding in findings:
                yield (finding.obj.meta.uid, finding.cause), finding.obj, finding

    def _gauges(self, diagnosis: Diagnosis) -> dict[_Series, int]:
        operator, survey = self._census.operator, diagnosis.survey
        values: dict[_Series, int] = {(metrics.problems, (operator, "", Cause.UNOWNED)): 0}
        for shard, cause in diagnosis.cases:
            values[metrics.problems, (operator, shard, cause)] = diagnosis.count(shard, cause)
        for name in survey.shards:
            values[metrics.shard_objects, (operator, name)] = self._objects(name)
            values[metrics.shard_instances, (operator, name)] = len(survey.instances(name))
        return values

    def _export(self, values: dict[_Series, int]) -> None:
        for gauge, labels in self._series - values.keys():
            gauge.remove(*labels)
        for (gauge, labels), value in values.items():
            gauge.labels(*labels).set(value)
        self._series = set(values)


def _conditions(name: str, shard: Json, diagnosis: Diagnosis) -> list[Json]:
    """`Ready`, a condition for each kind of problem and their summary while they last, and those of others."""
    messages = {cause.value: message for cause in Cause if (message := diagnosis.message(name, cause))}
    wanted = [(cause, "True", cause, message) for cause, message in messages.items()]
    if messages:
        counts = {cause: sum(diagnosis.count(each, Cause(cause)) for each in (name, "")) for cause in messages}
        summary = ",".join(f"{cause}({count})" if count > 1 else cause for cause, count in counts.items())
        wanted.append((PROBLEMS, "True", "Reported", summary))
    unready, ready = diagnosis.unready.get(name), find_condition(shard, READY)
    # A Lease that is between two holders does not make a ready shard unready.
    if unready and (unready.cause in messages or not ready or ready["status"] != "True"):
        wanted.insert(0, (READY, "False", unready.cause.value, str(unready)))
    elif name in diagnosis.survey.shards and diagnosis.survey.shards[name].unmanaged:
        wanted.insert(0, (READY, "True", "Unmanaged", "What this shard wins gets no claim and no report."))
    else:
        wanted.insert(0, (READY, "True", "Served", "Every partition has a live holder."))
    ended = {*_CAUSES, PROBLEMS, _OBSOLETE} - {type for type, *_ in wanted}
    conditions = [old for old in conditions_of(shard) if old["type"] not in ended]
    generation, now = shard["metadata"]["generation"], datetime.now(UTC)
    for type, status, reason, message in wanted:
        conditions = with_condition(conditions, type, status, reason, message, generation=generation, now=now)
    return conditions
