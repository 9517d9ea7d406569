"""Real priority and fairness, which responds with 429 or leaves a request waiting."""

from shardctl.testing import wait_for
from tests.kit import LEASE, SECRET, SITE_RULES, lease, manifest, rule, shard, site, team_user
from tests.probe import Probe, nothing
from tests.throttling import throttled


def refused(cluster, user, resource):
    return [entry for entry in cluster.audit(user) if (entry.status, entry.resource) == (429, resource)]


def test_a_throttled_renewal_keeps_its_pace_and_no_hook_starts_until_it_gets_through(cluster, ns, capfd):
    user, probe = team_user(cluster, "a", [ns]), Probe()
    cluster.apply(shard("a", namespaces=[ns]))
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig, lease_duration=15)
    probe.flush(cluster, ns)
    with throttled(cluster, user, "shardctl-system"):
        wait_for(lambda: refused(cluster, user, "leases"))
        [web] = cluster.apply(site("web", ns))
        wait_for(lambda: len(refused(cluster, user, "leases")) > 1 and cluster.owner(web, "sites"))
        assert probe.story("web") == []
    probe.wait(name="web")
    assert lease(cluster, "sites.a.0")["spec"]["leaseTransitions"] == 1
    assert "lease not renewed, will retry" in capfd.readouterr().err


def test_a_lease_that_is_lost_to_throttling_has_the_cause_in_the_log_and_is_taken_again(cluster, ns, capfd):
    user, probe = team_user(cluster, "a", [ns]), Probe(handover=nothing)
    cluster.apply(shard("a", namespaces=[ns]), site("web", ns))
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig, lease_duration=3)
    probe.wait()
    with throttled(cluster, user, "shardctl-system"):
        probe.wait("handover")
    assert probe.wait(times=2).trigger.change == "listed"
    lost = next(line for line in capfd.readouterr().err.splitlines() if "lease lost, work cancelled" in line)
    assert "Too many requests" in lost


def test_a_throttled_hook_backs_off_for_as_long_as_the_server_asks(cluster, ns, capfd):
    user, probe = team_user(cluster, "a", [ns]), Probe()
    [_, web] = cluster.apply(shard("a", namespaces=[ns]), site("web", ns))
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig)
    probe.wait()
    with throttled(cluster, user, ns):
        cluster.patch(web, {"spec": {"title": "new"}})
        probe.wait(phase="failed")
    probe.wait(times=2)
    pauses = [line.partition("retry=")[2].split("s")[0] for line in capfd.readouterr().err.splitlines()]
    assert min(float(pause) for pause in pauses if pause) >= 1


def test_a_namespace_whose_lists_hang_stalls_no_other_and_is_served_when_it_recovers(cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.kube.cache._PATIENCE_SECONDS", 0.5)
    cluster.apply(manifest(LEASE, "sites.a.0", "shardctl-system", spec={}))
    hanging = cluster.namespace()
    user = team_user(cluster, "a", [None], rules=[*SITE_RULES, rule("", "secrets")])
    probe = Probe(reads=[SECRET])
    cluster.apply(shard("a", namespaces=[ns, hanging]), site("stuck", hanging), site("web", ns))
    with throttled(cluster, user, hanging, hang=True):
        cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig)
        probe.wait(name="web")
        assert not refused(cluster, user, "sites"), "it has waited until the server gave up on those lists"
    probe.wait(name="stuck")
