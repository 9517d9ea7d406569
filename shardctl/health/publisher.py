"""Write an instance's problems to the cluster: as annotations on a partition's Lease, and as an Event on each object.

While nothing is wrong, this causes no writes. Annotations are written by the Lease's next renewal, and a significant
change makes that renewal happen early.
"""

import asyncio
import heapq
import time
from collections.abc import Callable, Iterable

import msgspec

from shardctl.health.problems import Cause
from shardctl.health.store import FailureStreak, HealthStore
from shardctl.kube.client import Client
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.failure_event import EVENT, RECOVERED
from shardctl.model.gateway import GatewayProblems
from shardctl.model.health_report import HealthReport
from shardctl.model.lease import GATEWAY, GATEWAY_PROBLEMS, HEALTH_REPORT, PROBLEMS, TOO_DEEP
from shardctl.ownership.held_lease import HeldLease
from shardctl.tasks import Pace, wait
from shardctl.telemetry.logs import log

_POLL_SECONDS = 1.0
_BACKLOG_SECONDS = 10.0  # while there is a backlog, its figures on the Lease are updated at least this often
_MAX_LINES, _MAX_LINE_LENGTH, _MAX_TOO_DEEP, _MAX_HOT_LOOPS = 50, 500, 100, 100

_REWRITE_SECONDS = 5.0  # between two writes of one Event
_REFUSED_SECONDS = 60.0  # before an Event that the API server has refused is tried again
_EXPIRY_SECONDS = 1500.0  # an Event is written again this often, as the API server deletes it after an hour
# Rate limits on Events, for the whole process. A transition is a new failure or a recovery, and an update only changes
# the count and the message.
_TRANSITIONS_PER_SECOND, _UPDATES_PER_SECOND = 20, 5


class HealthPublisher:
    def __init__(
        self, client: Client, operator: str, lease: HeldLease, store: HealthStore, shared: HealthStore, pace: Pace
    ) -> None:
        """`store` belongs to the partition. `shared` and `pace` belong to the instance."""
        self._client = client
        self._operator = operator
        self._lease = lease
        self._store = store
        self._shared = shared
        self._pace = pace

    def start(self, tasks: asyncio.TaskGroup, poll: Callable[[], None]) -> None:
        """`poll` is called every second, to report problems that no event announces, such as a long-running hook."""
        tasks.create_task(self._write_events())
        tasks.create_task(self._annotate_health(poll))
        tasks.create_task(self._annotate_gateway())

    def annotate_problems(self) -> None:
        """Update the annotations that list forbidden requests and too deeply nested objects.

        Call this after the `on_change` of either store.
        """
        forbidden = self._store.messages(Cause.FORBIDDEN, self._shared)
        lines = "\n".join(_first_lines(" ".join(text.split())[:_MAX_LINE_LENGTH] for text in forbidden))
        too_deep = "\n".join(sorted(self._store.messages(Cause.TOO_DEEP))[:_MAX_TOO_DEEP])
        self._lease.annotate({PROBLEMS: lines or None, TOO_DEEP: too_deep or None})

    async def _annotate_health(self, poll: Callable[[], None]) -> None:
        lease, store = self._lease, self._store
        published = _significant_part(HealthReport(), None, None)
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            poll()
            outages = tuple(_first_lines(sorted(store.messages(Cause.WATCH_FAILING))))
            hot = tuple([*store.hot_loops, *self._shared.hot_loops][:_MAX_HOT_LOOPS])
            report = HealthReport(
                store.failing,
                store.not_accepted,
                tuple(store.long_runs),
                store.backlog,
                outages,
                store.stalled_objects,
                hot,
            )
            lease.annotate({HEALTH_REPORT: report.annotation})
            if (significant := _significant_part(report, *map(lease.wanted[1].get, (PROBLEMS, TOO_DEEP)))) != published:
                published = significant
                lease.hurry()

    async def _annotate_gateway(self) -> None:
        lease, shared = self._lease, self._shared
        with shared.gateway_updates.including(asyncio.Event()) as updated:
            while True:
                await wait(updated, None)
                problems = shared.gateway_problems
                record = msgspec.json.encode(shared.gateway_record, order="deterministic").decode()
                encoded = msgspec.json.encode(problems).decode() if problems != GatewayProblems() else None
                serial = lease.wanted[0]
                lease.annotate({GATEWAY: record, GATEWAY_PROBLEMS: encoded})
                if lease.wanted[0] != serial:
                    lease.hurry()

    async def _write_events(self) -> None:
        streaks = self._store.streaks
        while True:
            now = time.monotonic()
            outdated = [
                streak
                for streak in streaks.values()
                if now >= streak.next_write and (streak.event is not streak.written or now >= streak.expires)
            ]
            transitions = _in_fair_order(streak for streak in outdated if streak.is_transition)
            updates = sorted((each for each in outdated if not each.is_transition), key=lambda each: each.expires)
            for streak in transitions + updates[: 1 if transitions else _UPDATES_PER_SECOND]:
                await self._pace.wait(1 / (_TRANSITIONS_PER_SECOND if streak.is_transition else _UPDATES_PER_SECOND))
                if streaks.get(streak.key) is streak:
                    await self._write_event(streak)
            if not streaks:
                await wait(self._store.streak_began, None)
            elif len(transitions) < _TRANSITIONS_PER_SECOND:
                await asyncio.sleep(0.5)

    async def _write_event(self, streak: FailureStreak) -> None:
        """Write the Event under the Lease's guard. It is not tracked as in flight, so no handover waits for it."""
        event, pause = streak.event, _REWRITE_SECONDS
        before, streak.written = streak.written, event  # the object may recover while the write is in flight
        try:
            await self._client.apply(EVENT, event.manifest(streak.obj, self._operator), self._lease.check)
            streak.expires = time.monotonic() + _EXPIRY_SECONDS
        except LeaseLost:
            pass
        except ApiError as error:
            log.warning("event not recorded", object=str(streak.key), reason=event.reason, error=str(error))
            streak.written = before
            pause = _REWRITE_SECONDS if error.in_doubt or error.status == 429 else _REFUSED_SECONDS
        streak.next_write = time.monotonic() + pause
        if event.reason == RECOVERED and self._store.streaks.get(streak.key) is streak:
            del self._store.streaks[streak.key]


def _first_lines(lines: Iterable[str]) -> list[str]:
    """The lines that fit on a Lease, and a count of the rest. The count names no namespace, so all teams see it."""
    unique = list(dict.fromkeys(lines))
    more = [f"There are {len(unique) - _MAX_LINES} more in the instance's log."] if len(unique) > _MAX_LINES else []
    return unique[:_MAX_LINES] + more


def _significant_part(report: HealthReport, *annotations: str | None) -> object:
    """The values whose change justifies an early renewal. A hook that is slow but not stuck is left out."""
    stuck = [run for run in report.running if run.stuck]
    backlog = report.backlog and time.monotonic() // _BACKLOG_SECONDS
    return (
        report.failing,
        report.refused,
        report.stalled,
        [loop.object for loop in report.hot],
        report.blind,
        stuck,
        backlog,
        annotations,
    )


def _in_fair_order(streaks: Iterable[FailureStreak]) -> list[FailureStreak]:
    """Choose the next second's Events. Alternate between namespaces, newest first, so that a flood delays no other."""
    by_namespace: dict[str, list[FailureStreak]] = {}
    for streak in reversed(list(streaks)):
        by_namespace.setdefault(streak.obj.meta.namespace, []).append(streak)
    ranked = ((rank, streak) for each in by_namespace.values() for rank, streak in enumerate(each))
    return [streak for _, streak in heapq.nsmallest(_TRANSITIONS_PER_SECOND, ranked, key=lambda pair: pair[0])]
