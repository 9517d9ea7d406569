import json

from shardctl.testing import wait_for
from tests import kit
from tests.probe import Probe


def plan(cli, *shards, status=0):
    (found,) = cli.json("plan", "-f", "-", input=json.dumps(shards), status=status)["operators"]
    return found, {each["object"]["name"]: (each["from"], each["to"]) for each in found["changes"]}


def test_the_plan_predicts_what_instances_then_do(cli, cluster, ns):
    probe = Probe()
    cluster.apply(kit.shard("a", labels={"team": "a"}))
    sites = cluster.apply(*(kit.site(f"s{n}", ns, team="a") for n in range(20)))
    canary = kit.shard("canary", labels={"team": "a"}, percent=40, priority=1, partitions=2)
    found, changes = plan(cli, kit.shard("a", labels={"team": "a"}), canary)
    assert found["shards"] == {"a": "keep", "canary": "create"} and 0 < len(changes) < 20
    assert len(cluster.list(*kit.SHARD)) == 1

    cluster.apply(canary)
    for name in ("a", "canary"):
        cluster.serve(probe.operator, name)
    predicted = [changes.get(site["metadata"]["name"], (None, "a.0"))[1] for site in sites]
    wait_for(lambda: [cluster.owner(site, "sites") for site in sites] == predicted)


def test_a_lost_owner_or_a_new_overlap_exits_with_1(cli, cluster, ns):
    cluster.apply(kit.shard("old", labels={"team": "a"}))
    cluster.apply(kit.site("eu", ns, {"region": "eu"}, team="a"), kit.site("us", ns, {"region": "us"}, team="a"))
    narrower = kit.shard("old", labels={"team": "a"}, fieldSelector="spec.region=eu")
    assert plan(cli, narrower, status=1)[1] == {"us": ("old.0", None)}
    shown = cli("plan", "-f", "-", input=json.dumps(narrower), status=1).stdout
    assert f"From old.0 to no owner: 1 object\n  - Site {ns}/us\n" in shown

    # An edit keeps a Shard's age, so the new Shard wins nothing, although it comes first by name.
    found, changes = plan(cli, kit.shard("old"), kit.shard("new"), status=1)
    assert changes == {} and [each["shards"] for each in found["overlaps"]] == [["old", "new"]] * 2


def test_a_namespace_selector_is_resolved_as_the_coordinator_would(cli, cluster, ns):
    tenant = kit.unique("tenant")
    cluster.apply(kit.site("in", cluster.namespace(tenant=tenant)), kit.site("out", ns))
    assert plan(cli, kit.shard("t", namespaceSelector={"matchLabels": {"tenant": tenant}}))[1] == {"in": (None, "t.0")}


def test_a_field_that_cannot_be_selected_is_refused(cli):
    result = cli("plan", "-f", "-", input=json.dumps(kit.shard("t", fieldSelector="spec.title=x")), status=2)
    assert "selectableFields" in result.stderr
