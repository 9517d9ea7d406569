"""What all teams share: namespaces that they read, cluster-scoped objects, and a catch-all beside them."""

import json

import pytest

from shardctl.testing import wait_for
from tests.gateways import Gateway, gateway_user, maps_in, owned_by, sites_in, watcher
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, SHARD, SITE_RULES, lease, manifest, rule, shard, site, unique

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


def problems(cluster, cause):
    [operator] = json.loads(cluster.shardctl("status", "-o", "json").stdout)["operators"]
    return [f"{each['message']} {each['remedy']}" for each in operator["problems"] if each["cause"] == cause]


def test_a_read_namespace_is_listed_and_watched_and_never_written(cluster, ns):
    vendor, other, forbidden = (cluster.namespace() for _ in range(3))
    user = gateway_user(cluster, [ns, vendor], SITE_RULES, ns)
    cluster.grant(user, [rule("", "configmaps", "get list watch", resourceNames=["auth"])], other)
    cluster.apply(manifest(CONFIG_MAP, "ca", vendor), manifest(CONFIG_MAP, "auth", other), site("theirs", vendor))
    gateway = Gateway(cluster, "a", "--namespaces", ns, "--read-namespace", vendor, kubeconfig=user.kubeconfig)
    gateway.ready().shows()
    assert gateway.names(maps_in()) == gateway.names(maps_in(vendor)) == ["ca"]
    watch = gateway.watch(maps_in())
    cluster.apply(manifest(CONFIG_MAP, "later", vendor))
    watch.wait("ADDED later")

    assert gateway.names(sites_in(vendor)) == gateway.status("GET", f"{sites_in(vendor)}/theirs") == 403
    assert gateway.status("PATCH", f"{maps_in(vendor)}/ca", {"data": {"a": "b"}}) == 403
    assert gateway.status("POST", maps_in(vendor), manifest(CONFIG_MAP, "new", vendor)) == 403
    assert gateway.status("DELETE", f"{maps_in(vendor)}/ca") == 200 and cluster.get(*CONFIG_MAP, "ca", vendor)

    # One named object is left to RBAC, in any namespace.
    by_name = "fieldSelector=metadata.name%3Dauth"
    assert gateway.status("GET", f"{maps_in(other)}/auth") == 200
    assert gateway.names(f"{maps_in(other)}?{by_name}") == ["auth"] and gateway.names(maps_in(other)) == 403
    watch = gateway.watch(maps_in(other), query=by_name)
    cluster.apply(manifest(CONFIG_MAP, "auth", other, data={"a": "b"}))
    watch.wait("MODIFIED auth")
    status, body = gateway.request("GET", f"{maps_in(forbidden)}/auth")
    assert status == 403 and user.name in body["message"]


def test_a_catch_all_neither_sees_nor_writes_a_namespace_that_a_team_wins_whole(cluster, ns):
    teams, shared, later = (cluster.namespace() for _ in range(3))
    label, places = {"test": ns}, {"mine": ns, "teams": teams, "shared": shared, "later": later}
    cluster.apply(shard("a", namespaces=[teams]), shard("b", namespaces=[shared], labels={"team": "b"}))
    cluster.apply(*(manifest(CONFIG_MAP, name, namespace, label) for name, namespace in places.items()))
    rest, path = (
        Gateway(cluster, "rest", "--all", "--priority=-1", command=watcher),
        f"{maps_in()}?labelSelector=test={ns}",
    )
    rest.ready().shows()
    assert rest.names(path) == ["later", "mine", "shared"] and rest.names(maps_in(teams)) == 403
    watch = rest.watch(maps_in(), query=f"labelSelector=test={ns}")
    cluster.apply(manifest(CONFIG_MAP, "unseen", teams, label))
    cluster.apply(manifest(CONFIG_MAP, "seen", ns, label))
    watch.wait("ADDED seen")
    assert watch.seen == ["ADDED seen"]
    assert rest.status("PATCH", f"{maps_in(teams)}/teams", {"data": {"a": "b"}}) == 403
    wait_for(lambda: "belongs to another shard" in problems(cluster, "Forbidden")[0])

    # Objects must not vanish from a running operator's view, so this takes a restart. Their arrival takes none.
    cluster.apply(shard("a", namespaces=[teams, later]))
    rest.shows("mine", "seen", "shared", path=path)
    assert rest.starts == 2
    cluster.apply(shard("a", namespaces=[later]))
    rest.shows("mine", "seen", "shared", "teams", "unseen", path=path)
    assert rest.starts == 2


def test_a_catch_all_sees_a_teams_namespace_while_it_has_to_finalize_an_object_there(cluster, ns):
    [gone] = cluster.apply(site("gone", ns))
    cluster.delete(gone)
    cluster.apply(
        shard("a", namespaces=[ns]), owned_by(site("left", ns, **{"sites.shardctl.io/owner": "rest.0"}), gone)
    )
    rest = Gateway(cluster, "rest", "--all", "--priority=-1").ready().shows("left")
    assert rest.status("PATCH", f"{sites_in(ns)}/left", {"metadata": {"finalizers": None}}) == 200


def update(gateway, name, value):
    status, body = gateway.request("PATCH", f"{ROLES}/{name}", {"metadata": {"annotations": {"by": value}}})
    assert status == 200 and body["metadata"]["annotations"]["by"] == value


def updated_by(cluster, name):
    return cluster.get(*CLUSTER_ROLE, name)["metadata"].get("annotations", {}).get("by")


def test_only_the_shard_with_the_cluster_duties_updates_what_all_have_in_common(cluster, ns):
    common, named = unique("common"), f"reader-{ns}-web"
    cluster.apply(site("web", ns, team="a"), manifest(CLUSTER_ROLE, common), manifest(CLUSTER_ROLE, named))
    a = Gateway(cluster, "a", "--selector=team=a").ready()
    update(a, common, "the only shard, as it starts")
    assert updated_by(cluster, common) == "the only shard, as it starts"

    b = Gateway(cluster, "b", "--selector=team=b").ready().shows()
    wait_for(lambda: update(a, common, (value := unique("a"))) or updated_by(cluster, common) != value)
    a.shows("web")
    update(a, named, "a"), update(b, named, "b")
    assert updated_by(cluster, named) == "a"
    assert a.status("POST", ROLES, manifest(CLUSTER_ROLE, created := unique("new"))) == 201
    assert cluster.get(*CLUSTER_ROLE, created)
    wait_for(lambda: f"shard a has updated ClusterRole {common}" in " ".join(problems(cluster, "ClusterDuties")))

    c = Gateway(cluster, "c", "--selector=team=c", "--cluster-duties").ready()
    update(c, common, "c"), update(a, common, "a")
    assert updated_by(cluster, common) == "c"
    wait_for(lambda: not problems(cluster, "ClusterDuties"))
    Gateway(cluster, "d", "--selector=team=d", "--cluster-duties").ready().shows()
    wait_for(lambda: "Shard c has --cluster-duties, and so has d" in problems(cluster, "ClusterDuties")[0])


def test_an_operator_whose_update_was_held_back_restarts_when_it_gets_the_duties(cluster, ns):
    other, common = cluster.apply(shard("b", labels={"team": "b"}), manifest(CLUSTER_ROLE, unique("common")))
    a = Gateway(cluster, "a", "--selector=team=a", command=watcher).ready().shows()
    update(a, common["metadata"]["name"], "a")
    assert updated_by(cluster, common["metadata"]["name"]) is None and a.starts == 1
    cluster.delete(other)
    wait_for(lambda: a.starts == 2)


def test_a_gateway_with_several_kinds_hashes_a_new_shard_by_namespace_and_leaves_an_old_one(cluster, ns):
    old = shard("old", kinds=[("demo.shardctl.io/v1", kind) for kind in ("Site", "Note")], labels={"team": "old"})
    old["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "shardctl"}
    cluster.apply(old)
    flags = {name: (name, f"--selector=team={name}", "--partitions=2") for name in ("new", "old", "one")}
    gateways = [Gateway(cluster, *flags[name], kinds=("sites", "notes")) for name in ("new", "old")]
    for gateway in (*gateways, Gateway(cluster, *flags["one"])):
        gateway.ready().shows()
    hashes = [cluster.get(*SHARD, f"sites.{name}")["spec"].get("hashBy", "Name") for name in flags]
    assert hashes == ["Namespace", "Name", "Name"]

    def warnings():
        return json.loads(cluster.shardctl("status", "-o", "json").stdout)["operators"][0]["warnings"]

    wait_for(lambda: [text.partition(" has")[0] for text in warnings()] == ["Shard old"])


def test_a_denied_review_and_a_contested_object_are_reported(cluster, ns):
    user = gateway_user(cluster, [ns], SITE_RULES, ns)
    a, b = (
        Gateway(cluster, team, f"--selector=team={team}", "--namespaces", ns, kubeconfig=user.kubeconfig)
        for team in "ab"
    )
    a.ready().shows(), b.ready().shows()
    asked = {"verb": "update", "group": "demo.shardctl.io", "resource": "notes", "subresource": "status"}
    review = {"spec": {"resourceAttributes": asked}}
    status, body = a.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    assert status == 201 and not body["status"]["allowed"]
    needed = rule("demo.shardctl.io", "notes/status", "update")
    wait_for(lambda: f"in namespace {ns}: {json.dumps(needed)}" in problems(cluster, "ReviewDenied")[0])
    cluster.grant(user, [needed], ns)

    cluster.apply(manifest(CONFIG_MAP, "fought-over", ns), mine := manifest(CONFIG_MAP, "busy", ns))
    for turn in range(5):
        cluster.patch(mine, {"data": {"by": "a user"}})
        for gateway, name in ((a, "fought-over"), (b, "fought-over"), (a, "busy")):
            assert gateway.status("PATCH", f"{maps_in(ns)}/{name}", {"data": {"by": unique(str(turn))}}) == 200
    wait_for(lambda: len(problems(cluster, "WriteConflict")) == 2)
    assert all(f"keeps writing ConfigMap {ns}/fought-over" in text for text in problems(cluster, "WriteConflict"))
    wait_for(lambda: not problems(cluster, "ReviewDenied"))


@pytest.mark.extended  # it takes the two minutes
def test_an_object_whose_status_stays_behind_is_reported_as_stalled(cluster, ns):
    gateway = Gateway(cluster, "a", "--namespaces", ns, command=watcher).ready().shows()
    behind, current = cluster.apply(site("behind", ns), site("current", ns))
    gateway.shows("behind", "current")
    for obj, observed in ((behind, 1), (current, 2)):
        cluster.patch(obj, {"spec": {"title": "edited"}})
        cluster.patch(obj, {"status": {"observedGeneration": observed}}, status=True)
    assert not problems(cluster, "Stalled")
    wait_for(lambda: "stalled" in str(lease(cluster, "sites.a.0")["metadata"]["annotations"]), timeout=200)
    [text] = problems(cluster, "Stalled")
    assert f"Site {ns}/behind" in text
    codes = [cluster.shardctl("explain", f"site/{name}", "-n", ns).returncode for name in ("behind", "current")]
    assert codes == [1, 0]
    cluster.patch(behind, {"status": {"observedGeneration": 2}}, status=True)
    wait_for(lambda: not problems(cluster, "Stalled"))
