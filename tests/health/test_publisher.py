"""What an instance's problems look like on a Lease."""

import time

from shardctl.health.problems import Cause
from shardctl.health.publisher import HealthPublisher
from shardctl.health.store import CLAIM, HealthStore
from shardctl.model.lease import PROBLEMS, Lease, Timing
from shardctl.ownership.held_lease import HeldLease
from shardctl.tasks import Pace


def test_many_refused_claims_do_not_hide_a_gateways_problem():
    lease = HeldLease(Lease("sites.a.0", "1", "1", "me", 15, 0, None, {}), None, time.monotonic(), Timing())
    store, shared = HealthStore("me", lambda: None), HealthStore("me", lambda: None)
    store.set(Cause.FORBIDDEN, CLAIM, [f"Cannot claim in namespace team-{number}." for number in range(60)])
    shared.set(Cause.FORBIDDEN, "gateway", ["Cannot list secrets."])
    HealthPublisher(None, "sites", lease, store, shared, Pace()).annotate_problems()
    lines = lease.wanted[1][PROBLEMS].splitlines()
    assert (lines[0], lines[-1]) == ("Cannot list secrets.", "There are 11 more in the instance's log.")
