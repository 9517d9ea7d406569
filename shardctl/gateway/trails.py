"""Where each of the operator's lists and watches has got to, in each namespace.

A merged watch is not in the order of resourceVersions, and a client resumes from the last one that it saw. A trail
remembers enough to work out from that one where every namespace stood at that moment.
"""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from shardctl.model.objects import Kind

Target = str | None  # a namespace, or the whole cluster
Positions = dict[Target, str]

_STEPS = 2048  # events that may have been on their way when a connection broke
_KEPT_SECONDS = 900.0
_BACKOFF_SECONDS = 90.0  # client-go waits up to a minute before it lists again
_MAX_KEPT = 1024


class _Step(NamedTuple):
    shown: str  # the version in the event
    target: Target
    before: str


class Trail:
    def __init__(self, topic: Hashable, view: Hashable, *, joins: bool) -> None:
        """A watch can resume only from a trail of the same `topic` and `view`. With `joins`, namespaces wait for it."""
        self.topic = topic
        self.view = view
        self.joins = joins
        self.primaries: tuple[Kind, str] | None = None  # if it is of a primary kind: that, and the namespace asked for
        self.is_watch = False
        self.positions: Positions = {}
        self.origin: str | None = None  # the version that the client had before the first step
        self.ended: float | None = None
        self.back_by = 0.0  # until when, once it has ended, its client is expected to go on
        self._steps: deque[_Step] = deque()

    def step(self, target: Target, version: str) -> None:
        """The client has been sent an event."""
        self._steps.append(_Step(version, target, self.positions[target]))
        self.positions[target] = version
        if len(self._steps) > _STEPS:
            self.origin = self._steps.popleft().shown

    def restart(self, version: str | None) -> None:
        """A client that has not seen this version cannot resume."""
        self._steps.clear()
        self.origin = version

    def has_reached(self, namespace: str, version: str) -> bool:
        return _order(self.positions.get(namespace) or self.positions.get(None, "")) >= _order(version)

    def at(self, version: str) -> Positions | None:
        positions = dict(self.positions)
        for step in reversed(self._steps):
            if step.shown == version:
                return positions
            positions[step.target] = step.before
        return positions if version == self.origin else None


class Trails:
    def __init__(self) -> None:
        self._all: list[Trail] = []

    def begin(self, trail: Trail, now: float) -> Trail:
        ended = [each for each in self._all if each.ended is not None and now < each.ended + _KEPT_SECONDS]
        self._all = [*ended[-_MAX_KEPT:], *(each for each in self._all if each.ended is None), trail]
        return trail

    def resume(self, trail: Trail, version: str) -> bool:
        """Start a trail where an earlier one stood at this version. False means that nothing is known of it."""
        alike = (each for each in self._all if (each.topic, each.view) == (trail.topic, trail.view))
        found = {each: positions for each in alike if (positions := each.at(version)) is not None}
        if not found or len({frozenset(positions) for positions in found.values()}) > 1:
            return False
        # Two clients may have seen the same version. From the earlier position neither loses an event.
        targets = next(iter(found.values()))
        trail.positions = {name: min((each[name] for each in found.values()), key=_order) for name in targets}
        trail.origin = version
        self._all = [each for each in self._all if each.ended is None or each not in found]
        return True

    def name_list(self, trail: Trail) -> str:
        """Choose the version of a list that has ended: its newest, or just below that if another list has it."""
        alike = [each for each in self._all if each.topic == trail.topic]
        version = max(trail.positions.values(), key=_order, default="1")
        while version.isdecimal() and any(each.at(version) not in (None, trail.positions) for each in alike):
            version = str(int(version) - 1 if trail.positions else int(version) + 1)
        trail.origin = version
        for each in alike:
            each.back_by = 0.0  # its client may be the one that has just listed
        return version

    def all_have(self, target: Target, now: float) -> bool:
        """Whether every list and watch that is open, or is expected back, has been sent what is there."""
        return all(
            target in each.positions or None in each.positions
            for each in self._all
            if each.joins and (each.ended is None or now < each.back_by)
        )

    def believed(self, now: float) -> list[Trail]:
        """Those that are open, and those whose client may still go by what it was sent, as it has nothing newer."""
        return [
            each
            for each in self._all
            if each.ended is None or (each.back_by and now < each.back_by + each.is_watch * _BACKOFF_SECONDS)
        ]

    def any_joins(self) -> bool:
        return any(each.joins for each in self._all)

    def clear(self) -> None:
        self._all = [each for each in self._all if each.ended is None]


def _order(version: str) -> tuple[int, str]:
    return len(version), version
