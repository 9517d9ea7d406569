"""Every object is reconciled, and moves when it should, whatever the hooks of others do."""

import asyncio

from shardctl import Requeue
from shardctl.testing import wait_for
from tests.kit import CLAIM, SITE, shard, site
from tests.probe import Latch, Probe, nothing


def test_polling_hooks_starve_no_object_and_a_fresh_change_goes_first(cluster, ns):
    latch = Latch()
    latch.open()

    async def poll(obj, ctx):
        await asyncio.sleep(0.05)
        await latch.passed()
        return Requeue(after=0.05)

    cluster.apply(shard("a", namespaces=[ns]))
    probe = Probe(poll)
    first = cluster.serve(Probe(nothing).operator, "a")
    sites = cluster.apply(*(site(f"web-{number}", ns) for number in range(30)))
    wait_for(lambda: len(cluster.list(*SITE, ns, CLAIM)) == 30)
    first.stop()
    cluster.serve(probe.operator, "a", workers=2)  # it finds them all by a list
    wait_for(lambda: all(len(probe.seen(name=each["metadata"]["name"])) >= 2 for each in sites), 30)

    latch.shut()
    wait_for(lambda: len(probe.seen(phase="start")) == len(probe.seen()) + 2)
    last, started = probe.seen()[-1].name, len(probe.seen(phase="start"))
    cluster.patch(site(last, ns), {"spec": {"title": "fresh"}})
    [marker] = cluster.apply(site("marker", ns))
    wait_for(lambda: cluster.owner(marker, "sites"))
    latch.open()
    probe.wait(phase="start", times=started + 6)
    assert last in [call.name for call in probe.seen(phase="start")[started : started + 6]]


def test_claims_and_handovers_go_on_while_every_worker_is_busy(cluster, ns):
    async def stall(obj, ctx):
        if obj["spec"].get("slow"):
            await asyncio.Event().wait()

    probe = Probe(stall, handover=nothing)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}", workers=2)
    [leaves] = cluster.apply(site("leaves", ns, team="a"))
    probe.wait()
    slow = cluster.apply(*(site(f"slow-{number}", ns, {"slow": True}, team="a") for number in range(2)))
    probe.wait(phase="start", times=3)
    for each in slow:  # their handovers wait for their hooks, and must take up no worker meanwhile
        cluster.label(each, team="b")
    [joins] = cluster.apply(site("joins", ns, team="a"))
    cluster.label(leaves, team="b")
    probe.wait(shard="b", name="leaves")
    wait_for(lambda: cluster.owner(joins, "sites") == "a.0")
    assert probe.seen("handover", name="leaves")


def test_an_object_that_its_hook_has_labelled_moves_when_a_later_shard_selects_that(cluster, ns):
    async def label(obj, ctx):
        await ctx.patch(*SITE, obj["metadata"]["name"], {"metadata": {"labels": {"tier": "gold"}}})

    probe = Probe(label)
    cluster.serve(probe.operator, "a", selector="team=a")
    cluster.apply(site("web", ns, team="a"))
    probe.wait()
    cluster.apply(shard("gold", labels={"tier": "gold"}, priority=1))
    cluster.serve(probe.operator, "gold")
    probe.wait(shard="gold", name="web")


def test_an_object_moves_at_once_when_its_hook_gives_it_another_shards_label_or_field(cluster, ns):
    async def send_away(obj, ctx):
        if ctx.shard == "a":
            await ctx.patch(*SITE, obj["metadata"]["name"], obj["spec"]["patch"])

    cluster.apply(
        shard("gold", labels={"tier": "gold"}, priority=1), shard("eu", fieldSelector="spec.region=eu", priority=1)
    )
    probe = Probe(send_away)
    cluster.serve(probe.operator, "a", selector="team=a")
    by_label, by_field = (
        site("by-label", ns, {"patch": {"metadata": {"labels": {"tier": "gold"}}}}, team="a"),
        site("by-field", ns, {"patch": {"spec": {"region": "eu"}}}, team="a"),
    )
    cluster.apply(by_label, by_field)
    probe.wait(times=2)
    wait_for(lambda: not cluster.list(*SITE, ns, CLAIM))
