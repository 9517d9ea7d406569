"""Track the resourceVersion that each of the operator's lists and watches has reached in each namespace.

The gateway merges one watch for each namespace into a single stream, so its events are not in resourceVersion order. A
client resumes from the last resourceVersion that it saw. A cursor records enough to map that one version back to the
position of every namespace at that moment.
"""

import time
from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

Target = str | None  # a namespace, or None for the whole cluster
Positions = dict[Target, str]  # the resourceVersion that each target has reached

_STEPS = 2048  # how many events may have been sent and not received when a connection breaks
_KEPT_SECONDS = 900.0
_MAX_KEPT = 1024


class Source(NamedTuple):
    """The state from which a list or a watch was served. A watch can resume only from one with an equal source."""

    history: int = 0  # incremented when the cluster may have been restored from a backup
    view: int | None = None  # for a primary kind: the serial number of the `View` that filtered it
    claims: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()  # for another kind: the namespaces that a cluster-wide request leaves out


class _Step(NamedTuple):
    shown: str  # the resourceVersion in the event that the client was sent
    target: Target
    before: str  # the target's position before that event


class WatchCursor:
    def __init__(self, topic: Hashable, source: Source, *, is_watch: bool = False) -> None:
        self.topic = topic  # what the client asked for: the kind, the namespace, the format and the selectors
        self.source = source
        self.is_watch = is_watch
        self.positions: Positions = {}
        self.origin: str | None = None  # the version that the client had before the first step
        self.forgotten = ""  # the client may have been sent any version up to this one, of which no step is kept
        self.began = time.monotonic()
        self.ended: float | None = None
        self._steps: deque[_Step] = deque()

    def step(self, target: Target, version: str) -> None:
        """Record that the client has been sent an event."""
        self._steps.append(_Step(version, target, self.positions[target]))
        self.positions[target] = version
        if len(self._steps) > _STEPS:
            self.forgotten = newest(self.forgotten, self.origin or "")
            self.origin = self._steps.popleft().shown

    def restart(self, version: str | None, listed: str) -> None:
        """Record that a list at the version `listed` is being sent as events. Only `version` can be resumed from."""
        self._steps.clear()
        self.origin, self.forgotten = version, newest(self.forgotten, listed, *self.positions.values())

    def at(self, version: str) -> Positions | None:
        """The positions at the moment when the client was sent this version, or None if that is not known."""
        positions = dict(self.positions)
        for step in reversed(self._steps):
            if step.shown == version:
                return positions
            positions[step.target] = step.before
        return positions if version == self.origin else None


class WatchCursors:
    def __init__(self) -> None:
        self.history = 0
        self.forgotten = ""  # the newest version of any cursor that is no longer kept
        self._all: list[WatchCursor] = []

    def begin(self, cursor: WatchCursor, now: float) -> None:
        ended = [each for each in self._all if each.ended is not None]
        kept = [each for each in ended if now < (each.ended or 0) + _KEPT_SECONDS][-_MAX_KEPT:]
        for each in {*ended} - {*kept}:
            self.forgotten = newest(self.forgotten, *each.positions.values())
        self._all = [*kept, *(each for each in self._all if each.ended is None), cursor]

    def sources_of(self, cursor: WatchCursor, version: str) -> set[Source]:
        """The sources of the earlier lists and watches on this topic that sent the client this version."""
        return {each.source for each in self._all if each.topic == cursor.topic and each.at(version) is not None}

    def resume(self, cursor: WatchCursor, version: str, targets: frozenset[Target]) -> bool:
        """Start a cursor at this version. False means that the client must list again."""
        alike = [each for each in self._all if each.topic == cursor.topic]
        known = {each: positions for each in alike if (positions := each.at(version)) is not None}
        found = {each: positions for each, positions in known.items() if each.source == cursor.source}
        if found and len({frozenset(positions) for positions in found.values()}) == 1:
            # Two clients may have seen the same version. Neither loses an event from the earlier position.
            names = next(iter(found.values()))
            cursor.positions = {name: min((each[name] for each in found.values()), key=_order) for name in names}
            self._all = [each for each in self._all if each.ended is None or each not in found]
        else:
            # A version that came from a get or a write is a valid position in every namespace. One that came from a
            # merged watch is not, so refuse any version that a forgotten cursor may have sent.
            forgotten = newest(self.forgotten, *(each.forgotten for each in alike))
            plain = len(targets) == 1 and cursor.source.view is None
            if known or not (plain or _order(version) > _order(forgotten)):
                return False
            cursor.positions = dict.fromkeys(targets, version)
        cursor.origin = version
        return True

    def choose_list_version(self, cursor: WatchCursor, unfinished_at: str | None = None) -> str:
        """Choose a list's resourceVersion: its newest, or an adjacent one if another list uses that.

        A list that has more pages shares its version with no other, as its positions are not all known yet.
        """
        alike = [each for each in self._all if each.topic == cursor.topic]
        version = newest("1", unfinished_at or "", *cursor.positions.values())
        same = None if unfinished_at else (cursor.source, cursor.positions)

        def is_taken() -> bool:
            return any((at := each.at(version)) is not None and (each.source, at) != same for each in alike)

        while version.isdecimal() and is_taken():
            version = str(int(version) - 1 if cursor.positions or unfinished_at else int(version) + 1)
        cursor.origin = version
        return version

    def open_watches(self, view: int) -> list[Hashable]:
        return [each.topic for each in self._all if each.source.view == view and each.is_watch and each.ended is None]

    def last_activity(self, view: int) -> float:
        """When a watch of this view, or a list that no watch has resumed from yet, last began or ended."""
        return max((each.ended or each.began for each in self._all if each.source.view == view), default=0.0)


def newest(*versions: str) -> str:
    return max(versions, key=_order)


def _order(version: str) -> tuple[int, str]:
    return len(version), version
