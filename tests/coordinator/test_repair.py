from shardctl.testing import wait_for
from tests.kit import (
    CLAIM,
    CONFIG_MAP,
    FINALIZER,
    SHARD,
    SITE,
    SITE_RULES,
    holder,
    lease,
    shard,
    site,
    start_coordinator,
    team_user,
)
from tests.probe import Latch, Probe, nothing, page


def test_a_dead_shard_loses_what_was_relabelled_and_keeps_what_is_still_its_own(cluster, ns):
    start_coordinator(cluster)
    probe = Probe(finalize=nothing)
    dead = cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3)
    cluster.serve(probe.operator, "b", selector="team=b")
    stays, leaves = cluster.apply(site("stays", ns, team="a"), site("leaves", ns, team="a"))
    probe.wait(times=2)
    dead.kill()
    cluster.label(leaves, team="b")
    probe.wait(shard="b", name="leaves")
    wait_for(lambda: not holder(cluster, "sites.a.0"))
    assert cluster.owner(stays, "sites") == "a.0"
    assert cluster.get(*CONFIG_MAP, "leaves", ns)["metadata"]["labels"]["sites.shardctl.io/partition"] == "b.0"
    assert not probe.seen("finalize", "start")


def test_the_last_shard_deleted_before_the_coordinator_starts_leaves_no_stale_claim(cluster, ns):
    probe = Probe(finalize=nothing)
    instance = cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    instance.stop()
    cluster.delete(cluster.get(*SHARD, "sites.a"))
    start_coordinator(cluster)
    wait_for(lambda: cluster.owner(web, "sites") is None)
    assert cluster.fresh(web)["metadata"]["finalizers"] == [FINALIZER]


def test_a_retired_partition_with_no_holder_is_emptied(cluster, ns):
    [declared] = cluster.apply(shard("a", namespaces=[ns], partitions=3))
    probe = Probe()
    instance = cluster.serve(probe.operator, "a")
    cluster.apply(*(site(f"web-{n}", ns) for n in range(12)))
    probe.wait(times=12)
    instance.stop()
    cluster.patch(declared, {"spec": {"partitions": 1}})
    start_coordinator(cluster)
    cluster.serve(probe.operator, "a")
    wait_for(lambda: len(cluster.list(*SITE, ns, f"{CLAIM}=a.0")) == 12)


def test_a_claim_that_names_no_known_shard_is_removed_after_a_wait(cluster, ns):
    claims = {"restored": "gone.7", "garbled": "Not_a.Partition"}
    cluster.apply(*(site(name, ns, **{"team": "a", CLAIM: claim}) for name, claim in claims.items()))
    probe = Probe()
    cluster.serve(probe.operator, "a", selector="team=a")
    start_coordinator(cluster)
    assert wait_for(lambda: holder(cluster, "sites.gone.7")) == "shardctl/unknown"
    for name in claims:
        probe.wait(name=name)
    wait_for(lambda: not holder(cluster, "sites.gone.7"))


def test_a_holder_that_lost_its_permissions_with_the_namespace_is_not_disturbed(cluster, ns):
    dropped = cluster.namespace()
    user = team_user(cluster, "a", [ns])
    binding = cluster.grant(user, SITE_RULES, dropped)
    [declared] = cluster.apply(shard("a", namespaces=[ns, dropped]))
    probe = Probe()
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig, lease_duration=3600)
    kept, lost = cluster.apply(site("kept", ns), site("lost", dropped))
    probe.wait(times=2)
    cluster.delete(binding)
    wait_for(lambda: not cluster.allows(user, "patch", "demo.shardctl.io", "sites", dropped))
    cluster.patch(declared, {"spec": {"namespaces": [ns]}})
    start_coordinator(cluster)
    wait_for(lambda: cluster.owner(lost, "sites") is None)
    probe.flush(cluster, ns)
    assert cluster.owner(kept, "sites") == "a.0"
    assert lease(cluster, "sites.a.0")["spec"]["leaseTransitions"] == 1
    assert len(probe.seen(name="kept")) == 1


def test_a_live_holder_with_a_slow_hook_is_reported_and_left_alone(cluster, ns):
    latch = Latch()

    async def slow(obj, ctx):
        await latch.passed()
        await page(obj, ctx)

    probe = Probe(slow)
    start_coordinator(cluster, 3)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start")
    cluster.label(web, team="b")

    def stuck():
        conditions = cluster.get(*SHARD, "sites.a")["status"]["conditions"]
        return next((each["message"] for each in conditions if each["type"] == "HandoverStuck"), None)

    assert f"Site {ns}/web is assigned to b.0, but a.0 has not released it. A hook may still" in wait_for(stuck)
    assert lease(cluster, "sites.a.0")["spec"]["leaseTransitions"] == 1
    latch.open()
    probe.wait(shard="b")
    wait_for(lambda: not stuck())
    assert not probe.seen(phase="cancelled")
