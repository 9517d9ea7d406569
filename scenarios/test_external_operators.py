"""Two kopf operators that know nothing of shardctl share Sites, and a relabel moves one between them."""

import sys
import time
from pathlib import Path

from shardctl.testing import wait_for
from tests.kit import CLAIM, SHARD, condition, holder, shard, site, start_coordinator
from tests.probe import Probe

OPERATOR = Path(__file__).with_name("kopf_sites.py")


def start_kopf(cluster, ns, name):
    command = [sys.executable, "-m", "kopf", "run", "--standalone", "--namespace", ns, OPERATOR]
    return cluster.spawn(command, env={"NAME": name, "SELECTOR": f"{CLAIM}={name}.0"})


def served_by(cluster, obj):
    return cluster.fresh(obj)["status"]["servedBy"]


def test_a_relabel_moves_an_object_between_two_kopf_operators(cluster, ns):
    cluster.apply(*(shard(name, labels={"team": name}, external={"drainSeconds": 2}) for name in "ab"))
    start_coordinator(cluster, 15)
    a, b = start_kopf(cluster, ns, "a"), start_kopf(cluster, ns, "b")
    web, api = cluster.apply(site("web", ns, team="a"), site("api", ns, team="b"))
    wait_for(lambda: (served_by(cluster, web), served_by(cluster, api)) == ("a", "b"))
    assert "serving api" not in a.output and "serving web" not in b.output

    relabelled = time.monotonic()
    cluster.label(web, team="b")
    wait_for(lambda: served_by(cluster, web) == "b")
    assert time.monotonic() - relabelled >= 2  # the drain is never cut short
    assert cluster.owner(web, "sites") == "b.0"
    assert "sites.shardctl.io/finalizer" not in cluster.fresh(web)["metadata"].get("finalizers", [])
    wait_for(lambda: condition(cluster.get(*SHARD, "sites.a"), "Ready")["status"] == "True")


def test_an_external_shard_waits_for_an_object_whose_claim_was_stripped(cluster, ns):
    cluster.apply(shard("b", labels={"team": "b"}, external={"drainSeconds": 0}))
    start_coordinator(cluster, 3600)
    [web] = cluster.apply(site("web", ns, team="a"))
    cluster.label(web, team="b")
    cluster.apply(site("other", ns, team="b"))
    [new] = cluster.apply(site("new", ns, team="b"))
    wait_for(lambda: cluster.owner(new, "sites"))
    assert cluster.owner(web, "sites") is None


def test_the_objects_of_a_deleted_external_shard_drain_before_a_native_shard_gets_them(cluster, ns):
    [old] = cluster.apply(shard("old", namespaces=[ns], priority=1, external={"drainSeconds": 3600}))
    first = start_coordinator(cluster)
    [web] = cluster.apply(site("web", ns))
    wait_for(lambda: cluster.owner(web, "sites") == "old.0")
    assert first.stop() == 0
    assert not holder(cluster, "sites.old.0")

    cluster.delete(old)
    probe = Probe()
    cluster.serve(probe.operator, "new", namespaces=[ns])
    start_coordinator(cluster)
    wait_for(lambda: cluster.owner(web, "sites") == "draining")
    probe.flush(cluster, ns)
    assert not probe.story("web")
    cluster.patch(web, {"metadata": {"annotations": {"sites.shardctl.io/drain-seconds": "0"}}})
    probe.wait(name="web")
    assert cluster.fresh(web)["metadata"]["annotations"].keys() == {"sites.shardctl.io/kinds"}
