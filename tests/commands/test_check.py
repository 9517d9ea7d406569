import dataclasses
import itertools
import random

import pytest

from shardctl.commands.check import overlaps
from shardctl.model.assign import mismatch
from shardctl.model.labels import Selector
from shardctl.model.namespaces import NOWHERE, SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard
from tests import kit
from tests.model import random_shards
from tests.model.random_shards import NAMED, SITE, ZONE, every_labelling

KEYS = ["a", "b"]


def found(*shards):
    return list(overlaps(shards, lambda kind: kind != ZONE.group_kind))


def head(kind, name, namespace, labels, region):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return StoredObject.of(kind, {"metadata": metadata, "spec": {"region": region}})


def resolved(shard, namespace, labels):
    """The Shard as the coordinator would complete it, if this were the only namespace."""
    wanted = shard.scope.namespaces
    if not namespace or not isinstance(wanted, Selector):
        return shard
    matches = wanted.matches(labels | {"kubernetes.io/metadata.name": namespace})
    return dataclasses.replace(shard, resolved=SomeNamespaces.of(namespace) if matches else NOWHERE)


NAMES = [*NAMED[:2], "unnamed"]
WORLD = {
    namespace: [
        head(SITE if namespace else ZONE, name, namespace, labels, region)
        for name, labels, region in itertools.product(NAMES, every_labelling(KEYS), [*NAMED, "unnamed"])
    ]
    for namespace in ["", *NAMES]
}


def brute_force(first, second):
    for namespace, objects in WORLD.items():
        views = [[resolved(each, namespace, labels) for each in (first, second)] for labels in every_labelling(["env"])]
        for one, other in {(a.resolved, b.resolved): (a, b) for a, b in views}.values():
            if any(mismatch(obj, one) is None and mismatch(obj, other) is None for obj in objects):
                return True
    return False


@pytest.mark.parametrize("seed", range(3))
def test_the_proof_agrees_with_brute_force_and_every_example_matches_both(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(250):
        pair = [random_shards.shard(rng, name, KEYS) for name in "pq"]
        result = found(*pair)
        assert bool(result) == brute_force(*pair), pair
        verdicts.append(bool(result))
        for example in (each.example for each in result):
            kind = SITE if example.kind == str(SITE.group_kind) else ZONE
            obj = head(kind, example.name, example.namespace, example.labels, example.fields.get("spec.region", ""))
            assert example.name and bool(example.namespace) == kind.namespaced
            for shard in pair:
                assert mismatch(obj, resolved(shard, example.namespace, example.namespace_labels)) is None, pair
    assert 30 < sum(verdicts) < 220


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ({"labels": {"team": "a"}}, {"labels": {"team": "b"}}, False),
        ({"labels": {"team": "a"}}, {"labels": {"tier": "web"}}, True),
        ({"labels": {"team": "a"}}, {"priority": -1}, False),
        ({"labels": {"team": "a"}}, {"operator": "other"}, False),
        ({"percent": 0}, {"percent": 1}, True),
        ({"namespaces": ["a"]}, {"namespaceSelector": {"matchLabels": {"team": "b"}}}, True),
        ({"fieldSelector": "metadata.namespace=Not_A_Name"}, {}, False),
    ],
)
def test_whether_two_shards_overlap(one, other, overlap):
    assert (
        bool(found(Shard.from_manifest(kit.shard("p", **one)), Shard.from_manifest(kit.shard("q", **other)))) == overlap
    )
