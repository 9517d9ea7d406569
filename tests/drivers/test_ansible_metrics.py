import json
import secrets

import pytest
from prometheus_client import REGISTRY

from shardctl.drivers.ansible.metrics import record
from shardctl.model.errors import BadInput


def send(name, **types):
    record(json.dumps({"name": name, "description": "Things.", **types}).encode())


@pytest.fixture
def name():
    return f"things_{secrets.token_hex(4)}"


@pytest.mark.parametrize(
    ("type", "changes", "samples"),
    [
        ("counter", [{"increment": None, "add": None}], {"": 0}),
        ("counter", [{"increment": True}, {"add": 2.5}], {"": 3.5, "_total": None}),
        ("gauge", [{"set": 5}, {"increment": True}, {"add": 4}, {"subtract": 7}, {"decrement": True}], {"": 2}),
        ("gauge", [{"set": 5}, {"set": 0}], {"": 0}),
        ("histogram", [{"observe": 2}, {"observe": 3}], {"_sum": 5, "_count": 2}),
        ("summary", [{"observe": 2}], {"_sum": 2, "_count": 1}),
    ],
)
def test_a_tasks_metric_is_served_under_the_name_it_gave(name, type, changes, samples):
    for change in changes:
        send(name, **{type: change})
    assert {ending: REGISTRY.get_sample_value(name + ending) for ending in samples} == samples


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({}, "has 0 types"),
        ({"counter": {}, "gauge": {}}, "has 2 types"),
        ({"gauge": {"set": 9}}, "is a counter, and cannot become a gauge"),
        ({"counter": {"add": -1}}, "cannot go down"),
        ({"counter": {"add": "many"}}, "This is not a metric"),
    ],
)
def test_a_wrong_change_is_refused_and_changes_nothing(name, types, message):
    send(f"{name}_total", counter={"add": 2})
    with pytest.raises(BadInput, match=message):
        send(f"{name}_total", **types)
    assert REGISTRY.get_sample_value(f"{name}_total") == 2


@pytest.mark.parametrize("type", ["counter", "gauge"])
def test_the_name_of_one_of_shardctls_own_metrics_is_refused(type):
    with pytest.raises(BadInput, match="cannot name a metric"):
        send("python_info", **{type: {}})
