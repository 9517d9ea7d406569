"""Deleting an object does to its children, near and far, what its propagation policy says."""

from functools import partial

import pytest
import yaml

from shardctl.kube.informer import Informer
from shardctl.testing import binary, wait_for
from tests.collecting import alive, collected, delete, owners, reference_to
from tests.drivers.apps import app, becomes, operator_of
from tests.drivers.releases import revisions, write_chart
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, FINALIZER, SECRET, ZONE, crd, events, manifest, site, unique
from tests.probe import Latch, Probe, nothing

NAMESPACE = ("v1", "Namespace")
NOTE = "sites.shardctl.io/propagation"


@pytest.fixture
def cluster(collecting):
    return collecting


class Spread:
    """An operator with a child beside its parent, one in another namespace, a ClusterRole and a Namespace."""

    def __init__(self, cluster, ns, *, near=True):
        self.far = [
            manifest(CONFIG_MAP, "far", cluster.namespace()),
            manifest(CLUSTER_ROLE, unique("role")),
            manifest(NAMESPACE, unique("space")),
        ]
        self.children = [*self.far, manifest(CONFIG_MAP, "near", ns)] if near else self.far
        self.policies, self.reconciling, self.finalizing = [], Latch(), Latch()
        self.reconciling.open()
        self.finalizing.open()
        self.probe = Probe(self.reconcile, owns=[CONFIG_MAP, CLUSTER_ROLE, NAMESPACE], finalize=self.finalize)
        [self.parent] = cluster.apply(site("web", ns, team="a"))
        self.instance = cluster.serve(self.probe.operator, "a", selector="team=a")
        self.probe.wait()

    async def reconcile(self, obj, ctx):
        await self.reconciling.passed()
        for child in self.children:
            await ctx.apply(child)

    async def finalize(self, obj, ctx):
        self.policies.append(ctx.propagation_policy)
        await self.finalizing.passed()
        if ctx.propagation_policy == "Orphan":
            await ctx.prune()


def only_ours_is_left(cluster, parent):
    wait_for(lambda: cluster.fresh(parent)["metadata"]["finalizers"] == [FINALIZER])


def test_children_near_and_far_go_with_their_parent_or_its_namespace(cluster):
    near, far = cluster.namespace(), cluster.namespace()

    async def spread(obj, ctx):
        name = obj["metadata"]["name"]
        for child in (manifest(CONFIG_MAP, name), manifest(CONFIG_MAP, name, far), manifest(CLUSTER_ROLE, name)):
            await ctx.apply(child)

    async def zone(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, "zone", far))

    def children():
        labels = "sites.shardctl.io/parent"
        found = cluster.list(*CONFIG_MAP, labels=labels) + cluster.list(*CLUSTER_ROLE, labels=labels)
        ours = (each["metadata"] for each in found if each["metadata"].get("namespace", near) in (near, far))
        return sorted(each["name"] for each in ours if each["name"] in ("one", "two", "zone"))

    probe = Probe(spread, owns=[CONFIG_MAP, CLUSTER_ROLE], finalize=nothing)
    probe.add(zone, ZONE)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    one, _, north = cluster.apply(
        site("one", near, team="a"), site("two", near, team="a"), manifest(ZONE, "north", labels={"team": "a"})
    )
    probe.wait(times=3)
    assert children() == [*["one"] * 3, *["two"] * 3, "zone"]

    cluster.label(one, team="b")
    probe.wait(shard="b")
    cluster.delete(one)
    cluster.delete(north)
    wait_for(lambda: children() == ["two"] * 3)
    cluster.delete(cluster.get("v1", "Namespace", near))
    wait_for(lambda: not cluster.get("v1", "Namespace", near))
    assert children() == []
    assert [(call.name, call.shard) for call in probe.seen("finalize")] == [("one", "b"), ("two", "a")]


@pytest.mark.parametrize("policy", ["Orphan", "Foreground", "Background"])
def test_each_policy_does_what_it_says(cluster, ns, policy):
    spread = Spread(cluster, ns)
    delete(cluster, spread.parent, policy.lower())
    collected(cluster, spread.parent)
    assert spread.policies == [policy]
    wait_for(lambda: alive(cluster, *spread.children) == [policy == "Orphan"] * 4)


def test_a_foreground_deletion_waits_for_a_child_that_only_the_finalizer_can_delete(cluster, ns):
    spread = Spread(cluster, ns)
    slow = cluster.patch(spread.far[0], {"metadata": {"finalizers": ["test.shardctl.io/slow"]}})
    delete(cluster, spread.parent, "foreground")
    wait_for(lambda: not cluster.fresh(spread.far[2]))
    assert alive(cluster, slow) == [False] and cluster.fresh(spread.parent)
    cluster.patch(slow, {"metadata": {"finalizers": None}})
    wait_for(lambda: not cluster.fresh(spread.parent))


@pytest.mark.parametrize(
    ("cascade", "near", "policy"),
    [("background", True, "Background"), ("orphan", True, "Unknown"), ("background", False, "Unknown")],
)
def test_a_deletion_that_no_instance_saw_takes_the_children_only_if_one_proves_it(cluster, ns, cascade, near, policy):
    spread = Spread(cluster, ns, near=near)
    spread.instance.stop()
    delete(cluster, spread.parent, cascade)
    only_ours_is_left(cluster, spread.parent)
    cluster.serve(spread.probe.operator, "a")
    collected(cluster, spread.parent)
    assert spread.policies == [policy]
    wait_for(lambda: set(alive(cluster, *spread.children)) == {policy == "Unknown"})
    said = " ".join(events(cluster, spread.parent, "ChildKept"))
    assert {f"{child['metadata']['name']} is kept" in said for child in spread.far} == {policy == "Unknown"}


@pytest.mark.parametrize(("policy", "leaving"), [("Orphan", False), ("Background", False), ("Foreground", True)])
def test_the_policy_is_recorded_during_a_long_hook_and_holds_after_a_move(cluster, ns, policy, leaving):
    spread = Spread(cluster, ns, near=policy == "Orphan")
    spread.reconciling.shut()
    cluster.label(spread.parent, poke="1")
    spread.probe.wait(phase="start", times=2)
    if leaving:
        cluster.label(spread.parent, team="b")
    delete(cluster, spread.parent, policy.lower())
    wait_for(lambda: cluster.fresh(spread.parent)["metadata"]["annotations"][NOTE].startswith(policy))
    only_ours_is_left(cluster, spread.parent)
    cluster.label(spread.parent, team="b")
    spread.finalizing.shut()
    spread.reconciling.open()  # it applies the child that the collector has orphaned
    spread.probe.wait(times=2)
    assert [owners(cluster.fresh(child)) for child in spread.children] == [[]] * len(spread.children)
    spread.finalizing.open()
    cluster.serve(spread.probe.operator, "b", selector="team=b")
    collected(cluster, spread.parent)
    assert spread.policies[-1] == policy
    assert set(alive(cluster, *spread.children)) == {policy == "Orphan"}


def test_a_paused_object_is_orphaned_and_a_second_deletion_can_still_orphan(cluster, ns):
    spread = Spread(cluster, ns)
    spread.finalizing.shut()
    cluster.patch(spread.parent, {"metadata": {"annotations": {"shardctl.io/paused": "true"}}})
    delete(cluster, spread.parent)
    spread.probe.wait("finalize", "start")
    delete(cluster, spread.parent, "orphan")
    wait_for(lambda: cluster.fresh(spread.parent)["metadata"]["annotations"][NOTE].startswith("Orphan"))
    spread.finalizing.open()
    collected(cluster, spread.parent)
    assert alive(cluster, *spread.children) == [True] * 4


@pytest.mark.parametrize("finalizer", [False, True])
def test_a_hook_whose_watches_lag_puts_no_reference_back(cluster, ns, monkeypatch, finalizer):
    """The hook blocks its event loop, so its caches are from before the deletion. The parent's stays so to the end."""
    same, changed = (manifest(CONFIG_MAP, name, ns) for name in ("same", "changed"))
    deliver, late = Informer.changed, []

    def lagging(informer, obj, **options):
        event = partial(deliver, informer, obj, **options)
        return late.append(event) if obj.kind.name == "Site" else event()

    async def reconcile(obj, ctx):
        with monkeypatch.context() as patch:
            if obj["spec"]:
                patch.setattr(Informer, "changed", lagging)
                delete(cluster, obj, "orphan")
                wait_for(lambda: "orphan" not in cluster.fresh(obj).get("metadata", {}).get("finalizers", ()))
            await ctx.apply(changed | {"data": obj["spec"]})
            await ctx.apply(same)
        while late:
            late.pop(0)()

    probe = Probe(reconcile, **({"finalize": nothing} if finalizer else {}))
    [web] = cluster.apply(site("web", ns))
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.patch(web, {"spec": {"a": "b"}})
    wait_for(lambda: not cluster.fresh(web))
    instance.stop()
    collected(cluster, web)
    assert alive(cluster, same, changed) == [True, True]


def test_children_of_a_kind_that_has_moved_to_another_version_are_still_deleted(cluster, ns):
    group = f"{unique('g')}.shardctl.io"
    definition = crd("Widget", group=group, scope="Cluster")
    [old] = definition["spec"]["versions"]
    cluster.apply(definition)

    async def reconcile(obj, ctx):
        if ctx.shard == "a":
            await ctx.apply(manifest((f"{group}/v1", "Widget"), obj["metadata"]["name"]))

    def widgets():
        return {it["metadata"]["name"]: it["metadata"]["labels"] for it in cluster.list(f"{group}/v2", "Widget")}

    probe = Probe(reconcile, owns=[], owns_any=True)
    stays, moves = cluster.apply(site("stays", ns, team="a"), site("moves", ns, team="a"))
    cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait(times=2)
    definition["spec"]["versions"] = [old | {"name": "v2"}, old | {"served": False, "storage": False}]
    cluster.apply(definition)
    cluster.serve(probe.operator, "b", selector="team=b")
    cluster.label(moves, team="b")
    probe.wait(shard="b")
    assert widgets()["moves"]["sites.shardctl.io/partition"] == "b.0"
    for each in (stays, moves):
        cluster.delete(each)
        wait_for(lambda each=each: not cluster.fresh(each))
    assert widgets() == {}


CHART = """
{apiVersion: v1, kind: ConfigMap, metadata: {name: near}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "{{ .Release.Namespace }}"}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: farewell
  annotations: {helm.sh/hook: pre-delete, helm.sh/resource-policy: keep}
"""


@pytest.mark.parametrize(
    ("cascade", "seen", "uninstalled"),
    [("orphan", True, False), ("foreground", True, True), ("background", False, True), ("orphan", False, False)],
)
def test_a_helm_release_is_uninstalled_unless_it_is_or_may_be_orphaned(
    cluster, ns, tmp_path, monkeypatch, cascade, seen, uninstalled
):
    monkeypatch.setenv("PATH", str(binary("helm4").parent), prepend=":")
    operator = operator_of(tmp_path, chart=write_chart(tmp_path / "chart", CHART))
    latch, hooks = Latch(), operator.resources[0].hooks
    finalize = hooks["finalize"]

    async def slow(obj, ctx):
        await latch.passed()
        return await finalize(obj, ctx)

    hooks["finalize"] = slow
    [web] = cluster.apply(app(ns))
    first = cluster.serve(operator, "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    if not seen:
        first.stop()
    delete(cluster, web, cascade)
    wait_for(lambda: len(cluster.fresh(web)["metadata"]["finalizers"]) == 1)
    assert cluster.list(*SECRET, ns, "owner=helm")
    latch.open()
    if not seen:
        cluster.serve(operator, "a")
    collected(cluster, web)
    assert revisions(cluster, ns) == ({} if uninstalled else {1: "deployed"})
    assert alive(cluster, manifest(CONFIG_MAP, "near", ns), manifest(CLUSTER_ROLE, ns)) == [not uninstalled] * 2
    assert alive(cluster, manifest(CONFIG_MAP, "farewell", ns)) == [uninstalled]
    assert bool(events(cluster, web, "ReleaseKept")) == (not seen and not uninstalled)


def test_an_uninstall_spares_what_has_since_become_someone_elses(cluster, ns, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(binary("helm4").parent), prepend=":")
    ours, controlled, remade = (manifest(CONFIG_MAP, name, ns) for name in ("ours", "controlled", "remade"))
    role = manifest(CLUSTER_ROLE, ns)
    chart = write_chart(tmp_path / "chart", yaml.safe_dump_all([ours, controlled, remade, role]))
    operator = operator_of(tmp_path, chart=chart)
    web, owner = cluster.apply(app(ns), manifest(SECRET, "owner", ns))
    first = cluster.serve(operator, "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    first.stop()
    cluster.patch(controlled, {"metadata": {"ownerReferences": [reference_to(owner, controller=True)]}})
    cluster.delete(remade)
    cluster.apply(remade)
    # As a release that was restored into a second namespace finds the first one's.
    original = {"annotations": {"meta.helm.sh/release-namespace": "first"}, "labels": {"apps.shardctl.io/parent": "x"}}
    cluster.patch(role, {"metadata": original})
    cluster.patch(web, {"metadata": {"annotations": {"helm.sdk.operatorframework.io/uninstall-wait": "true"}}})
    delete(cluster, web)
    cluster.serve(operator, "a")
    collected(cluster, web)
    assert (revisions(cluster, ns), alive(cluster, ours, controlled, remade, role)) == ({}, [False, True, True, True])
    assert any("ConfigMap remade is kept" in text for text in events(cluster, web, "ChildKept"))
