import base64

import pytest

from shardctl import NotOurs, OutOfScope
from shardctl.model.errors import BadInput
from shardctl.testing import wait_for
from tests.kit import CLAIM, CLUSTER_ROLE, CONFIG_MAP, FINALIZER, SECRET, SITE, manifest, shard, site, team_user, unique
from tests.probe import Probe, nothing, once, page

STATEFUL_SET = ("apps/v1", "StatefulSet")
PARTITION, PARENT, APPLIED = (f"sites.shardctl.io/{name}" for name in ("partition", "parent", "applied"))


def writes(cluster, *resources):
    return [
        (each.verb, each.resource)
        for each in cluster.audit()
        if each.is_write and each.resource.partition("/")[0] in resources
    ]


async def database(obj, ctx):
    container = {
        "name": "db",
        "image": "db:1",
        "ports": [{"containerPort": 5432}],
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "B", "value": ""}],
        "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}, "limits": {}},
    }
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    spec = {
        "replicas": 1,
        "serviceName": "db",
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"hostNetwork": False, "containers": [container]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
    }
    await ctx.apply(manifest(STATEFUL_SET, "db", spec=spec))


def test_a_new_object_costs_one_reconcile_and_three_writes_and_a_restart_none(cluster, ns):
    probe = Probe(finalize=nothing)
    cluster.apply(site("web", ns, team="a"))
    cluster.clear_audit()
    first = cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    assert writes(cluster, "sites", "configmaps", "events") == [
        ("patch", "sites"),
        ("patch", "configmaps"),
        ("patch", "sites/status"),
    ]
    probe.flush(cluster, ns, team="a")
    first.stop()
    assert len(probe.seen(name="web")) == 1
    cluster.clear_audit()
    cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait(times=4)
    assert {each.resource for each in cluster.audit() if each.is_write} == {"leases"}


def test_a_stateful_set_with_defaults_is_left_alone_by_a_restart_and_a_move(cluster, ns):
    probe = Probe(database, owns=[STATEFUL_SET])
    [web] = cluster.apply(site("web", ns, team="a", **{"app.kubernetes.io/instance": "gitops"}))
    first = cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    first.stop()
    before = cluster.get(*STATEFUL_SET, "db", ns)
    assert set(before["metadata"]["labels"]) == {PARTITION, PARENT}
    assert before["spec"]["template"]["metadata"]["labels"] == {"app": "db"}
    cluster.clear_audit()
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    probe.wait(times=2)
    assert writes(cluster, "statefulsets") == []
    cluster.label(web, team="b")
    probe.wait(shard="b")
    after = cluster.get(*STATEFUL_SET, "db", ns)
    assert writes(cluster, "statefulsets") == [("patch", "statefulsets")]
    assert after["metadata"]["labels"][PARTITION] == "b.0"
    assert (after["metadata"]["uid"], after["metadata"]["generation"]) == (before["metadata"]["uid"], 1)


def test_a_scaled_or_edited_stateful_set_is_corrected(cluster, ns):
    probe = Probe(database, owns=[STATEFUL_SET])
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    wanted = cluster.get(*STATEFUL_SET, "db", ns)["spec"]
    for edit in (["scale", "sts/db", "--replicas=3"], ["set", "image", "sts/db", "db=db:2"]):
        cluster.kubectl(*edit, "-n", ns)
        wait_for(lambda: cluster.get(*STATEFUL_SET, "db", ns)["spec"] == wanted)


@pytest.mark.parametrize("kind", [CONFIG_MAP, CLUSTER_ROLE])
def test_a_child_that_is_edited_deleted_or_loses_its_tracking_labels_is_corrected(cluster, ns, kind):
    child = manifest(kind, unique("child"), ns, {"colour": "red"})

    async def reconcile(obj, ctx):
        if obj["metadata"]["name"] == "web":
            await ctx.apply(child)

    def drift_is_corrected():
        metadata = cluster.fresh(child)["metadata"]
        return metadata["labels"]["colour"] == "red" and metadata["labels"][PARENT] and metadata["labels"][PARTITION]

    probe = Probe(reconcile, owns=[kind])
    cluster.apply(site("web", ns), site("bystander", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(times=2)
    for damage in ({"labels": {"colour": "blue"}}, {"labels": {PARENT: None}}, {"labels": None, "annotations": None}):
        cluster.patch(child, {"metadata": damage})
        wait_for(drift_is_corrected)
    cluster.delete(child)
    wait_for(drift_is_corrected)
    assert len(probe.seen(name="bystander")) == 1
    assert probe.seen(name="web")[1].trigger[::2] == (kind[1], child["metadata"]["name"])


def test_an_edit_to_a_secret_given_as_string_data_is_corrected(cluster, ns):
    async def reconcile(obj, ctx):
        await ctx.apply(manifest(SECRET, "key", stringData={"key": "right"}))

    probe = Probe(reconcile, owns=[SECRET])
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.patch(manifest(SECRET, "key", ns), {"stringData": {"key": "wrong"}})
    wait_for(lambda: base64.b64decode(cluster.get(*SECRET, "key", ns)["data"]["key"]) == b"right")


def test_apply_drops_old_fields_and_prune_drops_old_children(cluster, ns):
    async def reconcile(obj, ctx):
        for name, data in obj["spec"].items():
            await ctx.apply(manifest(CONFIG_MAP, name, data=data))
        await ctx.prune()

    def children():
        return {each["metadata"]["name"]: each["data"] for each in cluster.list(*CONFIG_MAP, ns)}

    probe = Probe(reconcile)
    web, _ = cluster.apply(
        site("web", ns, {"one": {"a": "1", "b": "2"}, "two": {"c": "3"}}), site("other", ns, {"three": {"d": "4"}})
    )
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait(times=2)
    cluster.patch(web, {"spec": {"one": {"b": None}, "two": None}})
    probe.wait(name="web", times=2)
    assert children() == {"one": {"a": "1"}, "three": {"d": "4"}}
    probe.flush(cluster, ns)
    assert len(probe.seen(name="web")) == 2


def test_a_write_is_seen_by_the_next_call_before_the_watch_shows_it(cluster, ns):
    async def flip(ctx):
        for value in "ababa":
            await ctx.apply(manifest(CONFIG_MAP, "c", data={"v": value}))
            assert (await ctx.get(*CONFIG_MAP, "c"))["data"] == {"v": value}
            await ctx.delete(*CONFIG_MAP, "c")
            assert await ctx.get(*CONFIG_MAP, "c") is None
        return await ctx.apply(manifest(CONFIG_MAP, "c", data={"v": "a"}))

    assert once(cluster, ns, flip) == cluster.get(*CONFIG_MAP, "c", ns)


def test_ensure_creates_once_and_returns_the_live_child_ever_after(cluster, ns):
    async def password(ctx):
        return (await ctx.ensure(manifest(SECRET, "password", stringData={"password": unique("p")})))["data"]

    first = once(cluster, ns, password, owns=[SECRET])
    assert once(cluster, ns, password, owns=[SECRET]) == first == cluster.get(*SECRET, "password", ns)["data"]


def test_a_child_of_someone_else_is_left_alone_and_only_an_ownerless_one_can_be_adopted(cluster, ns):
    owned = manifest(CONFIG_MAP, "owned", ns, data={"by": "them"})
    owned["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}]
    owned, _ = cluster.apply(owned, manifest(CONFIG_MAP, "free", ns, data={"by": "them"}))

    async def attempt(ctx):
        outcomes = []
        for name, adopt in (("owned", False), ("owned", True), ("free", False), ("free", True)):
            try:
                outcomes.append((await ctx.apply(manifest(CONFIG_MAP, name, data={"by": "us"}), adopt=adopt))["data"])
            except NotOurs as error:
                outcomes.append(str(error))
        return outcomes

    plain, adopting, free, adopted = once(cluster, ns, attempt)
    assert "belongs to Pod p" in plain and plain == adopting
    assert "adopt=True" in free
    assert adopted == {"by": "us"}
    assert cluster.fresh(owned) == owned


def test_a_child_in_another_namespace_brings_the_finalizer_and_is_deleted_by_it(cluster, ns):
    far = manifest(CONFIG_MAP, "far", cluster.namespace())

    async def reconcile(obj, ctx):
        await ctx.apply(far)

    probe = Probe(reconcile)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns, far["metadata"]["namespace"]])
    probe.wait()
    assert cluster.fresh(web)["metadata"]["finalizers"] == [FINALIZER]
    assert "ownerReferences" not in cluster.fresh(far)["metadata"]
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert not cluster.fresh(far)


@pytest.mark.parametrize("marker", ["named", "unknown"])
def test_relabeling_the_children_of_many_objects_costs_lists_by_kind(cluster, ns, marker):
    count = 60

    async def reconcile(obj, ctx):
        if ctx.shard == "a":
            await page(obj, ctx)

    probe = Probe(reconcile)
    _, rival = cluster.apply(shard("a", namespaces=[ns]), shard("b", namespaces=[ns], priority=-1))
    first = cluster.serve(probe.operator, "a")
    sites = cluster.apply(*(site(f"web-{n}", ns) for n in range(count)))
    probe.wait(times=count)
    if marker == "unknown":
        first.stop()
        for each in sites:
            released = {"labels": {CLAIM: None}, "annotations": {"sites.shardctl.io/restamp": marker}}
            cluster.patch(each, {"metadata": released})
    user = team_user(cluster, "b", [ns])
    cluster.patch(rival, {"spec": {"priority": 1}})
    cluster.serve(probe.operator, "b", kubeconfig=user.kubeconfig)
    probe.wait(shard="b", times=count)
    assert {each["metadata"]["labels"][PARTITION] for each in cluster.list(*CONFIG_MAP, ns)} == {"b.0"}
    lists = [each for each in cluster.audit(user) if (each.verb, each.resource) == ("list", "configmaps")]
    assert len(lists) == 1 if marker == "named" else len(lists) < count / 6


def test_a_forged_marker_relabels_nothing(cluster, ns):
    [victim] = cluster.apply(manifest(CONFIG_MAP, "victim", ns, {PARENT: "another", PARTITION: "b.0"}))
    web = site("web", ns)
    web["metadata"]["annotations"] = {"sites.shardctl.io/restamp": f'[["ConfigMap", "{ns}", "victim"]]'}
    cluster.apply(web)
    probe = Probe()
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    assert cluster.fresh(victim) == victim


def test_a_child_is_still_ours_after_its_parent_is_restored(cluster, ns):
    probe = Probe()
    cluster.serve(probe.operator, "a", namespaces=[ns])
    cluster.apply(site("web", ns))
    probe.wait()
    child = cluster.get(*CONFIG_MAP, "web", ns)
    cluster.delete(cluster.get(*SITE, "web", ns))
    [restored] = cluster.apply(site("web", ns))
    wait_for(lambda: cluster.fresh(restored)["status"])
    after = cluster.fresh(child)["metadata"]
    assert after["uid"] == child["metadata"]["uid"]
    assert [each["uid"] for each in after["ownerReferences"]] == [restored["metadata"]["uid"]]


def test_a_wrong_manifest_is_refused_at_the_call_with_what_to_change(cluster, ns):
    cases = [
        (manifest(("v1", "Service"), "s"), BadInput, "Add ('v1', 'Service') there"),
        ({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "x-"}}, BadInput, "no metadata.name"),
        ({"metadata": {"name": "x"}}, BadInput, "apiVersion and kind"),
        (manifest(CONFIG_MAP, "../secrets/x"), BadInput, "cannot be the name"),
        (manifest(("v1", "ConfigMapp"), "x"), Exception, "Did you mean ConfigMap?"),
        (manifest(CONFIG_MAP, "x", "kube-system"), OutOfScope, "namespace kube-system"),
        (manifest(SECRET, "x", data={"key": ["hunter2"]}), Exception, "withheld"),
    ]

    async def attempt(ctx):
        errors = []
        for wrong, _, _ in cases:
            with pytest.raises(Exception) as caught:
                await ctx.apply(wrong)
            errors.append(caught.value)
        return errors

    errors = once(cluster, ns, attempt, owns=[CONFIG_MAP, SECRET])
    for error, (_, kind, words) in zip(errors, cases, strict=True):
        assert isinstance(error, kind) and words in str(error)
        assert "hunter2" not in str(error)
