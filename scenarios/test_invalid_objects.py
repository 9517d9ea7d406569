"""With no webhook, a second control plane object turns up in a namespace, and another has the wrong name."""

from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, condition, manifest, site
from tests.probe import Probe, nothing


async def build(obj, ctx):
    await ctx.apply(manifest(CONFIG_MAP, f"{obj['metadata']['name']}-config"))
    await ctx.prune()


async def tear_down(obj, ctx):
    await ctx.prune()


def accepted(cluster, obj):
    return wait_for(lambda: condition(cluster.fresh(obj), "Accepted"))


def born_together(cluster):
    """Two objects of one second, with the one that must win created last."""
    while True:
        ns = cluster.namespace()
        [late], [early] = cluster.apply(site("zulu", ns, team="b")), cluster.apply(site("alpha", ns, team="a"))
        if late["metadata"]["creationTimestamp"] == early["metadata"]["creationTimestamp"]:
            return ns, early, late


def test_every_shard_agrees_on_the_winner_and_the_loser_harms_nothing(cluster):
    probe = Probe(build, singleton="namespace", finalize=tear_down)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    ns, winner, loser = born_together(cluster)

    def ran(hook):
        return [call.name for call in probe.seen(hook, "start") if call.obj["metadata"]["namespace"] == ns]

    assert accepted(cluster, winner)["status"] == "True"
    refusal = accepted(cluster, loser)
    assert (refusal["status"], refusal["reason"]) == ("False", "Duplicate")
    assert f"{ns}/alpha came first" in refusal["message"]

    child = wait_for(lambda: cluster.get(*CONFIG_MAP, "alpha-config", ns))
    cluster.delete(loser)
    wait_for(lambda: not cluster.fresh(loser))
    assert (ran("reconcile"), ran("finalize")) == (["alpha"], [])
    assert cluster.fresh(child) == child

    [heir] = cluster.apply(site("heir", ns, team="b"))
    assert accepted(cluster, heir)["status"] == "False"
    cluster.delete(winner)
    wait_for(lambda: cluster.get(*CONFIG_MAP, "heir-config", ns))
    assert accepted(cluster, heir)["status"] == "True"


def test_pruning_goes_by_the_parent_and_not_by_the_namespace(cluster, ns):
    probe = Probe(build, finalize=tear_down)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    _, gone = cluster.apply(site("kept", ns), site("gone", ns))
    probe.wait(times=2)
    cluster.delete(gone)
    probe.wait("finalize")
    assert [each["metadata"]["name"] for each in cluster.list(*CONFIG_MAP, ns)] == ["kept-config"]


def test_an_object_with_the_wrong_name_says_so_and_does_not_keep_the_right_one_out(cluster, ns):
    probe = Probe(build, required_name="default", singleton="namespace", finalize=nothing)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    [wrong] = cluster.apply(site("custom", ns))
    assert "must be named default" in accepted(cluster, wrong)["message"]
    cluster.apply(site("default", ns))
    probe.wait(name="default")
    assert not probe.story("custom")
