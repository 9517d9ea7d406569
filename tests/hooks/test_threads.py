import json
import threading

import pytest

from shardctl.model.lease import HEALTH_REPORT
from shardctl.testing import wait_for
from tests.kit import lease, site, wait_for_renewals
from tests.probe import Latch, Probe, nothing, once

BLOCKED = """
import asyncio, time
from shardctl import Operator

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site")

def work():
    while True:
        with open(__file__ + ".beats", "a") as beats:
            print(time.time(), file=beats)
        time.sleep(0.02)

@sites.reconcile
async def reconcile(site, ctx):
    if site["spec"]["title"] == "thread":
        await ctx.in_thread(work)

@sites.daemon
async def deaf(site, ctx):
    while True:
        with open(__file__ + ".beats", "a") as beats:
            print(time.time(), file=beats)
        try:
            await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            pass
"""


def test_a_thread_gives_its_result_or_its_error(cluster, ns):
    async def body(ctx):
        for wrong, says in ((nothing, "is async"), (None, "takes the function")):
            with pytest.raises(Exception, match=says):
                await ctx.in_thread(wrong)
        with pytest.raises(ZeroDivisionError):
            await ctx.in_thread(divmod, 1, 0)
        return await ctx.in_thread(int, "ff", base=16), await ctx.in_thread(
            threading.get_ident
        ) != threading.get_ident()

    assert once(cluster, ns, body) == (255, True)


@pytest.mark.parametrize(
    ("cause", "hook", "then"),
    [
        ("retry", "reconcile", "a reconcile start"),
        ("move", "reconcile", "a handover start"),
        ("deletion", "reconcile", "a finalize start"),
        ("move", "daemon", "a handover start"),
        ("move", "handover", "b reconcile start"),
    ],
)
def test_what_comes_next_waits_for_a_thread_whose_hook_has_ended(cluster, ns, cause, hook, then):
    latch = Latch()

    async def blocking(obj, ctx):
        if obj["metadata"]["name"] == "web":
            await ctx.in_thread(latch.block)

    hooks = {"reconcile": nothing, "handover": nothing, "finalize": nothing, hook: blocking}
    probe = Probe(**hooks, timeout=0.1)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}", workers=1)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(*{"reconcile": (hook, "cancelled"), "daemon": (hook, "start"), "handover": ()}[hook])
    if cause == "move":
        cluster.label(web, team="b")
    elif cause == "deletion":
        cluster.delete(web)
    probe.wait(hook, "cancelled", name="web")
    for team in "abab":  # and it holds no worker
        probe.flush(cluster, ns, team=team)
    before = probe.story("web")
    assert before[-1] == f"a {hook} cancelled" and before.count(before[-1]) == 1
    assert cluster.owner(web, "sites") == "a.0"
    latch.open()
    assert wait_for(lambda: probe.story("web")[len(before) :])[0] == then


def test_a_thread_that_holds_its_object_is_reported_and_ends_only_the_instance_of_a_test(cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.hooks.dispatcher._LONG_SECONDS", 0)
    latch, (relay, kubeconfig) = Latch(), cluster.relay()
    probe = Probe(lambda obj, ctx: ctx.in_thread(latch.block), timeout=0.05)
    cluster.apply(site("web", ns))
    instance = cluster.serve(probe.operator, "a", namespaces=[ns], kubeconfig=kubeconfig, lease_duration=4)
    probe.wait(phase="cancelled")
    wait_for_renewals(cluster, "sites.a.0", 2)
    wait_for(lambda: json.loads(lease(cluster, "sites.a.0")["metadata"]["annotations"][HEALTH_REPORT])["running"])
    relay.cut()
    with pytest.raises(RuntimeError, match=r"the thread wait of Site .*/web still runs"):
        instance.stop()
    latch.open()


def blocked(cluster, ns, tmp_path, work):
    """A process with work that cannot be stopped, its link, and a check that a standby starts only after that work."""
    file, beats, seen = tmp_path / "blocked.py", tmp_path / "blocked.py.beats", []
    file.write_text(BLOCKED)
    cluster.apply(site("web", ns, {"title": work}))
    relay, kubeconfig = cluster.relay()
    flags = "--shard", "a", "--namespaces", ns, "--lease-duration", "4", "--drain-timeout", "1"
    process = cluster.start("run", file, *flags, kubeconfig=kubeconfig)
    wait_for(beats.exists)

    async def observe(obj, ctx):
        seen.append(beats.read_text())

    cluster.serve(Probe(observe).operator, "a")
    return process, relay, lambda: wait_for(lambda: seen)[0] == beats.read_text()


@pytest.mark.parametrize("work", ["thread", "daemon"])
def test_the_process_ends_before_the_lease_passes_on(cluster, ns, tmp_path, work):
    process, relay, came_after = blocked(cluster, ns, tmp_path, work)
    relay.cut()
    assert process.wait() == 1 and came_after()
    assert f"is about to expire, and the {work} " in process.output


def test_a_drain_leaves_the_lease_to_expire_under_a_thread(cluster, ns, tmp_path):
    process, _, came_after = blocked(cluster, ns, tmp_path, "thread")
    process.stop()
    assert "some work has not ended, so the lease is left to expire" in process.output and came_after()
