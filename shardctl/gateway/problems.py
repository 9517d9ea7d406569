"""Log and count what the gateway refuses or withholds, and write its problems on its Leases."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import msgspec
from cachetools import TTLCache

from shardctl.gateway.authorize import Rule, Withhold
from shardctl.gateway.share import HeldPartitions
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError
from shardctl.model.gateway import GatewayProblems, Withheld
from shardctl.model.lease import GATEWAY, GATEWAY_PROBLEMS
from shardctl.model.objects import Key, Kind, Meta, StoredObject
from shardctl.telemetry import metrics

_REMEMBERED = 4096
_QUIET_SECONDS = 300.0  # before the same line is logged again
_PROBLEM_SECONDS = 60.0  # for which a problem stands that the operator has stopped meeting
_PUBLISH_SECONDS, _RECHECK_SECONDS = 0.5, 5.0
_MAX_MOVING = 5


class Refused(ApiError):
    def __init__(self, rule: Rule, message: str) -> None:
        super().__init__(403, "Forbidden", message)
        self.rule = rule


class Problems:
    def __init__(self, share: HeldPartitions) -> None:
        self._share = share
        self._state = share.state
        self._labels = share.state.operator, share.state.shard_name
        self._logged: TTLCache[object, None] = TTLCache(_REMEMBERED, _QUIET_SECONDS)
        self._reported: TTLCache[str, bool] = TTLCache(_REMEMBERED, _PROBLEM_SECONDS)

    @property
    def forbidden(self) -> list[str]:
        """What keeps the operator from its work, and takes a permission or a flag to fix."""
        return sorted([*map(str, self._share.record.forbidden), *self._reported])

    def refused(self, request: str, rule: Rule, why: str) -> None:
        metrics.gateway_refusals.labels(*self._labels, rule.value).inc()
        self._log_once("request refused", request=request, rule=rule.value, why=why)

    def withheld(self, kind: Kind, target: Meta, decision: Withhold) -> None:
        metrics.gateway_withheld.labels(*self._labels).inc()
        where = target.namespace, target.name
        self._log_once("delete withheld", kind=kind.name, object="/".join(filter(None, where)), why=decision.message)
        if decision.may_leak:
            entry = Withheld(kind.api_version, kind.name, kind.plural, *where, decision.message, time.time() // 60 * 60)
            self._share.record.withheld[target.uid or "/".join((kind.resource, *where))] = entry

    def answered(self, request: Request, status: int) -> None:
        """Every team can read the problems, so they leave out the server's words, which the operator has had."""
        if status == 403 or (status < 300 and self._reported):
            problem = f"Cannot {request}: the API server forbids it. If a right is missing, grant it to the gateway."
            (self.report if status == 403 else self.clear)(problem)

    def report(self, problem: str) -> None:
        self._reported[problem] = True
        self._log_once("the operator cannot go on", problem=problem)

    def clear(self, problem: str) -> None:
        self._reported.pop(problem, None)

    async def publish(self, stuck: Callable[[], str]) -> None:
        share, duration = self._share, self._state.settings.timing.duration
        forbidden = self.forbidden
        while True:
            await asyncio.sleep(_PUBLISH_SECONDS)
            if forbidden != (forbidden := self.forbidden):
                share.compete()
            share.record.prune(time.time(), duration)
            problems = self._current(stuck())
            notes = {
                GATEWAY: msgspec.json.encode(share.record, order="deterministic").decode(),
                GATEWAY_PROBLEMS: msgspec.json.encode(problems).decode() if problems != GatewayProblems() else None,
            }
            for held in share.held.values():
                serial = held.lease.wanted[0]
                held.lease.note(notes)
                if held.lease.wanted[0] != serial:
                    held.lease.hurry()

    async def recheck(self, look_up: Callable[[Kind, Key], Awaitable[StoredObject | None]]) -> None:
        """A withheld delete is reported until its target has gone."""
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            for uid, entry in list(self._share.record.withheld.items()):
                with contextlib.suppress(ApiError):
                    live = await look_up(entry.as_kind(), (entry.namespace, entry.name))
                    if live is None or live.meta.uid != uid:
                        self._share.record.withheld.pop(uid, None)

    def _current(self, stuck: str) -> GatewayProblems:
        share, duration = self._share, self._state.settings.timing.duration
        if down := share.health.down:
            holding = "It gives way to a replica that works." if share.held else "No Lease is taken until it does."
            if share.held or time.monotonic() > share.start.monotonic + _PROBLEM_SECONDS:
                self._log_once("the operator is down", why=f"It {down}. {holding}")
        moving = [
            f"{name} keeps moving between shards, and each move restarts two operators, so it must wait before it "
            "comes back here. Find out what keeps changing its labels, as `kubectl get --show-managed-fields` shows."
            for name in share.record.departures
            if share.record.keeps_moving(name) and time.time() < share.record.returns_at(name, duration) + duration
        ]
        withheld = tuple(map(str, share.record.withheld.values()))
        return GatewayProblems(down, (*filter(None, [stuck]), *moving[:_MAX_MOVING]), withheld)

    def _log_once(self, event: str, **details: str) -> None:
        if (key := (event, *details.values())) not in self._logged:
            self._logged[key] = None
            self._state.log.warning(event, **details)
