import pytest

from shardctl import Requeue
from shardctl.drivers.options import parse_period, requeue_asked_by
from shardctl.model.errors import BadInput


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("0s", 0), ("1.5h", 5400), ("1m500ms", 60.5)])
def test_a_period_is_read_as_go_reads_it(text, seconds):
    assert parse_period(text) == seconds


@pytest.mark.parametrize("text", ["", "-1s", "1d", "s", "1 m", "5m3"])
def test_text_that_is_not_a_go_duration_is_refused(text):
    with pytest.raises(BadInput):
        parse_period(text)


def test_an_object_may_ask_for_a_period_of_its_own():
    assert requeue_asked_by({"metadata": {"annotations": {"period": "2m"}}}, "period") == Requeue(120)
    assert requeue_asked_by({"metadata": {}}, "period") is None
