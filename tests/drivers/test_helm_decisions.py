import base64
import copy
import gzip
import json
import random

import pytest

from shardctl.drivers.helm.drift import drift_patch
from shardctl.drivers.helm.drift_correction import DriftBackoff
from shardctl.drivers.helm.history import Action, Revision, next_action
from shardctl.drivers.helm.manifest import objects_in
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import merged


def revision(number, status, inputs=""):
    packed = base64.b64encode(gzip.compress(json.dumps({"version": number, "info": {"status": status}}).encode()))
    labels = {"shardctl.io/helm-inputs": inputs} if inputs else {}
    return Revision({"metadata": {"labels": labels}, "data": {"release": base64.b64encode(packed)}})


@pytest.mark.parametrize(
    ("history", "action"),
    [
        ([], Action.INSTALL),
        (["failed"], Action.INSTALL),
        (["pending-install"], Action.INSTALL),
        (["superseded", "uninstalled"], Action.INSTALL),
        (["deployed 1.same"], Action.NOTHING),
        (["deployed 1.other"], Action.UPGRADE),
        (["deployed"], Action.COMPARE),
        (["superseded 1.same", "deployed 1.same"], Action.COMPARE),  # upgraded by hand, so the label is inherited
        (["deployed 1.other", "failed"], Action.UPGRADE),
        (["superseded 1.other", "pending-upgrade"], Action.UPGRADE),
        (["deployed 1.same", "failed"], Action.ROLL_BACK),
        (["deployed 1.same", "failed", "pending-rollback"], Action.ROLL_BACK),
        (["deployed 1.same", "superseded", "failed"], Action.ROLL_BACK),  # as a failed rollback leaves it
    ],
)
def test_a_releases_history_decides_the_next_action(history, action):
    assert next_action([revision(number, *each.split()) for number, each in enumerate(history, 1)], "same") is action


def test_a_manifest_gives_each_object_once_and_the_items_of_a_list():
    text = """
# empty
---
{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: SecretList, items: [{metadata: {name: a}}]}]}
---
{apiVersion: example.com/v1, kind: AccessList, metadata: {name: b, namespace: far, labels: null}}
---
{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: v, none: null}}
"""
    secret, access = objects_in(text, "web", "shop")
    assert (secret["data"], secret["metadata"]["namespace"]) == ({"k": "dg==", "none": ""}, "shop")
    assert access["metadata"]["namespace"] == "far"
    assert access["metadata"]["annotations"]["meta.helm.sh/release-name"] == "web"


def test_a_manifest_that_cannot_be_read_is_not_quoted():
    with pytest.raises(ShardctlError) as refusal:
        objects_in("password: *hunter2", "web", "shop")
    assert "hunter2" not in str(refusal.value)


def repaired(wanted, live, refused=()):
    repair = drift_patch({"metadata": {}, "spec": wanted}, {"metadata": {}, "spec": live}, refused)
    assert bool(repair.patch) == bool(repair.fields)
    return merged(live, repair.patch.get("spec", {}))


A, B, SIDECAR = {"name": "a"}, {"name": "b"}, {"name": "sidecar"}
TCP, UDP = {"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}


@pytest.mark.parametrize(
    ("wanted", "live"),
    [
        ({"a": 1}, {"a": 1, "replicas": 7}),
        ({"a": "", "b": {}, "c": [], "d": None, "e": None}, {"a": "x", "b": {"x": 1}, "c": [1], "d": 1}),
        ({"hooks": [A | {"caBundle": "Cg=="}]}, {"hooks": [A | {"caBundle": "eA=="}]}),
        ({"pods": [A, B]}, {"pods": [SIDECAR, A | {"x": 1}, {"name": "other"}, B]}),
        ({"env": [A | {"value": "1"}, A | {"value": "2"}]}, {"env": [A | {"value": "1"}, A | {"value": "2"}, B]}),
        ({"ports": [{"port": 53}, UDP]}, {"ports": [TCP, UDP]}),
        ({"tolerations": [{"key": "a"}]}, {"tolerations": [{"key": "injected"}, {"key": "a"}]}),
    ],
)
def test_what_others_add_or_fill_in_needs_no_repair(wanted, live):
    assert not drift_patch({"metadata": {}, "spec": wanted}, {"metadata": {}, "spec": live}).patch


@pytest.mark.parametrize(
    ("wanted", "live", "after"),
    [
        ({"a": 0, "b": False, "c": True}, {"a": 3, "b": True, "c": 1}, None),
        ({"a": 1, "b": False, "c": "", "d": {}}, {}, None),
        ({"args": ["a", "b"]}, {"args": ["b", "a"]}, None),
        ({"pods": [A, B]}, {"pods": [B, SIDECAR, A]}, {"pods": [A, SIDECAR, B]}),
        ({"pods": [A, B]}, {"pods": [SIDECAR, B]}, {"pods": [A, SIDECAR, B]}),
        ({"env": [A | {"value": "1"}, A | {"value": "2"}]}, {"env": [A | {"value": "1"}, A | {"value": "3"}]}, None),
        ({"env": [A | {"value": "1"}, A | {"value": "2"}]}, {"env": [A | {"value": "2"}]}, None),
        ({"ports": [A | TCP, B | UDP]}, {"ports": [A | TCP, B | UDP | {"port": 54}]}, None),
        ({"env": [A | {"value": ""}, A | {"value": "2"}]}, {"env": [A, A | {"value": "2"}]}, None),
        ({"rules": [{"verbs": ["get"]}]}, {"rules": [{"verbs": ["list"], "resourceNames": ["theirs"]}]}, None),
        ({"ports": [A | TCP]}, {"ports": [B | TCP]}, None),
        ({"ports": [{"port": 80}]}, {"ports": [{"port": 81}]}, None),
        ({"ports": [{"port": 53}, UDP]}, {"ports": [UDP]}, None),
        ({"rules": [{"verbs": ["get"]}]}, {"rules": [{"verbs": ["*"]}]}, None),
        ({"pods": [A | {"ca": "", "x": 1}]}, {"pods": [A | {"ca": "y"}]}, {"pods": [A | {"ca": "y", "x": 1}]}),
    ],
)
def test_a_repair_puts_back_what_the_chart_sets_and_no_more(wanted, live, after):
    assert json.dumps(repaired(wanted, live), sort_keys=True) == json.dumps(after or wanted, sort_keys=True)


def test_a_field_that_conflicts_with_the_chart_is_removed_only_after_the_api_server_rejects_it():
    wanted, live = {"strategy": {"type": "Recreate"}}, {"strategy": {"type": "Rolling", "rolling": {}}, "replicas": 7}
    assert "rolling" in repaired(wanted, live)["strategy"]
    assert repaired(wanted, live, ["spec.strategy.rolling", "spec.replicas"]) == wanted | {"replicas": 7}


def random_value(rng, depth):
    match rng.randrange(4 if depth else 1):
        case 0:
            return rng.choice([0, 1, "", "a", "b", False, None, ["a"], ["a", "b"]])
        case 1:
            return random_map(rng, depth - 1)
    return [random_map(rng, depth - 1) | rng.choice([A, B, TCP, {}]) for _ in range(rng.randrange(4))]


def random_map(rng, depth):
    return {key: random_value(rng, depth) for key in rng.sample("xyz", rng.randrange(4))}


def test_a_second_repair_changes_nothing_for_any_manifest_and_live_object():
    rng = random.Random(1)
    for _ in range(3000):
        wanted, live = random_map(rng, 2), random_map(rng, 2)
        before = copy.deepcopy((wanted, live))
        once = repaired(wanted, live)
        assert repaired(wanted, once) == once, (wanted, live)
        assert (wanted, live) == before


def test_a_repair_that_keeps_being_undone_backs_off_until_the_drift_stops():
    now, delays = 0, []
    backoff = DriftBackoff(lambda: now)
    for _ in range(10):
        backoff.record_correction("replicas")
        delays.append(backoff.delay("replicas"))
        assert backoff.delay("image") == 0
        now += delays[-1] + 1
    assert delays == [0, 0, 10, 20, 40, 80, 160, 320, 600, 600]
    now += 60
    backoff.record_correction("replicas")
    assert backoff.delay("replicas") == 0
