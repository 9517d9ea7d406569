"""Whether a Lease's holder is alive, for a command that has not been watching the Lease.

No single clock is trusted. The Lease's renewTime is compared with this machine's clock, and the time in its
managedFields with the API server's clock. If the results differ, only a renewal shows that the holder is alive.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from shardctl.model.lease import Lease, Timing
from shardctl.model.objects import StoredObject
from shardctl.model.progress import last_edit

# A Lease with a longer renew deadline is renewed too seldom to wait for, so the API server's clock decides.
_LONGEST_WATCH_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Clocks:
    """The time at which the Lease was first read."""

    local: datetime
    server: datetime


def is_alive(first: Lease, latest: StoredObject, clocks: Clocks, watched: float, *, prove: bool) -> bool | None:
    """`latest` was read `watched` seconds after `first`. None means that the Lease must be watched for longer.

    With `prove`, clocks that agree are not enough, as the holder may have died since its last renewal.
    """
    lease, elapsed = Lease.of(latest), timedelta(seconds=watched)
    if not lease.holder or lease.heartbeat != first.heartbeat:
        return bool(lease.holder)
    by_holder = lease.looks_held(clocks.local + elapsed)
    by_server = (clocks.server + elapsed - last_edit(latest)).total_seconds() < lease.duration
    deadline = Timing(lease.duration).deadline
    if (by_holder == by_server and not (prove and by_server)) or deadline > _LONGEST_WATCH_SECONDS:
        return by_server
    return False if watched >= deadline else None
