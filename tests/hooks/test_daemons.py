import asyncio
import itertools

import pytest

from shardctl.testing import wait_for
from tests.kit import events, holder, site
from tests.probe import Latch, Probe, nothing

PAUSED = "shardctl.io/paused"


def slow_to_stop(latch, stopping):
    async def daemon(obj, ctx):
        try:
            await asyncio.Event().wait()
        finally:
            stopping.append(obj["metadata"]["name"])
            if obj["metadata"]["name"] == "web":
                await latch.passed()

    return daemon


@pytest.mark.parametrize(
    ("cause", "then"),
    [
        ("move", ["a handover start", "a handover end", "b reconcile start", "b reconcile end", "b daemon start"]),
        ("deletion", ["a finalize start", "a finalize end"]),
        ("pause", ["a reconcile start", "a reconcile end", "a daemon start"]),
    ],
)
def test_a_daemon_is_cancelled_and_awaited_first(cluster, ns, cause, then):
    latch, stopping = Latch(), []
    probe = Probe(nothing, daemon=slow_to_stop(latch, stopping), handover=nothing, finalize=nothing, timeout=0.05)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait("daemon", "start")
    probe.flush(cluster, ns, team="a")
    if cause == "move":
        cluster.label(web, team="b")
    elif cause == "deletion":
        cluster.delete(web)
    else:
        cluster.patch(web, {"metadata": {"annotations": {PAUSED: "true"}}})
    wait_for(lambda: stopping)
    if cause == "pause":
        cluster.patch(web, {"metadata": {"annotations": {PAUSED: None}}})
    for team in "ab":
        probe.flush(cluster, ns, team=team)
    before = ["a reconcile start", "a reconcile end", "a daemon start"]
    assert probe.story("web") == before and cluster.owner(web, "sites") == "a.0"
    latch.open()
    wait_for(lambda: len(probe.story("web")) > len(before + then))
    assert probe.story("web") == [*before, "a daemon cancelled", *then]


def test_a_daemon_waits_for_a_good_reconcile_and_starts_again_if_it_fails(cluster, ns):
    async def reconcile(obj, ctx):
        if len(probe.seen("reconcile", "failed")) < 2:
            raise OSError("not yet")

    async def daemon(obj, ctx):
        if not done:
            raise ConnectionResetError("hung up")

    done = []
    probe = Probe(reconcile, daemon=daemon)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    assert wait_for(lambda: events(cluster, web, "HookFailing")) == [
        "The daemon daemon failed: ConnectionResetError: hung up"
    ]
    assert probe.story("web")[5:7] == ["a reconcile end", "a daemon start"]
    assert 2 <= len(probe.seen("daemon", "failed")) < 12  # it backs off
    done.append(True)
    probe.wait("daemon")
    cluster.patch(web, {"spec": {"title": "again"}})
    probe.wait(times=2)
    probe.flush(cluster, ns)
    assert len(probe.seen("daemon", name="web")) == 1  # one that has returned is done


def test_a_daemon_follows_its_object_and_its_writes_hold_up_no_hook(cluster, ns):
    async def daemon(obj, ctx):
        for beat in itertools.count():
            await ctx.set_status({"servedBy": f"{obj['spec'].get('title')} {beat}"})
            assert obj["status"]["servedBy"].endswith(f" {beat}")

    probe = Probe(nothing, daemon=daemon)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait("daemon", "start")
    cluster.patch(web, {"spec": {"title": "new"}})
    probe.wait(times=2)
    wait_for(lambda: cluster.fresh(web)["status"]["servedBy"].startswith("new "))
    assert len(probe.seen("daemon", "start")) == 1


def test_a_drain_and_a_lost_lease_end_daemons_before_the_next_holder_starts(cluster, ns):
    latch, stopping = Latch(), []
    probe = Probe(nothing, daemon=slow_to_stop(latch, stopping), handover=nothing)
    relay, kubeconfig = cluster.relay()
    cluster.apply(site("web", ns))
    latch.open()
    first = cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait("daemon", "start")
    cluster.serve(probe.operator, "a", kubeconfig=kubeconfig, lease_duration=4)
    first.stop()
    probe.wait("daemon", "start", times=2)
    second = holder(cluster, "sites.a.0")
    cluster.serve(probe.operator, "a")
    relay.cut()
    probe.wait("daemon", "start", times=3)
    assert holder(cluster, "sites.a.0") != second
    term = ["reconcile start", "reconcile end", "daemon start", "daemon cancelled", "handover start", "handover end"]
    assert probe.story("web") == [f"a {line}" for line in term * 2 + term[:3]]
