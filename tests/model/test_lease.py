from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from shardctl.model.lease import (
    ANNOTATED_IN_TERM,
    ASKED_BY,
    BLOCKED,
    DRAIN_SECONDS,
    KINDS,
    LEASE,
    PROBLEMS,
    Lease,
    ObservedLease,
    Timing,
    lease_name,
    lease_to_ask_for,
    parse_lease_name,
)
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def lease(holder="one", name="sites.a.0", asked_by=None):
    return Lease(name, "uid", "1", holder, 15, 1, NOON, {ASKED_BY: asked_by} if asked_by else {})


def test_the_deadline_and_retry_scale_with_the_duration():
    assert (Timing().duration, Timing().deadline, Timing().retry) == (15, 10, 2)
    assert (Timing(3).deadline, Timing(3).retry) == (2, 0.4)


def test_a_name_tells_operator_and_partition():
    assert lease_name("sites", Partition("team-a", 3)) == "sites.team-a.3"
    assert parse_lease_name("sites.team-a.3") == ("sites", Partition("team-a", 3))
    assert parse_lease_name("coordinator") is parse_lease_name("sites.team-a") is None


def test_a_lease_is_read_with_its_annotations():
    annotations = {KINDS: "Site.demo.shardctl.io Secret", PROBLEMS: "one\ntwo", DRAIN_SECONDS: "0", ASKED_BY: "two"}
    spec = {"holderIdentity": "one", "leaseDurationSeconds": 3, "renewTime": "2030-01-01T12:00:00.000000Z"}
    read = Lease.of(StoredObject.of(LEASE, {"metadata": {"annotations": annotations}, "spec": spec}))
    assert (read.holder, read.duration, read.renewed, read.asked_by) == ("one", 3, NOON, "two")
    assert (read.problems, read.drain_seconds) == (["one", "two"], 0)
    assert read.kinds == [("demo.shardctl.io", "Site"), ("", "Secret")]


def test_a_bare_lease_is_free():
    read = Lease.of(StoredObject.of(LEASE, {"metadata": {"annotations": {DRAIN_SECONDS: "soon"}}}))
    assert (read.holder, read.duration, read.kinds, read.drain_seconds) == ("", 15, [], None)
    assert not read.looks_held(NOON)


@pytest.mark.parametrize(
    ("change", "expires"),
    [
        ({}, 115),
        ({"version": "2", "annotations": {ASKED_BY: "two"}}, 115),
        ({"renewed": NOON - timedelta(days=1)}, 125),
        ({"holder": "two"}, 125),
        ({"term": 2}, 125),
        ({"uid": "another"}, 125),
    ],
)
def test_expiry_counts_from_when_the_observer_last_saw_a_renewal(change, expires):
    first = ObservedLease.after(None, lease(), 100)
    assert ObservedLease.after(first, replace(lease(), **change), 110).expires == expires


@pytest.mark.parametrize(
    ("holder", "now", "open"), [("one", 114.9, False), ("one", 115, True), ("", 100, True), ("me", 100, True)]
)
def test_a_lease_is_open_when_expired_free_or_passed_to_us(holder, now, open):
    assert ObservedLease(lease(holder), 100).open_to("me", now) == open


def test_a_report_goes_by_the_wall_clock():
    assert [lease().looks_held(NOON + timedelta(seconds=each)) for each in (14, 15)] == [True, False]


@pytest.mark.parametrize(
    ("holders", "asked"),
    [
        ("", None),
        ("one", None),
        ("one one", "one"),
        ("one one me", None),
        ("one one one me", "one"),
        ("one one two two two", "two"),
        ("one one one one>me", None),
        ("one one>two", None),
        ("shardctl/coordinator shardctl/coordinator", None),
    ],
)
def test_a_replica_asks_one_that_has_two_more(holders, asked):
    """`one>me` is a Lease that `one` holds and that `me` has asked for."""
    pairs = (each.partition(">") for each in holders.split())
    chosen = lease_to_ask_for("me", [lease(holder, str(n), asker) for n, (holder, _, asker) in enumerate(pairs)])
    assert (chosen and chosen.holder) == asked


@pytest.mark.parametrize(
    ("holder", "since", "asked"), [("one", "11:59:30", True), ("one", "11:59:31", False), ("me", "11:59:30", False)]
)
def test_a_replica_asks_one_that_has_been_blocked_for_two_durations(holder, since, asked):
    held = replace(lease(holder), annotations={BLOCKED: f"2030-01-01T{since}Z", ANNOTATED_IN_TERM: "1"})
    assert (lease_to_ask_for("me", [held]) is held) is asked


@pytest.mark.parametrize(("partitions", "replicas"), [(1, 3), (8, 3), (16, 5), (7, 7)])
def test_asking_settles_on_even_shares(partitions, replicas):
    leases = {str(n): lease("0", str(n)) for n in range(partitions)}
    names = [str(n) for n in range(replicas)]
    for me in names * partitions:
        if chosen := lease_to_ask_for(me, list(leases.values())):
            leases[chosen.name] = replace(chosen, holder=me)
    shares = Counter(each.holder for each in leases.values())
    assert max(shares.values()) - min(shares[me] for me in names) <= 1
    assert not any(lease_to_ask_for(me, list(leases.values())) for me in names)
