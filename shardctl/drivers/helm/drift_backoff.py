"""Slow down a repair that someone keeps undoing, so that two controllers do not write in a loop."""

from collections.abc import Hashable
from typing import NamedTuple

_AT_ONCE = 3  # a person may well make one edit this often
_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0
_CALM = 60.0  # a repair that is not needed for this long after it is allowed again starts afresh


class _Streak(NamedTuple):
    repairs: int
    next_allowed: float


class DriftBackoff:
    def __init__(self) -> None:
        self._streaks: dict[Hashable, _Streak] = {}

    def pause(self, repair: Hashable, now: float) -> float:
        """The seconds until this repair may be made."""
        streak = self._streaks.get(repair)
        return max(streak.next_allowed - now, 0) if streak else 0

    def record(self, repair: Hashable, now: float) -> None:
        """Note that the repair has been made."""
        self._streaks = {key: streak for key, streak in self._streaks.items() if now < streak.next_allowed + _CALM}
        repairs = self._streaks[repair].repairs + 1 if repair in self._streaks else 1
        pause = min(_FIRST_PAUSE * 2 ** min(repairs - _AT_ONCE, 10), _LONGEST_PAUSE) if repairs >= _AT_ONCE else 0
        self._streaks[repair] = _Streak(repairs, now + pause)
