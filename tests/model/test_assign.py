import random
from collections import Counter

import pytest

from shardctl.model.assign import Miss, assign, judge, mismatch, partition_of_namespace
from shardctl.model.fields import Term
from shardctl.model.labels import Requirement
from shardctl.model.namespaces import NAMESPACE
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from tests import kit

SITES, ZONES = Kind(*kit.SITE, "sites"), Kind(*kit.ZONE, "zones", namespaced=False)
A = {"team": "a"}


def shard(name="a", created=None, **spec):
    manifest = kit.shard(name, kinds=(kit.SITE, kit.ZONE), **spec)
    manifest["metadata"]["creationTimestamp"] = created
    return Shard.from_manifest(manifest)


def site(name="web", namespace="shop", **labels):
    return StoredObject.of(SITES, kit.site(name, namespace, {"region": "eu"}, **labels))


ZONE = StoredObject.of(ZONES, kit.manifest(kit.ZONE, "west", labels=A))
_rng = random.Random(1)
MANY = [site(f"site-{_rng.getrandbits(32)}", f"ns-{_rng.randrange(9)}") for _ in range(2000)]


@pytest.mark.parametrize(
    ("obj", "scope", "why"),
    [
        (site(), {}, None),
        (site(**A), {"labels": A, "namespaces": ["shop"], "fieldSelector": "spec.region=eu"}, None),
        (site(team="b"), {"labels": A}, Requirement("team", "In", ("a",))),
        (site(**A), {"labels": A, "namespaces": ["blog"]}, Miss.NAMESPACE),
        (site(), {"namespaceSelector": {"matchLabels": A}}, Miss.NAMESPACE),
        (site(), {"fieldSelector": "spec.region=us"}, Term("spec.region", True, "us")),
        (site(), {"percent": 0}, Miss.SAMPLE),
        (StoredObject.of(Kind("other.io/v1", "Site", "sites"), kit.site("web", "shop")), {}, Miss.KIND),
        (ZONE, {}, None),
        (ZONE, {"namespaces": ["shop"]}, Miss.CLUSTER_SCOPED),
        (ZONE, {"namespaces": ["shop"], "labels": A}, None),
    ],
)
def test_every_part_of_a_scope_must_match(obj, scope, why):
    assert mismatch(obj, shard(**scope)) == why
    assert (assign(obj, [shard(**scope)]) is None) == (why is not None)


def test_a_kinds_own_selector_narrows_that_kind_alone():
    manifest = kit.shard("a", kinds=(kit.SITE, kit.ZONE))
    manifest["spec"]["kinds"][0]["selector"] = {"matchLabels": {"tier": "web"}}
    shards = [Shard.from_manifest(manifest)]
    assert [bool(assign(obj, shards)) for obj in (site(), site(tier="web"), ZONE)] == [False, True, True]


OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("winner", "loser", "overlap"),
    [
        pytest.param(shard("z", NEW, priority=1), shard("a", OLD), (), id="priority"),
        pytest.param(shard("z", OLD), shard("a", NEW), ("a",), id="age"),
        pytest.param(shard("z", NEW), shard("a"), ("a",), id="one not yet created is the youngest"),
        pytest.param(shard("a", OLD), shard("z", OLD), ("z",), id="name"),
        pytest.param(shard("z", NEW), shard("a", OLD, priority=1, labels=A), (), id="only a match competes"),
    ],
)
def test_who_wins_in_either_order(winner, loser, overlap):
    for shards in ([winner, loser], [loser, winner]):
        verdict = judge(site(), shards)
        assert (verdict.assigned.shard, verdict.overlap) == (winner.name, overlap)


def test_a_sample_only_grows_and_has_about_its_size():
    before = set()
    for percent in (0, 1, 5, 25, 50, 99, 100):
        canary = [shard(percent=percent)]
        sample = {obj.key for obj in MANY if assign(obj, canary)}
        assert before <= sample
        assert abs(len(sample) / len(MANY) * 100 - percent) < 3
        before = sample
    assert len(before) == len(MANY)


def test_one_more_partition_takes_its_share_and_nothing_else_moves():
    before = [0] * len(MANY)
    for count in range(2, 10):
        shards = [shard(partitions=count)]
        after = [assign(obj, shards).number for obj in MANY]
        assert {new for old, new in zip(before, after, strict=True) if new != old} == {count - 1}
        assert all(0.8 < size * count / len(MANY) < 1.2 for size in Counter(after).values())
        before = after


def test_a_sample_spreads_over_all_partitions():
    shards = [shard(percent=10, partitions=4)]
    assert {assigned.number for obj in MANY if (assigned := assign(obj, shards))} == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("obj", "of_7", "of_256", "least_percent"),
    [
        (site("web", "shop"), 3, 191, 57),
        (site("web", "blog"), 5, 172, 78),
        (site("db-0", "shop"), 4, 245, 91),
        (ZONE, 5, 115, 79),
    ],
)
def test_the_hashes_never_change(obj, of_7, of_256, least_percent):
    """A change to either would move objects in every cluster that upgrades."""
    assert [assign(obj, [shard(partitions=count)]).number for count in (7, 256)] == [of_7, of_256]
    assert not assign(obj, [shard("canary", percent=least_percent - 1)])
    assert assign(obj, [shard("canary", percent=least_percent)])
    assert assign(obj, [shard(partitions=256, hashBy="Name")]).number == of_256


def test_hashing_by_namespace_keeps_a_namespace_together_with_its_objects():
    manifest = kit.shard("a", kinds=(kit.SITE, ("v1", "Namespace")), partitions=4, percent=50, hashBy="Namespace")
    together, counts = Shard.from_manifest(manifest), Counter()
    for namespace in (f"ns-{n}" for n in range(400)):
        objects = [
            site("web", namespace),
            site("db", namespace),
            StoredObject.of(NAMESPACE, {"metadata": {"name": namespace}}),
        ]
        (assigned,) = {assign(obj, [together]) for obj in objects}
        assert assigned == partition_of_namespace(together, namespace)
        counts[assigned and assigned.number] += 1
    assert 160 < counts.pop(None) < 240 and len(counts) == 4 and all(30 < size < 70 for size in counts.values())


def test_the_hashes_of_a_namespace_never_change():
    namespace, of_7, of_256, least_percent = "west", 5, 115, 79

    def assigned(name="a", **spec):
        return partition_of_namespace(shard(name, hashBy="Namespace", **spec), namespace)

    assert [assigned(partitions=count).number for count in (7, 256)] == [of_7, of_256]
    assert assigned("canary", percent=least_percent) and not assigned("canary", percent=least_percent - 1)
    assert assigned(namespaces=["other"]) is None
