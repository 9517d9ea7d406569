"""`wake`, `create`, subresources and cached lists."""

import pytest

from shardctl import ApiError, OutOfScope, Watch
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SECRET, SITE, manifest, rule, shard, site, team_user
from tests.probe import Probe, nothing, once

DEPLOYMENT, POD = ("apps/v1", "Deployment"), ("v1", "Pod")
POD_SPEC = {"containers": [{"name": "main", "image": "none"}]}


def test_a_background_job_and_a_named_status_field_enqueue_an_object(cluster, ns):
    probe, readers = Probe(nothing, wake_on=["status.servedBy"]), []

    @probe.operator.lifespan
    async def lifespan(reader):
        readers.append(reader)
        yield

    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    readers[0].wake(*SITE, "absent", ns)
    readers[0].wake(*SITE, "web", ns)  # from another thread
    assert probe.wait(times=2).trigger.change == "woken"
    with pytest.raises(Exception, match="has no hooks to wake"):
        readers[0].wake(*CONFIG_MAP, "web", ns)

    cluster.patch(web, {"status": {"other": 1}}, status=True)
    probe.flush(cluster, ns)
    assert len(probe.seen(name="web")) == 2
    cluster.patch(web, {"status": {"servedBy": "me"}}, status=True)
    assert probe.wait(name="web", times=3).obj["status"]["servedBy"] == "me"


def test_create_makes_a_new_child_each_time_which_prune_leaves(cluster, ns):
    async def body(ctx):
        run = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "run-"}}
        made = [await ctx.create(run), await ctx.create(run), await ctx.create(manifest(CONFIG_MAP, "named"))]
        with pytest.raises(ApiError, match="exists already"):
            await ctx.create(manifest(CONFIG_MAP, "named"))
        with pytest.raises(OutOfScope):
            await ctx.create(manifest(CONFIG_MAP, "elsewhere", "default"))
        await ctx.prune()
        return made

    made = once(cluster, ns, body)
    names = sorted(each["metadata"]["name"] for each in made)
    assert [each["metadata"]["name"] for each in cluster.list(*CONFIG_MAP, ns)] == names
    assert [name[:4] for name in names] == ["name", "run-", "run-"]
    assert all(each["metadata"]["ownerReferences"][0]["name"] == "web" for each in made)


def test_scale_and_eviction(cluster, ns):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": POD_SPEC}
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    cluster.user("default", ns)
    servers, *pods = cluster.apply(
        manifest(DEPLOYMENT, "web", ns, spec=spec), *(manifest(POD, name, ns, spec=POD_SPEC) for name in "xy")
    )

    async def body(ctx):
        await ctx.patch(*DEPLOYMENT, "web", {"spec": {"replicas": 3}}, subresource="scale")
        await ctx.create(manifest(("policy/v1", "Eviction"), "x"), subresource="eviction")
        for _ in range(2):
            await ctx.delete(*POD, "y", subresource="eviction")
        with pytest.raises(OutOfScope):
            await ctx.delete(*POD, "y", "default", subresource="eviction")
        return [await ctx.get(*DEPLOYMENT, name, subresource="scale") for name in ("web", "absent")]

    scale, absent = once(cluster, ns, body)
    assert (scale["kind"], scale["spec"], absent) == ("Scale", {"replicas": 3}, None)
    assert cluster.fresh(servers)["spec"]["replicas"] == 3 and not any(map(cluster.fresh, pods))


def test_a_cached_list_asks_the_server_only_where_no_watch_covers_it(cluster, ns):
    cluster.apply(*(manifest(SECRET, name, ns, {"tier": name}) for name in ("gold", "tin")))
    rules = [rule("demo.shardctl.io", "sites sites/status"), rule("", "configmaps secrets")]
    user = team_user(cluster, "a", [ns], operator_ns=ns, rules=rules)
    cluster.apply(shard("a", namespaces=[ns]))
    found = []

    async def reconcile(obj, ctx):
        for labels in ("tier=gold", "tier=tin", None):
            found.append([each["metadata"]["name"] for each in await ctx.list(*SECRET, labels=labels, cached=True)])

    cluster.apply(site("web", ns))
    probe = Probe(reconcile, reads=[Watch(*SECRET, labels="tier in (gold, silver)")])
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig)
    probe.wait()
    assert found[:3] == [["gold"], ["tin"], ["gold", "tin"]]

    def lists():
        return [entry for entry in cluster.audit(user) if (entry.verb, entry.resource) == ("list", "secrets")]

    wait_for(lambda: len(lists()) >= 3)
    assert len(lists()) == 3  # the watch's own, and the two that it does not cover
