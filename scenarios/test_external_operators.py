"""Two operators that know nothing of shardctl share Sites, and a relabel moves one between them."""

import sys
import time
from pathlib import Path

from shardctl.testing import wait_for
from tests.kit import CLAIM, SHARD, condition, holder, shard, site, start_coordinator
from tests.probe import Probe

OPERATOR = Path(__file__).with_name("external_sites.py")


def work_done(process):
    """The name of each Site that the operator has worked on, in order and with repeats."""
    return [line.split()[-1] for line in process.output.splitlines() if line.startswith("working on ")]


def test_the_manual_shows_the_operator_that_is_tested():
    assert OPERATOR.read_text() in (OPERATOR.parents[1] / "docs/production.md").read_text()


def test_a_relabel_stops_the_work_in_one_external_shard_and_starts_it_in_another(cluster, ns):
    shards = (shard(name, labels={"team": name}, namespaces=[ns], external={"drainSeconds": 2}) for name in "ab")
    cluster.apply(*shards)
    start_coordinator(cluster, 15)
    a, b = (cluster.spawn([sys.executable, OPERATOR, f"{CLAIM}={name}.0"]) for name in "ab")
    web, _, _ = cluster.apply(site("web", ns, team="a"), site("stays", ns, team="a"), site("api", ns, team="b"))
    wait_for(lambda: {"web", "stays"} <= set(work_done(a)) and "api" in work_done(b))
    assert "api" not in work_done(a) and "web" not in work_done(b)

    relabelled = time.monotonic()
    cluster.label(web, team="b")
    wait_for(lambda: "web" in work_done(b))
    assert time.monotonic() - relabelled >= 2  # the drain is never cut short
    assert cluster.owner(web, "sites") == "b.0"
    assert "sites.shardctl.io/finalizer" not in cluster.fresh(web)["metadata"].get("finalizers", [])
    wait_for(lambda: condition(cluster.get(*SHARD, "sites.a"), "Ready")["status"] == "True")

    # Work on a Site that is newer than the move shows that the old shard has listed since the move.
    cluster.apply(site("later", ns, team="a"))
    wait_for(lambda: work_done(a).count("later") >= 3)
    work = work_done(a)
    assert "web" not in work[work.index("later") :]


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
