"""With a shard in one namespace, every other object of the kind is reported, unless an unmanaged Shard wins it."""

import json

import pytest

from shardctl.testing import wait_for
from tests import kit
from tests.charts.helm import IMAGE, PLATFORM, SITES, Helm
from tests.probe import Probe, nothing

REST = kit.shard("rest", priority=-1, unmanaged=True)


def conditions(cluster, name):
    return {each["type"]: each["reason"] for each in cluster.get(*kit.SHARD, name)["status"]["conditions"]}


def test_what_an_unmanaged_shard_wins_gets_no_claim_and_no_report(cluster, ns):
    def run(*arguments, status=0):
        done = cluster.shardctl(*arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    probe = Probe(finalize=nothing)
    cluster.serve(probe.operator, "pilot", selector="pilot=yes")
    tried, other = cluster.apply(kit.site("tried", ns, pilot="yes"), kit.site("other", ns))
    kit.start_coordinator(cluster)
    wait_for(lambda: "Unowned" in conditions(cluster, "sites.pilot"))

    cluster.apply(REST)
    wait_for(lambda: conditions(cluster, "sites.pilot") == {"Ready": "Served"})
    wait_for(lambda: conditions(cluster, "sites.rest") == {"Ready": "Unmanaged"})
    assert cluster.fresh(other) == other and not kit.lease(cluster, "sites.rest.0")
    assert "no problems" in (status := run("status")) and "none 1 0 Unmanaged" in status
    assert "rest is unmanaged, so shardctl leaves the object alone" in run("explain", "site/other", "-n", ns)
    assert "nothing to serve" in run("run", "shardctl.demo.sites", "--shard=rest", status=1)

    # Out of the pilot again. Its finalizer stays, so a deletion that waits on it is still reported.
    assert "1 moved" in run("move", "site/tried", "-n", ns, "--to=rest")
    assert cluster.owner(tried, "sites") is None
    cluster.delete(tried)
    wait_for(lambda: "DeletionBlocked" in conditions(cluster, "sites.pilot"))
    assert "it has gone to rest, which is unmanaged" in run("check", status=1)


@pytest.mark.parametrize("version", ["helm3", "helm4"])
def test_the_platform_chart_makes_one_with_its_crd_and_takes_it_away(empty, tmp_path, version):
    helm = Helm(version, tmp_path, empty.kubeconfig)

    def install(*operators):
        values = {"image": IMAGE, "unmanaged": [{"operator": name, "kinds": [SITES]} for name in operators]}
        helm("upgrade", "--install", "shardctl", PLATFORM, "-n=shardctl-system", "--create-namespace", values=values)
        shards = json.loads(empty.kubectl("get", "shards", "-o=json"))["items"]
        return [each["metadata"]["name"] for each in shards if each["spec"]["unmanaged"]]

    assert install("one", "two") == ["one.unmanaged", "two.unmanaged"]
    assert install("two", "three") == ["three.unmanaged", "two.unmanaged"]
    assert install() == []
