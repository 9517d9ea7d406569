"""A CRD drops the API version that an earlier version of the operator used, for a parent or for a child."""

import pytest

from shardctl.children.versions import may_be_retired
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, crd, manifest, site, unique
from tests.probe import Probe, nothing, page


class Versioned:
    """A new kind that is served as v1beta1 and v1."""

    def __init__(self, cluster, kind):
        group = f"{unique('retiring')}.example.com"
        self.old, self.new = ((f"{group}/{version}", kind) for version in ("v1beta1", "v1"))
        self._cluster, self._crd = cluster, crd(kind, group=group)
        [self._kept] = self._crd["spec"]["versions"]
        self._crd["spec"]["versions"] = [self._kept, self._kept | {"name": "v1beta1", "storage": False}]
        cluster.apply(self._crd)

    def retire(self):
        self._cluster.patch(self._crd, {"spec": {"versions": [self._kept]}})
        path = f"/apis/{self.new[0].partition('/')[0]}"
        wait_for(lambda: "v1beta1" not in self._cluster.kubectl("get", "--raw", path))


def run_once(cluster, ns, probe):
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    wait_for(lambda: probe.seen() or probe.seen(phase="failed"))
    instance.stop()
    assert not probe.seen(phase="failed")


def test_every_childs_reference_follows_its_parents_version(cluster, ns):
    async def earlier(obj, ctx):
        await ctx.create(manifest(CONFIG_MAP, "created"))
        await ctx.apply(manifest(CONFIG_MAP, "forgotten"))
        await later(obj, ctx)

    async def later(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, "applied"))
        await ctx.ensure(manifest(CONFIG_MAP, "ensured"))

    parents = Versioned(cluster, "Parent")
    cluster.apply(manifest(parents.new, "web", ns, spec={}))
    run_once(cluster, ns, Probe(earlier, parents.old))
    parents.retire()
    run_once(cluster, ns, Probe(later, parents.new))
    references = [each["metadata"]["ownerReferences"] for each in cluster.list(*CONFIG_MAP, ns)]
    assert [reference["apiVersion"] for [reference] in references] == [parents.new[0]] * 4
    cluster.apply(manifest(parents.new, "web", ns, spec={"size": 2}))  # which the claim's entry would refuse


@pytest.mark.parametrize("watched", [True, False])
def test_a_parent_that_was_deleted_meanwhile_strands_no_child(cluster, ns, watched):
    async def earlier(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, "page"))

    parents = Versioned(cluster, "Parent")
    options = {"finalize": nothing, "owns_any": True, "watch_if": lambda *_: watched}
    [web] = cluster.apply(manifest(parents.new, "web", ns, spec={}))
    run_once(cluster, ns, Probe(earlier, parents.old, **options))
    parents.retire()
    cluster.delete(web)
    cluster.serve(Probe(nothing, parents.new, **options).operator, "a", namespaces=[ns])
    wait_for(lambda: not cluster.fresh(web))
    assert cluster.get(*CONFIG_MAP, "page", ns)["metadata"]["ownerReferences"][0]["apiVersion"] == parents.new[0]


def test_a_parent_that_has_gone_meanwhile_strands_no_child(cluster, ns):
    parents = Versioned(cluster, "Parent")
    [web] = cluster.apply(manifest(parents.new, "web", ns, spec={}))
    run_once(cluster, ns, Probe(page, parents.old))
    parents.retire()
    cluster.delete(web)
    cluster.serve(Probe(nothing, parents.new).operator, "a", namespaces=[ns])
    child = manifest(CONFIG_MAP, "web", ns)
    wait_for(lambda: cluster.fresh(child)["metadata"]["ownerReferences"][0]["apiVersion"] == parents.new[0])


def test_a_child_that_must_stay_is_not_given_to_the_garbage_collector(cluster, ns):
    async def earlier(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, obj["metadata"]["name"]))

    def version(name):
        return cluster.get(*CONFIG_MAP, name, ns)["metadata"]["ownerReferences"][0]["apiVersion"]

    edits = {
        "kept": {"annotations": {"helm.sh/resource-policy": "keep"}},
        "let-go": {"labels": {"sites.shardctl.io/let-go": "true"}},
        "made-again": {},
        "of-a-program": {"annotations": {"sites.shardctl.io/applied": None}},
        "stranded": {},  # listed last, so the others have been judged when it is corrected
    }
    parents, options = Versioned(cluster, "Parent"), {"owns_any": True, "sdk_ownership": True}
    *gone, _ = cluster.apply(*(manifest(parents.new, name, ns, spec={}) for name in (*edits, "living")))
    probe = Probe(earlier, parents.old, **options)
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    for name in (*edits, "living"):
        probe.wait(name=name)
    instance.stop()
    parents.retire()
    for parent, (name, metadata) in zip(gone, edits.items(), strict=True):
        cluster.patch(manifest(CONFIG_MAP, name, ns), {"metadata": metadata})
        cluster.delete(parent)
    cluster.apply(manifest(parents.new, "made-again", ns, spec={}))
    cluster.serve(Probe(nothing, parents.new, **options).operator, "a", namespaces=[ns])
    wait_for(lambda: version("stranded") == parents.new[0])
    assert [name for name in edits if version(name) == parents.new[0]] == ["stranded"]


@pytest.mark.parametrize("shard", ["a", "b"])
def test_children_of_a_retired_version_are_still_applied_and_pruned(cluster, ns, shard):
    async def earlier(obj, ctx):
        for name in ("applied", "pruned", "edited"):
            await ctx.apply(manifest(parts.old, name, spec={"stays": 1, "goes": 1}))

    async def later(obj, ctx):
        await ctx.apply(manifest(parts.new, "applied", spec={"stays": 2}))
        await ctx.prune()

    parts = Versioned(cluster, "Part")
    [web] = cluster.apply(site("web", ns, team="a"))
    probe = Probe(earlier, owns=[parts.old])
    first = cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    cluster.label(web, team=shard)
    wait_for(lambda: shard == "a" or not cluster.owner(web, "sites"))
    first.stop()
    for name in ("applied", "pruned"):  # as version 0.1.0 made them
        cluster.patch(manifest(parts.new, name, ns), {"metadata": {"labels": {"sites.shardctl.io/seal": None}}})
    parts.retire()
    cluster.label(manifest(parts.new, "edited", ns), colour="red")  # this erases its managedFields

    probe = Probe(later, owns=[parts.new])
    cluster.serve(probe.operator, shard, selector=f"team={shard}")
    wait_for(lambda: probe.seen() or probe.seen(phase="failed"))
    assert [(each["metadata"]["name"], each["spec"]) for each in cluster.list(*parts.new, ns)] == [
        ("applied", {"stays": 2})
    ]


@pytest.mark.parametrize(
    ("api_version", "may"),
    [
        ("v1", False),
        ("autoscaling/v2", False),
        ("networking.k8s.io/v1", False),
        ("resource.k8s.io/v1beta1", True),
        ("example.com/v1", True),
    ],
)
def test_only_a_stable_built_in_version_is_never_retired(api_version, may):
    assert may_be_retired(api_version) is may
