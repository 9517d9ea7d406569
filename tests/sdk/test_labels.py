"""A hook that copies its object's labels to its children."""

import json

import pytest

from shardctl.testing import wait_for
from tests.children.test_converging import DEPLOYMENT, SERVICE, workload
from tests.kit import CONFIG_MAP, SECRET, SITE, manifest, shard, site
from tests.probe import Probe

PART_OF = "applyset.kubernetes.io/part-of"
KINDS = [SECRET, SERVICE, DEPLOYMENT]


def copying(labels_of):
    async def reconcile(obj, ctx):
        labels = labels_of(obj, ctx)
        await ctx.ensure(manifest(SECRET, "key", labels=labels, stringData={"key": "k"}))
        await ctx.apply(manifest(SERVICE, "web", labels=labels, spec={"selector": labels, "ports": [{"port": 80}]}))
        await ctx.apply(workload(labels=labels))

    return Probe(reconcile, owns=KINDS)


def of_the_context(obj, ctx):
    return ctx.labels


def of_the_object(obj, ctx):
    return {key: value for key, value in obj["metadata"]["labels"].items() if "shardctl.io/" not in key}


@pytest.mark.parametrize("labels_of", [of_the_context, of_the_object])
def test_copied_labels_survive_kubectls_prune_and_a_move(cluster, ns, labels_of, tmp_path, monkeypatch):
    def deploy(team):
        path = tmp_path / "all.json"
        path.write_text(json.dumps(site("web", ns, app="web", team=team)) + json.dumps(manifest(SECRET, "mine", ns)))
        cluster.kubectl("apply", "-n", ns, "-f", str(path), "--prune", "--applyset=configmaps/set", "--validate=false")

    monkeypatch.setenv("KUBECTL_APPLYSET", "true")
    probe = copying(labels_of)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    deploy("a")
    assert PART_OF in probe.wait().obj["metadata"]["labels"]
    before = [cluster.get(*kind, name, ns) for kind, name in zip(KINDS, ["key", "web", "web"], strict=True)]
    deploy("b")
    wait_for(lambda: probe.seen(shard="b") or probe.seen(phase="failed"))
    assert not probe.seen(phase="failed")
    for child in before:
        after = cluster.fresh(child)
        assert (after["metadata"]["uid"], after.get("spec")) == (child["metadata"]["uid"], child.get("spec"))


def test_children_that_have_the_labels_already_keep_working_and_are_tracked_no_more(cluster, ns):
    labels = {"app": "web", "team": "a", PART_OF: "applyset-x-v1"}
    # The labels are one short of a whole copy, so they are sent as they are.
    [web] = cluster.apply(site("web", ns, **labels, extra="x"))
    earlier = copying(lambda obj, ctx: labels)
    first = cluster.serve(earlier.operator, "a", selector="team=a")
    earlier.wait()
    first.stop()
    cluster.label(web, extra=None)
    key, service, deployment = (cluster.list(*kind, ns)[0] for kind in KINDS)
    assert PART_OF in key["metadata"]["labels"] and deployment["spec"]["selector"]["matchLabels"] == labels

    probe = copying(of_the_context)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    probe.wait(shard="a")
    cluster.label(web, team="b")
    probe.wait(shard="b")
    assert not probe.seen(phase="failed")
    assert [cluster.fresh(each)["spec"] for each in (service, deployment)] == [service["spec"], deployment["spec"]]
    assert not any(PART_OF in cluster.fresh(each)["metadata"]["labels"] for each in (key, service))


def test_a_child_that_shards_select_goes_with_its_parent(cluster, ns):
    async def reconcile(obj, ctx):
        if obj["metadata"]["name"] == "web":
            await ctx.apply(manifest(SITE, "inner", spec={}) | {"metadata": {"name": "inner", "labels": ctx.labels}})
            await ctx.apply(manifest(CONFIG_MAP, "page", labels=ctx.labels))

    probe = Probe(reconcile, owns=[SITE, CONFIG_MAP])
    cluster.apply(shard("canary", labels={"canary": "yes"}), site("web", ns, app="web", team="a", canary="no"))
    cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait(name="inner", shard="a")
    probe.wait(name="web")
    assert not {"team", "canary"} & cluster.get(*CONFIG_MAP, "page", ns)["metadata"]["labels"].keys()
