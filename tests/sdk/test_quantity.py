import copy
import json

import pytest
from kubernetes.client import V1ResourceRequirements
from pydantic import BaseModel, Field, ValidationError

from shardctl import Quantity
from shardctl.sdk.manifests import plain


@pytest.mark.parametrize(
    ("one", "other"),
    [("1Gi", "1024Mi"), ("500m", 0.5), (1e3, "1k"), ("1E3", 1000), ("1E", 10**18), (" +.5 ", "5e-1"), ("0.1n", "1n")],
)
def test_quantities_compare_by_value(one, other):
    assert Quantity(one) == other and other == Quantity(one) and (Quantity(one) != other) is False
    assert len({Quantity(one), Quantity(other)}) == 1
    assert Quantity(one) <= other <= Quantity(one) and not Quantity(one) < other and not Quantity(one) > other


def test_order_and_arithmetic_go_by_value():
    assert [*map(str, sorted(map(Quantity, ["1Gi", "900Mi", "-1", "1G", "2"])))] == ["-1", "2", "900Mi", "1G", "1Gi"]
    results = Quantity("512Mi") * 2, 0.1 * Quantity(1), Quantity(1) - "250m", sum(map(Quantity, ["1Gi", "1024Mi"]))
    assert [*map(str, results)] == ["1Gi", "100m", "750m", "2Gi"]
    assert (int(Quantity("1Ki")), int(Quantity("100m")), float(Quantity("100m"))) == (1024, 1, 0.1)
    assert not Quantity("0Gi") and Quantity("1") != "banana" and "--memory=" + Quantity("1Gi") == "--memory=1Gi"


@pytest.mark.parametrize(
    "wrong", ["banana", "", "1K", "1 Gi", "1Gi\n", "٣", "1e9999", "1" * 65, True, None, float("inf")]
)
def test_what_is_no_quantity_is_refused(wrong):
    with pytest.raises(ValueError, match="not a quantity such as"):
        Quantity(wrong)


def test_a_quantity_goes_into_manifests_and_models_as_it_was_written():
    class Spec(BaseModel):
        size: Quantity = Field(le=Quantity("1Gi"))

    size = copy.deepcopy(Spec(size="1024Mi")).size
    written = plain({"size": size, "spec": Spec(size=size), "resources": V1ResourceRequirements(limits={"x": size})})
    assert json.dumps(written).count('"1024Mi"') == 3 and type(written["size"]) is str
    with pytest.raises(ValidationError):
        Spec(size="2G")
