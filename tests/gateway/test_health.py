from types import SimpleNamespace

import pytest

from shardctl.gateway.health import OperatorHealth
from shardctl.model.gateway import Record, Withheld


@pytest.fixture
def clock():
    return SimpleNamespace(now=1000.0)


@pytest.fixture
def health(clock):
    return OperatorHealth(lambda: clock.now)


def watch(health, clock, seconds, *, hangs_up, pause):
    with health.reading(lambda: hangs_up):
        clock.now += seconds
    clock.now += pause


def test_an_operator_is_down_after_30_seconds_with_no_watch(health, clock):
    assert not health.present
    watch(health, clock, 600, hangs_up=True, pause=29)
    assert (health.down, health.works_for) == ("", 600)
    clock.now += 2
    assert "no list or watch" in health.down and not health.works_for


@pytest.mark.parametrize(("hangs_up", "pause", "down"), [(True, 10, "keeps exiting"), (True, 1, ""), (False, 10, "")])
def test_only_a_client_that_hangs_up_and_stays_away_has_exited(health, clock, hangs_up, pause, down):
    for _ in range(3):
        watch(health, clock, 5, hangs_up=hangs_up, pause=pause)
    with health.reading(lambda: False):
        assert health.down == down
        clock.now += 61
        assert health.down == ""


def test_one_request_is_no_proof_that_an_operator_goes_on_working(health, clock):
    health.seen()
    clock.now += 20
    assert health.present and health.works_for == 0


def test_an_object_that_keeps_leaving_waits_twice_as_long_each_time_and_is_forgotten_once_it_stays():
    record, now, waits = Record(), 0.0, []
    for _ in range(10):
        record.prune(now, 15)
        record.add_departure("Site shop/web", now)
        waits.append(record.returns_at("Site shop/web", 15) - now)
        now += waits[-1] + 20
    assert waits == [0, 0, 5, 10, 20, 40, 80, 160, 300, 300]
    record.prune(now + 31, 15)
    assert record.departures == {}


def test_the_line_that_deletes_a_leftover_keeps_its_name_as_text():
    role = Withheld("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", "", "--all; $(x)", "Why.", 0)
    assert str(role).endswith("kubectl delete clusterroles.rbac.authorization.k8s.io -- '--all; $(x)'")
