"""Log and count what the gateway refuses or withholds, and report its problems to the instance."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from shardctl.gateway.authorize import Rule, Withhold
from shardctl.gateway.contested import ContestedWrites
from shardctl.gateway.held_partitions import HeldPartitions, Refusals
from shardctl.gateway.hot_writes import HotWrites
from shardctl.gateway.reviews import Access, is_allowed
from shardctl.health.problems import Cause
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError
from shardctl.model.gateway import GatewayProblems, Withheld
from shardctl.model.objects import Key, Kind, Meta, StoredObject
from shardctl.telemetry import metrics

_MAX_ENTRIES = 4096
_LOG_AGAIN_SECONDS = 300.0
_PROBLEM_SECONDS = 60.0  # how long a problem stays reported after it last occurred
_REPORT_SECONDS, _RECHECK_SECONDS = 0.5, 5.0
_MAX_MOVING, _MAX_LISTED = 5, 20
_SOURCE = "gateway"


class Refused(ApiError):
    def __init__(self, rule: Rule, message: str) -> None:
        super().__init__(403, "Forbidden", message)
        self.rule = rule


class Problems:
    def __init__(self, partitions: HeldPartitions) -> None:
        self._partitions = partitions
        self._instance = partitions.instance
        self._labels = partitions.instance.operator, partitions.instance.shard_name
        self._logged: TTLCache[object, None] = TTLCache(_MAX_ENTRIES, _LOG_AGAIN_SECONDS)
        self._reported: TTLCache[str, bool] = TTLCache(_MAX_ENTRIES, _PROBLEM_SECONDS)
        self.contested = ContestedWrites()
        self.hot = HotWrites()

    @property
    def forbidden(self) -> list[str]:
        """The problems that block the operator until someone grants a permission or changes a flag."""
        return sorted([*map(str, self._partitions.record.forbidden), *self._reported])

    def refused(self, request: str, rule: Rule, message: str) -> None:
        metrics.gateway_refusals.labels(*self._labels, rule.value).inc()
        self._log_once("request refused", request=request, rule=rule.value, message=message)

    def withheld(self, kind: Kind, target: Meta, decision: Withhold) -> None:
        metrics.gateway_withheld.labels(*self._labels).inc()
        where = target.namespace, target.name
        self._log_once(
            "delete withheld", kind=kind.name, object="/".join(filter(None, where)), message=decision.message
        )
        if decision.may_leak:
            entry = Withheld(kind.api_version, kind.name, kind.plural, *where, decision.message, time.time() // 60 * 60)
            self._partitions.record.withheld[target.uid or "/".join((kind.resource, *where))] = entry

    def held_back(self, name: str, *, changes: bool) -> None:
        """Record an update that was sent as a dry run, and whether it would have changed the object."""
        held_back = self._partitions.refusals.held_back
        if not changes:
            held_back.discard(name)
        elif len(held_back) < _MAX_ENTRIES:
            held_back.add(name)
            self._log_once("update held back, as this gateway does not have the cluster duties", object=name)

    def reviewed(self, access: Access, allowed: bool) -> None:
        denied = self._partitions.refusals.reviews
        if allowed:
            denied.discard(access)
        elif len(denied) < _MAX_LISTED:
            denied.add(access)
            self._log_once("access review denied", remedy=access.remedy)
            self._partitions.notice_operator()  # it may never list now, and a problem is published only on a Lease

    def record_response(self, request: Request, status: int) -> None:
        """Report a 403, or clear it once the request succeeds.

        Every team can read the problem, so it omits the API server's message. The operator has received that.
        """
        if status == 403 or (status < 300 and self._reported):
            problem = f"Cannot {request}: the API server forbids it. Grant the gateway any missing permission."
            (self.report if status == 403 else self.clear)(problem)

    def report(self, problem: str) -> None:
        self._reported[problem] = True
        self._log_once("the operator is blocked", problem=problem)

    def clear(self, problem: str) -> None:
        self._reported.pop(problem, None)

    async def keep_reporting(self, stuck: Callable[[], str]) -> None:
        partitions, report = self._partitions, self._instance.report
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            partitions.record.prune(time.time(), self._instance.settings.timing.duration)
            report.set(Cause.FORBIDDEN, _SOURCE, self.forbidden)
            report.hot_loops = self.hot.report(time.monotonic())
            problems = GatewayProblems(
                self._down(),
                (*filter(None, [stuck()]), *self._moving()[:_MAX_MOVING]),
                tuple(map(str, partitions.record.withheld.values())),
                tuple(access.remedy for access in sorted(partitions.refusals.reviews)),
                tuple(sorted(partitions.refusals.held_back)[:_MAX_LISTED]),
                tuple(self.contested.names(time.monotonic())),
            )
            report.update_gateway(partitions.record, problems)

    async def recheck(self, look_up: Callable[[Kind, Key], Awaitable[StoredObject | None]]) -> None:
        """Stop reporting a withheld delete once its target no longer exists."""
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            for identity, entry in list(self._partitions.record.withheld.items()):
                with contextlib.suppress(ApiError):
                    live = await look_up(entry.as_kind(), (entry.namespace, entry.name))
                    # A target that could not be read is recorded by its path, as its uid is unknown.
                    if live is None or ("/" not in identity and live.meta.uid != identity):
                        self._partitions.record.withheld.pop(identity, None)

    async def lift_refusals(self, *, can_restart: bool) -> None:
        """Stop reporting what the operator would no longer be denied, and have it restarted so that it asks again."""
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            refusals = self._partitions.refusals
            if await self._lift(refusals) and can_restart:
                refusals.lifted = True
                self._partitions.changes.notify()

    async def _lift(self, refusals: Refusals) -> bool:
        """Forget what would now be allowed, and return whether there was any."""
        if lifted := bool(refusals.held_back and self._partitions.duty_lease):
            refusals.held_back.clear()
        for access in list(refusals.reviews):
            with contextlib.suppress(ApiError):
                if await is_allowed(self._instance.client, access):
                    refusals.reviews.discard(access)
                    lifted = True
        return lifted

    def _down(self) -> str:
        partitions = self._partitions
        if down := partitions.health.down:
            effect = "A healthy replica may take over." if partitions.held else "No Lease is taken until it works."
            if partitions.held or time.monotonic() > partitions.start.monotonic + _PROBLEM_SECONDS:
                self._log_once("the operator is down", message=f"It {down}. {effect}")
        return down

    def _moving(self) -> list[str]:
        partitions, duration = self._partitions, self._instance.settings.timing.duration
        return [
            f"{name} keeps moving between shards, and each move restarts two operators, so it must wait before it "
            "comes back here. Find out what keeps changing its labels, as `kubectl get --show-managed-fields` shows."
            for name in partitions.record.departures
            if partitions.record.keeps_moving(name)
            and time.time() < partitions.record.returns_at(name, duration) + duration
        ]

    def _log_once(self, event: str, **details: str) -> None:
        if (key := (event, *details.values())) not in self._logged:
            self._logged[key] = None
            self._instance.log.warning(event, **details)
