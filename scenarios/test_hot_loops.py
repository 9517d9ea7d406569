"""An object whose own writes keep triggering it is slowed down and reported."""

import json

from shardctl import Operator
from shardctl.testing import wait_for
from tests.gateways import Gateway, maps_in, owned_by
from tests.kit import CONFIG_MAP, NOTE, SITE, lease, manifest, site, unique
from tests.probe import Probe


def is_reported(cluster):
    return '"hot"' in lease(cluster, "sites.a.0")["metadata"]["annotations"].get("shardctl.io/bulletin", "")


def hot_loop(cluster):
    [operator] = json.loads(cluster.shardctl("status", "--operator=sites", "-o", "json").stdout)["operators"]
    [problem] = operator["problems"]
    assert problem["cause"] == "HotLoop"
    return problem


def test_a_child_that_another_controller_keeps_undoing_slows_its_parent_and_no_edit(cluster, ns, monkeypatch):
    async def undo(config_map, ctx):
        await ctx.patch(*CONFIG_MAP, "web", {"data": {"title": "theirs"}})

    rival = Operator("rival")
    rival.resource(*CONFIG_MAP).reconcile(undo)
    probe = Probe()
    cluster.serve(probe.operator, "a", namespaces=[ns])
    web, _ = cluster.apply(site("web", ns, {"title": "ours"}), site("calm", ns))
    probe.wait(name="web")
    other = cluster.serve(rival, "a", namespaces=[ns], selector="fought=over")
    cluster.label(manifest(CONFIG_MAP, "web", ns), fought="over")
    wait_for(lambda: is_reported(cluster))
    problem = hot_loop(cluster)
    assert [each["name"] for each in problem["objects"]] == ["web"] and f"ConfigMap {ns}/web" in problem["message"]
    assert [cluster.shardctl("explain", f"site/{name}", "-n", ns).returncode for name in ("web", "calm")] == [1, 0]

    # From now on a slowed reconcile would wait for an hour, so the edit is served only if it does not wait.
    monkeypatch.setattr("shardctl.hooks.throttle.HOT_PERIOD_SECONDS", 3600)
    monkeypatch.setattr("shardctl.model.hot_loops._COOLING_SECONDS", 3600)
    for title in ("edited", "edited again"):
        cluster.patch(web, {"spec": {"title": title}})
        wait_for(lambda title=title: probe.seen(name="web")[-1].obj["spec"]["title"] == title)
    wait_for(lambda: cluster.get(*CONFIG_MAP, "web", ns)["data"] == {"title": "theirs"})
    probe.flush(cluster, ns)
    assert len([call for call in probe.seen(name="web") if call.obj["spec"]["title"] == title]) == 1

    other.stop()
    monkeypatch.undo()
    wait_for(lambda: not is_reported(cluster))


def test_two_kinds_that_keep_editing_each_others_spec_are_reported(cluster, ns):
    def edits(kind):
        async def reconcile(obj, ctx):
            await ctx.patch(*kind, "web", {"spec": {"title": unique("edit")}})

        return reconcile

    probe = Probe(edits(NOTE), SITE)
    probe.add(edits(SITE), NOTE)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    wait_for(lambda: lease(cluster, "sites.a.0"))
    cluster.apply(site("web", ns), manifest(NOTE, "web", ns, spec={}))
    wait_for(lambda: is_reported(cluster))
    wait_for(lambda: sorted(each["kind"] for each in hot_loop(cluster)["objects"]) == ["Note", "Site"])


def test_behind_a_gateway_a_loop_is_reported_and_a_stream_of_edits_is_not(cluster, ns):
    looping, edited = cluster.apply(site("looping", ns), site("edited", ns))
    cluster.apply(*(owned_by(manifest(CONFIG_MAP, each["metadata"]["name"], ns), each) for each in (looping, edited)))
    gateway = Gateway(cluster, "a", "--namespaces", ns).ready().shows("edited", "looping")

    def one_round():
        cluster.patch(edited, {"spec": {"title": unique("edit")}})
        for name in ("looping", "edited", "looping", "looping"):
            assert gateway.status("PATCH", f"{maps_in(ns)}/{name}", {"data": {"n": unique("n")}}) == 200
        return is_reported(cluster)

    wait_for(one_round, timeout=300)
    [loop] = json.loads(lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/bulletin"])["hot"]
    assert loop == {"object": f"Site {ns}/looping", "trigger": f"ConfigMap {ns}/looping written"}
