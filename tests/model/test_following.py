"""An object that another primary object controls is assigned with that owner."""

import random

import pytest

from shardctl.model.assign import judge, judge_by_scope, owners_among, won_whole_by_others
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from tests import kit
from tests.model import random_shards

KINDS = {
    "Site": Kind(*kit.SITE, "sites"),
    "Note": Kind(*kit.NOTE, "notes"),
    "Zone": Kind(*kit.ZONE, "zones", namespaced=False),
    "ConfigMap": Kind(*kit.CONFIG_MAP, "configmaps"),
}


def obj(name, owner=None, *, namespace="shop", claim=None, controller=True, **labels):
    """`name` and `owner` are written like "Site/web". The uid is the same text."""
    kind = KINDS[name.partition("/")[0]]
    metadata = {"name": name.partition("/")[2], "uid": name, "labels": labels | ({kit.CLAIM: claim} if claim else {})}
    metadata |= {"namespace": namespace} if kind.namespaced else {}
    if owner:
        its_kind, _, its_name = owner.partition("/")
        reference = {"apiVersion": KINDS[its_kind].api_version, "kind": its_kind, "name": its_name, "uid": owner}
        metadata["ownerReferences"] = [reference | {"controller": controller}]
    return StoredObject.of(kind, {"metadata": metadata})


def shard(name, kinds=(kit.SITE, kit.NOTE, kit.ZONE), **spec):
    return Shard.from_manifest(kit.shard(name, kinds=kinds, **spec))


def team(name, **spec):
    return shard(name, labels={"team": name}, **spec)


def with_own_selector(name):
    manifest = kit.shard(name, kinds=(kit.SITE, kit.NOTE), labels={"team": name})
    for entry in manifest["spec"]["kinds"]:
        entry["selector"] = {"matchLabels": {"managed": "yes"}}
    return Shard.from_manifest(manifest)


TEAMS = [team("a"), team("b")]
WEB, NOTE = obj("Site/web", team="a"), obj("Note/n", "Site/web", team="b")

CASES = {
    "whatever its own labels": ([NOTE, WEB], TEAMS, "a.0"),
    "with no labels": ([obj("Note/n", "Site/web"), WEB], TEAMS, "a.0"),
    "to any depth": ([obj("Site/deep", "Note/n", team="b"), NOTE, WEB], TEAMS, "a.0"),
    "away from its claim": ([obj("Note/n", "Site/web", team="b", claim="b.0"), WEB], TEAMS, "a.0"),
    "into no shard": ([NOTE, obj("Site/web", team="typo")], TEAMS, None),
    "into an unmanaged shard": ([NOTE, WEB], [team("a", unmanaged=True), team("b")], None),
    "a cluster-scoped owner": ([obj("Note/n", "Zone/west", team="b"), obj("Zone/west", team="a")], TEAMS, "a.0"),
    "not a mere owner": ([obj("Note/n", "Site/web", controller=False, team="b"), WEB], TEAMS, "b.0"),
    "not an owner of another kind": ([obj("Note/n", "ConfigMap/c", team="b", claim="a.0")], TEAMS, "b.0"),
    "not an owner in another namespace": ([NOTE, obj("Site/web", namespace="blog", team="a")], TEAMS, "b.0"),
    "not into a shard without its kind": ([NOTE, WEB], [team("a", kinds=[kit.SITE]), team("b")], "b.0"),
    "not into a shard without its namespace": (
        [obj("Note/n", "Zone/west", team="b"), obj("Zone/west", team="a")],
        [team("a", namespaces=["blog"]), team("b")],
        "b.0",
    ),
    "not if its kind's own selector excludes it": (
        [obj("Note/n", "Site/web"), obj("Site/web", team="a", managed="yes")],
        [with_own_selector("a")],
        None,
    ),
    "not an owner that its kind's own selector excludes": (
        [obj("Note/n", "Site/web", team="a", managed="yes"), WEB],
        [with_own_selector("a")],
        "a.0",
    ),
    "claimed, with its owner gone": ([obj("Note/n", "Site/web", team="b", claim="a.0")], TEAMS, "a.0"),
    "below such an object": ([obj("Site/deep", "Note/n"), obj("Note/n", "Site/web", claim="a.0")], TEAMS, "a.0"),
    "claimed by a shard that is gone": ([obj("Note/n", "Site/web", team="b", claim="c.0")], TEAMS, "b.0"),
    "claimed by a partition that is gone": ([obj("Note/n", "Site/web", team="b", claim="a.1")], TEAMS, "b.0"),
    "unclaimed, with its owner gone": ([NOTE], TEAMS, "b.0"),
    "in a cycle": ([NOTE, obj("Site/web", "Note/n", team="a")], TEAMS, "b.0"),
    "owning itself": ([obj("Note/n", "Note/n", team="b", claim="a.0")], TEAMS, "b.0"),
    "below a cycle": ([obj("Site/x", "Note/n", team="a"), NOTE, obj("Site/web", "Note/n", team="a")], TEAMS, "b.0"),
}


@pytest.mark.parametrize(("objects", "shards", "assigned"), CASES.values(), ids=CASES)
def test_where_an_owned_object_goes(objects, shards, assigned):
    verdict = judge(objects[0], shards, owners_among(objects))
    assert (str(verdict.assigned) if verdict.assigned else None) == assigned


def test_a_long_chain_goes_to_the_partition_of_its_root():
    chain = [obj("Site/0"), *(obj(f"Site/{n + 1}", f"Site/{n}") for n in range(3000))]
    shards = [shard("a", partitions=64)]
    verdict = judge(chain[-1], shards, owners_among(chain))
    assert (verdict.assigned, verdict.root, verdict.depth) == (judge(chain[0], shards).assigned, chain[0], 3000)


@pytest.mark.parametrize("seed", range(30))
def test_a_follower_is_always_where_its_owner_is(seed):
    rng = random.Random(seed)
    shards = [random_shards.shard(rng, name, ["x"], partitions=rng.randint(1, 3)) for name in "abc"]
    names = [f"{rng.choice(['Site', 'Zone'])}/{n}" for n in range(30)]
    objects = [
        obj(name, rng.choice([None, *names]), namespace="example", claim=rng.choice([None, "a.0"]), x=rng.choice("ab"))
        for name in names
    ][:25]
    for each in objects:
        verdict = judge(each, shards, owners_among(objects))
        if verdict.follows:
            owners = judge(verdict.follows, shards, owners_among(objects))
            assert (verdict.assigned, verdict.depth) == (owners.assigned, owners.depth + 1)
        elif not verdict.keeps_claim:
            assert verdict == judge_by_scope(each, shards)


@pytest.mark.parametrize(
    ("others", "left_out"),
    [
        ([shard("a", namespaces=["x", "y"]), shard("b", namespaces=["z"], unmanaged=True)], "xyz"),
        ([shard("a", namespaces=["x"], kinds=[kit.SITE, kit.NOTE])], "x"),
        ([shard("a", namespaces=["x"], kinds=[kit.SITE]), shard("b", namespaces=["x", "y"], kinds=[kit.NOTE])], "x"),
        ([shard("a", namespaces=["x"], kinds=[kit.SITE])], ""),
        ([team("a", namespaces=["x"])], ""),
        ([shard("a", namespaces=["x"], percent=99)], ""),
        ([shard("a", namespaces=["x"], fieldSelector="spec.region=eu")], ""),
        ([shard("a", namespaces=["x"], priority=-2)], ""),
    ],
)
def test_which_namespaces_other_shards_win_whole(others, left_out):
    rest, namespaced = shard("rest", priority=-1), [KINDS[name].group_kind for name in ("Site", "Note")]
    assert won_whole_by_others(rest, [rest, *others], namespaced) == set(left_out)
