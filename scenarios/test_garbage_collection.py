"""Deleting an object, or its namespace, leaves no child behind. This takes a real kube-controller-manager."""

import pytest

from shardctl.testing import Cluster, ControlPlane, wait_for
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, CRDS, ZONE, manifest, site
from tests.probe import Probe, nothing


@pytest.fixture
def collecting():
    with ControlPlane(audit=False) as plane, Cluster(plane) as cluster:
        cluster.apply(*CRDS)
        plane.start_controller_manager()
        yield cluster


def test_children_near_and_far_go_with_their_parent_or_its_namespace(collecting):
    cluster = collecting
    home, far = cluster.namespace(), cluster.namespace()

    async def spread(obj, ctx):
        name = obj["metadata"]["name"]
        for child in (manifest(CONFIG_MAP, name), manifest(CONFIG_MAP, name, far), manifest(CLUSTER_ROLE, name)):
            await ctx.apply(child)

    async def zone(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, "zone", far))

    def children():
        labels = "sites.shardctl.io/parent"
        found = cluster.list(*CONFIG_MAP, labels=labels) + cluster.list(*CLUSTER_ROLE, labels=labels)
        return sorted(each["metadata"]["name"] for each in found)

    probe = Probe(spread, owns=[CONFIG_MAP, CLUSTER_ROLE], finalize=nothing)
    probe.add(zone, ZONE)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    one, _, north = cluster.apply(
        site("one", home, team="a"), site("two", home, team="a"), manifest(ZONE, "north", labels={"team": "a"})
    )
    probe.wait(times=3)
    assert children() == [*["one"] * 3, *["two"] * 3, "zone"]

    cluster.label(one, team="b")
    probe.wait(shard="b")
    cluster.delete(one)
    cluster.delete(north)
    wait_for(lambda: children() == ["two"] * 3)
    cluster.delete(cluster.get("v1", "Namespace", home))
    wait_for(lambda: not cluster.get("v1", "Namespace", home))
    assert children() == []
    assert [(call.name, call.shard) for call in probe.seen("finalize")] == [("one", "b"), ("two", "a")]
