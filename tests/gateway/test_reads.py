"""What the operator sees, with kubectl and plain requests in its place."""

import json
import os

import psutil

from shardctl.testing import wait_for
from tests.gateways import Gateway, Informer, gateway_user, maps_in, sites_in
from tests.kit import CLAIM, CONFIG_MAP, SHARD, SITE_RULES, ZONE, lease, manifest, rule, site, unique

METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


def config_map(name, namespace, **body):
    return manifest(CONFIG_MAP, name, namespace, **body)


def problems(cluster):
    return lease(cluster, "sites.a.0")["metadata"]["annotations"].get("shardctl.io/problems", "")


def test_a_list_has_this_shards_objects_in_every_shape_and_no_marks(cluster, ns, split):
    gateway = split.gateway
    cluster.clear_audit()
    assert gateway.names(sites_in()) == ["also", "mine"]
    assert gateway.names(sites_in(ns)) == ["mine"]
    assert gateway.names(sites_in() + "?labelSelector=tier%3Dgold") == ["also"]
    assert gateway.names(sites_in() + "?fieldSelector=metadata.name%3Dtheirs") == []
    assert gateway.status("GET", sites_in() + "?labelSelector=%3D%3D") == 400
    lists = [each for each in cluster.audit() if (each.verb, each.resource) == ("list", "sites")]
    assert lists and all(each.namespace and f"{CLAIM}=a.0" in each.uri for each in lists)
    for output in (["--show-labels"], ["--chunk-size=1"], ["-o", "yaml", "--show-managed-fields"]):
        for what in (["sites", "-A"], ["site", "mine", "-n", ns]):
            shown = gateway.kubectl("get", *what, *output).stdout
            assert "mine" in shown and "theirs" not in shown and "sites.shardctl.io" not in shown
    _, answer = gateway.request("GET", sites_in(), headers={"Accept": METADATA.format("List")})
    assert answer["kind"] == "PartialObjectMetadataList"
    assert sorted(item["metadata"]["labels"].get("tier", "") for item in answer["items"]) == ["", "gold"]
    assert CLAIM not in json.dumps(answer)


def test_anothers_object_is_a_403_that_names_the_owner_and_only_a_missing_one_is_a_404(cluster, ns, split):
    gateway = split.gateway
    cluster.apply(site("nobodys", ns))
    for path in ("theirs", "theirs/status"):
        status, answer = gateway.request("GET", f"{sites_in(ns)}/{path}")
        assert (status, answer["kind"]) == (403, "Status") and "belongs to b.0" in answer["message"]
    assert "no shard selects it" in gateway.kubectl("get", "site", "nobodys", "-n", ns).stderr
    assert "NotFound" in gateway.kubectl("get", "site", "missing", "-n", ns).stderr


def test_an_object_that_is_due_here_can_be_read_as_soon_as_it_is_made(ns, split):
    for number in range(10):
        assert split.gateway.status("POST", sites_in(ns), site(f"new{number}", ns, team="a")) == 201
        assert split.gateway.status("GET", f"{sites_in(ns)}/new{number}") == 200


def test_other_kinds_are_merged_from_the_scope_and_the_home_and_elsewhere_is_a_403(cluster, ns, split):
    gateway, outside = split.gateway, cluster.namespace()
    places = {"first": ns, "second": split.second, "licence": split.home, "outside": outside}
    cluster.apply(*(config_map(name, place) for name, place in places.items()), site("at-home", split.home, team="a"))
    assert gateway.names(maps_in()) == ["first", "licence", "second"]
    table = gateway.kubectl("get", "configmaps", "-A").stdout
    assert all(name in table for name in ("NAMESPACE", "first", "licence", "second")) and "outside" not in table
    assert gateway.names(maps_in(split.home)) == ["licence"]
    assert gateway.names(sites_in(split.home)) == [] and "at-home" not in gateway.names(sites_in())
    for path in (maps_in(outside), f"{maps_in(outside)}/outside", f"{maps_in(outside)}?watch=true", sites_in(outside)):
        assert gateway.status("GET", path) == 403
    assert outside in gateway.kubectl("get", "namespaces").stdout
    assert "Server Version" in gateway.kubectl("version").stdout
    assert "sites" in gateway.kubectl("api-resources").stdout


def test_a_merged_watch_resumes_from_any_event_without_loss(cluster, ns, split):
    gateway = split.gateway
    watch = gateway.watch(maps_in())
    names = [f"n{number}" for number in range(12)]
    cluster.apply(*(config_map(name, [ns, split.second, split.home][n % 3]) for n, name in enumerate(names)))
    watch.wait(*(f"ADDED {name}" for name in names))
    for index in (0, 5, 10):
        resumed = gateway.watch(maps_in(), watch.events[index]["object"]["metadata"]["resourceVersion"])
        resumed.wait(*watch.seen[index + 1 :])
        assert "ERROR 410" not in resumed.seen
    gateway.watch(maps_in(), "1").wait("ERROR 410")
    gateway.watch(maps_in(), "").wait(*watch.seen)
    assert gateway.status("GET", maps_in() + "?watch=true&sendInitialEvents=true") == 422


def test_an_object_goes_from_a_watch_only_once_it_is_released(cluster, ns, split):
    gateway = split.gateway
    table = cluster.spawn(gateway.command("get", "sites", "-A", "--watch", "--output-watch-events", "--show-labels"))
    table.wait_for_line("ADDED", "mine")
    watch = gateway.watch(sites_in())
    cluster.label(split.mine, team="b")
    watch.wait("MODIFIED mine")
    assert gateway.status("PATCH", f"{sites_in(ns)}/mine/status", {"status": {"last": "word"}}) == 200
    watch.wait("DELETED mine")
    assert cluster.owner(split.mine, "sites") is None
    assert gateway.status("PATCH", f"{sites_in(ns)}/mine/status", {"status": {"too": "late"}}) == 403
    table.wait_for_line("DELETED", "mine")
    assert "sites.shardctl.io" not in json.dumps(watch.events) + table.output


def test_a_namespace_joins_every_open_watch_before_its_objects_are_claimed_and_leaves_with_a_410(cluster, ns):
    joining = cluster.namespace()
    gateway = Gateway(cluster, "a", "--namespaces", ns).ready()
    web, _ = cluster.apply(site("web", joining), config_map("child", joining))
    children, parents = gateway.watch(maps_in()), gateway.watch(sites_in())
    table = cluster.spawn(gateway.command("get", "configmaps", "-A", "--watch"))
    cluster.apply(config_map("sign", ns))
    table.wait_for_line("sign")
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns, joining]}})
    wait_for(lambda: cluster.owner(web, "sites"))
    assert "ADDED child" in children.seen
    assert children.events[-1]["object"]["kind"] == "ConfigMap"
    parents.wait("ADDED web")
    table.wait_for_line("child")
    named = gateway.watch(maps_in(joining))
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns]}})
    children.wait("ERROR 410")
    assert cluster.owner(web, "sites") is None
    assert gateway.status("POST", maps_in(joining), config_map("late", joining)) == 403
    wait_for(lambda: not named.open)


def test_a_namespaces_objects_are_claimed_only_when_its_last_owner_has_let_go_of_all(cluster, ns):
    gateway = Gateway(cluster, "a", "--namespaces", ns).ready()
    joining = cluster.namespace()
    free, held = cluster.apply(site("free", joining), site("held", joining, **{CLAIM: "old.0"}))
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns, joining]}})
    wait_for(lambda: gateway.names(maps_in(joining)) == [])
    [sign] = cluster.apply(site("sign", ns))
    wait_for(lambda: cluster.owner(sign, "sites"))
    wait_for(lambda: sum("!=a.0" in each.uri and each.namespace == joining for each in cluster.audit()) > 2)
    assert cluster.owner(free, "sites") is None
    cluster.label(held, **{CLAIM: None})
    wait_for(lambda: gateway.names(sites_in(joining)) == ["free", "held"])


def test_a_forbidden_namespace_holds_up_no_other_and_its_parents_are_hidden_while_its_children_are(cluster, ns):
    half, missing = cluster.namespace(), unique("missing")
    user = gateway_user(cluster, [ns], SITE_RULES, ns)
    cluster.grant(user, [rule("demo.shardctl.io", "sites")], half)
    cluster.apply(site("open", ns), site("half", half), config_map("child", half))
    gateway = Gateway(cluster, "a", "--namespaces", f"{ns},{half},{missing}", kubeconfig=user.kubeconfig).ready()
    children, parents = Informer(gateway, maps_in()), Informer(gateway, sites_in())
    assert list(parents.objects) == ["open"]
    assert gateway.status("POST", maps_in(half), config_map("again", half)) == 403
    wait_for(lambda: f"Cannot list configmaps in namespace {half}" in problems(cluster))
    assert gateway.status("GET", "/api/v1/secrets") == 403
    assert gateway.names(sites_in()) == ["open"]
    cluster.grant(user, SITE_RULES, half)
    wait_for(lambda: "half" in parents.objects)
    assert "child" in children.objects
    wait_for(lambda: half not in problems(cluster))
    children.close(), parents.close()


def test_an_access_review_for_all_namespaces_is_answered_for_the_scope(cluster, ns):
    second = cluster.namespace()
    user = gateway_user(cluster, [ns, second], [*SITE_RULES, rule("", "nodes")], ns)
    cluster.grant(user, [rule("", "secrets")], ns)
    gateway = Gateway(cluster, "a", "--namespaces", f"{ns},{second}", kubeconfig=user.kubeconfig).ready()
    answers = {kind: gateway.kubectl("auth", "can-i", "list", kind, "-A").stdout for kind in ("cm", "secrets", "nodes")}
    assert answers == {"cm": "yes\n", "secrets": "no\n", "nodes": "no\n"}
    review = {"spec": {"resourceAttributes": {"verb": "list", "resource": "configmaps"}}}
    _, answer = gateway.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    assert answer["status"]["allowed"] and answer["spec"] == review["spec"]
    assert user.name in gateway.kubectl("auth", "whoami").stdout


def test_a_cluster_scoped_kind_can_be_primary(cluster):
    mine, theirs = unique("mine"), unique("theirs")
    cluster.apply(manifest(ZONE, mine, labels={"team": "a"}), manifest(ZONE, theirs, labels={"team": "b"}))
    gateway = Gateway(cluster, "a", "--selector", "team=a", kinds=["Zone", "site"]).ready()
    wait_for(lambda: gateway.names("/apis/demo.shardctl.io/v1/zones") == [mine])
    assert gateway.kubectl("label", "zone", mine, "x=y").returncode == 0
    assert "Forbidden" in gateway.kubectl("delete", "zone", theirs).stderr


def test_an_operator_that_does_not_read_costs_bounded_memory(cluster, ns, split):
    gateway, process = split.gateway, psutil.Process(split.gateway.process.pid)
    stalled = [gateway.open("GET", f"{maps_in()}?watch=true") for _ in range(6)]
    for connection in stalled:
        connection.getresponse()
    before, reader = process.memory_info().rss, gateway.watch(maps_in(), query="fieldSelector=metadata.name%3Dlast")
    for _ in range(40):
        cluster.apply(config_map("big", ns, data={"noise": os.urandom(450_000).hex()}))
    cluster.apply(config_map("last", ns))
    reader.wait("ADDED last")
    assert process.memory_info().rss - before < 70 * 2**20  # the six are owed 216 MB
