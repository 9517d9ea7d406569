from datetime import UTC, datetime

import pytest

from shardctl.model.conditions import MAX_MESSAGE, conditions_of, find_condition, with_condition

THEN, NOW = "2020-01-01T00:00:00Z", "2030-01-01T12:00:00Z"
READY = {"type": "Ready", "status": "True", "lastTransitionTime": THEN}
OTHER = {"type": "Other", "status": "False", "custom": 1}


def ready(conditions, status="True", message="Fine."):
    now = datetime(2030, 1, 1, 12, 0, 0, 999, UTC)
    return with_condition(conditions, "Ready", status, "Built", message, generation=3, now=now)


def test_a_new_condition_goes_last():
    fields = {"reason": "Built", "message": "Fine.", "observedGeneration": 3, "lastTransitionTime": NOW}
    assert ready([OTHER]) == [OTHER, READY | fields]


@pytest.mark.parametrize(("status", "since"), [("True", THEN), ("False", NOW)])
def test_the_transition_time_moves_only_with_the_status(status, since):
    before = [dict(READY), OTHER]
    changed, other = ready(before, status)
    assert (changed["status"], changed["lastTransitionTime"], other) == (status, since, OTHER)
    assert before == [READY, OTHER]


def test_a_long_message_is_cut():
    assert len(ready([], message="x" * 2 * MAX_MESSAGE)[0]["message"]) == MAX_MESSAGE


@pytest.mark.parametrize("obj", [{}, {"status": None}, {"status": {"conditions": None}}])
def test_an_object_may_have_no_conditions(obj):
    assert (conditions_of(obj), find_condition(obj, "Ready")) == ([], None)


def test_a_condition_is_found_by_its_type():
    assert find_condition({"status": {"conditions": [OTHER, READY]}}, "Ready") == READY
