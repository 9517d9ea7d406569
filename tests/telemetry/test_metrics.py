from prometheus_client import REGISTRY

from shardctl.telemetry import metrics
from tests import kit


def test_a_reconcile_is_counted_by_outcome_under_controller_runtimes_names():
    controller = kit.unique("controller")
    for result, seconds in (("success", 0.25), ("success", 0.25), ("error", 2)):
        metrics.reconciled(controller, result, seconds)

    def value(name, **labels):
        return REGISTRY.get_sample_value(f"controller_runtime_reconcile_{name}", {"controller": controller, **labels})

    assert (value("total", result="success"), value("total", result="error"), value("errors_total")) == (2, 1, 1)
    assert (value("time_seconds_sum"), value("time_seconds_bucket", le="0.25")) == (2.5, 2)
