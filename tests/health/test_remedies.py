"""No remedy deletes an object or takes its finalizer away, and each fits who can act."""

import re

import pytest

from shardctl.health.problems import Survey, too_deep
from shardctl.model.lease import NOTED_IN, PROBLEMS, REACH, Lease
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


def remedy(obj, notes, **spec):
    lease = Lease("sites.a.0", "uid", "1", "holder", 15, 1, None, {NOTED_IN: "1", **notes})
    survey = Survey("sites", {"a": Shard.from_manifest(kit.shard("a", **spec))}, {Partition("a", 0): lease})
    [finding] = survey.findings(obj)
    return survey.describe(finding).remedy


@pytest.mark.parametrize(
    ("notes", "spec", "words"),
    [
        ({}, {"external": {"drainSeconds": 1}}, "a shard that runs on shardctl"),
        ({PROBLEMS: "Cannot patch sites in namespace shop: forbidden."}, {}, "ClusterRoleBinding"),
    ],
)
def test_a_blocked_deletion_is_left_to_finalize(notes, spec, words):
    said = remedy(site(deletionTimestamp="2030-01-01T00:00:00Z", finalizers=[kit.FINALIZER]), notes, **spec)
    assert words in said and not DESTRUCTIVE.search(said)


def test_an_object_that_is_too_deep_is_to_be_kept():
    assert not DESTRUCTIVE.search(too_deep(site())[1])


@pytest.mark.parametrize(("reached", "words"), [("shop", "hook may still be running"), ("far", "coordinator frees")])
def test_a_claim_that_its_holder_no_longer_watches_is_the_coordinators_to_remove(reached, words):
    reach = WatchScope.of([(SITE.group_kind, SomeNamespaces.of(reached))])
    assert words in remedy(site(), {REACH: reach.note}, namespaces=["far"])
