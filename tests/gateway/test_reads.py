"""What the operator sees, with kubectl and plain requests in its place."""

import json
import os

import psutil

from shardctl.testing import wait_for
from tests.gateways import Gateway, Informer, gateway_user, maps_in, sites_in, watcher
from tests.kit import CLAIM, CONFIG_MAP, SITE_RULES, ZONE, lease, manifest, rule, site, unique

METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


def config_map(name, namespace, **body):
    return manifest(CONFIG_MAP, name, namespace, **body)


def problems(cluster):
    return lease(cluster, "sites.a.0")["metadata"]["annotations"].get("shardctl.io/problems", "")


def test_a_list_has_this_shards_objects_in_every_shape_and_no_claims(cluster, ns, split):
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
    _, response = gateway.request("GET", sites_in(), headers={"Accept": METADATA.format("List")})
    assert response["kind"] == "PartialObjectMetadataList"
    assert sorted(item["metadata"]["labels"].get("tier", "") for item in response["items"]) == ["", "gold"]
    assert CLAIM not in json.dumps(response)


def test_anothers_object_is_a_403_that_names_the_owner_and_only_a_missing_one_is_a_404(cluster, ns, split):
    gateway = split.gateway
    cluster.apply(site("nobodys", ns))
    for path in ("theirs", "theirs/status"):
        status, response = gateway.request("GET", f"{sites_in(ns)}/{path}")
        assert (status, response["kind"]) == (403, "Status") and "belongs to b.0" in response["message"]
    assert "no shard selects it" in gateway.kubectl("get", "site", "nobodys", "-n", ns).stderr
    assert "NotFound" in gateway.kubectl("get", "site", "missing", "-n", ns).stderr


def test_an_object_that_is_assigned_here_can_be_read_as_soon_as_it_is_made(ns, split):
    for number in range(10):
        assert split.gateway.status("POST", sites_in(ns), site(f"new{number}", ns, team="a")) == 201
        assert split.gateway.status("GET", f"{sites_in(ns)}/new{number}") == 200


def test_other_kinds_are_merged_from_the_scope_and_the_operators_namespace_and_elsewhere_is_a_403(cluster, ns, split):
    gateway, outside = split.gateway, cluster.namespace()
    places = {"first": ns, "second": split.second, "licence": split.operator_ns, "outside": outside}
    cluster.apply(
        *(config_map(name, place) for name, place in places.items()), site("at-home", split.operator_ns, team="a")
    )
    assert gateway.names(maps_in()) == ["first", "licence", "second"]
    table = gateway.kubectl("get", "configmaps", "-A").stdout
    assert all(name in table for name in ("NAMESPACE", "first", "licence", "second")) and "outside" not in table
    assert gateway.names(maps_in(split.operator_ns)) == ["licence"]
    assert gateway.names(sites_in(split.operator_ns)) == [] and "at-home" not in gateway.names(sites_in())
    for path in (maps_in(outside), f"{maps_in(outside)}?watch=true", sites_in(outside)):
        assert gateway.status("GET", path) == 403
    assert outside in gateway.kubectl("get", "namespaces").stdout
    assert "Server Version" in gateway.kubectl("version").stdout
    assert "sites" in gateway.kubectl("api-resources").stdout


def test_a_merged_watch_resumes_from_any_event_without_loss(cluster, ns, split):
    gateway = split.gateway
    watch = gateway.watch(maps_in())
    names = [f"n{number}" for number in range(12)]
    cluster.apply(*(config_map(name, [ns, split.second, split.operator_ns][n % 3]) for n, name in enumerate(names)))
    watch.wait(*(f"ADDED {name}" for name in names))
    for index in (0, 5, 10):
        resumed = gateway.watch(maps_in(), watch.events[index]["object"]["metadata"]["resourceVersion"])
        resumed.wait(*watch.seen[index + 1 :])
        assert "ERROR 410" not in resumed.seen
    gateway.watch(maps_in(), "").wait(*watch.seen)


def test_a_forbidden_namespace_holds_up_no_other_and_its_parents_are_hidden_while_its_children_are(cluster, ns):
    half, missing = cluster.namespace(), unique("missing")
    user = gateway_user(cluster, [ns], SITE_RULES, ns)
    cluster.grant(user, [rule("demo.shardctl.io", "sites")], half)
    cluster.apply(site("open", ns), site("half", half), config_map("child", half))
    scope = ("--namespaces", f"{ns},{half},{missing}")
    gateway = Gateway(cluster, "a", *scope, command=watcher, kubeconfig=user.kubeconfig).ready()
    gateway.process.wait_for_line("ADDED", "half")
    children = Informer(gateway, maps_in())
    assert gateway.names(sites_in()) == ["open"] and gateway.starts == 2
    assert gateway.status("POST", maps_in(half), config_map("again", half)) == 403
    wait_for(lambda: f"Cannot list configmaps in namespace {half}" in problems(cluster))
    assert gateway.status("GET", "/api/v1/secrets") == 403

    gateway.process.stop()  # the next gateway knows of it from the Lease, and need not restart its operator
    assert gateway.restart().names(sites_in()) == ["open"]
    cluster.grant(user, SITE_RULES, half)
    gateway.shows("half", "open")
    wait_for(lambda: "child" in children.objects)
    wait_for(lambda: half not in problems(cluster))
    children.close()
    assert gateway.starts == 2 and "DELETED" not in gateway.process.output


def test_an_access_review_for_all_namespaces_is_answered_for_the_scope(cluster, ns):
    second = cluster.namespace()
    user = gateway_user(cluster, [ns, second], [*SITE_RULES, rule("", "nodes")], ns)
    cluster.grant(user, [rule("", "secrets")], ns)
    gateway = Gateway(cluster, "a", "--namespaces", f"{ns},{second}", kubeconfig=user.kubeconfig).ready()
    allowed = {kind: gateway.kubectl("auth", "can-i", "list", kind, "-A").stdout for kind in ("cm", "secrets", "nodes")}
    assert allowed == {"cm": "yes\n", "secrets": "no\n", "nodes": "no\n"}
    review = {"spec": {"resourceAttributes": {"verb": "list", "resource": "configmaps"}}}
    _, response = gateway.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    assert response["status"]["allowed"] and response["spec"] == review["spec"]
    review = {
        "spec": {"resourceAttributes": {"verb": "update", "group": "demo.shardctl.io", "resource": "sites/status"}}
    }
    _, response = gateway.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    assert response["status"]["allowed"]
    assert user.name in gateway.kubectl("auth", "whoami").stdout


def test_a_cluster_scoped_kind_can_be_primary(cluster):
    mine, theirs = unique("mine"), unique("theirs")
    cluster.apply(manifest(ZONE, mine, labels={"team": "a"}), manifest(ZONE, theirs, labels={"team": "b"}))
    gateway = Gateway(cluster, "a", "--selector", "team=a", kinds=["Zone", "site"]).ready()
    wait_for(lambda: gateway.names("/apis/demo.shardctl.io/v1/zones") == [mine])
    assert gateway.kubectl("label", "zone", mine, "x=y").returncode == 0
    assert "Forbidden" in gateway.kubectl("label", "zone", theirs, "x=y").stderr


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


def test_a_merged_list_comes_in_pages_and_a_watch_resumes_from_the_first(cluster, ns, split):
    gateway, places = split.gateway, (ns, split.second, split.operator_ns)
    cluster.apply(*(config_map(f"map-{n}", places[n % 3]) for n in range(7)))

    def pages(path, limit, between=lambda: None):
        found = [gateway.request("GET", f"{path}?limit={limit}")[1]]
        between()
        while token := found[-1]["metadata"].get("continue"):
            found.append(gateway.request("GET", f"{path}?limit={limit}&continue={token}")[1])
        return found

    for limit, sizes in ((3, [3, 3, 1]), (7, [7]), (1, [1] * 7), (0, [7])):
        found = pages(maps_in(), limit)
        assert [len(page["items"]) for page in found] == sizes
        assert sorted(item["metadata"]["name"] for page in found for item in page["items"]) == gateway.names(maps_in())
    assert [len(page["items"]) for page in pages(sites_in(), 1)] == [1, 1]
    assert gateway.kubectl("get", "configmaps", "-A", "--chunk-size=2").stdout.count("map-") == 7

    late = {f"late-{n}": place for n, place in enumerate(places)}
    found = pages(maps_in(), 1, lambda: cluster.apply(*(config_map(*each) for each in late.items())))
    listed = {item["metadata"]["name"] for page in found for item in page["items"]}
    watch = gateway.watch(maps_in(), found[0]["metadata"]["resourceVersion"])
    watch.wait(*(f"ADDED {name}" for name in late.keys() - listed))
    assert late.keys() - listed
    assert gateway.status("GET", f"{maps_in()}?limit=1&continue={found[0]['metadata']['continue']}") == 410


def test_large_objects_are_read_in_small_pages(cluster, ns, split):
    names = [f"large-{n:02}" for n in range(12)]
    cluster.apply(*(manifest(CONFIG_MAP, name, ns, data={"text": "x" * 900_000}) for name in names))
    cluster.clear_audit()
    assert split.gateway.names(maps_in()) == names
    wait_for(lambda: any(each.resource == "configmaps" and "continue=" in each.uri for each in cluster.audit()))
    cluster.kubectl("delete", "configmaps", "--all", "-n", ns)
