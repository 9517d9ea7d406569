from datetime import UTC, datetime, timedelta

import pytest

from shardctl.commands.liveness import Clocks, is_alive
from shardctl.model.lease import LEASE, Lease
from shardctl.model.objects import StoredObject

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def lease(age, skew=0, holder="one", duration=15):
    """Renewed `age` seconds ago, by a holder whose clock is `skew` seconds fast."""
    stored = NOW - timedelta(seconds=age)
    spec = {"holderIdentity": holder, "leaseDurationSeconds": duration}
    spec["renewTime"] = (stored + timedelta(seconds=skew)).isoformat()
    return StoredObject.of(LEASE, {"metadata": {"managedFields": [{"time": stored.isoformat()}]}, "spec": spec})


@pytest.mark.parametrize(
    ("first", "latest", "watched", "prove", "alive"),
    [
        (lease(1), None, 0, False, True),
        (lease(20), None, 0, True, False),
        (lease(1, holder=""), None, 0, False, False),
        (lease(1), None, 9, True, None),
        (lease(1), None, 10, True, False),
        (lease(1), lease(-1), 2, True, True),
        (lease(1), lease(-1, holder=""), 2, True, False),
        (lease(20, skew=600), None, 0, False, False),
        (lease(1, skew=600), None, 0, False, None),
        (lease(1, skew=-600), lease(-1, skew=-600), 2, False, True),
        (lease(600, skew=600), None, 0, False, None),  # the renewTime of a dead holder with a fast clock is now recent
        (lease(600, skew=600), None, 10, False, False),
        (lease(15, skew=1), None, 1, False, False),  # the clocks have come to agree
        (lease(1, skew=-9000, duration=3600), None, 0, True, True),
        (lease(9000, skew=9000, duration=3600), None, 0, False, False),
    ],
)
def test_clocks_that_disagree_are_not_trusted(first, latest, watched, prove, alive):
    assert is_alive(Lease.of(first), latest or first, Clocks(NOW, NOW), watched, prove=prove) is alive


def test_this_machines_clock_alone_calls_no_holder_dead():
    wrong = Clocks(local=NOW + timedelta(hours=1), server=NOW)
    assert is_alive(Lease.of(lease(1)), lease(1), wrong, 0, prove=False) is None
