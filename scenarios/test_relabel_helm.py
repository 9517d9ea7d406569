"""Two instances of one Helm operator, whose watches.yaml files differ only in their selector."""

import json
import os
from pathlib import Path

from shardctl.testing import binary, wait_for
from tests.kit import SECRET, condition, crd, manifest

HERE = Path(__file__).with_name("relabel_helm")
SERVER = ("relabel.shardctl.io/v1", "Server")
DEPLOYMENT = ("apps/v1", "Deployment")


def reconciles(process, name):
    lines = [json.loads(line) for line in process.output.split("\n")[:-1]]
    return [line for line in lines if line["event"] == "reconcile" and line["object"].endswith(f"/{name}")]


def done(process, name):
    return [line for line in reconciles(process, name) if line["outcome"] == "success"]


def test_only_the_owner_reconciles_and_a_relabel_swaps_it_without_a_revision(cluster, ns):
    cluster.apply(crd("Server", group="relabel.shardctl.io"))
    env = {"PATH": f"{binary('helm4').parent}{os.pathsep}{os.environ['PATH']}"}
    bar, another = (
        cluster.start("run", HERE / f"{shard}.yaml", "--operator=nginx", f"--shard={shard}", "-ojson", env=env)
        for shard in ("bar", "another")
    )
    one, two = cluster.apply(
        manifest(SERVER, "one", ns, {"foo": "bar"}, spec={}), manifest(SERVER, "two", ns, {"foo": "another"}, spec={})
    )
    wait_for(lambda: done(bar, "one") and done(another, "two"))
    [release] = cluster.list(*SECRET, ns, "owner=helm,name=one")
    deployment = cluster.get(*DEPLOYMENT, "one", ns)

    # A change to a release Secret triggers a reconcile on the owning instance alone.
    cluster.label(release, touched="once")
    wait_for(lambda: "Secret" in done(bar, "one")[-1]["trigger"])
    assert reconciles(another, "one") == reconciles(bar, "two") == []

    cluster.kubectl("label", "server", "one", "-n", ns, "foo=another", "--overwrite")
    wait_for(lambda: done(another, "one") and reconciles(bar, "one")[-1]["outcome"] == "skipped")
    skipped = reconciles(bar, "one")[-1]
    assert (skipped["labels"], skipped["due"]) == ("foo=another", "another")
    assert cluster.owner(one, "nginx") == cluster.owner(two, "nginx") == "another.0"
    for child in (release, deployment, cluster.get("v1", "Service", "one", ns)):
        assert cluster.fresh(child)["metadata"]["labels"]["nginx.shardctl.io/partition"] == "another.0"
    assert cluster.fresh(deployment)["metadata"]["generation"] == deployment["metadata"]["generation"]

    cluster.patch(deployment, {"spec": {"replicas": 9}})
    wait_for(lambda: cluster.fresh(deployment)["spec"]["replicas"] == 1)
    assert reconciles(bar, "one")[-1] == skipped
    assert len(cluster.list(*SECRET, ns, "owner=helm,name=one")) == 1
    assert condition(cluster.fresh(one), "Deployed")["reason"] == "InstallSuccessful"
