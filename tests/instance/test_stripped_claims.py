"""`kubectl replace` strips the claim. Its holder puts it back, and every other shard waits for that."""

import json
import threading

import pytest

from shardctl.testing import wait_for
from tests.kit import CLAIM, CONFIG_MAP, FINALIZER, manifest, shard, site, team_user, wait_for_renewals
from tests.probe import Latch, Probe, nothing, page
from tests.webhook import Hold, Refused, webhook

MARKER, KINDS = "sites.shardctl.io/restamp", "sites.shardctl.io/kinds"
# With this Lease duration, an object that has to wait is not claimed before the test times out.
FOR_EVER = 3600


def replace(cluster, obj):
    cluster.kubectl("replace", "-f", "-", input=json.dumps(obj))


def serve(cluster, probe, teams, lease_duration=FOR_EVER):
    return [cluster.serve(probe.operator, t, selector=f"team={t}", lease_duration=lease_duration) for t in teams]


def in_a_thread(latch):
    async def reconcile(obj, ctx):
        if obj["metadata"]["name"] == "web" and ctx.shard == "a":
            await ctx.in_thread(latch.block)

    return reconcile


def restoring(new, old):
    return CLAIM in new["metadata"].get("labels", {}) and CLAIM not in old["metadata"].get("labels", {})


def test_a_replace_that_moves_an_object_waits_for_its_thread(cluster, ns):
    latch = Latch()
    probe = Probe(in_a_thread(latch), handover=nothing)
    serve(cluster, probe, "ab")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start")
    replace(cluster, site("web", ns, team="b"))
    assert wait_for(lambda: cluster.owner(web, "sites")) == "a.0"
    probe.flush(cluster, ns, team="b")
    latch.open()
    probe.wait(shard="b", name="web")
    assert probe.story("web") == [
        f"{step} {phase}" for step in ("a reconcile", "a handover", "b reconcile") for phase in ("start", "end")
    ]


def test_a_replace_that_leaves_no_trace_waits_too(cluster, ns):
    """Only a label is removed, so the generation and `managedFields` are those of a new object."""
    latch = Latch()
    probe = Probe(in_a_thread(latch))
    cluster.apply(shard("a", labels={"team": "a"}, priority=1), shard("rest", namespaces=[ns]))
    for name in ("a", "rest"):
        cluster.serve(probe.operator, name, lease_duration=FOR_EVER)
    probe.flush(cluster, ns)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start", name="web")
    hold = Hold(lambda new, old: restoring(new, old) and new["metadata"]["labels"][CLAIM] == "a.0")
    with webhook(cluster, ns, "sites", hold), hold:
        replace(cluster, site("web", ns))
        probe.flush(cluster, ns)
        assert cluster.owner(web, "sites") is None
    latch.open()
    probe.wait(shard="rest", name="web")


def test_a_replace_that_moves_nothing_disturbs_nothing(cluster, ns):
    probe = Probe(finalize=nothing, handover=nothing, owns_any=True)
    serve(cluster, probe, "a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    before = cluster.fresh(web)["metadata"]
    assert before["finalizers"] == [FINALIZER] and KINDS in before["annotations"]
    replace(cluster, site("web", ns, team="a"))
    wait_for(lambda: cluster.owner(web, "sites"))
    after = cluster.fresh(web)["metadata"]
    assert all(after[key] == before[key] for key in ("labels", "annotations", "finalizers"))
    replace(cluster, site("web", ns, {"title": "new"}, team="a"))
    wait_for(lambda: cluster.get(*CONFIG_MAP, "web", ns)["data"]["title"] == "new")
    assert not probe.seen("handover", "start")


def test_a_hook_that_keeps_writing_does_not_keep_the_claim_off(cluster, ns):
    async def count(obj, ctx):
        for number in range(10**9):
            await ctx.set_status({"servedBy": str(number)})

    probe = Probe(count)
    serve(cluster, probe, "a")
    [web] = cluster.apply(site("web", ns, team="a"))
    wait_for(lambda: cluster.fresh(web)["status"])
    cluster.label(web, **{CLAIM: None})
    wait_for(lambda: cluster.owner(web, "sites"))
    assert probe.story("web") == ["a reconcile start"]


def test_no_hook_starts_or_ends_while_the_claim_is_being_put_back(cluster, ns):
    probe, hold = Probe(handover=nothing), Hold(restoring)
    serve(cluster, probe, "a")
    elsewhere = cluster.namespace()
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    with webhook(cluster, ns, "sites", hold), hold:
        replace(cluster, site("web", ns, team="a"))
        hold.wait()
        cluster.delete(cluster.get(*CONFIG_MAP, "web", ns))
        probe.flush(cluster, elsewhere, team="a")
        assert probe.story("web") == ["a reconcile start", "a reconcile end"]
    wait_for(lambda: cluster.get(*CONFIG_MAP, "web", ns))
    assert cluster.owner(web, "sites") == "a.0"


def test_a_deleted_object_is_not_reconciled_while_its_holder_has_yet_to_read_it(cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.instance.instance._RESTORES_AT_ONCE", 0)  # the read never starts
    probe = Probe()
    serve(cluster, probe, "a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.delete(web)
    probe.flush(cluster, ns, team="a")
    cluster.delete(cluster.get(*CONFIG_MAP, "web", ns))
    probe.flush(cluster, ns, team="a")
    assert probe.story("web") == ["a reconcile start", "a reconcile end"]


def test_a_claim_is_put_back_during_a_drain(cluster, ns):
    latch = Latch()
    probe = Probe(in_a_thread(latch))
    instance = cluster.serve(probe.operator, "a", selector="team=a", lease_duration=6, drain_timeout=FOR_EVER)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start")
    stopping = threading.Thread(target=instance.stop, daemon=True)
    stopping.start()
    wait_for_renewals(cluster, "sites.a.0", 1)
    replace(cluster, site("web", ns, team="b"))
    wait_for(lambda: cluster.owner(web, "sites") == "a.0")
    latch.open()
    stopping.join()
    assert probe.story("web") == ["a reconcile start", "a reconcile end"]


@pytest.mark.parametrize("how", ["deleted", "refused", "overwritten"])
def test_the_hook_is_cancelled_if_the_claim_cannot_be_put_back(cluster, ns, how):
    async def endless(obj, ctx):
        await Latch().passed()

    def refuse(new, old):
        if restoring(new, old):
            raise Refused("no")

    probe = Probe(endless)
    serve(cluster, probe, "a")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start")
    with webhook(cluster, ns, "sites", refuse):
        if how == "deleted":
            cluster.delete(web)
        else:
            cluster.label(web, **{CLAIM: None if how == "refused" else "b.0"})
        probe.wait(phase="cancelled")


def test_the_next_owner_waits_out_a_holder_that_is_cut_off_and_finds_the_children(cluster, ns):
    async def reconcile(obj, ctx):
        if ctx.shard == "a":
            await ctx.apply(manifest(CONFIG_MAP, "web"))
            applied.set()
            await Latch().passed()

    probe, applied = Probe(reconcile), threading.Event()
    relay, through = cluster.relay()
    cluster.serve(probe.operator, "a", selector="team=a", kubeconfig=through, lease_duration=4)
    serve(cluster, probe, "b", lease_duration=4)
    cluster.apply(site("web", ns, team="a"))
    wait_for(applied.is_set)
    relay.cut()
    replace(cluster, site("web", ns, team="b"))
    probe.wait(shard="b")
    assert probe.story("web")[:3] == ["a reconcile start", "a reconcile cancelled", "b reconcile start"]
    assert cluster.get(*CONFIG_MAP, "web", ns)["metadata"]["labels"]["sites.shardctl.io/partition"] == "b.0"


@pytest.mark.parametrize("claim", [None, "a.0"], ids=["released", "claimed by an earlier version"])
def test_a_marker_that_is_left_over_spares_nobody_the_wait(cluster, ns, claim):
    """A paused object's children are not relabeled, so it keeps its marker, as every object behind a gateway does."""
    probe, hold = Probe(), Hold(lambda new, old: restoring(new, old) and new["metadata"]["labels"][CLAIM] == "a.0")
    serve(cluster, probe, "ab")
    probe.flush(cluster, ns, team="a")
    web = site("web", ns, team="a", **({CLAIM: claim} if claim else {}))
    web["metadata"]["annotations"] = {MARKER: "unknown", "shardctl.io/paused": "true"}
    cluster.apply(web)
    wait_for(lambda: cluster.fresh(web)["metadata"]["annotations"][MARKER] != "unknown")
    with webhook(cluster, ns, "sites", hold), hold:
        cluster.label(web, **{CLAIM: None, "team": "b"})
        probe.flush(cluster, ns, team="b")
        assert cluster.owner(web, "sites") is None
    wait_for(lambda: cluster.owner(web, "sites") == "b.0")


def test_a_new_object_does_not_wait_even_if_it_is_edited_before_its_claim_is_persisted(cluster, ns):
    probe, hold = Probe(), Hold(restoring)
    serve(cluster, probe, "a")
    with webhook(cluster, ns, "sites", hold), hold:
        [web] = cluster.apply(site("web", ns, team="a"))
        hold.wait()
        cluster.patch(web, {"spec": {"title": "edited"}})
    probe.wait()


def test_a_first_install_waits_once_for_all_edited_objects_and_not_for_the_others(cluster, ns):
    *edited, _ = cluster.apply(*(site(f"site-{number}", ns, team="a") for number in range(31)))
    for each in edited:
        cluster.patch(each, {"spec": {"title": "edited"}})
    probe = Probe(page)
    cluster.serve(probe.operator, "a", selector="team=a", lease_duration=4, workers=1)
    probe.wait(times=31)  # a wait for each would take longer than this does
    assert probe.calls[0].name == "site-30"


def test_a_move_costs_no_wait_and_no_list(cluster, ns):
    probe, user = Probe(), team_user(cluster, "b", [None])
    cluster.apply(shard("b", labels={"team": "b"}))
    serve(cluster, probe, "a")
    cluster.serve(probe.operator, "b", kubeconfig=user.kubeconfig, lease_duration=FOR_EVER)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.label(web, team="b")
    probe.wait(shard="b")
    assert not [entry for entry in cluster.audit(user) if "sites.shardctl.io/parent" in entry.uri]
    assert list(cluster.fresh(web)["metadata"]["annotations"]) == ["sites.shardctl.io/kinds"]
