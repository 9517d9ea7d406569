from datetime import datetime

import pytest

from shardctl.model.names import keys_of
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.stripped_claims import children_in_marker, has_release_marker, is_edited

KEYS = keys_of("sites")


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def site(*written, **metadata):
    entries = [{"manager": "any", "time": at(second)} for second in written]
    metadata = {"name": "web", "creationTimestamp": at(10), "generation": 1, "managedFields": entries} | metadata
    return StoredObject.of(Kind("demo.shardctl.io/v1", "Site", "sites"), {"metadata": metadata})


@pytest.mark.parametrize(
    ("obj", "appeared", "edited"),
    [
        (site(10), None, False),
        (site(9), None, False),  # the field manager reads the clock first
        (site(), None, False),
        (site(10, generation=0), None, False),
        (site(10, generation=2), None, True),
        (site(10, 10), None, True),
        (site(11), None, True),
        (site(10, generation=0, deletionTimestamp=at(10)), None, True),
        (site(10), 8, False),
        (site(10), 20, False),
        (site(10), 21, True),
    ],
)
def test_whether_an_object_has_been_edited_since_its_creation(obj, appeared, edited):
    assert is_edited(obj, appeared and datetime.fromisoformat(at(appeared))) is edited


@pytest.mark.parametrize(
    ("marker", "is_released", "children"),
    [(None, False, None), ("unknown", True, "unknown"), ("[]", True, "[]"), ("claimed:[]", False, "[]")],
)
def test_a_marker_shows_a_release_only_until_the_next_claim(marker, is_released, children):
    obj = site(annotations={KEYS.release_marker: marker} if marker else {})
    assert (has_release_marker(obj, KEYS), children_in_marker(obj, KEYS)) == (is_released, children)
