"""No remedy deletes an object or takes its finalizer away, and each names whoever is able to fix the problem."""

import re

import pytest

from shardctl.health.object_problems import describe, findings_for
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import too_deep
from shardctl.model.assign import judge
from shardctl.model.lease import ANNOTATED_IN_TERM, PROBLEMS, WATCH_SCOPE, Lease
from shardctl.model.names import keys_of
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition, Shard
from shardctl.model.watch_scope import WatchScope
from tests import kit
from tests.model.random_shards import SITE

DESTRUCTIVE = re.compile(r"delete it|remove .*finalizer|by hand")


def site(**metadata):
    manifest = kit.site("web", "shop", **{kit.CLAIM: "a.0"})
    return StoredObject.of(SITE, manifest | {"metadata": manifest["metadata"] | metadata})


def remedy(obj, annotations, **spec):
    lease = Lease("sites.a.0", "uid", "1", "holder", 15, 1, None, {ANNOTATED_IN_TERM: "1", **annotations})
    shards, leases = {"a": Shard.from_manifest(kit.shard("a", **spec))}, {Partition("a", 0): lease}
    state = OperatorState("sites", shards, leases=leases, live=leases.keys())
    [finding] = findings_for(state, obj, judge(obj, state.shards.values()))
    return describe(state, finding).remedy


@pytest.mark.parametrize(
    ("annotations", "spec", "words"),
    [
        ({}, {"external": {"drainSeconds": 1}}, "a shard that runs on shardctl"),
        ({PROBLEMS: "Cannot patch sites in namespace shop: forbidden."}, {}, "ClusterRoleBinding"),
    ],
)
def test_the_remedy_for_a_blocked_deletion_lets_the_finalize_hook_run(annotations, spec, words):
    said = remedy(site(deletionTimestamp="2030-01-01T00:00:00Z", finalizers=[kit.FINALIZER]), annotations, **spec)
    assert words in said and not DESTRUCTIVE.search(said)


def test_the_remedy_for_an_object_that_is_too_deep_keeps_the_object():
    assert not DESTRUCTIVE.search(too_deep(site())[1])


@pytest.mark.parametrize(("watched", "words"), [("shop", "hook may still be running"), ("far", "coordinator frees")])
def test_a_claim_that_its_holder_no_longer_watches_is_the_coordinators_to_remove(watched, words):
    scope = WatchScope.of([(SITE.group_kind, SomeNamespaces.of(watched))])
    assert words in remedy(site(), {WATCH_SCOPE: scope.annotation}, namespaces=["far"])


@pytest.mark.parametrize(
    ("generation", "annotations", "waits"),
    [(1, {}, False), (2, {}, True), (2, {keys_of("sites").release_marker: "none"}, False)],
)
def test_an_unclaimed_object_is_not_blamed_on_a_hook(generation, annotations, waits):
    obj = site(labels={}, creationTimestamp="2030-01-01T00:00:00Z", generation=generation, annotations=annotations)
    said = remedy(obj, {})
    assert ("first claim waits 15 s" in said) == waits and "hook" not in said
