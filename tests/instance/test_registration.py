import pytest

from shardctl.instance.registration import ShardRequest, resolve_shard
from shardctl.model.errors import ShardctlError
from shardctl.model.labels import Selector
from shardctl.model.objects import GroupKind
from shardctl.model.shard import Scope, Shard
from tests.kit import SITE, ZONE, shard

A, B = Scope(Selector.parse("team=a")), Scope(Selector.parse("team=b"))
TEAM_A = shard("a", labels={"team": "a"}, partitions=2)
OWN = shard("a")
OWN["spec"]["kinds"][0]["selector"] = {"matchLabels": {"foo": "bar"}}


def settled(scope, tuning, existing, ours, own=None):
    existing = existing and Shard.from_manifest(existing)
    return resolve_shard(
        "sites", {GroupKind.of(*SITE): Selector.coerce(own)}, ShardRequest("a", scope, tuning), existing, ours=ours
    )


@pytest.mark.parametrize(
    ("scope", "tuning", "existing", "ours", "own", "summary", "partitions"),
    [
        (A, {"partitions": 3}, None, False, None, "team=a", 3),
        (Scope(), {}, None, False, None, "everything", 1),
        (None, {}, None, False, "foo=bar", "Site foo=bar", 1),
        (None, {}, TEAM_A, False, None, "team=a", 2),
        (A, {"partitions": 2}, TEAM_A, False, None, "team=a", 2),
        (None, {"partitions": 4}, TEAM_A, True, None, "team=a", 4),
        (B, {}, TEAM_A, True, None, "team=b", 1),
        (None, {}, OWN, True, "foo=baz", "Site foo=baz", 1),
    ],
)
def test_the_flags_and_the_existing_shard_settle_what_is_served(
    scope, tuning, existing, ours, own, summary, partitions
):
    result = settled(scope, tuning, existing, ours, own)
    assert (result.summary, result.partitions) == (summary, partitions)


@pytest.mark.parametrize(
    ("scope", "tuning", "existing", "ours", "own", "message"),
    [
        (None, {}, None, False, None, "no scope to make one from"),
        (B, {}, TEAM_A, False, None, "its scope is 'team=a', not 'team=b'"),
        (Scope(), {}, TEAM_A, False, None, "not 'everything'"),
        (None, {"priority": 5}, TEAM_A, False, None, "its priority is 0, not 5"),
        (None, {}, TEAM_A, False, "foo=bar", "lacks Site's own selector"),
        (None, {}, shard("a", kinds=[ZONE]), False, None, "lists none of the operator's kinds"),
        (None, {}, shard("a", external={}), False, None, "is external"),
        (None, {}, OWN, True, None, "would take every object"),
    ],
)
def test_what_would_change_another_tools_shard_or_widen_to_everything_is_refused(
    scope, tuning, existing, ours, own, message
):
    with pytest.raises(ShardctlError, match=message):
        settled(scope, tuning, existing, ours, own)
