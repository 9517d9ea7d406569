import asyncio

import pytest

from shardctl import PermanentError, Requeue
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SITE, events, manifest, site
from tests.probe import Latch, Probe, nothing
from tests.programs import kubectl

PAUSED = "shardctl.io/paused"


def overlaps(probe):
    phases = [call.phase == "start" for call in probe.calls]
    return [index for index, starts in enumerate(phases) if starts != (index % 2 == 0)]


def test_timers_and_reconcile_never_overlap_and_none_starves(cluster, ns):
    async def busy(obj, ctx):
        await asyncio.sleep(0.01)

    async def restless(obj, ctx):
        ctx.wake(*SITE, "web")
        await asyncio.sleep(0.01)

    probe = Probe(restless)
    probe.timer(busy, 0.001, "one")
    probe.timer(busy, 0.001, "two")
    probe.timer(nothing, 3600, "rare")
    cluster.apply(site("web", ns))
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    for hook in ("reconcile", "one", "two"):
        probe.wait(hook, times=20)
    instance.stop()
    assert overlaps(probe) == [] and len(probe.seen("rare")) == 1
    assert probe.seen("one")[0].trigger.change == "timer"


def test_each_timer_fails_alone_and_is_reported(cluster, ns):
    fixed = []

    async def flaky(obj, ctx):
        if not fixed:
            raise OSError("no route")

    async def hopeless(obj, ctx):
        raise PermanentError("never")

    async def hasty(obj, ctx):
        return Requeue(after=0.02)

    probe = Probe(nothing)
    probe.timer(flaky, 3600, "flaky")
    probe.timer(hopeless, 0.01, "hopeless")
    probe.timer(hasty, 3600, "hasty")
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    [told] = wait_for(lambda: events(cluster, web, "HookFailing"))
    assert "The timer flaky failed: OSError: no route" in told and "The timer hopeless failed" in told
    probe.wait("hasty", times=30)
    assert 3 <= len(probe.seen("flaky", "failed")) < 20  # it backs off
    assert len(probe.seen("hopeless", "failed")) == len(probe.seen()) == 1
    fixed.append(True)
    probe.wait("flaky")
    cluster.patch(web, {"spec": {"title": "again"}})
    probe.wait("hopeless", "failed", times=2)


def test_a_timer_stops_on_a_pause_and_ends_before_a_move(cluster, ns):
    latch = Latch()
    latch.open()
    probe = Probe(nothing, handover=nothing)
    probe.timer(lambda obj, ctx: latch.passed(), 0.01)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait("timer", name="web")

    cluster.patch(web, {"metadata": {"annotations": {PAUSED: "true"}}})
    probe.flush(cluster, ns, team="a")
    ticks, others = len(probe.seen("timer", "start", name="web")), len(probe.seen("timer"))
    probe.wait("timer", times=others + 10)
    assert len(probe.seen("timer", "start", name="web")) == ticks

    latch.shut()
    cluster.patch(web, {"metadata": {"annotations": {PAUSED: None}}})
    probe.wait("timer", "start", name="web", times=ticks + 1)
    cluster.label(web, team="b")
    probe.flush(cluster, ns, team="a")
    assert cluster.owner(web, "sites") == "a.0"
    latch.open()
    probe.wait("timer", name="web", shard="b")
    story = probe.story("web")
    left = story.index("a handover start")
    assert story[left - 1 : left + 3] == ["a timer end", "a handover start", "a handover end", "b reconcile start"]
    assert not [line for line in story[left + 2 :] if line.startswith("a ")]


def test_what_a_timer_changes_of_its_object_is_reconciled(cluster, ns):
    async def retitle(obj, ctx):
        await ctx.patch(*SITE, "web", {"spec": {"title": "new"}})

    probe = Probe(nothing)
    probe.timer(retitle, 3600)
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    assert probe.wait(times=2).obj["spec"]["title"] == "new"


@pytest.mark.parametrize(("hook", "call"), [("timer", "apply"), ("daemon", "ensure")])
def test_prune_keeps_what_only_a_timer_or_a_daemon_has_applied(cluster, ns, hook, call):
    async def reconcile(obj, ctx):
        for name in obj["spec"]["children"]:
            await getattr(ctx, call)(manifest(CONFIG_MAP, name))
        await ctx.prune()

    async def beside(obj, ctx):
        if not probe.seen(hook):  # so nothing would bring back a child that is pruned
            for name in ("own", "shared", "taken"):
                await getattr(ctx, call)(manifest(CONFIG_MAP, name))

    def children_after(change):
        runs = len(probe.seen())
        change()
        probe.wait(times=runs + 1)
        return [each["metadata"]["name"] for each in cluster.list(*CONFIG_MAP, ns)]

    def wanting(*names):
        return lambda: cluster.patch(web, {"spec": {"children": names}})

    probe = Probe(reconcile, **({"daemon": beside} if hook == "daemon" else {}))
    if hook == "timer":
        probe.timer(beside, 3600)
    [web] = cluster.apply(site("web", ns, {"children": ["shared"]}, team="a"))
    first, _ = (cluster.serve(probe.operator, team, selector=f"team={team}") for team in "ab")
    probe.wait(hook)
    assert children_after(wanting("taken")) == ["own", "taken"]
    assert children_after(wanting()) == ["own"]
    first.stop()
    assert children_after(lambda: cluster.serve(probe.operator, "a", selector="team=a")) == ["own"]
    assert children_after(lambda: cluster.label(web, team="b")) == ["own"]


def test_prune_keeps_what_a_timers_program_has_created(cluster, ns):
    async def reconcile(obj, ctx):
        await ctx.prune()

    async def timer(obj, ctx):
        async with ctx.proxy() as proxy:
            await kubectl(proxy, "create", "configmap", "backup")

    probe = Probe(reconcile, owns=[], owns_any=True)
    probe.timer(timer, 3600)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait("timer")
    cluster.patch(web, {"spec": {"title": "again"}})
    wait_for(lambda: probe.seen()[-1].obj["spec"])
    assert cluster.get(*CONFIG_MAP, "backup", ns)["metadata"]["ownerReferences"]
