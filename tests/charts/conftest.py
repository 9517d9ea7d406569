import pytest

from tests.charts.helm import Helm


@pytest.fixture
def helm(tmp_path):
    return Helm("helm4", tmp_path)


@pytest.fixture(params=["helm3", "helm4"])
def each_helm(request, tmp_path):
    return Helm(request.param, tmp_path)
