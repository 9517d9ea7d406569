"""Creating a ClusterRole fails with AlreadyExists. It is either ours and not yet cached, or somebody else's."""

from shardctl.testing import wait_for
from tests.kit import CLUSTER_ROLE, manifest, rule, site, unique
from tests.probe import Probe

RULES = [rule("", "nodes", "get")]


async def grant(obj, ctx):
    await ctx.apply(manifest(CLUSTER_ROLE, obj["spec"]["role"], rules=RULES))


def test_a_child_that_is_ours_but_not_in_the_cache_is_carried_on_with(cluster, ns):
    probe, name = Probe(grant, owns=[CLUSTER_ROLE]), unique("reader")
    first = cluster.serve(probe.operator, "a", namespaces=[ns])
    [web] = cluster.apply(site("web", ns, {"role": name}))
    probe.wait()
    first.stop()
    # With another partition's tracking labels, the ClusterRole is as invisible to the watch as a brand-new one.
    role = cluster.label(cluster.get(*CLUSTER_ROLE, name), **{"sites.shardctl.io/partition": "elsewhere.0"})
    cluster.serve(probe.operator, "a")
    probe.wait(times=2)
    assert not probe.seen(phase="failed")
    metadata = cluster.fresh(role)["metadata"]
    assert (metadata["uid"], metadata["labels"]["sites.shardctl.io/partition"]) == (role["metadata"]["uid"], "a.0")

    cluster.delete(web)  # garbage collection cannot delete the child, so the finalizer does
    wait_for(lambda: not cluster.fresh(web))
    assert not cluster.fresh(role)


def test_a_child_of_someone_else_is_an_error_and_a_retry_and_is_left_untouched(cluster, ns):
    name = unique("reader")
    [theirs] = cluster.apply(manifest(CLUSTER_ROLE, name, rules=[rule("", "pods", "list")]))
    probe = Probe(grant, owns=[CLUSTER_ROLE])
    cluster.serve(probe.operator, "a", namespaces=[ns])
    web, api = cluster.apply(site("web", ns, {"role": name}), site("api", ns, {"role": name}))
    probe.wait(name="api", phase="failed", times=3)
    cluster.delete(api)
    wait_for(lambda: not cluster.fresh(api))
    assert cluster.fresh(theirs) == theirs and not probe.seen()

    cluster.delete(theirs)
    cluster.label(web, poke="1")
    probe.wait(name="web")
    assert cluster.get(*CLUSTER_ROLE, name)["rules"] == RULES
