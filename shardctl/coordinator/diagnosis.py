"""Which of an operator's problems have lasted long enough to be reported."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shardctl.coordinator.census import Census
from shardctl.coordinator.view import View
from shardctl.health.problems import Cause, Finding, Problem, Survey, invalid_shard
from shardctl.health.reports import holders_problems, tallies
from shardctl.health.shard_conditions import COORDINATOR_CANNOT
from shardctl.model.labels import Selector
from shardctl.model.shard import Shard

Topic = tuple[str, Cause]  # a shard, or "" for the whole operator, and what is wrong there
_STOPS_WORK = (Cause.NO_LIVE_INSTANCE, Cause.FORBIDDEN, Cause.WATCH_FAILING, Cause.OPERATOR_DOWN)
# A holder reports these problems only once they have lasted, so they need no further wait.
_RIPENED = (Cause.HOOK_FAILING, Cause.HOOK_STUCK, Cause.BACKLOG, Cause.WATCH_FAILING, Cause.OPERATOR_DOWN)


@dataclass
class Diagnosis:
    survey: Survey
    problems: dict[Topic, list[Problem]] = field(default_factory=dict)  # of shards
    findings: dict[Topic, list[Finding]] = field(default_factory=dict)  # about objects
    unready: dict[str, Problem] = field(default_factory=dict)  # by shard, however new
    unripe: bool = False  # something is being held back, so look again

    @property
    def cases(self) -> Mapping[Topic, Sequence[Problem | Finding]]:
        return {**self.problems, **self.findings}

    def count(self, shard: str, cause: Cause) -> int:
        """How many cases there are, or for a problem that stands for objects, how many of those."""
        topic = shard, cause
        return sum(problem.count for problem in self.problems.get(topic, ())) + len(self.findings.get(topic, ()))

    def message(self, shard: str, cause: Cause) -> str:
        """The cause and the remedy for the first case, and how many more there are."""
        # The coordinator's own come first, as a command has no other way to learn of them.
        problems = sorted(
            self.problems.get((shard, cause), []), key=lambda it: not str(it).startswith(COORDINATOR_CANNOT)
        )
        # Commands tell by the lines about namespaces which refusals to leave out, so more of those are kept.
        texts = [str(problem) for problem in problems[: 50 if cause is Cause.MISSING_NAMESPACE else 5]]
        if findings := [*self.findings.get((shard, cause), ()), *self.findings.get(("", cause), ())]:
            first = min(findings, key=lambda finding: (finding.obj.key, finding.obj.kind.name))
            more = f"{len(findings)} objects, which `shardctl status` lists. The first: " if len(findings) > 1 else ""
            texts.append(f"{more}{self.survey.describe(first)}")
        return "\n".join(texts)


class Diagnostician:
    def __init__(self, view: View, census: Census, standing: set[Topic]) -> None:
        """`standing` is what the last leader had reported, which need not ripen a second time."""
        self._view = view
        self._census = census
        self._seen: dict[Hashable, float] = {}
        # Long enough for a Lease to be passed on, or a new object to be labelled.
        self._brief = 2 * view.timing.retry
        # Long enough for a failover, or the drain of a hook, and still inside 30 s by default.
        self._long = view.timing.duration * 4 / 3
        self._standing, self._standing_until = standing, time.monotonic() + self._long

    def diagnose(self, survey: Survey) -> Diagnosis:
        diagnosis, now = Diagnosis(survey), time.monotonic()
        earlier, self._seen = self._seen, {}

        def ripe(topic: Topic, key: Hashable, seconds: float) -> bool:
            vouched = topic in self._standing and now < self._standing_until
            since = self._seen[topic, key] = earlier.get((topic, key), now - self._long if vouched else now)
            diagnosis.unripe |= now - since < seconds
            return now - since >= seconds

        for problem, stops_work in self._shard_problems(survey):
            topic = problem.shard, problem.cause
            if stops_work:
                diagnosis.unready.setdefault(problem.shard, problem)
            if ripe(topic, None, 0 if problem.cause in _RIPENED else self._brief):
                diagnosis.problems.setdefault(topic, []).append(problem)
        for finding, since in self._findings(survey):
            topic = finding.shard, finding.cause
            if ripe(topic, (finding.obj.meta.uid, since), self._long if finding.passing else self._brief):
                diagnosis.findings.setdefault(topic, []).append(finding)
        return diagnosis

    def _findings(self, survey: Survey) -> Iterator[tuple[Finding, float]]:
        """Each finding, with the time since which its object has had its claim. A new claim starts the wait again."""
        unsettled = self._census.unsettled
        for entry in unsettled.values():
            yield from ((finding, entry.since) for finding in survey.findings(entry.obj, entry.verdict))
        for obj in self._census.named(survey.too_deep):
            if obj.meta.uid not in unsettled:
                yield from ((finding, 0) for finding in survey.findings(obj))

    def _shard_problems(self, survey: Survey) -> Iterator[tuple[Problem, bool]]:
        for object_name, error in self._view.shards.broken.items():
            operator, _, name = object_name.partition(".")
            if operator == survey.operator:
                yield invalid_shard(name, error), True
        for shard in survey.shards.values():
            for problem in (
                *survey.shard_problems(shard),
                *holders_problems(survey, shard, shard.all_partitions, None),
            ):
                yield problem, problem.cause in _STOPS_WORK
            for problem in self._blind_spots(shard):
                yield problem, shard.drain_seconds is not None  # an external shard has only what the coordinator claims
            for problem in (*tallies(survey, shard), *survey.missing_namespaces(shard, None)):
                yield problem, False

    def _blind_spots(self, shard: Shard) -> Iterator[Problem]:
        loss = (
            "neither repairs nor reports it" if shard.drain_seconds is None else "claims none for this external shard"
        )
        for kind, why in self._census.unreadable.items():
            if kind in shard.kinds:
                message = f"{COORDINATOR_CANNOT} watch {kind}, so it {loss}. {why}"
                yield Problem(Cause.FORBIDDEN, shard.name, message, "With the chart, list the kind under `kinds`.")
        for why in self._view.namespaces.refusals if isinstance(shard.scope.namespaces, Selector) else ():
            yield Problem(Cause.FORBIDDEN, shard.name, f"{COORDINATOR_CANNOT} resolve the namespaceSelector.", why)
