import pytest

from shardctl.gateway.sharing import is_shared
from shardctl.model.assign import partition_of_namespace
from shardctl.model.shard import Partition, Shard
from tests.kit import shard

TEAM = {"team": "a"}


@pytest.mark.parametrize(
    ("mine", "other", "shared"),
    [
        ({"labels": TEAM}, None, False),
        ({"labels": TEAM}, {"labels": {"team": "b"}}, True),
        ({"labels": TEAM}, {"namespaces": ["other"]}, False),
        ({"labels": TEAM}, {"percent": 0}, False),
        ({"namespaces": ["shop"]}, {"priority": -1}, False),
        ({"namespaces": ["shop"], "labels": TEAM}, {"priority": -1}, True),
        ({"namespaces": ["shop"], "percent": 50}, {"priority": -1}, True),
        ({"namespaces": ["shop"]}, {"priority": 1, "percent": 5}, True),
        ({"namespaces": ["other"]}, {}, True),
        ({"partitions": 2}, None, True),
    ],
)
def test_a_namespace_is_shared_where_another_shard_or_partition_can_win_an_object(mine, other, shared):
    manifests = [shard("a", **mine), *([] if other is None else [shard("b", **other)])]
    held = [Partition("a", 0), Partition("a", 1)]
    assert is_shared("shop", map(Shard.from_manifest, manifests), "a", held) == shared


def test_by_namespace_it_is_shared_only_where_its_partition_is_held_elsewhere():
    mine = Shard.from_manifest(shard("a", partitions=4, hashBy="Namespace"))
    partition = partition_of_namespace(mine, "shop")
    assert not is_shared("shop", [mine], "a", [partition])
    assert is_shared("shop", [mine], "a", set(mine.all_partitions) - {partition})
