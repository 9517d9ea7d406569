from shardctl import Requeue
from shardctl.drivers.declaration import requeue_asked_by


def test_an_object_may_ask_for_a_period_of_its_own():
    assert requeue_asked_by({"metadata": {"annotations": {"period": "2m"}}}, "period") == Requeue(120)
    assert requeue_asked_by({"metadata": {}}, "period") is None
