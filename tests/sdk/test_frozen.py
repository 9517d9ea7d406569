"""`Field(frozen=True)`, as the API server enforces it."""

from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model

from shardctl import ApiError, Operator, Quantity
from shardctl.model.errors import BadInput
from shardctl.sdk.crd import crd_of
from tests.kit import manifest, unique

KEYED = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}


class Disk(BaseModel):
    name: str = ""
    kind: str | None = Field(None, frozen=True)
    size: int = 1


class Hashable(BaseModel):
    model_config = ConfigDict(frozen=True)
    size: int = 1


class Spec(BaseModel):
    engine: str = Field("pg", frozen=True)
    namespace: str | None = Field(None, frozen=True)
    odd: int | str | None = Field(None, frozen=True, alias="a.b-c")
    cpu: Quantity | None = Field(None, frozen=True)
    extra: dict[str, Any] | None = Field(None, frozen=True)
    whole: list[Disk] = Field([], frozen=True)
    disk: Disk | None = None
    by_name: dict[str, Disk] = Field({}, max_length=50_000)
    keyed: list[Disk] = Field([], max_length=50_000, json_schema_extra=KEYED)
    hashable: Hashable | None = None


SSD, HDD = {"kind": "ssd"}, {"kind": "hdd"}
# A spec, its update, and the field for which that is refused.
UPDATES = [
    ({}, {"engine": "pg"}, None),
    ({}, {"engine": "my"}, "engine"),
    ({"engine": "my"}, {}, "engine"),
    ({}, {"namespace": None}, None),
    ({}, {"namespace": "a"}, "namespace"),
    ({"namespace": "a"}, {}, "namespace"),
    ({"namespace": "a"}, {"namespace": None}, "namespace"),
    ({"a.b-c": 1}, {"a.b-c": 1, "disk": {}}, None),
    ({"a.b-c": 1}, {"a.b-c": "1"}, "a.b-c"),
    ({"cpu": 0.5}, {"cpu": 0.5, "disk": {}}, None),
    ({"cpu": 0.5}, {"cpu": "1"}, "cpu"),
    ({"cpu": "1"}, {}, "cpu"),
    ({"extra": {"a": [1]}}, {"extra": {"a": [1]}, "disk": {}}, None),
    ({"extra": {"a": [1]}}, {"extra": {"a": [2]}}, "extra"),
    ({"whole": [{}]}, {"whole": [{"size": 2}]}, "whole"),
    ({}, {"disk": SSD}, None),
    ({"disk": SSD}, {"disk": SSD | {"size": 2}}, None),
    ({"disk": {}}, {}, None),
    ({"disk": {}}, {"disk": SSD}, "disk.kind"),
    ({"disk": SSD}, {"disk": HDD}, "disk.kind"),
    ({"disk": SSD}, {}, "disk.kind"),
    ({"disk": SSD}, {"disk": None}, "disk.kind"),
    ({"byName": {"a": SSD}}, {"byName": {"b": HDD}}, None),
    ({"byName": {"a": SSD}}, {"byName": {"a": HDD}}, "kind"),
    ({"byName": {"a": SSD}}, {"byName": {"a": {}}}, "kind"),
    ({"keyed": [SSD | {"name": "a"}]}, {"keyed": [HDD | {"name": "b"}, SSD | {"name": "a"}]}, None),
    ({"keyed": [SSD | {"name": "a"}]}, {"keyed": [HDD | {"name": "a"}]}, "kind"),
    ({"hashable": {}}, {"hashable": {"size": 2}}, None),
]


def test_the_api_server_refuses_a_change_to_a_frozen_field(cluster, ns):
    kind = f"{unique('frozen')}.example.com/v1", "Sample"
    [crd] = cluster.apply(crd_of(Operator("a").resource(*kind, spec=Spec, status=Disk)))
    for index, (before, after, field) in enumerate(UPDATES):
        [obj] = cluster.apply(manifest(kind, f"sample-{index}", ns, spec=before))
        update = [{"op": "replace", "path": "/spec", "value": after}]
        if field is None:
            cluster.patch(obj, update)
        else:
            with pytest.raises(ApiError, match=f" {field} is immutable"):
                cluster.patch(obj, update)
    with pytest.raises(ApiError, match="spec: Required"):
        cluster.patch(obj, {"spec": None})
    cluster.patch(obj, {"status": {"size": 2}}, status=True)
    assert cluster.patch(obj, {"status": SSD}, status=True)["status"]["kind"] == "ssd"
    cluster.delete(crd)


@pytest.mark.parametrize(
    ("field", "says"),
    [
        ((list[Disk], ...), "Spec.odd is a list whose items have a frozen field"),
        ((list[Disk], Field(json_schema_extra=KEYED)), r"Spec.odd has entries .*max_length"),
        ((dict[str, Disk] | None, None), r"Spec.odd has entries .*max_length"),
        ((dict[str, list[Disk]], Field(max_length=3)), r"Spec.odd\[…\] is a list"),
        ((dict[str, Disk], Field(max_length=10**6)), "would cost more than the API server allows"),
        ((str, Field(frozen=True, alias="a b")), "Spec.a b is frozen, and CEL cannot name it"),
    ],
)
def test_a_rule_that_the_api_server_would_refuse_is_explained(field, says):
    resource = Operator("a").resource("example.com/v1", "Odd", spec=create_model("Spec", odd=field))
    with pytest.raises(BadInput, match=says):
        crd_of(resource)
