"""Whether a shard has a live instance, whatever the clocks say, and what to do if it has none."""

from datetime import UTC, datetime, timedelta

import pytest

from shardctl.testing import wait_for
from tests import kit


def renewal(skew, seconds):
    now = datetime.now(UTC) + timedelta(minutes=skew)
    spec = {"holderIdentity": "skewed", "renewTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}", "leaseDurationSeconds": seconds}
    return kit.manifest(kit.LEASE, "sites.b.0", "shardctl-system", spec=spec)


def remedies(cli, **options):
    [operator] = cli.json("status", status=None, **options)["operators"]
    return {each["cause"]: each["remedy"] for each in operator["problems"]}


@pytest.mark.parametrize("skew", [10, 0])
def test_nothing_is_moved_to_an_instance_that_has_just_died(cli, cluster, ns, skew):
    _, site, _ = cluster.apply(kit.shard("b", labels={"team": "b"}), kit.site("web", ns, team="a"), renewal(skew, 4))
    assert "b.0 has no live instance" in cli("move", "site/web", "-n", ns, "--to", "b", "--timeout=5", status=1).words
    assert cluster.fresh(site)["metadata"]["labels"] == {"team": "a"}


def test_a_dead_instance_whose_clock_was_fast_is_not_ready(cli, cluster):
    cluster.apply(kit.shard("b"), renewal(10, 2))
    remedy = remedies(cli)["NoLiveInstance"]
    assert "stopped renewing its Lease" in remedy and "etcd is full" in remedy and "log of skewed" in remedy


@pytest.mark.parametrize("skew", [10, -10])
def test_a_live_instance_is_ready_whatever_its_clock_says(cli, cluster, skew):
    cluster.apply(kit.shard("b"), renewal(skew, 60))
    status = cli.start("status")
    wait_for(lambda: cluster.apply(renewal(skew, 60)) and status.done())
    assert status.result()["operators"][0]["shards"][0]["instances"] == ["skewed"]


def test_a_user_who_may_not_read_the_lease_relies_on_the_shards_condition(cli, cluster, ns):
    shard, site = cluster.apply(kit.shard("b", labels={"team": "b"}), kit.site("web", ns, team="a"))
    kit.start_coordinator(cluster)
    user = kit.team_user(cluster, "a", [ns])
    wait_for(lambda: kit.condition(cluster.fresh(shard), "NoLiveInstance"))
    move = "move", "site/web", "-n", ns, "--to", "b", "--timeout=5"
    assert "b.0 has no live instance" in cli(*move, kubeconfig=user.kubeconfig, status=1).words
    assert cluster.fresh(site)["metadata"]["labels"] == {"team": "a"}


def test_the_remedy_fits_how_the_shard_is_served(cli, cluster):
    [shard] = cluster.apply(kit.shard("b"))
    assert all(way in remedies(cli)["NoLiveInstance"] for way in ("Deployment", "shardctl run", "shardctl gateway"))
    freed = kit.manifest(kit.LEASE, "sites.b.0", "shardctl-system", spec={})
    freed["metadata"]["annotations"] = {"shardctl.io/gateway": "{}"}
    cluster.apply(freed)
    kit.start_coordinator(cluster)
    reported = wait_for(lambda: kit.condition(cluster.fresh(shard), "NoLiveInstance")["message"])
    for remedy in (remedies(cli)["NoLiveInstance"], reported):
        assert "shardctl gateway" in remedy and "shardctl run" not in remedy
