import base64
import gzip
import json

import pytest

from shardctl import Requeue
from shardctl.drivers.declaration import requeue_asked_by
from shardctl.drivers.helm.history import Move, Revision, next_move
from shardctl.drivers.helm.manifest import drifted, objects_in
from shardctl.model.errors import ShardctlError


def revision(number, status, inputs=""):
    packed = base64.b64encode(gzip.compress(json.dumps({"version": number, "info": {"status": status}}).encode()))
    labels = {"shardctl.io/helm-inputs": inputs} if inputs else {}
    return Revision({"metadata": {"labels": labels}, "data": {"release": base64.b64encode(packed)}})


@pytest.mark.parametrize(
    ("history", "move"),
    [
        ([], Move.INSTALL),
        (["failed"], Move.INSTALL),
        (["pending-install"], Move.INSTALL),
        (["superseded", "uninstalled"], Move.INSTALL),
        (["deployed 1.same"], Move.STAY),
        (["deployed 1.other"], Move.UPGRADE),
        (["deployed"], Move.COMPARE),
        (["superseded 1.same", "deployed 1.same"], Move.COMPARE),  # upgraded by hand, so the label is inherited
        (["deployed 1.other", "failed"], Move.UPGRADE),
        (["superseded 1.other", "pending-upgrade"], Move.UPGRADE),
        (["deployed 1.same", "failed"], Move.ROLL_BACK),
        (["deployed 1.same", "failed", "pending-rollback"], Move.ROLL_BACK),
    ],
)
def test_a_releases_history_decides_the_next_move(history, move):
    assert next_move([revision(number, *each.split()) for number, each in enumerate(history, 1)], "same") is move


def test_a_manifest_is_read_as_helm_reads_it():
    text = "---\n# empty\n---\nkind: List\nitems:\n- metadata: {name: a, labels: null}\n"
    [obj] = objects_in(
        text + "  data: {80: 22:22, day: 2024-01-02, mode: 0o644, sign: =, on: n, big: 1e+06}", "web", "shop"
    )
    assert obj["data"] == {"80": "22:22", "day": "2024-01-02", "mode": 0o644, "sign": "=", "true": False, "big": 1e6}
    assert obj["metadata"]["namespace"] == "shop"
    assert obj["metadata"]["annotations"]["meta.helm.sh/release-name"] == "web"


def test_a_manifest_that_cannot_be_read_is_not_quoted():
    with pytest.raises(ShardctlError) as refusal:
        objects_in("password: !odd hunter2", "web", "shop")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("wanted", "live", "drift"),
    [
        ({"a": 1}, {"a": 1, "defaulted": 2}, False),
        ({"a": 1}, {"a": 2}, True),
        ({"a": 1}, {}, True),
        ({"a": False, "b": {}, "c": []}, {}, False),
        ({"cpu": 1}, {"cpu": "1"}, False),
        ({"pods": [{"name": "a"}]}, {"pods": [{"name": "sidecar"}, {"name": "a", "x": 1}]}, False),
        ({"pods": [{"name": "a"}]}, {"pods": [{"name": "b"}]}, True),
        ({"args": ["a", "b"]}, {"args": ["b", "a"]}, True),
        ({"stringData": {"k": "v"}}, {"data": {"k": "dg=="}}, False),
        ({"stringData": {"k": "v"}}, {"data": {"k": "dw=="}}, True),
    ],
)
def test_drift_is_a_change_to_what_the_chart_sets(wanted, live, drift):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {}}
    assert drifted(secret | wanted, secret | live) is drift


def test_an_object_may_ask_for_a_period_of_its_own():
    assert requeue_asked_by({"metadata": {"annotations": {"period": "2m"}}}, "period") == Requeue(120)
    assert requeue_asked_by({"metadata": {}}, "period") is None
