"""Everything that an instance knows to be wrong. Its components report here, and publisher.py writes it out."""

import asyncio
import dataclasses
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from shardctl.health.problems import Cause
from shardctl.model.failure_event import CLAIM_FAILING, HOOK_FAILING, MAX_EVENT_MESSAGE, RECOVERED, FailureEvent
from shardctl.model.gateway import GatewayProblems, Record
from shardctl.model.health_report import MAX_TOKENS, Backlog, HotLoop, LongRun, ObjectSet, token_of
from shardctl.model.objects import StoredObject
from shardctl.tasks import Notifier

# A source names what reports a problem: one of these, or a hook such as "timer measure". Each recovers independently.
WATCHES, CHILD_WATCHES, CLAIM = "watches", "child watches", "claim"
# A Lease has room for only the first messages, so the sources that affect the most objects go first. Others rank 0.
_RANKS = {WATCHES: -2, CHILD_WATCHES: -1, CLAIM: 1}

_BRIEF_SECONDS = 2.0  # a failure that clears sooner, such as a conflict, is not published


@dataclass(slots=True, eq=False)
class FailureStreak:
    """One object's failures since all its work last succeeded."""

    key: Hashable
    obj: StoredObject
    token: bytes
    began: float
    event: FailureEvent  # the desired state of the object's Event
    errors: dict[str, str]  # the last error of each source that is failing
    written: FailureEvent | None = None
    next_write: float = 0.0  # the earliest monotonic time for the next write
    expires: float = 0.0  # when to write the Event again, even if it has not changed

    @property
    def is_transition(self) -> bool:
        """Whether the Event must show a new failure, a new reason or a recovery, and not just a higher count."""
        written = self.written
        return written is None or (written.reason, written.since) != (self.event.reason, self.event.since)

    def update_event(self) -> None:
        reason = CLAIM_FAILING if self.errors.keys() == {CLAIM} else HOOK_FAILING
        self.event = dataclasses.replace(self.event, reason=reason, message=" ".join(self.errors.values()))


class HealthStore:
    """The problems of one partition, or those that all of an instance's partitions share.

    A `key` identifies a primary object, and `str(key)` is its kind and path.
    """

    def __init__(self, identity: str, on_change: Callable[[], None]) -> None:
        """`on_change` is called when the messages of `Cause.FORBIDDEN` or `Cause.TOO_DEEP` change."""
        self._identity = identity
        self._on_change = on_change
        self._messages: dict[Cause, dict[Hashable, dict[str, tuple[str, ...]]]] = defaultdict(dict)  # by key, source
        self._not_accepted: dict[Hashable, bytes] = {}
        self.streaks: dict[Hashable, FailureStreak] = {}  # the oldest comes first
        self.streak_began = asyncio.Event()
        self.long_runs: list[LongRun] = []
        self.hot_loops: list[HotLoop] = []
        self.backlog: Backlog | None = None
        self.stalled: dict[str, str] = {}  # the uid of each object whose status stays behind its spec, by its name
        self.gateway_problems = GatewayProblems()
        self.gateway_record: Record | None = None
        self.gateway_updates = Notifier()

    def set(self, cause: Cause, source: str, messages: Iterable[str], key: Hashable = None) -> None:
        """Replace a source's messages. Every team can read them, so they must not quote an object or a hook's error."""
        by_key, new = self._messages[cause], tuple(messages)
        by_source = by_key.get(key, {})
        if by_source.get(source, ()) == new:
            return
        by_key[key] = by_source
        by_source[source] = new
        if not new:
            del by_source[source]
        if not by_source:
            del by_key[key]
        if cause in (Cause.FORBIDDEN, Cause.TOO_DEEP):
            self._on_change()

    def messages(self, cause: Cause, *others: "HealthStore") -> list[str]:
        """The messages of this store and of any `others`, in the order of their sources' ranks."""
        by_sources = (by_source for store in (self, *others) for by_source in store._messages[cause].values())
        reported = (entry for by_source in by_sources for entry in by_source.items())
        return [text for _, texts in sorted(reported, key=lambda entry: _RANKS.get(entry[0], 0)) for text in texts]

    def failed(self, key: Hashable, obj: StoredObject, source: str, error: str) -> None:
        """Record a failure. `error` goes into the object's Event, so it must contain no Secret's value."""
        streak, now = self.streaks.get(key), datetime.now(UTC)
        if streak is None or not streak.errors or streak.obj.meta.uid != obj.meta.uid:
            written = streak.written if streak and streak.obj.meta.uid == obj.meta.uid else None
            event, began = FailureEvent("", "", 0, now, now, self._identity), time.monotonic()
            self.streaks.pop(key, None)
            streak = FailureStreak(key, obj, token_of(obj.meta.uid), began, event, {}, written, began + _BRIEF_SECONDS)
            self.streaks[key] = streak
            self.streak_began.set()
        streak.obj, streak.errors[source] = obj, error[:MAX_EVENT_MESSAGE]
        streak.event = dataclasses.replace(streak.event, count=streak.event.count + 1, last=now)
        streak.update_event()

    def recovered(self, key: Hashable, source: str) -> None:
        streak = self.streaks.get(key)
        if streak is None or streak.errors.pop(source, None) is None:
            return
        if streak.errors:
            streak.update_event()
        elif streak.written:
            message = f"The object has recovered. The last error was: {streak.event.message}"
            streak.event = dataclasses.replace(streak.event, reason=RECOVERED, message=message, last=datetime.now(UTC))
            streak.next_write = 0.0
        else:
            del self.streaks[key]

    def set_accepted(self, key: Hashable, obj: StoredObject, accepted: bool) -> None:
        """An object that is not accepted gets no Event, because its own condition gives the reason."""
        if accepted:
            self._not_accepted.pop(key, None)
        else:
            self._not_accepted[key] = token_of(obj.meta.uid)

    def forget(self, key: Hashable) -> None:
        """Clear what the work on an object has reported. Called when the object is deleted or leaves the partition."""
        self._not_accepted.pop(key, None)
        if key in self.streaks and self.streaks[key].errors:  # a recovered streak stays until its Event is written
            del self.streaks[key]
        if self._messages[Cause.FORBIDDEN].pop(key, None):
            self._on_change()

    def update_gateway(self, record: Record, problems: GatewayProblems) -> None:
        """Publish the gateway's record and problems on every Lease that is held."""
        self.gateway_record, self.gateway_problems = record, problems
        self.gateway_updates.notify()

    @property
    def failing(self) -> ObjectSet:
        cutoff = time.monotonic() - _BRIEF_SECONDS
        lasting = (streak for streak in self.streaks.values() if streak.began <= cutoff)
        return _object_set({streak.key: streak.token for streak in lasting if streak.event.reason == HOOK_FAILING})

    @property
    def not_accepted(self) -> ObjectSet:
        return _object_set(self._not_accepted)

    @property
    def stalled_objects(self) -> ObjectSet:
        return _object_set({name: token_of(uid) for name, uid in self.stalled.items()})


def _object_set(tokens: dict[Hashable, bytes]) -> ObjectSet:
    return ObjectSet(len(tokens), str(next(iter(tokens), "")), b"".join(itertools.islice(tokens.values(), MAX_TOKENS)))
