import pytest

from shardctl.model.names import PAUSED, keys_of
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.step import Claim, Finalize, HandOver, Pause, Reconcile, Skip, next_step
from tests import kit

ME, THEM = Partition("a", 0), Partition("b", 0)
SHARDS = [Shard.from_manifest(kit.shard(team, labels={"team": team})) for team in "ab"]
DELETED = {"deletionTimestamp": "2020-01-01T00:00:00Z"}
PAUSE = {"annotations": {PAUSED: "true"}}


def step(team, claim, metadata, **options):
    site = kit.site("web", "shop", team=team, **({kit.CLAIM: claim} if claim is not None else {}))
    site["metadata"] |= metadata
    return next_step(StoredObject.of(Kind(*kit.SITE, "sites"), site), ME, SHARDS, keys_of("sites"), **options)


@pytest.mark.parametrize(
    ("team", "claim", "metadata", "expected"),
    [
        ("a", None, {}, Claim()),
        ("a", None, DELETED, Claim()),
        ("a", None, PAUSE, Claim()),
        ("b", None, {}, Skip(THEM)),
        ("c", None, {}, Skip(None)),
        ("a", "b.0", {}, Skip(ME)),
        ("a", "a.1", {}, Skip(ME)),
        ("a", "draining", {}, Skip(ME)),
        ("a", "", {}, Skip(ME)),
        ("a", "a.0", {}, Reconcile()),
        ("a", "a.0", PAUSE, Pause()),
        ("a", "a.0", {"annotations": {PAUSED: "false"}}, Reconcile()),
        ("a", "a.0", DELETED, Finalize()),
        ("a", "a.0", DELETED | PAUSE, Finalize()),
        ("b", "a.0", {}, HandOver(THEM)),
        ("b", "a.0", PAUSE, HandOver(THEM)),
        ("b", "a.0", DELETED, HandOver(THEM)),
        ("c", "a.0", {}, HandOver(None)),
    ],
)
def test_the_step_for_each_state(team, claim, metadata, expected):
    assert step(team, claim, metadata) == expected


def test_a_handover_that_was_sent_goes_on_when_the_label_comes_back():
    assert step("a", "a.0", {}, leaving=True) == HandOver(ME)
