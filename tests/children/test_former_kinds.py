"""A canary has a kind under `owns` that the stable version lacks, and is rolled back."""

import shlex

import pytest

from shardctl.testing import wait_for
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, SITE_RULES, events, manifest, rule, shard, site, team_user, unique
from tests.probe import Probe, page
from tests.released import VERSION_0_2, Released

POLICY = ("networking.k8s.io/v1", "NetworkPolicy")
KINDS = "sites.shardctl.io/kinds"


async def pruning(obj, ctx):
    await page(obj, ctx)
    await ctx.prune()


def rolled_back(cluster, ns, *children, team="a"):
    """The Site for which a canary has applied these, once the canary has gone."""

    async def reconcile(obj, ctx):
        for child in children:
            await ctx.apply(child)
        await pruning(obj, ctx)

    canary = Probe(reconcile, owns=[CONFIG_MAP, POLICY, CLUSTER_ROLE])
    [web] = cluster.apply(site("web", ns, team=team))
    instance = cluster.serve(canary.operator, team, selector=f"team={team}", namespaces=[ns])
    canary.wait()
    if team != "a":
        cluster.label(web, team="a")
        wait_for(lambda: not cluster.owner(web, "sites"))
        cluster.apply(shard("a", labels={"team": "a"}, namespaces=[ns]))
    instance.stop()
    return web


def policy(ns, name="web", **annotations):
    made = manifest(POLICY, name, ns, spec={"podSelector": {}})
    return made | {"metadata": made["metadata"] | {"annotations": annotations}}


@pytest.mark.parametrize("team", ["a", "canary"])
def test_its_children_are_pruned(cluster, ns, team):
    kept, role = policy(ns, "kept", **{"helm.sh/resource-policy": "keep"}), manifest(CLUSTER_ROLE, unique("role"))
    [theirs] = cluster.apply(policy(ns, "theirs"))
    web = rolled_back(cluster, ns, policy(ns), kept, role, team=team)
    cluster.serve(Probe(pruning).operator, "a")
    wait_for(lambda: cluster.fresh(web)["metadata"]["annotations"][KINDS] == "owns,v1/ConfigMap")
    assert [bool(cluster.fresh(each)) for each in (policy(ns), role, kept, theirs)] == [False, False, True, True]


def test_without_permission_they_are_reported_and_hold_up_nothing(cluster, ns):
    web = rolled_back(cluster, ns, policy(ns))
    user = team_user(cluster, "a", [ns], rules=SITE_RULES)
    probe = Probe(pruning)
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig)
    assert "NetworkPolicy" in wait_for(lambda: events(cluster, web, "HookFailing"))[0]
    [told] = [each for each in events(cluster, web, "ChildKept") if "NetworkPolicy" in each]
    assert ns in cluster.kubectl(*shlex.split(told.split("`kubectl ")[1].split("`")[0]))
    assert not probe.seen(phase="failed")

    cluster.grant(user, [rule("networking.k8s.io", "networkpolicies", "list patch delete")], ns)
    cluster.patch(web, {"spec": {"title": "again"}})
    wait_for(lambda: not cluster.fresh(policy(ns)))
    cluster.delete(web)  # it has the finalizer, and its ClusterRoles still cannot be listed
    wait_for(lambda: not cluster.fresh(web))


def test_the_report_ends_when_the_annotation_is_removed(cluster, ns):
    web = rolled_back(cluster, ns, policy(ns))
    cluster.serve(Probe(pruning).operator, "a", kubeconfig=team_user(cluster, "a", [ns]).kubeconfig)
    wait_for(lambda: events(cluster, web, "HookFailing"))
    cluster.patch(web, {"metadata": {"annotations": {KINDS: None}}})
    wait_for(lambda: not events(cluster, web, "HookFailing"))
    assert cluster.fresh(web)["metadata"]["annotations"][KINDS] == "owns,v1/ConfigMap"


def test_a_hook_that_does_not_prune_has_them_reported_and_deleted_with_their_parent(cluster, ns):
    role = manifest(CLUSTER_ROLE, unique("role"))
    web = rolled_back(cluster, ns, role)
    cluster.serve(Probe(page).operator, "a")
    [told] = wait_for(lambda: events(cluster, web, "ChildKept"))
    assert f"ClusterRole {role['metadata']['name']} is kept" in told and cluster.fresh(role)
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert not cluster.fresh(role)


OPEN_OPERATOR = """
from shardctl import Operator

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns_any=True)


@sites.reconcile
async def reconcile(obj, ctx):
    for child in {children!r}:
        await ctx.apply(child)
    await ctx.set_status({{"servedBy": "open"}})
"""


def made_under_owns_any(cluster, ns, web, *children):
    async def reconcile(obj, ctx):
        for child in children:
            await ctx.apply(child)

    probe = Probe(reconcile, owns=[], owns_any=True)
    cluster.apply(web)
    instance = cluster.serve(probe.operator, "a", selector="team=a", namespaces=[ns])
    probe.wait()
    instance.stop()


@pytest.mark.extended
def test_children_that_an_earlier_shardctl_made_under_owns_any_are_kept(cluster, ns, tmp_path):
    children = [policy(ns), manifest(CLUSTER_ROLE, unique("role"))]
    (tmp_path / "open_sites.py").write_text(OPEN_OPERATOR.format(children=children))
    [web] = cluster.apply(site("web", ns, team="a"))
    arguments = "run", str(tmp_path / "open_sites.py"), "--shard", "a", "--selector", "team=a"
    earlier = Released.unpack(tmp_path, VERSION_0_2, "shardctl").start(cluster, *arguments)
    wait_for(lambda: cluster.fresh(web).get("status"))
    earlier.stop()

    cluster.serve(Probe(pruning).operator, "a")
    wait_for(lambda: len(events(cluster, web, "ChildKept")) == 2 or not all(map(cluster.fresh, children)))
    assert all(map(cluster.fresh, children))
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert cluster.fresh(children[1])


def test_a_kind_that_went_from_owns_to_owns_any_is_kept(cluster, ns):
    web = rolled_back(cluster, ns, policy(ns))
    made_under_owns_any(cluster, ns, site("web", ns, team="a"), policy(ns, "charts"))
    cluster.serve(Probe(pruning).operator, "a")
    wait_for(lambda: len(events(cluster, web, "ChildKept")) == 2 or not cluster.fresh(policy(ns, "charts")))
    assert cluster.fresh(policy(ns, "charts"))


def test_a_kind_from_owns_any_that_cannot_be_listed_is_reported_and_is_no_failure(cluster, ns):
    web = site("web", ns, team="a")
    made_under_owns_any(cluster, ns, web, policy(ns))
    web, probe = cluster.fresh(web), Probe(pruning)
    cluster.serve(probe.operator, "a", kubeconfig=team_user(cluster, "a", [ns]).kubeconfig)
    [told] = wait_for(lambda: events(cluster, web, "ChildKept"))
    assert "NetworkPolicy" in told and "owns_any" in told and "delete" not in told
    probe.flush(cluster, ns, team="a")
    assert not events(cluster, web, "HookFailing")
