"""Other controllers copy a child's labels and annotations, and an operator that goes by those deletes their objects."""

import pytest

from shardctl.testing import wait_for
from tests.collecting import alive, collected, copy_of, reference_to
from tests.kit import CLAIM, CONFIG_MAP, SECRET, events, manifest, site
from tests.probe import Probe, nothing
from tests.programs import send

ENDPOINTS = ("v1", "Endpoints")
PARTITION = "sites.shardctl.io/partition"


@pytest.fixture
def cluster(collecting):
    return collecting


@pytest.mark.parametrize("maker", ["hook", "program"])
def test_copies_are_untouched_by_prune_relabel_and_finalize_and_trigger_nothing(cluster, ns, maker):
    far, maps = cluster.namespace(), f"/api/v1/namespaces/{ns}/configmaps"
    page, copies = manifest(CONFIG_MAP, "page", ns), []

    async def reconcile(obj, ctx):
        if obj["metadata"]["name"] != "web":
            return
        if maker == "program":
            async with ctx.proxy() as proxy:
                if not await ctx.get(*CONFIG_MAP, "page"):
                    await send(proxy, "POST", maps, page)
                for copy in (each["metadata"] for each in copies if each["kind"] == "ConfigMap"):
                    await send(proxy, "GET", f"/api/v1/namespaces/{copy['namespace']}/configmaps/{copy['name']}")
            await ctx.ensure(manifest(ENDPOINTS, "watched"))
        await ctx.ensure(page)
        await ctx.prune()

    probe = Probe(reconcile, owns=[CONFIG_MAP, ENDPOINTS], owns_any=maker == "program", finalize=nothing)
    web, other = cluster.apply(site("web", ns, team="a"), manifest(SECRET, "other", ns))
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    probe.wait()
    child = cluster.fresh(page)
    tracked_twice = copy_of(child, "stamped-twice", far)
    tracked_twice["metadata"]["labels"] = child["metadata"]["labels"] | {"mail.shardctl.io/parent": "theirs"}
    with_our_owner = copy_of(child, "with-our-owner", references=child["metadata"]["ownerReferences"])
    copies += cluster.apply(
        copy_of(child, "plain"),
        copy_of(child, "page", far),
        copy_of(child, "page", kind=ENDPOINTS),
        copy_of(child, "controlled", references=[reference_to(other, controller=True)]),
        copy_of(child, "shared", references=[reference_to(other)]),
        tracked_twice,
        with_our_owner,
    )
    copies[0] = cluster.patch(copies[0], {"data": {"a": "edited"}})
    probe.flush(cluster, ns, team="a")
    assert len(probe.seen(name="web")) == 1

    cluster.label(web, poke="1")
    probe.wait(name="web", times=2)
    assert any(f"ConfigMap {ns}/plain is kept" in text for text in events(cluster, web, "ChildKept"))
    cluster.label(web, team="b")
    probe.wait(name="web", shard="b")
    assert cluster.fresh(page)["metadata"]["labels"][PARTITION] == "b.0"
    assert [cluster.fresh(copy) for copy in copies] == copies

    cluster.delete(web)
    collected(cluster, web)
    del copies[-1]  # it names the parent as its owner, so the garbage collector takes it
    assert [cluster.fresh(copy) for copy in copies] == copies


@pytest.mark.parametrize("marker", ["names it", "unknown"])
def test_a_copy_is_not_relabeled_whatever_the_marker_says(cluster, ns, marker):
    probe = Probe()
    [web] = cluster.apply(site("web", ns, team="a"))
    first = cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    first.stop()
    [copy] = cluster.apply(copy_of(cluster.get(*CONFIG_MAP, "web", ns), "copy"))
    annotations = {"sites.shardctl.io/restamp": f'[["ConfigMap", "{ns}", "copy"]]' if marker == "names it" else marker}
    cluster.patch(web, {"metadata": {"labels": {CLAIM: None, "team": "b"}, "annotations": annotations}})
    cluster.serve(probe.operator, "b", selector="team=b")
    probe.wait(shard="b")
    assert cluster.fresh(copy) == copy


def test_a_child_that_something_else_has_taken_control_of_is_kept(cluster, ns):
    far = manifest(CONFIG_MAP, "far", cluster.namespace())
    [theirs] = cluster.apply(manifest(CONFIG_MAP, "theirs", ns))

    async def reconcile(obj, ctx):
        if not obj["spec"]:
            labels = (await ctx.apply(far))["metadata"]["labels"]
            await ctx.patch(*CONFIG_MAP, "theirs", {"metadata": {"labels": labels}})
        else:
            await ctx.prune()
            await ctx.set_status({"pruned": True})

    probe = Probe(reconcile)
    [web] = cluster.apply(site("web", ns, team="a"))
    first = cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    first.stop()
    [owner] = cluster.apply(manifest(SECRET, "owner", far["metadata"]["namespace"]))
    cluster.patch(far, {"metadata": {"ownerReferences": [reference_to(owner, controller=True)]}})
    cluster.patch(web, {"spec": {"prune": True}})
    cluster.serve(probe.operator, "a")
    wait_for(lambda: cluster.fresh(web)["status"])
    cluster.delete(web)
    collected(cluster, web)
    assert alive(cluster, far, theirs) == [True, True]
