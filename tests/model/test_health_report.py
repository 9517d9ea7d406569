import pytest

from shardctl.model.health_report import HealthReport


def test_no_annotation_means_that_all_is_well():
    assert HealthReport.parse(None) == HealthReport()


@pytest.mark.parametrize("text", ["{", '{"failing": 3}', '{"later":' + "[" * 5000 + "]" * 5000 + "}"], ids=len)
def test_an_annotation_that_cannot_be_read_is_a_problem(text):
    assert "cannot be read" in HealthReport.parse(text).blind[0]
