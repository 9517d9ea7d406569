import pytest

from shardctl.gateway.contested import ContestedWrites
from shardctl.gateway.stalls import Stalls
from shardctl.model.objects import Kind, StoredObject
from tests import kit

SITES = Kind(*kit.SITE, "sites", has_status=True)


def site(generation, status, **metadata):
    created = {"name": "web", "namespace": "shop", "uid": "u", "creationTimestamp": "1970-01-01T00:00:00Z"}
    return StoredObject.of(SITES, {"metadata": created | {"generation": generation} | metadata, "status": status})


def at(observed):
    return {"observedGeneration": observed}


@pytest.mark.parametrize(
    ("versions", "stalled"),
    [
        ({0: site(2, at(1))}, True),
        ({1: site(2, at(1))}, False),
        ({0: site(2, at(2))}, False),
        ({0: site(2, {})}, False),
        ({0: site(2, {"conditions": [at(1)]})}, True),
        ({0: site(2, {"conditions": [at(1), at(2)]})}, False),
        ({0: site(2, at(1)), 100: site(3, at(1))}, True),
        ({0: site(2, at(1)), 100: site(3, at(2))}, False),
        ({0: site(2, at(1), deletionTimestamp="1970-01-01T00:00:00Z")}, False),
    ],
)
def test_an_object_is_stalled_after_two_minutes_without_progress(versions, stalled):
    stalls = Stalls()
    for now, obj in versions.items():
        stalls.observe(obj, now, first=False)
    assert stalls.stalled(120) == ({"Site shop/web": "u"} if stalled else {})


def test_a_restart_of_the_gateway_does_not_start_the_two_minutes_again():
    stalls = Stalls()
    stalls.observe(site(2, at(1)), 500, first=True)
    assert stalls.stalled(500)


@pytest.mark.parametrize(
    ("writes", "now", "reported"),
    [
        ("1>2 3>4 5>6 7>8", 4, True),
        ("1>2 2>3 4>5 5>6 7>8 8>9 10>11", 7, True),
        ("1>2 3>4 5>6", 4, False),
        ("1>2 2>3 3>4 4>5 5>6", 5, False),
        ("1>1 2>2 3>3 4>4 5>5", 5, False),
        ("1>2 3>4 5>6 7>8", 70, False),
    ],
)
def test_an_object_is_contested_while_the_operator_keeps_writing_over_someone_else(writes, now, reported):
    contested = ContestedWrites()
    for second, write in enumerate(writes.split()):
        contested.record("Secret shop/tls", *write.split(">"), second)
    assert bool(contested.names(now)) == reported


def test_a_slow_contest_stays_reported_between_its_rounds():
    contested = ContestedWrites()
    for turn in range(4):
        contested.record("Secret shop/tls", f"theirs-{turn}", f"ours-{turn}", 300 * turn)
    assert contested.names(1200) and not contested.names(1600)
