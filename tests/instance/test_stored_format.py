"""What an instance leaves in a cluster. Later versions must read it, so these values never change."""

from importlib.metadata import version

from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SHARD, lease, site
from tests.probe import Probe, nothing


def test_the_labels_and_annotations_on_an_object_its_child_its_lease_and_its_shard(cluster):
    ns, probe = cluster.namespace("stored-format"), Probe(finalize=nothing)
    cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    parent, child = cluster.fresh(web)["metadata"], cluster.get(*CONFIG_MAP, "web", ns)["metadata"]
    assert parent["labels"] == {"team": "a", "sites.shardctl.io/owner": "a.0"}
    assert parent["annotations"] == {"sites.shardctl.io/kinds": "owns,v1/ConfigMap"}
    assert parent["finalizers"] == ["sites.shardctl.io/finalizer"]
    assert child["labels"] == {
        "sites.shardctl.io/partition": "a.0",
        "sites.shardctl.io/parent": "dd2ae4c01cb0aefc52a99f978d5b0972",
    }
    assert child["annotations"] == {"sites.shardctl.io/applied": "a261fda9f613b7adf93c3c01ae54d864"}
    assert [entry["manager"] for entry in child["managedFields"]] == ["sites.shardctl.io"]
    assert lease(cluster, "sites.a.0")["metadata"]["annotations"] == {
        "shardctl.io/kinds": "Site.demo.shardctl.io",
        "shardctl.io/noted-in": "1",
        "shardctl.io/reach": '{"kinds":[["demo.shardctl.io","Site"]],"namespaces":null}',
        "shardctl.io/version": version("shardctl"),
    }
    assert cluster.get(*SHARD, "sites.a")["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "shardctl"}

    cluster.label(web, team="nobody")
    marker = wait_for(lambda: cluster.fresh(web)["metadata"]["annotations"]["sites.shardctl.io/restamp"])
    assert marker == '[["ConfigMap","stored-format","web"]]'
