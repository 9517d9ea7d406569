"""The life of an object on the instance that owns it. docs/architecture.md has the diagram."""

from enum import Enum, auto


class Phase(Enum):
    CLAIMING = auto()  # the claim has been sent, and the watch has yet to show it
    SERVING = auto()
    STOPPING = auto()  # no work starts. What runs may end, and may still write
    SETTLING = auto()  # no write is sent. Those that were sent are waited for
    STOPPED = auto()  # nothing runs, and nothing can land
    RELEASING = auto()  # the release has been sent. It may land at any time, so there is no way back
    RELEASED = auto()  # an answer has shown the claim gone, and the watch has yet to
    DROPPED = auto()  # it was deleted, or its claim could not be put back. Its work is being cancelled
    GONE = auto()

    @property
    def may_write(self) -> bool:
        return self in _WRITING

    @property
    def needs_claim(self) -> bool:
        """Whether work may run, or a write may be persisted, so that a stripped claim must be put back."""
        return self in _WRITING or self is Phase.SETTLING


_WRITING = (Phase.SERVING, Phase.STOPPING)


class Event(Enum):
    NOT_CLAIMED = auto()  # the claim has not landed, and will not
    SEEN = auto()  # the watch shows the object with our claim
    SEEN_UNNOTED = auto()  # the same, but a caretaker may be removing that claim: see Reach
    UNSEEN = auto()  # the watch has dropped the object, and its claim is not being put back
    DUE_ELSEWHERE = auto()  # or the partition is being drained
    DUE_HERE = auto()
    WORK_ENDED = auto()
    WRITES_SETTLED = auto()
    RELEASE_SENT = auto()
    RELEASE_REFUSED = auto()  # an answer shows that no release has landed, and none can
    RELEASE_SHOWN = auto()


_NEXT = {
    (Phase.CLAIMING, Event.NOT_CLAIMED): Phase.GONE,
    (Phase.CLAIMING, Event.SEEN): Phase.SERVING,
    (Phase.CLAIMING, Event.SEEN_UNNOTED): Phase.RELEASING,
    (Phase.SERVING, Event.DUE_ELSEWHERE): Phase.STOPPING,
    (Phase.SERVING, Event.UNSEEN): Phase.DROPPED,
    (Phase.STOPPING, Event.DUE_HERE): Phase.SERVING,
    (Phase.STOPPING, Event.WORK_ENDED): Phase.SETTLING,
    (Phase.STOPPING, Event.UNSEEN): Phase.DROPPED,
    (Phase.SETTLING, Event.WRITES_SETTLED): Phase.STOPPED,
    (Phase.SETTLING, Event.UNSEEN): Phase.DROPPED,
    (Phase.STOPPED, Event.DUE_HERE): Phase.SERVING,
    (Phase.STOPPED, Event.RELEASE_SENT): Phase.RELEASING,
    (Phase.STOPPED, Event.UNSEEN): Phase.GONE,
    (Phase.RELEASING, Event.RELEASE_REFUSED): Phase.STOPPED,
    (Phase.RELEASING, Event.RELEASE_SHOWN): Phase.RELEASED,
    (Phase.RELEASING, Event.UNSEEN): Phase.GONE,
    (Phase.RELEASED, Event.SEEN): Phase.RELEASING,  # by a list, so someone may have put the claim back
    (Phase.RELEASED, Event.UNSEEN): Phase.GONE,
    (Phase.DROPPED, Event.WRITES_SETTLED): Phase.GONE,
}


def next_phase(phase: Phase, event: Event) -> Phase:
    """Answers and watch events overtake each other, so an event that means nothing in a phase leaves it as it is."""
    return _NEXT.get((phase, event), phase)
