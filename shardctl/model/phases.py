"""The life of an object on the instance that owns it. docs/architecture.md has the diagram."""

from enum import Enum, auto


class Phase(Enum):
    CLAIMING = auto()  # the claim has been sent, and the watch has not shown it yet
    SERVING = auto()
    STOPPING = auto()  # no new work starts. Running work may finish, and may still write
    SETTLING = auto()  # no new write is sent. Pending writes are waited for
    STOPPED = auto()  # nothing runs, and no write can still be persisted
    RELEASING = auto()  # the release has been sent, and may be persisted at any time
    RELEASED = auto()  # a response has shown that the claim is gone, and the watch has not yet
    DROPPED = auto()  # the object was deleted, or its claim could not be restored. Its work is being cancelled
    GONE = auto()

    @property
    def may_write(self) -> bool:
        return self in _WRITING

    @property
    def needs_claim(self) -> bool:
        """Whether work may run, or a write may be persisted, so that a stripped claim must be restored."""
        return self in _WRITING or self is Phase.SETTLING


_WRITING = (Phase.SERVING, Phase.STOPPING)


class Event(Enum):
    NOT_CLAIMED = auto()  # the claim has not been persisted, and will not be
    SEEN = auto()  # the watch shows the object with our claim
    SEEN_UNTRUSTED = auto()  # the same, but the coordinator may be removing that claim. See `HeldLease.trusted`
    UNSEEN = auto()  # the watch has dropped the object, and its claim is not being restored
    ASSIGNED_ELSEWHERE = auto()  # the object is assigned elsewhere, or the partition is being drained
    ASSIGNED_HERE = auto()
    WORK_ENDED = auto()
    WRITES_SETTLED = auto()
    RELEASE_SENT = auto()
    RELEASE_REFUSED = auto()  # a response shows that no release has been persisted, and none can be
    RELEASE_SHOWN = auto()


_NEXT = {
    (Phase.CLAIMING, Event.NOT_CLAIMED): Phase.GONE,
    (Phase.CLAIMING, Event.SEEN): Phase.SERVING,
    (Phase.CLAIMING, Event.SEEN_UNTRUSTED): Phase.RELEASING,
    (Phase.SERVING, Event.ASSIGNED_ELSEWHERE): Phase.STOPPING,
    (Phase.SERVING, Event.UNSEEN): Phase.DROPPED,
    (Phase.STOPPING, Event.ASSIGNED_HERE): Phase.SERVING,
    (Phase.STOPPING, Event.WORK_ENDED): Phase.SETTLING,
    (Phase.STOPPING, Event.UNSEEN): Phase.DROPPED,
    (Phase.SETTLING, Event.WRITES_SETTLED): Phase.STOPPED,
    (Phase.SETTLING, Event.UNSEEN): Phase.DROPPED,
    (Phase.STOPPED, Event.ASSIGNED_HERE): Phase.SERVING,
    (Phase.STOPPED, Event.RELEASE_SENT): Phase.RELEASING,
    (Phase.STOPPED, Event.UNSEEN): Phase.GONE,
    (Phase.RELEASING, Event.RELEASE_REFUSED): Phase.STOPPED,
    (Phase.RELEASING, Event.RELEASE_SHOWN): Phase.RELEASED,
    (Phase.RELEASING, Event.UNSEEN): Phase.GONE,
    (Phase.RELEASED, Event.SEEN): Phase.RELEASING,  # seen in a list, so someone may have restored the claim
    (Phase.RELEASED, Event.UNSEEN): Phase.GONE,
    (Phase.DROPPED, Event.WRITES_SETTLED): Phase.GONE,
}


def next_phase(phase: Phase, event: Event) -> Phase:
    """Responses and watch events arrive in any order, so an event that does not apply to a phase is ignored."""
    return _NEXT.get((phase, event), phase)
