"""What the gateway refuses the operator, and what the API server refuses the gateway."""

import asyncio
import time
from collections.abc import Callable
from enum import StrEnum

from shardctl.instance.state import InstanceState
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError
from shardctl.telemetry import metrics

_REMEMBERED = 4096
_QUIET_SECONDS = 300.0  # before the same refusal is logged again
_PROBLEM_SECONDS = 60.0  # for which a problem stands that the operator has stopped meeting


class Rule(StrEnum):
    NOT_OWNER = "not_owner"
    OUT_OF_SCOPE = "out_of_scope"
    NO_LEASE = "no_lease"
    OWNERLESS_DELETE = "ownerless_delete"
    IMPERSONATION = "impersonation"
    UNREADABLE = "unreadable"


class Refused(ApiError):
    def __init__(self, rule: Rule, message: str) -> None:
        super().__init__(403, "Forbidden", message)
        self.rule = rule


class Refusals:
    def __init__(self, state: InstanceState) -> None:
        self._state = state
        self._logged: dict[tuple[str, str, str], float] = {}  # the oldest comes first
        self._problems: dict[str, float] = {}  # and until when each stands
        self.on_problems: Callable[[], None] = lambda: None

    @property
    def problems(self) -> list[str]:
        return list(self._problems)

    def refused(self, method: str, path: str, rule: Rule, why: str) -> None:
        """Count it, and log it unless it is a retry."""
        metrics.gateway_refusals.labels(self._state.operator, self._state.shard_name, rule.value).inc()
        key, now = (method, path, why), time.monotonic()
        if now >= self._logged.get(key, -_QUIET_SECONDS) + _QUIET_SECONDS:
            self._logged.pop(key, None)
            self._logged[key] = now
            self._state.log.warning("request refused", request=f"{method} {path}", rule=rule.value, why=why)
        if len(self._logged) > _REMEMBERED:
            del self._logged[next(iter(self._logged))]

    def answered(self, request: Request, status: int) -> None:
        """Every team can read the problems, so they leave out the server's words, which the operator has had."""
        if status == 403 or (status < 300 and self._problems):
            problem = f"Cannot {request}: the API server forbids it. If a right is missing, grant it to the gateway."
            (self.report if status == 403 else self.mended)(problem)

    def report(self, problem: str) -> bool:
        """Note a problem, and return True if it is new."""
        new = problem not in self._problems
        if not new or len(self._problems) < _REMEMBERED:
            self._problems[problem] = time.monotonic() + _PROBLEM_SECONDS
        if new:
            self.on_problems()
        return new

    def mended(self, problem: str) -> None:
        if self._problems.pop(problem, None):
            self.on_problems()

    async def expire(self) -> None:
        while True:
            await asyncio.sleep(_PROBLEM_SECONDS / 10)
            for problem in [problem for problem, until in self._problems.items() if until < time.monotonic()]:
                self.mended(problem)
