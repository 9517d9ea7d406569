"""A Shard is written by a later version, with fields that this one does not know.

A process that took it for invalid would release all its objects. One that said nothing would hide the mismatch.
"""

import json

import pytest

from shardctl.ownership.shards import installation
from shardctl.testing import wait_for
from tests import kit
from tests.probe import Probe

LATER = ["spec.kinds[0].version", "spec.selector.matchOwners", "spec.weight"]


@pytest.fixture
def later_crd(cluster):
    crd = json.loads(json.dumps(installation()[0]))
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    anything = {"x-kubernetes-preserve-unknown-fields": True}
    spec["weight"] = spec["selector"]["properties"]["matchOwners"] = anything
    spec["kinds"]["items"]["properties"]["version"] = anything
    cluster.apply(crd)
    yield
    cluster.apply(installation()[0])


def test_unknown_fields_are_reported_and_leave_the_shard_valid(cluster, ns, later_crd):
    [shard] = cluster.apply(kit.shard("a", labels={"team": "a"}))
    coordinator, probe = kit.start_coordinator(cluster), Probe()
    cluster.serve(probe.operator, "a")
    [web] = cluster.apply(kit.site("web", ns, team="a"))
    probe.wait(name="web")

    def stored():
        kinds = [shard["spec"]["kinds"][0] | {"version": "v2"}]
        later = {"weight": kit.nested(1200), "selector": {"matchOwners": ["x"]}, "kinds": kinds}
        return "weight" in cluster.patch(shard, {"spec": later})["spec"]

    wait_for(stored, what="the server to take up the CRD")
    coordinator.wait_for_line("unknown fields", "sites.a", *LATER)
    reported = wait_for(lambda: kit.condition(cluster.fresh(shard), "UnknownField"))
    assert all(path in reported["message"] for path in LATER)
    wait_for(lambda: kit.condition(cluster.fresh(shard), "Ready")["status"] == "True")
    for command in ("status", "check"):
        done = cluster.shardctl(command, "-o", "json")
        (problem,) = json.loads(done.stdout)["operators"][0]["problems"]
        assert (done.returncode, problem["cause"]) == (1, "UnknownField")
        assert all(path in problem["message"] for path in LATER)
    probe.flush(cluster, ns, team="a")
    assert cluster.owner(web, "sites") == "a.0" and len(probe.seen(name="web")) == 1

    cluster.patch(shard, {"spec": {"weight": None, "selector": {"matchOwners": None}, "kinds": shard["spec"]["kinds"]}})
    wait_for(lambda: not kit.condition(cluster.fresh(shard), "UnknownField"))
