"""What the operator may write, with kubectl and plain requests in its place."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardctl.testing import wait_for
from tests.gateways import DEPLOYMENT, POD, Gateway, deployment, maps_in, owned_by, sites_in
from tests.kit import (
    CLAIM,
    CONFIG_MAP,
    manifest,
    metric,
    shard,
    site,
    unique,
)
from tests.kubelet import Kubelet
from tests.webhook import Hold, webhook

DATA = {"data": {"written": "yes"}}


def config_map(name, namespace, *owners, **labels):
    made = manifest(CONFIG_MAP, name, namespace, labels)
    return owned_by(made, *owners, controller=len(owners) == 1) if owners else made


def test_a_primary_object_is_written_only_by_its_owner_and_no_write_changes_the_claim(cluster, ns, split):
    gateway, mine = split.gateway, ("site", "mine", "-n", ns)
    shown = gateway.kubectl("get", *mine, "-o", "json").stdout
    forged = json.dumps(site("mine", ns, **{"team": "a", CLAIM: "b.0"}))
    whole = '[{"op": "add", "path": "/metadata/labels", "value": {"team": "a"}}]'
    cluster.clear_audit()
    for arguments, input in [
        (("replace", "-f", "-"), shown),
        (("apply", "-f", "-"), forged),
        (("apply", "--server-side", "--force-conflicts", "-f", "-"), forged),
        (("label", *mine, f"{CLAIM}=b.0"), ""),
        (("patch", *mine, "--type=merge", "-p", json.dumps({"metadata": {"labels": {CLAIM: None}}})), ""),
        (("patch", *mine, "--type=json", "-p", whole), ""),
        (("patch", *mine, "--type=merge", "--subresource=status", "-p", '{"status": {"by": "a"}}'), ""),
    ]:
        done = gateway.kubectl(*arguments, input=input)
        assert done.returncode == 0, done.stderr
        assert cluster.fresh(split.mine)["metadata"]["labels"] == {"team": "a", CLAIM: "a.0"}
    assert [
        each for each in cluster.audit() if each.agent == "shardctl" and each.name == "mine" and each.is_write
    ] == []
    assert gateway.request("PATCH", f"{sites_in(ns)}/mine", {})[1]["metadata"]["labels"] == {"team": "a"}
    for method, path, body in [
        ("PATCH", "", {}),
        ("PATCH", "/status", {}),
        ("PUT", "", split.theirs),
    ]:
        status, response = gateway.request(method, f"{sites_in(ns)}/theirs{path}", body)
        assert status == 403 and "belongs to b.0" in response["message"]
    assert cluster.fresh(split.theirs) == split.theirs
    assert gateway.status("PATCH", f"{sites_in(ns)}/missing", {}) == 404
    assert gateway.status("POST", sites_in(ns), new := site("new", ns, **{"team": "b", CLAIM: "a.0"})) == 201
    assert cluster.owner(new, "sites") is None
    assert gateway.status("POST", sites_in(ns), owned_by(site("sub", ns, team="a"), split.theirs)) == 403
    assert gateway.kubectl("delete", *mine).returncode == 0


def test_a_built_in_kind_keeps_its_claim_through_protobuf_and_strategic_patches(cluster, ns):
    gateway = Gateway(cluster, "a", "--namespaces", ns, operator="apps", kinds=["deploy"]).ready()
    web = ("deployment", "web", "-n", ns)
    assert gateway.kubectl("create", *web, "--image=app").returncode == 0
    for arguments in (["scale", "--replicas=2"], ["patch", "-p", '{"metadata": {"labels": {"$patch": "replace"}}}']):
        assert gateway.kubectl(arguments[0], *web, *arguments[1:]).returncode == 0
    assert cluster.get(*DEPLOYMENT, "web", ns)["metadata"]["labels"] == {"apps.shardctl.io/owner": "a.0"}
    assert gateway.status("PUT", f"/apis/apps/v1/namespaces/{ns}/deployments/web", deployment("web", ns)) == 200
    assert cluster.owner(deployment("web", ns), "apps") == "a.0"


def test_a_child_is_written_only_where_its_nearest_primary_object_is_ours_or_gone(cluster, ns, split):
    gateway, mine, theirs = split.gateway, split.mine, split.theirs
    gone = site("gone", ns) | {"metadata": {"name": "gone", "uid": "0"}}
    predecessor = theirs | {"metadata": {"name": "theirs", "uid": "0"}}
    my_child, their_child = cluster.apply(config_map("my-child", ns, mine), config_map("their-child", ns, theirs))
    lost_child = config_map("lost", ns) | {"metadata": {"name": "lost", "uid": "0"}}
    cluster.control_plane.stop_controller_manager()
    parents = {
        "my-grandchild": ([my_child], 200, False),
        "their-grandchild": ([their_child], 403, True),
        "of-the-gone": ([gone], 200, False),
        "of-a-predecessor": ([predecessor], 200, False),
        "of-a-lost-child": ([lost_child], 200, True),
        "shared": ([mine, theirs], 200, True),
        "shared-deeper": ([mine, their_child], 200, True),
    }
    cluster.apply(*(config_map(name, ns, *owners) for name, (owners, _, _) in parents.items()))
    for name, (_, patching, stays) in parents.items():
        path = f"{maps_in(ns)}/{name}"
        assert (name, gateway.status("PATCH", path, DATA), gateway.status("DELETE", path)) == (name, patching, 200)
        assert (name, bool(cluster.get(*CONFIG_MAP, name, ns))) == (name, stays)
    assert gateway.status("POST", maps_in(ns), config_map("new", ns, my_child)) == 201
    assert gateway.status("POST", maps_in(ns), config_map("forged", ns, their_child)) == 403
    orphaning, stealing = {"metadata": {"ownerReferences": None}}, owned_by(their_child, mine)
    assert gateway.status("PATCH", f"{maps_in(ns)}/their-child", orphaning) == 403
    assert gateway.status("PUT", f"{maps_in(ns)}/their-child", stealing) == 403
    assert gateway.status("PUT", f"{maps_in(ns)}/my-child", owned_by(my_child, theirs)) == 403
    assert gateway.kubectl("delete", "configmap", "their-child", "-n", ns, "--wait=false").returncode == 0
    assert cluster.fresh(their_child) == their_child


def test_a_refusal_is_counted_each_time_and_logged_once(ns, split):
    for _ in range(5):
        split.gateway.status("PATCH", f"{sites_in(ns)}/theirs", {})
    assert metric(split.gateway.process, "shardctl_gateway_refusals_total", rule="not_owner") == 5
    assert split.gateway.process.output.count("request refused") == 1


def test_a_dry_run_is_a_read_and_a_delete_that_only_looks_like_one_is_not(cluster, ns, split):
    gateway, path = split.gateway, f"{maps_in(ns)}/their-child?dryRun=All"
    [child] = cluster.apply(config_map("their-child", ns, split.theirs))
    assert gateway.status("PATCH", path, DATA) == gateway.status("DELETE", path) == 200
    assert gateway.kubectl("delete", "configmap", "their-child", "-n", ns, "--dry-run=server").returncode == 0
    assert gateway.status("DELETE", path, {"propagationPolicy": "Background"}) == 200
    assert gateway.status("PATCH", f"{sites_in(ns)}/theirs?dryRun=All", {}) == 403
    assert cluster.fresh(child) == child


def test_nothing_is_written_outside_the_scope(cluster, split):
    gateway, outside = split.gateway, cluster.namespace()
    assert "outside the shard" in gateway.kubectl("create", "secret", "generic", "x", "-n", outside).stderr
    [far] = cluster.apply(config_map("x", outside))
    assert gateway.status("DELETE", f"{maps_in(outside)}/x") == 200 and cluster.fresh(far)


def test_a_standby_can_start_and_do_no_more(cluster, ns, split):
    kubeconfig = cluster.control_plane.write_kubeconfig({"token": cluster.control_plane.token}, split.operator_ns)
    standby = Gateway(cluster, "a", "--leader-lease", "operator", kubeconfig=kubeconfig).ready()
    assert standby.names(sites_in()) == []
    status, response = standby.request("GET", f"{sites_in(ns)}/mine")
    assert status == 403 and "belongs to a.0" in response["message"]
    assert standby.status("POST", maps_in(split.operator_ns), config_map("certificate", split.operator_ns)) == 201
    assert standby.status("PATCH", f"{maps_in(split.operator_ns)}/certificate", DATA) == 200
    assert standby.kubectl("create", "clusterrole", unique("role"), "--verb=get", "--resource=pods").returncode == 0
    assert standby.status("DELETE", f"{maps_in(split.operator_ns)}/certificate") == 200
    assert cluster.get(*CONFIG_MAP, "certificate", split.operator_ns)
    assert standby.status("POST", maps_in(ns), config_map("other", ns)) == 403
    assert standby.status("POST", sites_in(ns), site("new", ns, team="a")) == 403


def test_by_namespace_a_replica_writes_only_in_the_namespaces_of_its_own_partitions(cluster):
    namespaces = [cluster.namespace(f"by-namespace-{number}") for number in range(4)]
    cluster.apply(shard("a", namespaces=namespaces, partitions=2, hashBy="Namespace"))
    cluster.apply(*(site(f"{each}-{number}", each) for each in namespaces for number in range(2)))
    gateways = [Gateway(cluster, "a", "--leader-lease=operator", "--lease-duration=6").ready() for _ in range(2)]

    def shares():
        shown = [gateway.names(sites_in()) for gateway in gateways]
        return all(isinstance(each, list) and each for each in shown) and sum(map(len, shown)) == 8 and shown

    for gateway, shown in zip(gateways, wait_for(shares), strict=True):
        for namespace in namespaces:
            here = f"{namespace}-0" in shown
            assert here == (f"{namespace}-1" in shown)
            assert gateway.status("POST", maps_in(namespace), config_map("x", namespace)) == (201 if here else 403)
            assert not here or gateway.status("DELETE", f"{maps_in(namespace)}/x") == 200


def test_a_release_waits_for_the_response_to_a_write_whose_sender_has_hung_up(cluster, ns):
    gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, "--drain-timeout", "0").ready()
    web, sign = cluster.apply(site("web", ns, team="a"), site("sign", ns, team="a"))
    [child] = cluster.apply(config_map("child", ns, web))
    wait_for(lambda: gateway.names(sites_in()) == ["sign", "web"])
    with Hold(lambda *_: True) as hold, webhook(cluster, ns, "configmaps", hold):
        with contextlib.closing(gateway.open("PATCH", f"{maps_in(ns)}/child", DATA)):
            hold.wait()
        cluster.label(web, team="b")
        wait_for(lambda: gateway.status("PATCH", f"{sites_in(ns)}/web/status", {}) == 403)
        cluster.label(sign, team="b")
        wait_for(lambda: not cluster.owner(sign, "sites"))
        assert cluster.owner(web, "sites") == "a.0"
        hold.release()
        wait_for(lambda: not cluster.owner(web, "sites"))
    assert cluster.fresh(child)["data"] == DATA["data"]


def test_a_tunnel_follows_the_rules_for_a_write_and_closes_when_its_object_leaves(cluster, ns):
    gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, "--drain-timeout", "1").ready()
    parents = cluster.apply(site("mine", ns, team="a"), site("theirs", ns, team="b"))
    gateway.shows("mine")
    with Kubelet(cluster) as kubelet, ThreadPoolExecutor() as pool:
        for parent in parents:
            kubelet.pod(name := parent["metadata"]["name"], ns)
            references = owned_by({"metadata": {}}, parent)
            cluster.patch(cluster.get(*POD, name, ns), references)
        assert gateway.kubectl("exec", "mine", "-n", ns, "--", "echo", "hello").stdout == "hello\n"
        assert gateway.kubectl("exec", "theirs", "-n", ns, "--", "echo", "hello").returncode
        assert [session.pod for session in kubelet.sessions] == ["mine"]
        waiting = pool.submit(gateway.kubectl, "exec", "mine", "-n", ns, "--", "sleep", "600")
        wait_for(lambda: len(kubelet.sessions) == 2)
        cluster.label(parents[0], team="b")
        waiting.result()
        wait_for(lambda: not kubelet.sessions[1].open)


UPDATES = {
    "merge-patch+json": lambda child, value: {"data": {"n": value}},
    "strategic-merge-patch+json": lambda child, value: {"data": {"n": value}},
    "json-patch+json": lambda child, value: [{"op": "add", "path": "/data", "value": {"n": value}}],
    "apply-patch+yaml": lambda child, value: manifest(CONFIG_MAP, "child", data={"n": value}),
    "json": lambda child, value: child | {"data": {"n": value}},
}


@pytest.mark.parametrize("format", UPDATES)
def test_an_update_of_a_child_takes_one_request_and_never_trusts_outdated_owners(cluster, ns, split, format):
    gateway, path = split.gateway, f"{maps_in(ns)}/child?fieldManager=operator"
    path += "&force=true" if format.startswith("apply") else ""
    [child] = cluster.apply(owned_by(manifest(CONFIG_MAP, "child", ns), split.mine))

    def update(value):
        body, method = UPDATES[format](cluster.fresh(child), value), "PUT" if format == "json" else "PATCH"
        status = gateway.status(method, path, body, {"Content-Type": f"application/{format}", "User-Agent": "operator"})
        return status, cluster.fresh(child)["data"]["n"]

    assert gateway.names(maps_in()) == ["child"]
    reads = metric(gateway.process, "rest_client_requests_total", method="GET")
    assert [update(value) for value in "ab"] == [(200, "a"), (200, "b")]
    assert metric(gateway.process, "rest_client_requests_total", method="GET") == reads
    cluster.label(child, edited="elsewhere")
    assert update("c") == (200, "c")
    cluster.patch(
        child, {"metadata": {"ownerReferences": owned_by(child, split.theirs)["metadata"]["ownerReferences"]}}
    )
    assert update("d") == (403, "c")


def test_an_apply_creates_a_child_that_was_deleted_since_the_gateway_saw_it(cluster, ns, split):
    child, headers = (
        owned_by(manifest(CONFIG_MAP, "child", ns), split.mine),
        {"Content-Type": "application/apply-patch+yaml"},
    )
    for _ in range(2):
        assert split.gateway.status("PATCH", f"{maps_in(ns)}/child?fieldManager=operator", child, headers) == 201
        cluster.delete(child)
