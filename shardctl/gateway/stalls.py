"""Find the objects whose status stays behind their spec. The gateway cannot see the errors that cause that."""

from typing import NamedTuple

from shardctl.model.objects import StoredObject
from shardctl.model.progress import is_behind, last_edit, latest_observed

_STALL_SECONDS = 120


class _Behind(NamedTuple):
    name: str
    observed: int | None
    since: float


class Stalls:
    """Times are in seconds since the epoch."""

    def __init__(self) -> None:
        self._behind: dict[str, _Behind] = {}  # by uid

    def observe(self, obj: StoredObject, now: float, *, first: bool) -> None:
        """The wait starts again whenever `observedGeneration` advances, as an object may be edited all the time.

        An object that is behind when it is `first` seen has been so since its last edit, so a restart hides nothing.
        """
        uid, observed = obj.meta.uid, latest_observed(obj)
        if obj.meta.deletion_timestamp or not is_behind(obj, observed):
            self.forget(uid)
        elif uid not in self._behind or self._behind[uid].observed != observed:
            self._behind[uid] = _Behind(str(obj), observed, min(last_edit(obj).timestamp(), now) if first else now)

    def forget(self, uid: str) -> None:
        self._behind.pop(uid, None)

    def stalled(self, now: float) -> dict[str, str]:
        """The uid of each stalled object, by its kind and path."""
        return {each.name: uid for uid, each in self._behind.items() if now >= each.since + _STALL_SECONDS}
