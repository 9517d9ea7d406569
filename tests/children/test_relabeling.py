"""When relabeling children keeps failing, it backs off, the release marker stays, and the parent is reconciled."""

from shardctl.testing import wait_for
from tests.kit import CLAIM, CONFIG_MAP, rule, shard, site, team_user, wait_for_renewals
from tests.probe import Probe, nothing
from tests.webhook import Refused, webhook

MARKER, PARTITION = "sites.shardctl.io/restamp", "sites.shardctl.io/partition"


def orphan(cluster, ns):
    """An object with a child, whose last owner is gone and could not name its children."""
    probe = Probe()
    cluster.apply(shard("b", labels={"team": "b"}, namespaces=[ns]))
    instance = cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    instance.stop()
    return cluster.patch(web, {"metadata": {"labels": {CLAIM: None, "team": "b"}, "annotations": {MARKER: "unknown"}}})


def state(cluster, web):
    child = cluster.get(*CONFIG_MAP, "web", web["metadata"]["namespace"])
    return MARKER in cluster.fresh(web)["metadata"].get("annotations", {}), child["metadata"]["labels"][PARTITION]


def test_a_child_that_cannot_be_relabeled_is_retried_with_backoff(cluster, ns):
    tries = []

    def refuse(new, old):
        tries.append(new)
        raise Refused("frozen")

    web, probe = orphan(cluster, ns), Probe(nothing)
    with webhook(cluster, ns, "configmaps", refuse):
        cluster.serve(probe.operator, "b", lease_duration=3)
        wait_for(lambda: probe.seen() or len(tries) > 10)
        wait_for_renewals(cluster, "sites.b.0", 5)
        assert probe.seen() and 0 < len(tries) < 7
        assert state(cluster, web) == (True, "a.0")
    wait_for(lambda: state(cluster, web) == (False, "b.0"))


def test_children_that_may_not_be_listed_are_not_taken_for_none(cluster, ns):
    web, probe = orphan(cluster, ns), Probe(nothing)
    user = team_user(cluster, "b", [ns], rules=[rule("demo.shardctl.io", "sites sites/status")])
    cluster.serve(probe.operator, "b", kubeconfig=user.kubeconfig)
    probe.wait()
    assert state(cluster, web) == (True, "a.0")
    cluster.grant(user, [rule("", "configmaps")], ns)
    wait_for(lambda: state(cluster, web) == (False, "b.0"))
