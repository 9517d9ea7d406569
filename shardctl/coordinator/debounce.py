"""Hold back each of an operator's problems until it has lasted long enough to be worth reporting."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shardctl.coordinator.object_index import ObjectIndex
from shardctl.coordinator.view import ClusterView
from shardctl.health.object_problems import Finding, describe, findings_for
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import Cause, Problem
from shardctl.health.shard_conditions import COORDINATOR_CANNOT
from shardctl.health.shard_problems import counted_problems, invalid_shards, shard_problems
from shardctl.model.labels import Selector
from shardctl.model.shard import Shard

ProblemKey = tuple[str, str]  # a shard, or "" for the whole operator, and a cause
_STOPS_WORK = (Cause.NO_LIVE_INSTANCE, Cause.FORBIDDEN, Cause.WATCH_FAILING, Cause.OPERATOR_DOWN)
# An instance reports these problems only once they have lasted, so they need no further wait.
_ALREADY_DEBOUNCED = (
    Cause.HOOK_FAILING,
    Cause.HOOK_STUCK,
    Cause.BACKLOG,
    Cause.WATCH_FAILING,
    Cause.OPERATOR_DOWN,
    Cause.STALLED,
    Cause.HOT_LOOP,
)


@dataclass
class LastingProblems:
    state: OperatorState
    problems: dict[ProblemKey, list[Problem]] = field(default_factory=dict)  # about shards
    findings: dict[ProblemKey, list[Finding]] = field(default_factory=dict)  # about objects
    unready: dict[str, Problem] = field(default_factory=dict)  # what stops each shard's work, even if it is new
    pending: bool = False  # some problem is too new to report, so the caller must check again
    _described: dict[tuple[str, Cause], Problem] = field(default_factory=dict)  # by uid and cause

    def describe(self, finding: Finding) -> Problem:
        """An unowned object is in every Shard's condition, and its remedy takes a search among all the Shards."""
        key = finding.obj.meta.uid, finding.cause
        if key not in self._described:
            self._described[key] = describe(self.state, finding)
        return self._described[key]

    @property
    def cases(self) -> Mapping[ProblemKey, Sequence[Problem | Finding]]:
        return {**self.problems, **self.findings}

    def count(self, shard: str, cause: str) -> int:
        """How many cases there are. A problem that stands for several objects counts once for each."""
        key = shard, cause
        return sum(problem.count for problem in self.problems.get(key, ())) + len(self.findings.get(key, ()))

    def message(self, shard: str, cause: Cause) -> str:
        """The message of a Shard's condition, which health/shard_conditions.py parses."""
        # The coordinator's own problems come first, because a command has no other way to learn of them.
        problems = sorted(
            self.problems.get((shard, cause), []), key=lambda each: not str(each).startswith(COORDINATOR_CANNOT)
        )
        # Commands ignore 403s in the namespaces that are named as missing here, so more of those lines are kept.
        lines = [str(problem) for problem in problems[: 50 if cause is Cause.MISSING_NAMESPACE else 5]]
        if findings := [*self.findings.get((shard, cause), ()), *self.findings.get(("", cause), ())]:
            first = min(findings, key=lambda finding: (finding.obj.key, finding.obj.kind.name))
            more = f"{len(findings)} objects, which `shardctl status` lists. The first: " if len(findings) > 1 else ""
            lines.append(f"{more}{self.describe(first)}")
        return "\n".join(lines)


class ProblemDebouncer:
    def __init__(self, view: ClusterView, index: ObjectIndex, inherited: set[ProblemKey]) -> None:
        """`inherited` are the problems that the previous leader had reported. They are reported again at once."""
        self._view = view
        self._index = index
        self._first_seen: dict[Hashable, float] = {}
        # Long enough for a Lease to pass to another instance, or for a new object to be labelled.
        self._short_wait = 2 * view.timing.retry
        # Long enough for a failover or for running hooks to finish, and by default still under 30 s.
        self._long_wait = view.timing.duration * 4 / 3
        self._inherited, self._inherited_until = inherited, time.monotonic() + self._long_wait

    def update(self, state: OperatorState) -> LastingProblems:
        lasting, now = LastingProblems(state), time.monotonic()
        earlier, self._first_seen = self._first_seen, {}

        def has_lasted(key: ProblemKey, case: Hashable, seconds: float) -> bool:
            inherited = key in self._inherited and now < self._inherited_until
            since = self._first_seen[key, case] = earlier.get((key, case), now - self._long_wait if inherited else now)
            lasting.pending |= now - since < seconds
            return now - since >= seconds

        for problem, stops_work in self._shard_problems(state):
            [shard] = problem.shards
            if stops_work:
                lasting.unready.setdefault(shard, problem)
            key: ProblemKey = shard, problem.cause
            if has_lasted(key, None, 0 if problem.cause in _ALREADY_DEBOUNCED else self._short_wait):
                lasting.problems.setdefault(key, []).append(problem)
        for finding, since in self._findings(state):
            key = finding.shard, finding.cause
            if has_lasted(
                key, (finding.obj.meta.uid, since), self._long_wait if finding.transient else self._short_wait
            ):
                lasting.findings.setdefault(key, []).append(finding)
        return lasting

    def _findings(self, state: OperatorState) -> Iterator[tuple[Finding, float]]:
        """Each finding, with the time at which its object got its claim. A new claim starts the wait again."""
        unsettled = self._index.unsettled
        for entry in unsettled.values():
            yield from ((finding, entry.since) for finding in findings_for(state, entry.obj, entry.verdict))
        for obj in self._index.named(state.too_deep):
            if obj.meta.uid not in unsettled:
                yield from ((finding, 0) for finding in findings_for(state, obj, self._index.judge(obj)))

    def _shard_problems(self, state: OperatorState) -> Iterator[tuple[Problem, bool]]:
        """Each problem, and whether it makes its shard unready."""
        for problem in invalid_shards(state):
            yield problem, True
        for shard in state.shards.values():
            for problem in shard_problems(state, shard):
                yield problem, problem.cause in _STOPS_WORK
            for problem in self._own_problems(shard):
                yield problem, shard.drain_seconds is not None  # an external shard depends on the coordinator's claims
            for problem in counted_problems(state, shard):
                yield problem, False

    def _own_problems(self, shard: Shard) -> Iterator[Problem]:
        """What the coordinator itself cannot watch."""
        loss = (
            "neither repairs nor reports it" if shard.drain_seconds is None else "claims none for this external shard"
        )
        for kind, error in self._index.unreadable.items():
            if kind in shard.kinds:
                message = f"{COORDINATOR_CANNOT} watch {kind}, so it {loss}. {error}"
                yield Problem(Cause.FORBIDDEN, (shard.name,), message, "With the chart, list the kind under `kinds`.")
        for error in self._view.namespaces.refusals if isinstance(shard.scope.namespaces, Selector) else ():
            yield Problem(Cause.FORBIDDEN, (shard.name,), f"{COORDINATOR_CANNOT} resolve the namespaceSelector.", error)
