"""What a hook has deleted is gone for its reads, and can be made again, however far the watches lag."""

import pytest
from prometheus_client import REGISTRY

from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SECRET, manifest, site
from tests.probe import Probe, nothing, once

POD, JOB = ("v1", "Pod"), ("batch/v1", "Job")
RUNS = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}


def test_get_does_not_find_what_delete_has_deleted(cluster, ns):
    names = [f"key-{n}" for n in range(30)]
    cluster.apply(*(manifest(SECRET, name, ns) for name in names))

    async def body(ctx):
        found = []
        for name in names:
            assert await ctx.get(*SECRET, name)
            await ctx.delete(*SECRET, name)
            found.append(await ctx.get(*SECRET, name))
        return found

    assert once(cluster, ns, body, reads=[SECRET]) == [None] * 30


def test_get_does_not_find_a_deleted_child_in_another_cache(cluster, ns):
    async def body(ctx):
        found = []
        for _ in range(30):
            made = await ctx.apply(manifest(CONFIG_MAP, "page"))
            assert (await ctx.get(*CONFIG_MAP, "page"))["metadata"]["uid"] == made["metadata"]["uid"]
            await ctx.delete(*CONFIG_MAP, "page")
            found.append(await ctx.get(*CONFIG_MAP, "page"))
        return found

    assert once(cluster, ns, body, reads=[CONFIG_MAP]) == [None] * 30


@pytest.mark.parametrize(("kind", "spec"), [(POD, RUNS), (JOB, {"template": {"spec": RUNS}})], ids=["Pod", "Job"])
def test_a_pruned_child_is_made_again(cluster, ns, kind, spec):
    async def reconcile(obj, ctx):
        if obj["spec"]["wanted"]:
            await ctx.apply(manifest(kind, "work", spec=spec))
        await ctx.prune()

    cluster.serve(Probe(reconcile, owns=[kind]).operator, "a", namespaces=[ns])
    for wanted in [True, False] * 12:  # the response to a deletion overtakes its event only now and then
        cluster.apply(site("web", ns, {"wanted": wanted}))
        wait_for(lambda wanted=wanted: bool(cluster.get(*kind, "work", ns)) == wanted)


def test_a_finalize_counts_as_one_whether_the_response_or_the_watch_shows_the_deletion_first(cluster, ns):
    def finalized():
        labels = {"controller": "site", "result": "finalized"}
        return REGISTRY.get_sample_value("controller_runtime_reconcile_total", labels) or 0

    probe, before = Probe(nothing, finalize=nothing), finalized()
    cluster.serve(probe.operator, "a", namespaces=[ns])
    cluster.apply(*(site(f"web-{number}", ns) for number in range(100)))
    probe.wait(times=100)
    cluster.kubectl("delete", "--raw", f"/apis/demo.shardctl.io/v1/namespaces/{ns}/sites")
    wait_for(lambda: finalized() == before + 100)
