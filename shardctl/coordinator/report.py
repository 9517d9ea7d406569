"""Publish one operator's state and problems, as Shard status, Events and metrics."""

import asyncio
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from datetime import UTC, datetime

from prometheus_client import Gauge

from shardctl.coordinator.debounce import LastingProblems, ProblemDebouncer, ProblemKey
from shardctl.coordinator.object_index import ObjectIndex
from shardctl.coordinator.view import ClusterView
from shardctl.health.object_problems import Finding
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, Problem
from shardctl.kube.events import Recorder
from shardctl.model.conditions import conditions_of, find_condition, with_condition
from shardctl.model.objects import Json, StoredObject
from shardctl.tasks import each
from shardctl.telemetry import metrics
from shardctl.telemetry.logs import log

READY = "Ready"
PROBLEMS = "Problems"  # summarizes the other conditions, for a column of `kubectl get shards`
_EVENTS_PER_ROUND = 50
_REPEAT_SECONDS = 3000  # the API server deletes an Event after an hour
_CAUSES = frozenset(Cause)
_OBSOLETE = "OlderHolder"  # a condition that an earlier coordinator may have left on a Shard
_Series = tuple[Gauge, tuple[str, ...]]


class Reporter:
    def __init__(self, view: ClusterView, index: ObjectIndex) -> None:
        self._view = view
        self._index = index
        self._recorder = Recorder(view.client, "shardctl-coordinator")
        self._debouncer = ProblemDebouncer(view, index, self._reported_before())
        self._recorded: dict[Hashable, float] = {}  # when the Event of each current case was last recorded
        self._series: set[_Series] = set()

    async def run(self) -> None:
        """Poll twice in each retry period. A poll only compares a few values unless something has changed."""
        view, index = self._view, self._index
        reported: object = None
        try:
            while True:
                if view.current and index.ready:
                    live = view.live_leases(index.operator)
                    holders = {
                        partition: (lease.holder, lease.term, lease.annotations) for partition, lease in live.items()
                    }
                    unknown = [shard.unknown for shard in index.shards.values()]
                    inputs = view.revision, index.revision, holders, unknown, time.monotonic() // 60
                    if inputs != reported:
                        reported = inputs if await self._publish(view.state(index.operator, index.shards)) else None
                await asyncio.sleep(view.timing.retry / 2)
        finally:
            self._export({})

    async def _publish(self, state: OperatorState) -> bool:
        """Return True if nothing is left to publish."""
        lasting, claimed = self._debouncer.update(state), self._index.counts_by_shard()
        self._export(self._gauges(lasting, claimed))
        shards = self._shard_objects().items()
        statuses = [(obj, self._status(name, obj, lasting, claimed[name])) for name, obj in shards]
        written = await each([pair for pair in statuses if pair[1]], lambda pair: self._view.write_status(*pair))
        return await self._record_events(lasting) and all(written) and not lasting.pending

    def _shard_objects(self) -> dict[str, StoredObject]:
        named = ((obj.meta.name.partition("."), obj) for obj in self._view.shard_objects.store)
        return {name: obj for (operator, _, name), obj in named if operator == self._index.operator}

    def _reported_before(self) -> set[ProblemKey]:
        return {
            (shard, condition["type"])
            for name, obj in self._shard_objects().items()
            for condition in conditions_of(obj.to_dict())
            for shard in (name, "")
            if condition["type"] in _CAUSES
        }

    def _status(self, name: str, obj: StoredObject, lasting: LastingProblems, claimed: int) -> Json:
        """What must change in a Shard's status."""
        shard, current = lasting.state.shards.get(name), obj.to_dict()
        if shard != self._view.shards.of(self._index.operator).get(name):
            return {}  # the index has not caught up with this version of the Shard
        countable = shard is not None and not shard.unmanaged and not shard.kinds.keys() & self._index.unreadable.keys()
        wanted = {
            "observedGeneration": obj.meta.generation,
            "scope": shard.summary if shard else None,
            "instances": len(lasting.state.instances(name)),
            "objects": claimed if countable else None,
            "conditions": _conditions(name, current, lasting),
        }
        return {key: value for key, value in wanted.items() if (current.get("status") or {}).get(key) != value}

    async def _record_events(self, lasting: LastingProblems) -> bool:
        """Return True if every case now has its Event."""
        earlier, self._recorded = self._recorded, {}
        now, unrecorded = time.monotonic(), []
        for key, obj, case in self._cases(lasting):
            if key in earlier and now - earlier[key] < _REPEAT_SECONDS:
                self._recorded[key] = earlier[key]
            else:
                unrecorded.append((key, obj, case))
        for key, obj, case in unrecorded[:_EVENTS_PER_ROUND]:
            if key not in self._recorded:
                self._recorded[key] = now
                problem = case if isinstance(case, Problem) else lasting.describe(case)
                log.warning("problem", operator=self._index.operator, problem=problem.cause, message=str(problem))
                guard = self._view.leadership.check
                await self._recorder.record(obj, problem.cause, str(problem), warning=True, guard=guard)
        return len(unrecorded) <= _EVENTS_PER_ROUND

    def _cases(self, lasting: LastingProblems) -> Iterator[tuple[Hashable, StoredObject, Problem | Finding]]:
        shards = self._shard_objects()
        # The first case is also recorded on the Shard, because no Event can be created in a terminating namespace.
        for (name, cause), cases in lasting.cases.items():
            if name in shards:
                yield (shards[name].meta.uid, cause), shards[name], cases[0]
        for findings in lasting.findings.values():
            for finding in findings:
                yield (finding.obj.meta.uid, finding.cause), finding.obj, finding

    def _gauges(self, lasting: LastingProblems, claimed: Counter[str]) -> dict[_Series, int]:
        operator, state = self._index.operator, lasting.state
        values: dict[_Series, int] = {(metrics.problems, (operator, "", Cause.UNOWNED)): 0}
        for shard, cause in lasting.cases:
            values[metrics.problems, (operator, shard, cause)] = lasting.count(shard, cause)
        for name in state.shards:
            values[metrics.shard_objects, (operator, name)] = claimed[name]
            values[metrics.shard_instances, (operator, name)] = len(state.instances(name))
        return values

    def _export(self, values: dict[_Series, int]) -> None:
        for gauge, labels in self._series - values.keys():
            gauge.remove(*labels)
        for (gauge, labels), value in values.items():
            gauge.labels(*labels).set(value)
        self._series = set(values)


def _conditions(name: str, shard: Json, lasting: LastingProblems) -> list[Json]:
    """`Ready`, one condition for each cause, `Problems` as their summary, and any that other controllers have set."""
    messages = {cause.value: message for cause in Cause if (message := lasting.message(name, cause))}
    wanted = [(cause, "True", cause, message) for cause, message in messages.items()]
    if messages:
        counts = {cause: sum(lasting.count(each, cause) for each in (name, "")) for cause in messages}
        summary = ",".join(f"{cause}({count})" if count > 1 else cause for cause, count in counts.items())
        wanted.append((PROBLEMS, "True", "Reported", summary))
    unready, ready = lasting.unready.get(name), find_condition(shard, READY)
    # A ready shard stays ready until the problem has lasted, as its Lease may only be passing to another instance.
    if unready and (unready.cause in messages or not ready or ready["status"] != "True"):
        wanted.insert(0, (READY, "False", unready.cause.value, str(unready)))
    elif name in lasting.state.shards and lasting.state.shards[name].unmanaged:
        wanted.insert(0, (READY, "True", "Unmanaged", "What this shard wins gets no claim and no report."))
    else:
        wanted.insert(0, (READY, "True", "Served", "Every partition has a live holder."))
    ended = {*_CAUSES, PROBLEMS, _OBSOLETE} - {type for type, *_ in wanted}
    conditions = [old for old in conditions_of(shard) if old["type"] not in ended]
    generation, now = shard["metadata"]["generation"], datetime.now(UTC)
    for type, status, reason, message in wanted:
        conditions = with_condition(conditions, type, status, reason, message, generation=generation, now=now)
    return conditions
