import pytest

from shardctl.commands.explanation import ObjectStatus
from shardctl.model.objects import Kind, StoredObject


@pytest.mark.parametrize(
    ("status", "subresource", "observed", "behind"),
    [
        ({"observedGeneration": 3}, True, 3, False),
        ({"observedGeneration": 2, "conditions": [{"observedGeneration": 3}]}, True, 2, True),
        ({"conditions": [{"observedGeneration": 1}, {"observedGeneration": 2}, {}]}, True, 2, True),
        ({"observedGeneration": 2}, False, 2, False),
        ({"observedGeneration": 1}, False, 1, True),
        ({"observedGeneration": "a hash", "conditions": [{"type": [], "status": True}, "odd"]}, True, None, False),
        ("of any shape", True, None, False),
    ],
)
def test_whether_the_status_is_behind(status, subresource, observed, behind):
    kind = Kind("example.com/v1", "App", "apps", has_status=subresource)
    found = ObjectStatus.of(StoredObject.of(kind, {"metadata": {"generation": 3}, "status": status}))
    assert (found.observed_generation, found.behind) == (observed, behind)
