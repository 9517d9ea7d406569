from shardctl.testing import wait_for
from tests.kit import (
    FINALIZER,
    NOTE,
    SHARD,
    SITE,
    ZONE,
    condition,
    crd,
    events,
    lease,
    manifest,
    metric,
    rule,
    shard,
    site,
    start_coordinator,
    team_user,
    unique,
)
from tests.probe import Probe, nothing


def reported(cluster, name, type, *words):
    """The message of a Shard's condition, once it is true and has all the words."""

    def message():
        found = condition(cluster.get(*SHARD, f"sites.{name}"), type)
        return found["status"] == "True" and all(word in found["message"] for word in words) and found["message"]

    return wait_for(message, what=f"{type} on {name} with {words}")


def cleared(cluster, name, type):
    wait_for(lambda: not condition(cluster.get(*SHARD, f"sites.{name}"), type), what=f"{type} to clear")


def renewals(cluster, count):
    """Wait until the coordinator has renewed its Lease `count` times. It polls twice between two renewals."""
    seen = set()
    wait_for(lambda: seen.add(lease(cluster, "coordinator")["spec"]["renewTime"]) or len(seen) > count)


def test_an_object_that_matches_no_shard_is_reported_with_the_label_that_would_fix_it(cluster, ns):
    coordinator, probe = start_coordinator(cluster), Probe()
    cluster.serve(probe.operator, "alpha", selector="team=alpha")
    [web] = cluster.apply(site("web", ns, team="alpah"))
    message = reported(cluster, "alpha", "Unowned", f"Site {ns}/web has no owner", "team=alpah")
    assert wait_for(lambda: events(cluster, web, "Unowned")) == [message]
    assert metric(coordinator, "shardctl_problems", operator="sites", problem="Unowned") == 1
    cluster.kubectl(*message.partition(": kubectl ")[2].split())
    probe.wait()
    cleared(cluster, "alpha", "Unowned")
    assert metric(coordinator, "shardctl_problems", problem="Unowned") == 0


def test_an_overlap_is_reported_on_both_shards_with_the_labels_that_prove_it(cluster, ns):
    cluster.apply(shard("a", labels={"team": "a"}), shard("all", priority=-1))
    cluster.apply(shard("b", labels={"tier": "x"}), site("web", ns, team="a", tier="x"), site("fine", ns, team="a"))
    coordinator = start_coordinator(cluster)
    for name in "ab":
        reported(cluster, name, "Overlap", "team=a,tier=x", "It goes to a")
    assert metric(coordinator, "shardctl_problems", problem="Overlap") == 2
    assert not condition(cluster.get(*SHARD, "sites.all"), "Overlap")


def test_ready_follows_the_instances_and_kubectl_shows_it(cluster, ns):
    [declared] = cluster.apply(shard("a", labels={"team": "a"}))
    cluster.apply(site("web", ns, team="a"), site("api", ns, team="a"))
    coordinator = start_coordinator(cluster)
    reported(cluster, "a", "NoLiveInstance", "shardctl run")
    assert condition(cluster.fresh(declared), "Ready")["reason"] == "NoLiveInstance"
    wait_for(lambda: events(cluster, declared, "NoLiveInstance"))
    instance = cluster.serve(Probe().operator, "a", lease_duration=4)
    cluster.kubectl("wait", "--for=condition=Ready", "shard/sites.a", "--timeout=60s")
    wait_for(lambda: cluster.fresh(declared)["status"]["objects"] == 2)
    header, row = (line.split() for line in cluster.kubectl("get", "shards").splitlines())
    assert header[:6] == ["NAME", "OPERATOR", "SCOPE", "INSTANCES", "OBJECTS", "READY"]
    assert row[:6] == ["sites.a", "sites", "team=a", "1", "2", "True"]
    assert metric(coordinator, "shardctl_shard_objects", shard="a") == 2
    instance.kill()
    reported(cluster, "a", "NoLiveInstance")
    assert condition(cluster.fresh(declared), "Ready")["status"] == "False"
    assert metric(coordinator, "shardctl_problems", shard="a", problem="NoLiveInstance") == 1


def test_a_quiet_cluster_gets_no_status_write_even_from_a_new_leader(cluster, ns):
    cluster.apply(shard("dead", labels={"team": "dead"}), site("web", ns, team="a"), site("lost", ns, team="x"))
    cluster.serve(Probe().operator, "a", selector="team=a", lease_duration=60)
    first = start_coordinator(cluster, 6)
    for name, type in (("a", "Unowned"), ("dead", "Unowned"), ("dead", "NoLiveInstance")):
        reported(cluster, name, type)
    wait_for(lambda: cluster.get(*SHARD, "sites.a")["status"]["objects"] == 1)
    second = start_coordinator(cluster, 6)
    second.wait_for_line("started")
    assert (metric(first, "leader_election_master_status"), metric(second, "shardctl_problems")) == (1, None)
    cluster.clear_audit()
    assert first.stop() == 0
    wait_for(lambda: metric(second, "shardctl_problems") == 2)
    renewals(cluster, 3)
    assert not [each for each in cluster.audit() if each.is_write and each.resource not in ("leases", "events")]


def test_a_deletion_that_no_shard_can_finish_is_reported_and_keeps_its_finalizer(cluster, ns):
    start_coordinator(cluster)
    probe = Probe(finalize=nothing)
    cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.label(web, team="nobody")
    wait_for(lambda: cluster.owner(web, "sites") is None)
    cluster.delete(web)
    reported(cluster, "a", "DeletionBlocked", f"kubectl label site.demo.shardctl.io web -n {ns} team=a --overwrite")
    assert cluster.fresh(web)["metadata"]["finalizers"] == [FINALIZER]


def test_a_namespace_deletion_that_removed_the_rolebinding_is_reported_with_the_remedy(cluster, ns):
    start_coordinator(cluster, 3)
    user = team_user(cluster, "a", [ns])
    cluster.apply(shard("a", namespaces=[ns]))
    probe = Probe(finalize=nothing)
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig, lease_duration=6)
    [web] = cluster.apply(site("web", ns))
    probe.wait()
    # The namespace controller deletes kinds in no fixed order. This is the order that hangs.
    cluster.delete(cluster.get("v1", "Namespace", ns))
    cluster.delete(*cluster.list("rbac.authorization.k8s.io/v1", "RoleBinding", ns))
    wait_for(lambda: not cluster.allows(user, "patch", "demo.shardctl.io", "sites", ns))
    cluster.delete(web)
    reported(cluster, "a", "DeletionBlocked", f"in namespace {ns}", "ClusterRoleBinding")
    reported(cluster, "a", "MissingNamespace", "is being deleted")
    assert cluster.fresh(web)["metadata"]["finalizers"] == [FINALIZER]
    cluster.grant(user, [rule("demo.shardctl.io", "sites"), rule("", "configmaps")])
    wait_for(lambda: not cluster.fresh(web))


def test_a_namespace_selector_is_resolved_live(cluster, ns):
    team = unique("team")
    cluster.apply(shard("a", namespaceSelector={"matchLabels": {"team": team}}))
    start_coordinator(cluster)
    probe = Probe()
    cluster.serve(probe.operator, "a")
    reported(cluster, "a", "MissingNamespace", f"team={team}")
    joined = cluster.namespace(team=team)
    web, _ = cluster.apply(site("web", joined), site("outside", ns))
    probe.wait(name="web")
    assert cluster.get(*SHARD, "sites.a")["status"]["namespaces"] == [joined]
    cluster.label(cluster.get("v1", "Namespace", joined), team=None)
    wait_for(lambda: cluster.owner(web, "sites") is None)
    assert not probe.story("outside")


def test_a_kind_that_cannot_be_read_stops_no_other_and_is_picked_up_later(cluster, ns):
    user = cluster.user()
    rules = [rule("shardctl.io", "shards shards/status"), rule("", "namespaces events")]
    cluster.grant(user, [*rules, rule("coordination.k8s.io", "leases"), rule("demo.shardctl.io", "sites lates")])
    late = ("demo.shardctl.io/v1", "Late")
    cluster.apply(shard("a", kinds=[SITE, ZONE, late], labels={"team": "a"}), site("web", ns))
    start_coordinator(cluster, kubeconfig=user.kubeconfig)
    reported(cluster, "a", "Unowned", "web")
    reported(cluster, "a", "Forbidden", "Cannot list zones.demo.shardctl.io", "has no kind Late")
    [installed] = cluster.apply(crd("Late"))
    cluster.grant(user, [rule("demo.shardctl.io", "zones")])
    cleared(cluster, "a", "Forbidden")
    cluster.delete(installed)


def test_bodies_are_watched_only_once_a_shard_selects_on_them(cluster, ns):
    cluster.apply(shard("a", kinds=[SITE, NOTE], labels={"team": "a"}), site("web", ns, {"region": "eu"}))
    cluster.apply(manifest(NOTE, "note", ns))
    coordinator = start_coordinator(cluster)
    reported(cluster, "a", "Unowned", "2 objects")
    cluster.apply(shard("eu", fieldSelector="spec.region=eu"))
    wait_for(lambda: coordinator.output.count("watch=objects kind=Site") == 2)
    wait_for(lambda: reported(cluster, "a", "Unowned").startswith(f"Note {ns}/note has no owner"))
    assert coordinator.output.count("watch=objects kind=Note") == 1


def test_a_shard_that_the_schema_lets_through_but_makes_no_sense_is_reported(cluster):
    [declared] = cluster.apply(shard("a", labels={"sites.shardctl.io/owner": "a.0"}))
    start_coordinator(cluster)
    reported(cluster, "a", "InvalidShard", "Select on a label of your own")
    assert condition(cluster.fresh(declared), "Ready")["status"] == "False"


def test_a_condition_that_only_an_earlier_coordinator_reports_is_removed(cluster):
    [declared] = cluster.apply(shard("a"))
    old = {"type": "OlderHolder", "status": "True", "reason": "OlderHolder", "message": "Upgrade."}
    cluster.patch(
        declared, {"status": {"conditions": [old | {"lastTransitionTime": "2030-01-01T00:00:00Z"}]}}, status=True
    )
    assert condition(cluster.fresh(declared), "OlderHolder")
    start_coordinator(cluster)
    cleared(cluster, "a", "OlderHolder")
