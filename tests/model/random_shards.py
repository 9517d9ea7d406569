"""Random Shards over a world small enough to search by brute force."""

import itertools

from shardctl.model.fields import FieldSelector, Term
from shardctl.model.labels import Requirement, Selector
from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces
from shardctl.model.objects import Kind
from shardctl.model.shard import Scope, Shard

SITE = Kind("demo.shardctl.io/v1", "Site", "sites")
ZONE = Kind("demo.shardctl.io/v1", "Zone", "zones", namespaced=False)
NAMED = ("example", "true", "")  # values that an example object or a relabel would use, and the empty value


def every_labelling(keys, values=(None, *NAMED, "unnamed")):
    for choice in itertools.product(values, repeat=len(keys)):
        yield {key: value for key, value in zip(keys, choice, strict=True) if value is not None}


def selector(rng, keys, most, values=NAMED):
    def requirement():
        op = rng.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        return Requirement(rng.choice(keys), op, tuple(rng.sample(values, rng.randint(1, 2))) if "In" in op else ())

    return Selector.of(requirement() for _ in range(rng.randint(0, most)))


def shard(rng, name, keys, **more):
    paths = ["spec.region", "metadata.name", "metadata.namespace"]
    terms = [Term(path, rng.random() < 0.5, rng.choice(NAMED)) for path in paths if rng.random() < 0.2]
    namespaces = rng.choice(
        [
            EVERYWHERE,
            SomeNamespaces.of(*rng.sample(NAMED[:2], rng.randint(1, 2))),
            selector(rng, ["env", "kubernetes.io/metadata.name"], 2) or EVERYWHERE,
        ]
    )
    kinds = {kind.group_kind: selector(rng, keys, 1) for kind in rng.sample([SITE, ZONE], rng.randint(1, 2))}
    return Shard("sites", name, kinds, Scope(selector(rng, keys, 2), FieldSelector(tuple(terms)), namespaces), **more)
