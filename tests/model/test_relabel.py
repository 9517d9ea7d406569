import random
import shlex

import pytest

from shardctl.model.assign import judge
from shardctl.model.labels import Selector
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.relabel import Impossible, label_command, relabelled, smallest_change
from shardctl.model.shard import Scope, Shard
from tests import kit
from tests.model import random_shards
from tests.model.random_shards import SITE, every_labelling

KEYS = ["a", "b", "c"]


def site(labels, name="web", kind=SITE):
    return StoredObject.of(kind, kit.site(name, "shop", **labels))


def shard(name, selector, **more):
    return Shard("sites", name, {SITE.group_kind: Selector()}, Scope(Selector.parse(selector)), **more)


@pytest.mark.parametrize(
    ("labels", "wanted", "rival", "change"),
    [
        ({"team": "b", "app": "x"}, "team=a", shard("r", "team=b"), {"team": "a"}),
        ({"team": "a"}, "team=a", shard("r", "team=b"), {}),
        ({"team": "b"}, "", shard("r", "team=b", priority=1), {"team": None}),
        ({"canary": "yes"}, "team=a", shard("r", "canary", priority=1), {"team": "a", "canary": None}),
        ({"tier": "web"}, "team=a", shard("r", "tier=web"), {"team": "a", "tier": None}),
        ({}, "team in (a,b)", shard("r", "team=a", priority=1), {"team": "b"}),
        ({}, "team=a", shard("younger", ""), {"team": "a"}),
    ],
)
def test_the_smallest_change_gives_the_object_to_the_shard(labels, wanted, rival, change):
    assert smallest_change(site(labels), shard("t", wanted), [rival]) == change


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"namespaces": ["other"]}, "serves other, and not the namespace shop"),
        ({"fieldSelector": "spec.region=eu"}, "needs the field spec.region=eu"),
        ({"percent": 0}, "not in that sample"),
        ({"kinds": [kit.ZONE]}, "does not list the kind Site"),
        ({"priority": -1}, "outranks it wins, such as all"),
    ],
)
def test_says_why_no_change_of_labels_would_work(spec, reason):
    target, others = Shard.from_manifest(kit.shard("t", labels={"team": "a"}, **spec)), [shard("all", "")]
    assert reason in smallest_change(site({}), target, others).reason
    assert label_command(site({}), target, others) is None


def test_a_name_stays_one_word_in_the_command():
    role = Kind("rbac.authorization.k8s.io/v1", "Role", "roles")
    target = Shard("sites", "t", {role.group_kind: Selector.parse("team=a,!old")})
    words = shlex.split(label_command(site({"old": "x"}, "a b; $(c)", role), target, []))
    assert words[2:] == ["role.rbac.authorization.k8s.io", "a b; $(c)", "-n", "shop", "old-", "team=a", "--overwrite"]


@pytest.mark.parametrize("seed", range(3))
def test_no_smaller_change_exists(seed):
    rng, world, possible = random.Random(seed), list(every_labelling(KEYS)), 0
    heads = [site(labels) for labels in world]
    for _ in range(200):
        shards = [shard(n, str(random_shards.selector(rng, KEYS, 3)), priority=rng.randint(0, 1)) for n in "pqrs"]
        target, obj = rng.choice(shards), rng.choice(heads)
        wins = [  # whether it leaves an overlap, and how many labels it changes
            (bool(verdict.overlap), sum(labels.get(key) != obj.meta.labels.get(key) for key in KEYS))
            for labels, verdict in zip(world, (judge(each, shards) for each in heads), strict=True)
            if verdict.assigned and verdict.assigned.shard == target.name
        ]
        change = smallest_change(obj, target, shards)
        assert isinstance(change, Impossible) == (not wins), (obj.meta.labels, target, shards)
        if wins:
            verdict = judge(relabelled(obj, change), shards)
            assert (verdict.assigned.shard, bool(verdict.overlap), len(change)) == (target.name, *min(wins))
            possible += 1
    assert 40 < possible < 190
