"""The phases of one operator process behind the gateway. docs/architecture.md has the diagram.

The *share* is the set of primary objects that the gateway should serve. A running process never sees it change.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Phase(Enum):
    STARTING = auto()  # the process has been shown no primary object, so its share can still change
    STANDBY = auto()  # it has been given empty lists, and is told that another replica leads
    FILLING = auto()  # its share is fixed. It is told that it leads once it has listed again
    ACTING = auto()
    GATHERING = auto()  # its share must change. The gateway waits for more changes, so a batch costs one restart
    ENDING = auto()  # it is being ended, and its writes still pass
    STUCK = auto()  # it must end, and the gateway cannot end it

    @property
    def has_share(self) -> bool:
        return self not in (Phase.STARTING, Phase.STANDBY)


@dataclass(frozen=True)
class Facts:
    share_known: bool = False  # a partition is held, its objects are listed, and no claim is making progress
    standby_lists: bool = False  # an operator with leader election lists, and its share will not be known at once
    listed_again: bool = False  # no watch is left that began on a standby's empty list
    changed: bool = False  # the share differs from what the process is shown
    gathered: bool = False  # the gateway has waited long enough for further changes
    has_cache: bool = False  # a process that remembers primary objects may still be running


def next_phase(phase: Phase, facts: Facts) -> Phase:
    """`ENDING` leads to `STARTING` or to `STUCK`, by whether the process ends. `STARTING` begins with nothing shown."""
    match phase:
        case Phase.STARTING if facts.share_known:
            return Phase.ACTING
        case Phase.STARTING if facts.standby_lists:
            return Phase.STANDBY
        case Phase.STANDBY if facts.share_known:
            return Phase.FILLING
        case Phase.FILLING | Phase.GATHERING | Phase.STUCK if facts.changed and facts.gathered:
            return Phase.ENDING if facts.has_cache else Phase.STARTING
        case Phase.ACTING if facts.changed:
            return Phase.GATHERING
        case Phase.FILLING if facts.listed_again:
            return Phase.ACTING
        case Phase.GATHERING | Phase.STUCK if facts.listed_again and not facts.changed:
            return Phase.ACTING
        case Phase.STUCK if not facts.has_cache:
            return Phase.STARTING
    return phase
