import pytest

from shardctl.sdk.status_edits import by_type, changes, followed_by, rebased


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ({"a": 1, "b": 2}, {"a": 1, "b": 3}, {"b": 3}),
        ({"a": 1}, {}, {}),
        ({"a": 1}, {"a": None, "b": None}, {"a": None, "b": None}),
        ({"a": 1}, {"a": True}, {"a": True}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 3}}, {"a": {"c": 3}}),
        ({"a": {"b": 1}}, {"a": {"b": 1}, "c": {}}, {"c": {}}),
        ({"a": [1]}, {"a": [1, 2]}, {"a": [1, 2]}),
    ],
)
def test_only_what_differs_is_a_change(before, after, changed):
    assert changes(before, after) == changed


def test_a_later_patch_wins_and_keeps_its_removals():
    assert followed_by({"a": {"b": 1, "c": 2}}, {"a": {"b": None}}) == {"a": {"b": None, "c": 2}}


def conditions(text):
    return [{"type": word[0], "status": word[1]} for word in text.split()]


@pytest.mark.parametrize(
    ("stored", "before", "after", "result"),
    [
        ("A1 B1", "A0", "A0 C1", "A1 B1 C1"),
        ("A0 B1", "A0", "A1", "A1 B1"),
        ("A0 B1", "A0", "", "B1"),
        ("", "A0 B0", "A0 B1", "B1"),
    ],
)
def test_conditions_are_merged_by_type(stored, before, after, result):
    assert rebased(conditions(stored), by_type(conditions(before)), by_type(conditions(after))) == conditions(result)


@pytest.mark.parametrize("value", [None, {"type": "A"}, ["A"], [{"type": 1}], conditions("A0 A1")])
def test_any_other_list_has_no_types(value):
    assert by_type(value) is None
