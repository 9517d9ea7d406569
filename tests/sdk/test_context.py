import asyncio

import pytest

from shardctl import Invalid, OutOfScope, PermanentError, Requeue, Watch
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, FINALIZER, NOTE, SECRET, SITE, ZONE, condition, manifest, shard, site, unique
from tests.probe import Latch, Probe, nothing, once, page

# With this marker, an object that has been edited is claimed without a wait.
RELEASED = {"metadata": {"annotations": {"sites.shardctl.io/restamp": "[]"}}}


def test_get_finds_what_the_filtered_cache_lacks_and_starts_no_watch(cluster, ns):
    cluster.apply(shard("b", labels={"team": "b"}, priority=1), site("theirs", ns, team="b"))
    cluster.apply(manifest(CONFIG_MAP, "plain", ns), manifest(SECRET, "undeclared", ns))

    async def read(ctx):
        wanted = [(SITE, "theirs"), (CONFIG_MAP, "plain"), (SECRET, "undeclared"), (SECRET, "missing")]
        return [(await ctx.get(*kind, name) or {}).get("kind") for kind, name in wanted]

    assert once(cluster, ns, read) == ["Site", "ConfigMap", "Secret", None]
    assert not [each for each in cluster.audit() if (each.verb, each.resource) == ("watch", "secrets")]


def test_list_covers_the_scope_and_nothing_outside_it_can_be_touched(cluster, ns):
    inside, outside = cluster.namespace(), cluster.namespace()
    cluster.apply(
        *(manifest(SECRET, "s", each, {"k": "v"}) for each in (ns, inside, outside)), manifest(SECRET, "t", ns)
    )

    async def attempt(ctx):
        for call in (
            ctx.get(*SECRET, "s", outside),
            ctx.get(*SECRET, "s", ctx.home),
            ctx.list(*SECRET, outside),
            ctx.patch(*SECRET, "s", {}, outside),
            ctx.delete(*SECRET, "s", outside),
        ):
            with pytest.raises(OutOfScope):
                await call
        return {(each["kind"], each["metadata"]["namespace"]) for each in await ctx.list(*SECRET, labels="k=v")}

    assert once(cluster, ns, attempt, scope=[ns, inside]) == {("Secret", ns), ("Secret", inside)}


def test_a_change_enqueues_only_the_objects_that_read_it_or_found_it_missing(cluster, ns):
    async def reconcile(obj, ctx):
        if name := obj["spec"].get("get"):
            await ctx.get(*SECRET, name)
        if obj["spec"].get("list"):
            await ctx.list(*SECRET)

    probe = Probe(reconcile, reads=[Watch(*SECRET, labels="watched")])
    cluster.apply(site("getter", ns, {"get": "key"}), site("lister", ns, {"list": 1}), site("other", ns, {"get": "x"}))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(times=3)
    cluster.apply(manifest(SECRET, "x", ns))
    [key] = cluster.apply(manifest(SECRET, "key", ns, {"watched": "1"}))
    assert str(probe.wait(name="getter", times=2).trigger) == f"Secret {ns}/key added"
    probe.wait(name="lister", times=2)
    cluster.delete(key)
    assert probe.wait(name="getter", times=3).trigger.change == "deleted"
    assert len(probe.seen(name="other")) == 1


@pytest.mark.parametrize("kind", [SITE, NOTE, ZONE])
def test_only_a_real_change_starts_a_reconcile(cluster, ns, kind):
    async def reconcile(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, obj["metadata"]["name"], ns))
        await ctx.get(*CONFIG_MAP, obj["metadata"]["name"], ns)
        await ctx.set_status({"runs": len(probe.calls)})
        await ctx.set_condition("Ready", True, "Done")
        await ctx.patch(*kind, obj["metadata"]["name"], {"metadata": {"annotations": {"run": unique("r")}}})
        await ctx.patch(*CONFIG_MAP, obj["metadata"]["name"], {"data": {"run": unique("r")}}, ns)

    probe = Probe(reconcile, kind, reads=[CONFIG_MAP])
    cluster.serve(probe.operator, "a", selector="team=a", namespaces=[ns])
    [obj] = cluster.apply(manifest(kind, "web", ns, {"team": "a"}, spec={}))
    probe.wait()
    cluster.patch(obj, {"status": {"other": "writer"}}, status=True)
    changes = [
        {"spec": {"title": "new"}},
        {"metadata": {"labels": {"a": "b"}}},
        {"metadata": {"annotations": {"a": "b"}}},
    ]
    for done, change in enumerate(changes, 1):
        cluster.apply(manifest(kind, f"flush-{done}", ns, {"team": "a"}, spec={}))
        probe.wait(name=f"flush-{done}")
        assert len(probe.seen(name="web")) == done
        cluster.patch(obj, change)
        probe.wait(name="web", times=done + 1)
    assert cluster.fresh(obj)["status"]["other"] == "writer"


@pytest.mark.parametrize("kind", [SITE, NOTE])
def test_a_condition_keeps_the_others_and_moves_its_time_only_on_a_change(cluster, ns, kind):
    async def reconcile(obj, ctx):
        await ctx.set_condition("Ready", obj["spec"]["ready"], "Because", obj["spec"].get("why", ""))

    long_ago = "2020-01-01T00:00:00Z"
    theirs = {"type": "Theirs", "status": "True"}
    [obj] = cluster.apply(manifest(kind, "web", ns, spec={"ready": True}))
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": long_ago}
    cluster.patch(obj, {"status": {"conditions": [theirs, ready]}}, status=True)
    cluster.patch(obj, RELEASED)
    probe = Probe(reconcile, kind)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.patch(obj, {"spec": {"why": "still"}})
    probe.wait(times=2)
    settled = cluster.label(obj, poke="1")
    probe.wait(times=3)
    assert cluster.fresh(obj) == settled
    assert condition(settled, "Ready")["lastTransitionTime"] == long_ago
    assert condition(settled, "Ready")["observedGeneration"] == settled["metadata"]["generation"]
    cluster.patch(obj, {"spec": {"ready": False}})
    probe.wait(times=4)
    assert condition(cluster.fresh(obj), "Ready")["lastTransitionTime"] != long_ago
    assert condition(cluster.fresh(obj), "Theirs") == theirs


def test_repeated_events_are_folded(cluster, ns):
    async def record(ctx):
        for _ in range(3):
            await ctx.event("Built", "the page")
        await ctx.event("Broken", "the page", warning=True)

    assert once(cluster, ns, record) is None
    events = {
        (e["reason"], e["type"], e["count"], e["involvedObject"]["name"]) for e in cluster.list("v1", "Event", ns)
    }
    assert events == {("Built", "Normal", 3, "web"), ("Broken", "Warning", 1, "web")}


def test_each_outcome_of_a_hook_brings_its_own_next_run(cluster, ns):
    async def reconcile(obj, ctx):
        name = obj["metadata"]["name"]
        if name == "permanent":
            raise PermanentError("no")
        if name == "hangs":
            await Latch().passed()
        if name == "cancels":
            raise asyncio.CancelledError
        return Requeue(after=0.01) if name == "requeue" else 1 / 0

    probe = Probe(reconcile, timeout=0.2)
    permanent, *_ = cluster.apply(*(site(name, ns) for name in ("permanent", "hangs", "requeue", "fails", "cancels")))
    cluster.serve(probe.operator, "a", namespaces=[ns], workers=2)
    assert probe.wait(name="requeue", times=2).trigger.change == "requeue"
    assert probe.wait(name="fails", phase="failed", times=3).trigger.change == "retry"
    probe.wait(name="hangs", phase="cancelled", times=2)
    probe.wait(name="cancels", phase="cancelled", times=3)
    assert len(probe.seen(name="permanent", phase="start")) == 1
    cluster.label(permanent, poke="1")
    probe.wait(name="permanent", phase="start", times=2)


def test_resync_runs_again_until_the_object_is_paused(cluster, ns):
    probe = Probe(resync=0.02, finalize=nothing)
    web = site("web", ns)
    web["metadata"]["annotations"] = {"shardctl.io/paused": "true"}
    cluster.apply(web, site("other", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    assert probe.wait(name="other", times=3).trigger.change == "resync"
    wait_for(lambda: cluster.owner(web, "sites"))
    assert not probe.story("web")
    cluster.patch(web, {"metadata": {"annotations": None}})
    probe.wait(name="web")


def test_workers_bound_how_many_objects_run_at_once(cluster, ns):
    running, peak = set(), []

    async def reconcile(obj, ctx):
        running.add(obj["metadata"]["name"])
        peak.append(len(running))
        while max(peak) < 2:
            await asyncio.sleep(0.005)
        await page(obj, ctx)
        running.remove(obj["metadata"]["name"])

    probe = Probe(reconcile)
    cluster.apply(*(site(f"web-{n}", ns) for n in range(10)))
    cluster.serve(probe.operator, "a", namespaces=[ns], workers=2)
    probe.wait(times=10)
    assert max(peak) == 2


def test_the_lifespan_gets_a_scoped_reader_and_gives_the_state(cluster, ns):
    async def reconcile(obj, ctx):
        ctx.state.append("reconciled")

    async def handover(obj, ctx):
        ctx.state.append("handed over")

    probe, life = Probe(reconcile, handover=handover), []

    @probe.operator.lifespan
    async def lifespan(reader):
        life.append([each["metadata"]["name"] for each in await reader.list(*SITE)])
        with pytest.raises(OutOfScope):
            await reader.get(*SECRET, "x", "kube-system")
        yield life
        life.append("closed")

    cluster.apply(site("web", ns), site("outside", cluster.namespace()))
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    instance.stop()
    assert life == [["web"], "reconciled", "handed over", "closed"]


def test_an_older_operators_finalizer_is_taken_over(cluster, ns):
    living, dying = site("living", ns), site("dying", ns)
    for each in (living, dying):
        each["metadata"]["finalizers"] = ["old.example.com/cleanup"]
    cluster.apply(living, dying)
    cluster.delete(dying)
    cluster.patch(dying, RELEASED)
    probe = Probe(finalize=nothing, previous_finalizers=["old.example.com/cleanup"])
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(name="living")
    wait_for(lambda: not cluster.fresh(dying))
    assert cluster.fresh(living)["metadata"]["finalizers"] == [FINALIZER]
    assert probe.story("dying") == ["a finalize start", "a finalize end"]


def test_finalize_can_ask_to_run_again(cluster, ns):
    async def finalize(obj, ctx):
        return Requeue(after=0.01) if len(probe.seen("finalize")) < 2 else None

    probe = Probe(finalize=finalize)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert len(probe.seen("finalize")) == 3


def test_several_kinds_each_keep_to_their_own_selector(cluster, ns):
    probe = Probe(nothing, selector="fruit=apple")
    probe.add(nothing, ZONE, selector={"size": "big"})
    *_, banana, small = cluster.apply(
        site("apple", ns, fruit="apple"),
        manifest(ZONE, "big", labels={"size": "big"}),
        site("banana", ns, fruit="banana", size="big"),
        manifest(ZONE, "small", labels={"fruit": "apple"}),
    )
    cluster.serve(probe.operator, "a")
    probe.wait(name="apple")
    probe.wait(name="big")
    assert cluster.owner(banana, "sites") is cluster.owner(small, "sites") is None


def test_an_object_that_fails_validation_is_finalized_only_if_it_was_once_accepted(cluster, ns):
    async def validate(obj, ctx):
        if obj["spec"].get("bad"):
            raise Invalid("it is bad")

    def accepted(obj):
        return condition(cluster.fresh(obj), "Accepted").get("status")

    probe = Probe(validate=validate, finalize=nothing)
    never, formerly = cluster.apply(site("never", ns, {"bad": True}), site("formerly", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(name="formerly")
    assert accepted(formerly) == "True"
    cluster.patch(formerly, {"spec": {"bad": True}})
    wait_for(lambda: accepted(never) == accepted(formerly) == "False")
    assert condition(cluster.fresh(never), "Accepted")["message"] == "it is bad"
    for obj in (never, formerly):
        cluster.delete(obj)
    wait_for(lambda: not cluster.list(*SITE, ns))
    assert [call.name for call in probe.seen() + probe.seen("finalize")] == ["formerly", "formerly"]


def test_a_cluster_singleton_counts_objects_in_every_namespace(cluster, ns):
    [first] = cluster.apply(site("a-first", cluster.namespace()))
    [second] = cluster.apply(site("b-second", ns))
    probe = Probe(singleton="cluster")
    cluster.serve(probe.operator, "a", namespaces=[ns])
    assert "a-first came first" in wait_for(lambda: condition(cluster.fresh(second), "Accepted"))["message"]
    cluster.delete(first)
    probe.wait(name="b-second")
