import asyncio
import threading

import pytest

from shardctl.model.errors import LeaseLost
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
    team_user,
    wait_for_renewals,
)
from tests.probe import Latch, Probe, nothing, page


def blocked_by(latch):
    async def reconcile(obj, ctx):
        if obj["spec"].get("slow"):
            await latch.passed()
        await page(obj, ctx)

    return reconcile


def two_shards(cluster, probe, **options):
    return [cluster.serve(probe.operator, name, selector=f"team={name}", **options) for name in "ab"]


def test_relabel_waits_for_the_running_reconcile(cluster, ns):
    latch = Latch()
    probe = Probe(blocked_by(latch), handover=nothing, finalize=nothing)
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, {"slow": True}, team="a"))
    probe.wait(phase="start")
    cluster.label(web, team="b")
    probe.flush(cluster, ns, team="a")
    probe.flush(cluster, ns, team="b")
    assert cluster.owner(web, "sites") == "a.0"
    latch.open()
    probe.wait(shard="b", name="web")
    assert probe.story("web") == [
        f"{step} {phase}" for step in ("a reconcile", "a handover", "b reconcile") for phase in ("start", "end")
    ]
    metadata = cluster.fresh(web)["metadata"]
    assert metadata["finalizers"] == [FINALIZER]
    assert metadata["annotations"].keys() == {"sites.shardctl.io/kinds"}


def test_a_failing_handover_hook_does_not_block_the_move(cluster, ns):
    async def fail(obj, ctx):
        raise RuntimeError("no")

    probe = Probe(handover=fail)
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.label(web, team="b")
    probe.wait(shard="b")
    assert probe.seen("handover", "failed")


def test_a_context_that_outlives_the_handover_cannot_write(cluster, ns):
    kept = []

    async def keep(obj, ctx):
        kept.append((ctx, asyncio.get_running_loop()))

    probe = Probe(keep)
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.label(web, team="b")
    probe.wait(shard="b")
    ctx, loop = kept[0]
    with pytest.raises(LeaseLost):
        asyncio.run_coroutine_threadsafe(ctx.set_status({"late": True}), loop).result()


def test_an_edit_to_a_shard_applies_live_and_enqueues_only_what_moves(cluster, ns):
    other = cluster.namespace()
    [first] = cluster.apply(shard("a", labels={"team": "a"}, namespaces=[ns]))
    probe = Probe()
    cluster.serve(probe.operator, "a")
    stays, leaves, joins = cluster.apply(
        site("stays", ns, team="a", tier="x"), site("leaves", ns, team="a"), site("joins", other, team="a", tier="x")
    )
    probe.wait(times=2)
    cluster.patch(first, {"spec": {"namespaces": [ns, other], "selector": {"matchLabels": {"tier": "x"}}}})
    probe.wait(name="joins")
    wait_for(lambda: cluster.owner(leaves, "sites") is None)
    cluster.patch(first, {"spec": {"namespaces": [other]}})
    wait_for(lambda: cluster.owner(stays, "sites") is None)
    cluster.patch(first, {"spec": {"namespaces": None}})
    probe.wait(name="stays", times=2)
    assert cluster.owner(joins, "sites") == "a.0"
    assert len(probe.seen(name="joins")) == len(probe.seen(name="leaves")) == 1


def test_a_live_holder_releases_the_objects_of_a_deleted_shard(cluster, ns):
    probe = Probe(handover=nothing, finalize=nothing)
    cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.delete(cluster.get(*SHARD, "sites.a"))
    wait_for(lambda: not holder(cluster, "sites.a.0"))
    assert cluster.owner(web, "sites") is None
    assert probe.seen("handover") and not probe.seen("finalize", "start")
    cluster.apply(shard("a", labels={"team": "a"}))
    probe.wait(times=2)


def test_a_restart_with_fewer_namespaces_releases_the_rest(cluster, ns):
    other, probe = cluster.namespace(), Probe()
    [web] = cluster.apply(site("web", other))
    first = cluster.serve(probe.operator, "a", namespaces=[ns, other])
    probe.wait()
    first.stop()
    cluster.serve(probe.operator, "a", namespaces=[ns])
    wait_for(lambda: cluster.owner(web, "sites") is None)


def test_a_new_shard_steals_nothing_unless_it_has_a_higher_priority(cluster, ns):
    probe = Probe()
    cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, team="a", tier="x"))
    probe.wait()
    [rival] = cluster.apply(shard("b", labels={"tier": "x"}))
    cluster.serve(probe.operator, "b")
    probe.flush(cluster, ns, tier="x")
    assert cluster.owner(web, "sites") == "a.0"
    cluster.patch(rival, {"spec": {"priority": 1}})
    probe.wait(shard="b", name="web")


def test_a_field_selector_moves_an_object_when_the_field_changes(cluster, ns):
    cluster.apply(shard("eu", fieldSelector="spec.region=eu"), shard("rest", fieldSelector="spec.region!=eu"))
    probe = Probe()
    cluster.serve(probe.operator, "eu")
    cluster.serve(probe.operator, "rest")
    [web] = cluster.apply(site("web", ns))
    probe.wait(shard="rest")
    cluster.patch(web, {"spec": {"region": "eu"}})
    probe.wait(shard="eu")
    assert len(probe.seen(shard="rest")) == 1


def test_deletion_finalizes_once_and_keeps_other_finalizers(cluster, ns):
    probe = Probe(finalize=nothing, handover=nothing)
    web = site("web", ns, team="a")
    web["metadata"]["finalizers"] = ["example.com/other"]
    cluster.apply(web)
    instance = cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    cluster.delete(web)
    wait_for(lambda: cluster.fresh(web)["metadata"]["finalizers"] == ["example.com/other"])
    cluster.label(web, poke="1")
    probe.flush(cluster, ns, team="a")
    instance.stop()
    assert probe.story("web") == ["a reconcile start", "a reconcile end", "a finalize start", "a finalize end"]


def test_an_unowned_object_keeps_its_finalizer_until_a_shard_takes_it(cluster, ns):
    probe = Probe(finalize=nothing)
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.label(web, team="nobody")
    wait_for(lambda: cluster.owner(web, "sites") is None)
    cluster.delete(web)
    assert cluster.fresh(web)["metadata"]["finalizers"] == [FINALIZER]
    cluster.label(web, team="b")
    wait_for(lambda: not cluster.fresh(web))
    assert [call.shard for call in probe.seen("finalize")] == ["b"]


def test_stopping_drains_then_frees_the_lease_and_writes_no_object(cluster, ns):
    latch = Latch()
    probe = Probe(blocked_by(latch), handover=nothing)
    first = cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3600)
    [web] = cluster.apply(site("web", ns, {"slow": True}, team="a"))
    probe.wait(phase="start")
    cluster.serve(probe.operator, "a", lease_duration=3600)
    held_by = holder(cluster, "sites.a.0")
    stopping = threading.Thread(target=first.stop)
    stopping.start()
    assert holder(cluster, "sites.a.0") == held_by
    latch.open()
    stopping.join()
    version = cluster.fresh(web)["metadata"]["resourceVersion"]
    probe.wait(times=2)
    assert [line.split(" ", 1)[1] for line in probe.story("web")][:4] == [
        "reconcile start",
        "reconcile end",
        "handover start",
        "handover end",
    ]
    assert cluster.fresh(web)["metadata"]["resourceVersion"] == version


def test_a_drain_cancels_a_hook_that_outlasts_it(cluster, ns):
    probe = Probe(blocked_by(Latch()), handover=nothing)
    instance = cluster.serve(probe.operator, "a", selector="team=a", drain_timeout=0.1)
    cluster.apply(site("web", ns, {"slow": True}, team="a"))
    probe.wait(phase="start")
    instance.stop()
    assert probe.story("web") == ["a reconcile start", "a reconcile cancelled", "a handover start", "a handover end"]
    assert not holder(cluster, "sites.a.0")


def test_an_instance_that_is_cut_off_cancels_before_another_starts_and_comes_back(cluster, ns):
    latch = Latch()
    probe = Probe(blocked_by(latch), handover=nothing)
    relay, through = cluster.relay()
    cluster.serve(probe.operator, "a", selector="team=a", kubeconfig=through, lease_duration=3)
    cluster.apply(site("web", ns, {"slow": True}, team="a"))
    probe.wait(phase="start")
    standby = cluster.serve(probe.operator, "a", lease_duration=3)
    relay.freeze()
    probe.wait(phase="start", times=2)
    assert probe.story("web")[1:5] == [
        "a reconcile cancelled",
        "a handover start",
        "a handover end",
        "a reconcile start",
    ]
    latch.open()
    relay.mend()
    standby.stop()
    probe.flush(cluster, ns, team="a")


def test_a_hook_that_blocks_the_event_loop_keeps_the_lease_that_nobody_asks_for(cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.ownership.renewal._BLOCKED_SECONDS", 1)
    unblock = threading.Event()

    async def block(obj, ctx):
        unblock.wait(60)
        await page(obj, ctx)

    probe = Probe(block)
    cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3)
    cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start")
    wait_for_renewals(cluster, "sites.a.0", 19)  # more than fit in two durations
    unblock.set()
    probe.wait()
    assert probe.story("web") == ["a reconcile start", "a reconcile end"]


def test_a_deleted_lease_is_waited_out_before_work_goes_on(cluster, ns):
    probe = Probe(handover=nothing)
    cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3)
    cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.delete(lease(cluster, "sites.a.0"))
    wait_for(lambda: holder(cluster, "sites.a.0") == "shardctl/unknown")
    probe.wait(times=2)
    assert probe.seen("handover")


def test_a_missing_lease_with_claims_about_is_waited_out_by_a_newcomer(cluster, ns):
    cluster.apply(site("web", ns, **{"team": "a", CLAIM: "a.0"}))
    probe = Probe()
    cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3600)
    assert wait_for(lambda: holder(cluster, "sites.a.0")) == "shardctl/unknown"
    assert not probe.calls


def test_a_handover_that_got_no_response_is_not_abandoned(cluster, ns):
    relay, through = cluster.relay()

    async def cut(obj, ctx):
        relay.cut()

    probe = Probe(handover=cut)
    [declared] = cluster.apply(shard("a", labels={"team": "a"}))
    cluster.serve(probe.operator, "a", kubeconfig=through, lease_duration=60)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.patch(declared, {"spec": {"percent": 0}})
    probe.wait("handover")
    cluster.patch(declared, {"spec": {"percent": 100}})
    relay.mend()
    assert probe.wait(times=2).trigger.change == "claimed"
    assert cluster.owner(web, "sites") == "a.0"


def test_an_object_with_no_room_for_the_marker_still_moves(cluster, ns):
    probe = Probe()
    two_shards(cluster, probe, lease_duration=4)
    web = site("w" * 253, ns, team="a")
    web["metadata"]["annotations"] = {"big": "x" * (256 * 1024 - 3)}
    web["spec"]["blob"] = "y" * 1_000_000
    cluster.apply(web)
    probe.wait()
    cluster.label(web, team="b")
    probe.wait(shard="b")
    assert cluster.get(*CONFIG_MAP, "w" * 253, ns)["metadata"]["labels"]["sites.shardctl.io/partition"] == "b.0"


def test_a_forbidden_namespace_stops_no_other_and_is_picked_up_when_it_recovers(cluster, ns):
    closed = cluster.namespace()
    user = team_user(cluster, "a", [ns])
    cluster.apply(shard("a", namespaces=[ns, closed]), site("open", ns), site("closed", closed))
    probe = Probe()
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig, lease_duration=6)

    def problems():
        return lease(cluster, "sites.a.0")["metadata"]["annotations"].get("shardctl.io/problems")

    probe.wait(name="open")
    assert f"Cannot list sites.demo.shardctl.io in namespace {closed}" in wait_for(problems)
    cluster.grant(user, SITE_RULES, closed)
    probe.wait(name="closed")
    wait_for(lambda: not problems())


def test_an_instance_is_sent_only_its_own_objects(cluster, ns):
    user = team_user(cluster, "a", [None])
    cluster.apply(shard("a", labels={"team": "a"}), site("mine", ns, team="a"), site("theirs", ns, team="b"))
    probe = Probe()
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig)
    probe.wait()
    reads = [each for each in cluster.audit(user) if each.resource in ("sites", "configmaps") and not each.is_write]
    assert {each.uri.partition("labelSelector=")[2].partition("&")[0] for each in reads} == {
        f"{CLAIM}=a.0",
        f"!{CLAIM},team=a",
        f"!{CLAIM}",  # metadata only, to find the objects that follow one of ours
        "sites.shardctl.io/partition=a.0",
    }
    assert [each["metadata"]["name"] for each in cluster.list(*SITE, labels=CLAIM)] == ["mine"]
