"""The turns that are under way in one partition, and which of them, or of those that wait, are overdue."""

import asyncio
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from shardctl.hooks.jobs import Job
from shardctl.hooks.served import ServedObject
from shardctl.instance.queue import Queue
from shardctl.instance.trigger import Trigger
from shardctl.model.conditions import timestamp
from shardctl.model.health_report import Backlog, LongRun
from shardctl.tasks import Limit
from shardctl.telemetry import metrics

_LONG_SECONDS = 10.0  # of a run, or of a wait for one
# A hook is stuck after a fifth of its timeout, which is a minute by default, and within these bounds.
_STUCK_SECONDS = 30.0, 600.0
_MAX_LONG_RUNS = 100


class ActiveReconciles:
    def __init__(self, queue: Queue[Job, Trigger]) -> None:
        self._queue = queue
        self._running: dict[ServedObject, tuple[asyncio.Task[None], float, datetime]] = {}

    def began(self, served: ServedObject, turn: asyncio.Task[None]) -> None:
        self._running[served] = turn, time.monotonic(), datetime.now(UTC)
        metrics.active_workers_of(served.primary.kind.name).inc()

    def ended(self, served: ServedObject) -> None:
        if self._running.pop(served, None):
            metrics.active_workers_of(served.primary.kind.name).dec()

    def delays(self, held_up: Iterable[ServedObject]) -> tuple[list[LongRun], Backlog | None]:
        """A thread or a cancelled daemon that one of the `held_up` waits for counts as a hook that is running."""
        now, runs = time.monotonic(), []
        waiting, longest, setting = self._queue.lined_up, self._queue.longest_wait, "--workers"
        held_back = 0.0
        for served, (turn, began, wall) in self._running.items():
            # A hook that waits at a driver's own limit is in a queue still, and its run begins when it is let in.
            limit, since = Limit.standing(turn) or (None, began)
            if limit:
                waiting, held_back, setting = waiting + 1, max(held_back, now - since), limit.setting
            elif now - since >= _LONG_SECONDS:
                runs.append(_long_run(served, wall + timedelta(seconds=since - began), now - since))
        for served in held_up:
            oldest = next(iter(served.unfinished.blocking), None)
            if oldest and served not in self._running and now - oldest.since >= _LONG_SECONDS:
                runs.append(_long_run(served, oldest.wall, now - oldest.since))
        longest = max(longest, held_back)
        return runs[:_MAX_LONG_RUNS], Backlog(waiting, int(longest), setting) if longest >= _LONG_SECONDS else None


def _long_run(served: ServedObject, started: datetime, seconds: float) -> LongRun:
    patience = min(max(served.primary.resource.timeout / 5, _STUCK_SECONDS[0]), _STUCK_SECONDS[1])
    return LongRun(str(served.owned.slot), timestamp(started), seconds >= patience)
