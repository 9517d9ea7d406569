"""What the operator may write, with kubectl and plain requests in its place."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

from shardctl.testing import wait_for
from tests.gateways import DEPLOYMENT, POD, Gateway, deployment, maps_in, owned_by, sites_in
from tests.kit import (
    CLAIM,
    CLUSTER_ROLE,
    CONFIG_MAP,
    LEASE,
    SECRET,
    SHARD,
    holder,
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
        ("DELETE", "", None),
    ]:
        status, answer = gateway.request(method, f"{sites_in(ns)}/theirs{path}", body)
        assert status == 403 and "belongs to b.0" in answer["message"]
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
        "my-grandchild": ([my_child], 200, 200),
        "their-grandchild": ([their_child], 403, 403),
        "of-the-gone": ([gone], 200, 200),
        "of-a-predecessor": ([predecessor], 200, 200),
        "of-a-lost-child": ([lost_child], 200, 200),
        "shared": ([mine, theirs], 200, 403),
    }
    cluster.apply(*(config_map(name, ns, *owners) for name, (owners, _, _) in parents.items()))
    for name, (_, patching, deleting) in parents.items():
        path = f"{maps_in(ns)}/{name}"
        assert (name, gateway.status("PATCH", path, DATA), gateway.status("DELETE", path)) == (name, patching, deleting)
    assert gateway.status("POST", maps_in(ns), config_map("new", ns, my_child)) == 201
    assert gateway.status("POST", maps_in(ns), config_map("forged", ns, their_child)) == 403
    orphaning, stealing = {"metadata": {"ownerReferences": None}}, owned_by(their_child, mine)
    assert gateway.status("PATCH", f"{maps_in(ns)}/their-child", orphaning) == 403
    assert gateway.status("PUT", f"{maps_in(ns)}/their-child", stealing) == 403
    assert gateway.status("PUT", f"{maps_in(ns)}/my-child", owned_by(my_child, theirs)) == 403
    assert "belongs to b.0" in gateway.kubectl("delete", "configmap", "their-child", "-n", ns).stderr
    assert cluster.fresh(their_child) == their_child


def test_a_refusal_is_counted_each_time_and_logged_once(ns, split):
    for _ in range(5):
        split.gateway.status("PATCH", f"{sites_in(ns)}/theirs", {})
    assert metric(split.gateway.process, "shardctl_gateway_refusals_total", rule="not_owner") == 5
    assert split.gateway.process.output.count("request refused") == 1


def test_a_collection_is_deleted_only_if_every_object_in_it_may_be(cluster, ns, split):
    gateway = split.gateway
    cluster.apply(config_map("my-child", ns, split.mine, of="a"), config_map("their-child", ns, split.theirs))
    assert gateway.status("DELETE", maps_in(ns)) == gateway.status("DELETE", sites_in(ns)) == 403
    assert gateway.status("DELETE", maps_in(ns) + "?labelSelector=of%3Da&propagationPolicy=Wrong") == 422
    assert gateway.status("DELETE", maps_in(ns) + "?labelSelector=of%3Da&gracePeriodSeconds=0") == 200
    assert gateway.names(maps_in(ns)) == ["their-child"]
    status, answer = gateway.request("DELETE", sites_in(ns) + "?labelSelector=team%3Da")
    assert status == 200 and CLAIM not in json.dumps(answer)
    assert not cluster.fresh(split.mine) and cluster.fresh(split.theirs)


def test_a_dry_run_is_a_read_and_a_delete_that_only_looks_like_one_is_not(cluster, ns, split):
    gateway, path = split.gateway, f"{maps_in(ns)}/their-child?dryRun=All"
    [child] = cluster.apply(config_map("their-child", ns, split.theirs))
    assert gateway.status("PATCH", path, DATA) == gateway.status("DELETE", path) == 200
    assert gateway.kubectl("delete", "configmap", "their-child", "-n", ns, "--dry-run=server").returncode == 0
    assert gateway.status("DELETE", path, {"propagationPolicy": "Background"}) == 403
    assert gateway.status("PATCH", f"{sites_in(ns)}/theirs?dryRun=All", {}) == 403
    assert cluster.fresh(child) == child


def test_an_ownerless_object_is_deleted_only_where_no_other_shard_can_own_anything(cluster, ns, split):
    gateway, outside, role = split.gateway, cluster.namespace(), unique("role")
    for namespace in (ns, split.home):
        assert gateway.kubectl("create", "secret", "generic", "password", "-n", namespace).returncode == 0
        assert gateway.kubectl("label", "secret", "password", "x=y", "-n", namespace).returncode == 0
    assert "--allow-ownerless-deletes" in gateway.kubectl("delete", "secret", "password", "-n", ns).stderr
    assert "NotFound" in gateway.kubectl("delete", "secret", "missing", "-n", ns).stderr
    assert gateway.kubectl("delete", "secret", "password", "-n", split.home).returncode == 0
    assert "outside the shard" in gateway.kubectl("create", "secret", "generic", "x", "-n", outside).stderr
    assert "outside the shard" in gateway.kubectl("delete", "namespace", outside).stderr
    assert gateway.kubectl("apply", "-f", "-", input=json.dumps(manifest(CLUSTER_ROLE, role))).returncode == 0
    assert gateway.kubectl("delete", "clusterrole", role).returncode == 0
    allowed = Gateway(cluster, "b", "--allow-ownerless-deletes", "--lease-duration", "4").ready()
    wait_for(lambda: allowed.status("DELETE", f"/api/v1/namespaces/{ns}/secrets/password") == 200)
    cluster.apply(manifest(SECRET, "password", ns))
    cluster.delete(cluster.get(*SHARD, "sites.b"))
    wait_for(lambda: gateway.status("DELETE", f"/api/v1/namespaces/{ns}/secrets/password") == 200)


def test_a_standby_can_start_and_do_no_more(cluster, ns, split):
    kubeconfig = cluster.control_plane.write_kubeconfig({"token": cluster.control_plane.token}, split.home)
    standby = Gateway(cluster, "a", kubeconfig=kubeconfig).ready()
    assert standby.names(sites_in()) == []
    status, answer = standby.request("GET", f"{sites_in(ns)}/mine")
    assert status == 403 and holder(cluster, "sites.a.0") in answer["message"]
    assert standby.status("POST", maps_in(split.home), config_map("certificate", split.home)) == 201
    assert standby.status("PATCH", f"{maps_in(split.home)}/certificate", DATA) == 200
    assert standby.kubectl("create", "clusterrole", unique("role"), "--verb=get", "--resource=pods").returncode == 0
    assert standby.status("DELETE", f"{maps_in(split.home)}/certificate") == 403
    assert standby.status("POST", maps_in(ns), config_map("other", ns)) == 403
    assert standby.status("POST", sites_in(ns), site("new", ns, team="a")) == 403


def test_by_namespace_a_replica_writes_only_in_the_namespaces_of_its_own_partitions(cluster):
    namespaces = [cluster.namespace(f"by-namespace-{number}") for number in range(4)]
    cluster.apply(shard("a", namespaces=namespaces, partitions=2, hashBy="Namespace"))
    cluster.apply(*(site(f"{each}-{number}", each) for each in namespaces for number in range(2)))
    gateways = [Gateway(cluster, "a").ready() for _ in range(2)]

    def shares():
        shown = [gateway.names(sites_in()) for gateway in gateways]
        return all(isinstance(each, list) and each for each in shown) and sum(map(len, shown)) == 8 and shown

    for gateway, shown in zip(gateways, wait_for(shares), strict=True):
        for namespace in namespaces:
            here = f"{namespace}-0" in shown
            assert here == (f"{namespace}-1" in shown)
            assert gateway.status("POST", maps_in(namespace), config_map("x", namespace)) == (201 if here else 403)
            assert not here or gateway.status("DELETE", f"{maps_in(namespace)}/x") == 200


def test_a_move_waits_while_the_operator_writes_for_the_object_and_no_longer_than_the_drain(cluster, ns):
    gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, "--drain-timeout", "3").ready()
    busy, idle = cluster.apply(site("busy", ns, team="a"), site("idle", ns, team="a"))
    cluster.apply(config_map("child", ns, busy))
    wait_for(lambda: gateway.names(sites_in()) == ["busy", "idle"])

    def write():
        return gateway.status("PATCH", f"{maps_in(ns)}/child", DATA)

    cluster.label(busy, team="b"), cluster.label(idle, team="b")
    wait_for(lambda: write() == 403)
    wait_for(lambda: not cluster.owner(busy, "sites"))
    writes = [each.name for each in cluster.audit() if each.is_write and each.name in ("busy", "idle", "child")]
    assert writes[-1] == "busy" and "child" in writes[len(writes) - writes[::-1].index("idle") :]


def test_a_release_waits_for_the_answer_to_a_write_whose_sender_has_hung_up(cluster, ns):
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


def test_the_cleanup_after_a_departure_is_refused_though_the_object_has_come_straight_back(cluster, ns):
    gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, "--drain-timeout", "0").ready()
    [web] = cluster.apply(site("web", ns, team="a"))
    cluster.apply(config_map("child", ns, web))
    wait_for(lambda: gateway.names(sites_in()) == ["web"])
    cluster.label(web, team="b")
    wait_for(lambda: not cluster.owner(web, "sites"))
    with Hold(lambda new, _: CLAIM in new["metadata"]["labels"]) as claim, webhook(cluster, ns, "sites", claim):
        cluster.label(web, team="a")
        claim.wait()
        cluster.clear_audit()
        with contextlib.closing(gateway.open("DELETE", f"{maps_in(ns)}/child")) as cleanup:
            wait_for(lambda: any(each.name == "child" for each in cluster.audit()))
            claim.release()
            assert b"only just come back" in cleanup.getresponse().read()
    wait_for(lambda: gateway.status("DELETE", f"{maps_in(ns)}/child") == 200)


def test_the_cleanup_is_refused_for_as_long_as_a_watch_has_not_brought_the_object_back(cluster, ns):
    gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, "--drain-timeout", "0").ready()
    [web] = cluster.apply(site("web", ns, team="a"))
    cluster.apply(config_map("child", ns, web))
    wait_for(lambda: gateway.names(sites_in()) == ["web"])
    cluster.label(web, team="b")
    wait_for(lambda: not cluster.owner(web, "sites"))
    broken = gateway.watch(sites_in(ns), query="timeoutSeconds=1")
    wait_for(lambda: not broken.open)
    cluster.label(web, team="a")
    wait_for(lambda: cluster.owner(web, "sites"))
    for _ in range(2):  # longer than a return is doubted for, once it has been sent
        renewed = cluster.get(*LEASE, "sites.a.0", "shardctl-system")
        wait_for(lambda lease=renewed: cluster.fresh(lease) != lease)
    assert gateway.status("DELETE", f"{maps_in(ns)}/child") == 403
    gateway.watch(sites_in(ns), broken.version).wait("ADDED web")
    wait_for(lambda: gateway.status("DELETE", f"{maps_in(ns)}/child") == 200)


def test_with_drain_metrics_a_move_waits_for_the_reconciles_that_were_running(cluster, ns):
    longest, scrapes = [1000], []

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            scrapes.append(longest[0])
            self.send_response(200)
            self.end_headers()
            for name, seconds in (("idle", 0), ("sites", longest[0])):
                self.wfile.write(
                    b'workqueue_longest_running_processor_seconds{name="%s"} %d\n' % (name.encode(), seconds)
                )

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Metrics) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ("--drain-metrics", f"http://127.0.0.1:{server.server_port}/metrics", "--drain-timeout", "600")
        gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, *flags).ready()
        [web] = cluster.apply(site("web", ns, team="a"))
        wait_for(lambda: gateway.names(sites_in()) == ["web"])
        cluster.label(web, team="b")
        wait_for(lambda: len(scrapes) > 4)
        assert cluster.owner(web, "sites") == "a.0"
        longest[0] = 0
        wait_for(lambda: not cluster.owner(web, "sites"))
        server.shutdown()


def test_a_tunnel_follows_the_rules_for_a_write_and_closes_when_its_object_leaves(cluster, ns):
    gateway = Gateway(cluster, "a", "--selector", "team=a", "--namespaces", ns, "--drain-timeout", "1").ready()
    parents = cluster.apply(site("mine", ns, team="a"), site("theirs", ns, team="b"))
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
