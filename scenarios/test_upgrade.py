"""What each published version stored can still be read, and an upgrade rewrites nothing.

The instances of 0.1.0 are stopped before the upgrade. Those of dd654e3 run beside this version, as in a rollout.
"""

from pathlib import Path

import pytest
import yaml

from shardctl.testing import binary, wait_for
from tests.collecting import alive, collected, delete, owners
from tests.drivers.apps import APP, app, becomes
from tests.drivers.releases import revisions, write_chart
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, SECRET, SHARD, events, holder, manifest, site, unique
from tests.released import VERSION_0_1, VERSION_0_2, Released

OPERATOR = Path(__file__).with_name("upgraded_sites.py")
PARTITION = "sites.shardctl.io/partition"
SHORT_LEASE = "--lease-duration=4"


@pytest.fixture
def cluster(collecting):
    return collecting


@pytest.fixture(scope="module", params=[VERSION_0_1, VERSION_0_2], ids=["0.1.0", "0.2.0"])
def released(request, tmp_path_factory):
    return Released.unpack(tmp_path_factory.mktemp("released"), request.param)


@pytest.fixture
def unproven(released):
    """Whether two children cannot be proven ours. The proxy of 0.1.0 left proof only with an ownerReference."""
    return released.commit == VERSION_0_1


@pytest.fixture
def start(cluster, released):
    """Start the `old` or the `new` version."""
    return lambda version, *flags: released.start(cluster, *flags) if version == "old" else cluster.start(*flags)


def instance(start, version, team, *flags):
    return start(version, "run", OPERATOR, f"--shard={team}", f"--selector=team={team}", *flags)


def spec_with_children(cluster, ns, name):
    """Children that are applied, ensured and posted: in this namespace, in another, and cluster-scoped."""
    far = cluster.namespace()

    def three(how):
        places = [(CONFIG_MAP, ns), (CONFIG_MAP, far), (CLUSTER_ROLE, None)]
        return [manifest(kind, unique(f"{name}-{how}"), namespace) for kind, namespace in places]

    applied = three("applied")
    applied[0]["data"] = {"text": "é"}
    ensured = [manifest(SECRET, f"{name}-key", ns, stringData={"key": "k"})]
    return {"applied": applied, "ensured": ensured, "posted": three("posted")}


def children_in(spec):
    return [*spec["applied"], *spec["ensured"], *spec["posted"]]


def served(cluster, obj, team):
    def done():
        live = cluster.fresh(obj)
        return live["status"] == {"servedBy": team, "generation": live["metadata"]["generation"]}

    wait_for(done, what=f"{obj['metadata']['name']} to be served by {team}")


def written(cluster):
    """What shardctl wrote, apart from Leases. The garbage collector may still be working for other tests."""
    writes = (each for each in cluster.audit() if each.is_write and each.agent == "shardctl")
    return [(each.resource, each.name) for each in writes if each.resource != "leases"]


def test_an_upgrade_rewrites_nothing_and_deletes_only_what_is_proven_ours(cluster, ns, start, released, unproven):
    assert released.shardctl(cluster, "install").returncode == 0
    specs = {name: spec_with_children(cluster, ns, name) for name in ("pruned", "deleted")}
    pruned, deleted = cluster.apply(*(site(name, ns, spec, team="a") for name, spec in specs.items()))
    old = instance(start, "old", "a")
    for each in (pruned, deleted):
        served(cluster, each, "a")
    children = [child for spec in specs.values() for child in children_in(spec)]
    stored = [cluster.get(*SHARD, "sites.a"), pruned, deleted, *children]
    before = [cluster.fresh(each) for each in stored]

    if released.commit == VERSION_0_1:
        assert old.stop() == 0
    assert cluster.shardctl("install").returncode == 0
    cluster.clear_audit()
    new = instance(start, "new", "a")
    new.wait_for_line("started")
    if released.commit != VERSION_0_1:
        assert old.stop() == 0
    for name in specs:
        new.wait_for_line(f'/{name}" outcome=success')
    assert written(cluster) == []
    assert [cluster.fresh(each) for each in stored] == before

    cluster.patch(pruned, {"spec": {"applied": None, "ensured": None, "posted": None, "prune": True}})
    served(cluster, pruned, "a")
    cluster.delete(deleted)
    collected(cluster, deleted)
    for parent, spec in zip((pruned, deleted), specs.values(), strict=True):
        wait_for(lambda spec=spec: alive(cluster, *children_in(spec)) == [False] * 5 + [unproven] * 2)
        for child in spec["posted"][1:] if unproven else ():
            said = f"{child['metadata']['name']} is kept: it has this object's parent label, but nothing proves"
            assert any(said in message for message in events(cluster, parent, "ChildKept"))
            new.wait_for_line("warning", said)


@pytest.mark.parametrize("released", [VERSION_0_2], indirect=True)
def test_objects_move_both_ways_between_the_versions_and_either_deletes_the_others_children(cluster, ns, start):
    instance(start, "old", "a"), instance(start, "new", "b")
    specs = {"a": spec_with_children(cluster, ns, "from-old"), "b": spec_with_children(cluster, ns, "from-new")}
    sites = dict(zip("ab", cluster.apply(*(site(team, ns, specs[team], team=team) for team in "ab")), strict=True))
    for team, obj in sites.items():
        served(cluster, obj, team)
    everything = [child for spec in specs.values() for child in children_in(spec)]
    uids = [cluster.fresh(child)["metadata"]["uid"] for child in everything]
    for teams in ("ba", "ab", "ba"):
        for obj, team in zip(sites.values(), teams, strict=True):
            cluster.label(obj, team=team)
        for obj, spec, team in zip(sites.values(), specs.values(), teams, strict=True):
            served(cluster, obj, team)
            partitions = {cluster.fresh(child)["metadata"]["labels"][PARTITION] for child in children_in(spec)[:5]}
            assert partitions == {f"{team}.0"}
    assert [cluster.fresh(child)["metadata"]["uid"] for child in everything] == uids
    for obj in sites.values():
        cluster.delete(obj)
        collected(cluster, obj)
    wait_for(lambda: not any(alive(cluster, *everything)))


def test_the_leases_and_claims_of_a_killed_instance_are_taken_over(cluster, ns, start, unproven):
    """0.1.0 leaves a Lease that still names its holder, and has no watch scope annotation."""
    old, spec = instance(start, "old", "a", SHORT_LEASE), spec_with_children(cluster, ns, "leaves")
    stays, leaves = cluster.apply(site("stays", ns, team="a"), site("leaves", ns, spec, team="a"))
    for each in (stays, leaves):
        served(cluster, each, "a")
    old.kill()
    cluster.label(leaves, team="b")
    start("new", "coordinator", SHORT_LEASE), instance(start, "new", "b")
    served(cluster, leaves, "b")
    partitions = [cluster.fresh(child)["metadata"]["labels"][PARTITION] for child in children_in(spec)]
    assert partitions == ["b.0"] * 5 + ["a.0" if unproven else "b.0"] * 2
    assert cluster.owner(stays, "sites") == "a.0"
    instance(start, "new", "a")
    cluster.patch(stays, {"spec": {"prune": True}})
    served(cluster, stays, "a")


@pytest.mark.parametrize("released", [VERSION_0_2], indirect=True)
@pytest.mark.parametrize(("coordinator", "instances"), [("old", "new"), ("new", "old")])
def test_a_coordinator_frees_the_objects_of_the_other_versions_dead_instance(
    cluster, ns, start, coordinator, instances
):
    start(coordinator, "coordinator", SHORT_LEASE)
    dead, _ = instance(start, instances, "a", SHORT_LEASE), instance(start, instances, "b")
    spec = spec_with_children(cluster, ns, "leaves")
    stays, leaves = cluster.apply(site("stays", ns, team="a"), site("leaves", ns, spec, team="a"))
    for each in (stays, leaves):
        served(cluster, each, "a")
    dead.kill()
    cluster.label(leaves, team="b")
    served(cluster, leaves, "b")
    assert {cluster.fresh(child)["metadata"]["labels"][PARTITION] for child in children_in(spec)} == {"b.0"}
    wait_for(lambda: not holder(cluster, "sites.a.0"))
    assert cluster.owner(stays, "sites") == "a.0"
    instance(start, coordinator, "a")  # takes the Lease that the other version has left
    cluster.patch(stays, {"spec": {"prune": True}})
    served(cluster, stays, "a")


CHART = """
{apiVersion: v1, kind: ConfigMap, metadata: {name: near}, data: {a: b}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "{{ .Release.Namespace }}"}}
"""


def test_a_helm_release_is_not_rewritten_and_can_still_be_corrected_and_uninstalled(
    cluster, ns, start, unproven, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(binary("helm4").parent), prepend=":")
    group, version = APP[0].split("/")
    entry = {"group": group, "version": version, "kind": APP[1], "chart": write_chart(tmp_path / "chart", CHART)}
    (tmp_path / "watches.yaml").write_text(yaml.safe_dump([entry]))
    run = "run", tmp_path / "watches.yaml", "--operator=apps", "--shard=a", "--all"
    old, [web] = start("old", *run), cluster.apply(app(ns))
    becomes(cluster, web, "Deployed")
    assert old.stop() == 0
    [record] = cluster.list(*SECRET, ns)
    assert owners(record) == (["web"] if unproven else [])

    cluster.clear_audit()
    start("new", *run).wait_for_line('/web" outcome=success')
    assert written(cluster) == [] and cluster.fresh(record) == record

    near = cluster.patch(manifest(CONFIG_MAP, "near", ns), {"data": {"a": "edited"}})
    wait_for(lambda: cluster.fresh(near)["data"] == {"a": "b"})
    delete(cluster, web)
    collected(cluster, web)
    assert (revisions(cluster, ns), alive(cluster, near, manifest(CLUSTER_ROLE, ns))) == ({}, [False, False])
