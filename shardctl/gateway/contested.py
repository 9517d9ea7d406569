"""Notice the objects that the operator keeps writing while someone else does too.

A gateway cannot tell who the other writer is. The commands and the coordinator compare the gateways' lists.
"""

from typing import NamedTuple

from cachetools import FIFOCache

_MAX_TRACKED, _MAX_REPORTED = 4096, 20
_ROUNDS = 3  # how often the operator must have written over someone else's write
_FORGET_SECONDS = 600.0
_QUIET_SECONDS = 60.0  # the least time for which an object stays reported


class _Writes(NamedTuple):
    version: str  # the resourceVersion of our last write
    rounds: int
    at: float  # when the last round was
    gap: float  # between the last two rounds


class ContestedWrites:
    def __init__(self) -> None:
        self._by_name: FIFOCache[str, _Writes] = FIFOCache(_MAX_TRACKED)

    def record(self, name: str, before: str, after: str, now: float) -> None:
        """`before` and `after` are the object's resourceVersions around a write."""
        last = self._by_name.get(name)
        if before == after or not after:
            return
        if last is None or now > last.at + _FORGET_SECONDS:
            self._by_name[name] = _Writes(after, 0, now, 0)
        elif before == last.version:
            self._by_name[name] = last._replace(version=after)
        else:
            self._by_name[name] = _Writes(after, last.rounds + 1, now, now - last.at)

    def names(self, now: float) -> list[str]:
        """A slow contest stays reported between its rounds."""
        lasting = (
            name
            for name, writes in self._by_name.items()
            if writes.rounds >= _ROUNDS and now < writes.at + max(_QUIET_SECONDS, 2 * writes.gap)
        )
        return sorted(lasting)[:_MAX_REPORTED]
