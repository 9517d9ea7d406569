"""Which of a partition's objects keep failing, and the Event that tells each one's error."""

import asyncio
import dataclasses
import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from shardctl.instance.state import InstanceState
from shardctl.instance.trigger import ObjectKey
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.failure_event import CLAIM_FAILING, EVENT, HOOK_FAILING, MAX_EVENT_MESSAGE, MENDED, FailureEvent
from shardctl.model.health_report import MAX_TOKENS, ObjectSet, token_of
from shardctl.model.objects import StoredObject
from shardctl.ownership.held_lease import HeldLease
from shardctl.tasks import wait

CLAIM = "claim"  # the source of the gate's failures, which are no hook's

_BRIEF_SECONDS = 2.0  # a failure that mends sooner, such as a conflict, is told to nobody
_REWRITE_SECONDS = 5.0
_REFUSED_SECONDS = 60.0  # before an Event that could not be written is tried again
_EXPIRY_SECONDS = 1500.0  # the API server forgets an Event after an hour
# For the whole process: so many Events a second that bring news, or so many that bring a count up to date.
_NEWS_PER_SECOND, _UPDATES_PER_SECOND = 20, 5


@dataclass(slots=True, eq=False)
class _FailureStreak:
    """One object's failures since all its work last went well."""

    obj: StoredObject
    token: bytes
    began: float
    event: FailureEvent  # as it should be
    errors: dict[str, str]  # the last of each source that is failing
    written: FailureEvent | None = None
    next_write: float = 0.0
    expires: float = 0.0

    @property
    def is_news(self) -> bool:
        written = self.written
        return written is None or (written.reason, written.since) != (self.event.reason, self.event.since)


class Failures:
    """A `source` is any word for one line of work on an object, such as a timer's name. Each fails and mends alone."""

    def __init__(self, state: InstanceState, lease: HeldLease) -> None:
        self._state = state
        self._lease = lease
        self._streaks: dict[ObjectKey, _FailureStreak] = {}  # the oldest comes first
        self._refused: dict[ObjectKey, bytes] = {}
        self._added = asyncio.Event()

    def failed(self, obj: StoredObject, source: str, error: str) -> None:
        """`error` goes into an Event, so it must have no Secret's value."""
        slot, now, error = ObjectKey.of(obj), datetime.now(UTC), error[:MAX_EVENT_MESSAGE]
        streak = self._streaks.get(slot)
        if streak is None or not streak.errors or streak.obj.meta.uid != obj.meta.uid:
            written = streak.written if streak and streak.obj.meta.uid == obj.meta.uid else None
            event, began = FailureEvent("", "", 0, now, now, self._lease.lease.holder), time.monotonic()
            self._streaks.pop(slot, None)
            streak = _FailureStreak(obj, token_of(obj.meta.uid), began, event, {}, written, began + _BRIEF_SECONDS)
            self._streaks[slot] = streak
            self._added.set()
        streak.obj, streak.errors[source] = obj, error
        streak.event = _restated(dataclasses.replace(streak.event, count=streak.event.count + 1, last=now), streak)

    def mended(self, slot: ObjectKey, source: str) -> None:
        streak = self._streaks.get(slot)
        if streak is None or streak.errors.pop(source, None) is None:
            return
        if streak.errors:
            streak.event = _restated(streak.event, streak)
        elif streak.written:
            message = f"It fails no more. The last error: {streak.event.message}"
            streak.event = dataclasses.replace(streak.event, reason=MENDED, message=message, last=datetime.now(UTC))
            streak.next_write = 0.0
        else:
            del self._streaks[slot]

    def judged(self, obj: StoredObject, *, refused: bool) -> None:
        """A refusal is no failure, and has the object's own condition in place of an Event."""
        if refused:
            self._refused[ObjectKey.of(obj)] = token_of(obj.meta.uid)
        elif self._refused:
            self._refused.pop(ObjectKey.of(obj), None)

    def forget(self, slot: ObjectKey) -> None:
        """The object has left this partition, or is gone."""
        self._refused.pop(slot, None)
        if slot in self._streaks and self._streaks[slot].errors:  # one that has mended has yet to say so
            del self._streaks[slot]

    @property
    def failing(self) -> ObjectSet:
        ripe = time.monotonic() - _BRIEF_SECONDS
        lasting = ((slot, streak) for slot, streak in self._streaks.items() if streak.began <= ripe)
        return _roll({slot: streak.token for slot, streak in lasting if streak.event.reason == HOOK_FAILING})

    @property
    def refused(self) -> ObjectSet:
        return _roll(self._refused)

    async def write_events(self) -> None:
        while True:
            now = time.monotonic()
            due = [
                streak
                for streak in self._streaks.values()
                if now >= streak.next_write and (streak.event is not streak.written or now >= streak.expires)
            ]
            news = _in_fair_order(streak for streak in due if streak.is_news)[:_NEWS_PER_SECOND]
            updates = sorted((streak for streak in due if not streak.is_news), key=lambda streak: streak.expires)
            for streak in news + updates[: 1 if news else _UPDATES_PER_SECOND]:
                await self._state.event_pace.turn(1 / (_NEWS_PER_SECOND if streak.is_news else _UPDATES_PER_SECOND))
                if self._streaks.get(ObjectKey.of(streak.obj)) is streak:
                    await self._write(streak)
            if not self._streaks:
                await wait(self._added, None)
            elif len(news) < _NEWS_PER_SECOND:
                await asyncio.sleep(0.5)

    async def _write(self, streak: _FailureStreak) -> None:
        """Write the Event outside the object's `InFlightWrites`, so that no handover waits for it."""
        event, slot, pause = streak.event, ObjectKey.of(streak.obj), _REWRITE_SECONDS
        before, streak.written = streak.written, event  # it may mend while this is on its way
        try:
            await self._state.client.apply(EVENT, event.manifest(streak.obj, self._state.operator), self._lease.check)
            streak.expires = time.monotonic() + _EXPIRY_SECONDS
        except LeaseLost:
            pass
        except ApiError as error:
            self._state.log.warning("event not recorded", object=str(slot), reason=event.reason, error=str(error))
            streak.written = before
            pause = _REWRITE_SECONDS if error.in_doubt or error.status == 429 else _REFUSED_SECONDS
        streak.next_write = time.monotonic() + pause
        if event.reason == MENDED and self._streaks.get(slot) is streak:
            del self._streaks[slot]


def _restated(event: FailureEvent, streak: _FailureStreak) -> FailureEvent:
    reason = CLAIM_FAILING if streak.errors.keys() == {CLAIM} else HOOK_FAILING
    return dataclasses.replace(event, reason=reason, message=" ".join(streak.errors.values()))


def _roll(tokens: dict[ObjectKey, bytes]) -> ObjectSet:
    return ObjectSet(len(tokens), str(next(iter(tokens), "")), b"".join(itertools.islice(tokens.values(), MAX_TOKENS)))


def _in_fair_order(streaks: Iterable[_FailureStreak]) -> list[_FailureStreak]:
    """Namespaces take turns, and the newest goes first, so that a flood of failures holds up no later one."""
    by_namespace: dict[str, list[_FailureStreak]] = {}
    for streak in reversed(list(streaks)):
        by_namespace.setdefault(streak.obj.meta.namespace, []).append(streak)
    ranked = ((rank, streak) for each in by_namespace.values() for rank, streak in enumerate(each[:_NEWS_PER_SECOND]))
    return [streak for _, streak in sorted(ranked, key=lambda pair: pair[0])]
