import pytest

from shardctl.commands.rescoping import advise_move, advise_removal
from shardctl.commands.shard_edits import ShardSource
from shardctl.health.operator_state import OperatorState
from shardctl.model.objects import Meta, StoredObject
from shardctl.model.shard import Shard
from tests import kit
from tests.model.random_shards import SITE

NAMESPACES = {"shop": {"team": "a"}}
CHART = {"app.kubernetes.io/name": "shardctl-shard"}
RELEASE = {"meta.helm.sh/release-name": "b", "meta.helm.sh/release-namespace": "home"}
FLUX = {"helm.toolkit.fluxcd.io/name": "b", "helm.toolkit.fluxcd.io/namespace": "home"}


def site(name, region="eu", **labels):
    manifest = kit.site(name, "shop", {"region": region}, **labels)
    manifest["metadata"]["uid"] = name
    return StoredObject.of(SITE, manifest)


def state(**specs):
    """The first shard is the oldest, and every shard has a live instance."""
    statuses = {name: {"status": {"namespaces": ["shop"] if name == "a" else []}} for name in specs}
    shards = {name: Shard.from_manifest(kit.shard(name, **spec) | statuses[name]) for name, spec in specs.items()}
    return OperatorState(
        "sites",
        shards,
        unreadable={each for shard in shards.values() for each in shard.all_partitions},  # these count as live
        coordinator=True,
        shard_metadata={name: Meta(f"sites.{name}") for name in specs},
    )


def commands(advice):
    return [line.replace(" --type=merge -p", "") for step in advice.steps for line in step.commands]


def listing(*names, **more):
    return {"namespaces": list(names), **more}


def selecting(**labels):
    return {"namespaceSelector": {"matchLabels": labels}}


ADD = """kubectl patch shard sites.b '{"spec":{"namespaces":["far","shop"]}}'"""
DROP = """kubectl patch shard sites.a '{"spec":{"namespaces":["x"]}}'"""
LABEL = "kubectl label sites.demo.shardctl.io web db -n shop team=b --overwrite"
REMOVE = "shardctl remove sites.a --yes"


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (listing("shop", "x"), listing("far"), [ADD, DROP]),
        (listing("shop", "x"), listing("far", "shop"), [DROP]),
        (listing("shop"), listing("far"), [ADD, REMOVE]),
        (listing("shop", "x"), listing("far", labels={"team": "b"}), [ADD, LABEL, DROP]),
        ({"labels": {"team": "a"}}, listing("far", labels={"team": "b"}), [ADD]),
        ({"priority": -1}, listing("far"), [ADD]),
        ({}, listing("far"), [ADD, """kubectl patch shard sites.b '{"spec":{"priority":1}}'"""]),
        (selecting(team="a"), selecting(team="b"), ["kubectl label namespace shop team=b --overwrite"]),
        (selecting(team="a"), listing("far"), [ADD, "kubectl label namespace shop team- --overwrite"]),
        (listing("shop", "x"), selecting(b="yes"), ["kubectl label namespace shop b=yes --overwrite", DROP]),
    ],
)
def test_the_target_grows_before_another_shard_shrinks(a, b, expected):
    objects = [site("web", team="a"), site("db", team="a")]
    assert commands(advise_move(state(a=a, b=b), "b", objects[:1], objects, NAMESPACES)) == expected


def test_there_are_no_steps_that_would_leave_an_object_unowned():
    objects = [site("web"), site("db", "us")]
    shards = state(a=listing("shop", "x"), b=listing("far", fieldSelector="spec.region=eu"))
    advice = advise_move(shards, "b", objects[:1], objects, {})
    assert not advice.steps and "Site shop/db would be left with no owner, as b needs the field" in advice.obstacle
    assert advise_move(shards, "b", objects[1:], objects, {}) is None
    assert advise_removal(shards, "a", objects, objects, {}) is None


def test_a_removal_chooses_the_shard_that_needs_the_fewest_steps():
    objects, b = [site("web"), site("db")], listing("far", labels={"team": "b"})
    assert commands(advise_removal(state(a=listing("shop"), b=b), "a", objects, objects, {})) == [ADD, LABEL, REMOVE]
    shards = state(a=listing("shop"), b=b, c=listing("near"), d=listing("rest", unmanaged=True))
    assert advise_removal(shards, "a", objects, objects, {}).to == "c"


@pytest.mark.parametrize(
    ("labels", "annotations", "words", "command"),
    [
        (CHART, RELEASE, 'shard.namespaces to ["1","x"] in the values of the Helm release b', "helm upgrade b -n home"),
        (CHART | FLUX, RELEASE, "values of the HelmRelease home/b in Git", ""),
        (CHART, {"argocd.argoproj.io/tracking-id": "b:shardctl.io/Shard:/sites.b"}, "Argo CD Application b", ""),
        ({}, RELEASE, "which comes from the Helm release b", ""),
        ({"app.kubernetes.io/managed-by": "shardctl"}, {}, "--namespaces=1,x", "kubectl patch shard sites.b"),
        ({}, {}, "and in its manifest", "kubectl patch shard sites.b"),
    ],
)
def test_an_edit_is_made_at_the_source_of_the_shard(labels, annotations, words, command):
    step = ShardSource(Meta("sites.b", labels=labels, annotations=annotations)).setting("Add", "namespaces", ["1", "x"])
    assert words in step.text and [line[: len(command)] for line in step.commands] == ([command] if command else [])
    assert ("subchart" in step.text) == command.startswith("helm")
