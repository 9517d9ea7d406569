"""The CRD of a model, and that the API server and the model accept the same specs."""

import copy
import enum
import json
import random
import subprocess
import sys
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
import yaml
from pydantic import BaseModel, Field, create_model

from shardctl import ApiError, Invalid, Operator
from shardctl.model.errors import BadInput
from shardctl.sdk.crd import crd_of
from tests.kit import manifest, unique

SOURCE = '''
from typing import Literal
from pydantic import BaseModel, Field
from shardctl import Operator

class Disk(BaseModel):
    """Where the data is kept."""
    size_gib: int = Field(10, gt=0)

class Spec(BaseModel):
    replica_count: int = Field(1, ge=1, description="How many servers.")
    most: int = 5
    region: Literal["eu", "no"] = "no"
    disk: Disk | None = None

class Status(BaseModel):
    size: int

print("noise")
operator = Operator("caches")
operator.resource(
    "cli.example.com/v1", "Proxy", spec=Spec, status=Status, scope="Cluster", short_names=["px"],
    printer_columns={"Size": "status.size"}, selectable_fields=["spec.region"],
    rules={"self.replicaCount <= self.most": "replicaCount is above most"}, scale=["spec.replicaCount", "status.size"],
)
operator.resource("v1", "ConfigMap")
'''


def test_the_command_needs_no_cluster_and_its_crd_works(cluster, tmp_path):
    (tmp_path / "caches.py").write_text(SOURCE)
    command = [sys.executable, "-m", "shardctl", "crd", tmp_path / "caches.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ConfigMap has no spec=" in done.stderr
    cluster.kubectl("apply", "-f", "-", input=done.stdout)
    [crd] = cluster.apply(yaml.safe_load(done.stdout))
    parts = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    expected = {"type": "integer", "minimum": 1, "default": 1, "description": "How many servers."}
    assert parts["spec"]["properties"]["replicaCount"] == expected
    assert (crd["metadata"]["name"], crd["spec"]["scope"]) == ("proxies.cli.example.com", "Cluster")

    kind = "cli.example.com/v1", "Proxy"
    one, _ = cluster.apply(manifest(kind, "one", spec={"disk": {}}), manifest(kind, "two", spec={"region": "eu"}))
    assert one["spec"] == {"replicaCount": 1, "most": 5, "region": "no", "disk": {"sizeGib": 10}}
    cluster.patch(one, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, status=True)
    assert cluster.patch(one, {"status": {"size": 7}}, status=True)["status"]["conditions"]
    table = cluster.kubectl("get", "px", "--field-selector", "spec.region=no").split()
    assert table[:5] == ["NAME", "SIZE", "AGE", "one", "7"] and len(table) == 6
    with pytest.raises(ApiError, match="replicaCount is above most"):
        cluster.patch(one, {"spec": {"replicaCount": 6}})
    cluster.kubectl("scale", "px", "one", "--replicas=2")
    assert cluster.fresh(one)["spec"]["replicaCount"] == 2
    cluster.delete(crd)


class Tree(BaseModel):
    branches: list["Tree"] = []


class Cat(BaseModel):
    lives: int


class Dog(BaseModel):
    tricks: int


@pytest.mark.parametrize(
    ("type", "says"),
    [
        (Tree, r"Spec.odd.branches\[…\] makes Tree recursive"),
        (Cat | Dog, "Spec.odd is a union"),
        (bool | str, "Spec.odd is a union"),
        (tuple[int, str], "Spec.odd is a tuple of several types"),
        (dict[int, str], "Spec.odd is a dict whose keys"),
        (Decimal, "Spec.odd is a Decimal"),
        (Callable[[], None], "Spec.odd is of a type that has no form in JSON"),
        (Annotated[str, Field(pattern=r"(?x)a b")], "Spec.odd has the pattern"),
    ],
)
def test_a_type_that_a_crd_cannot_hold_is_refused_by_name(type, says):
    with pytest.raises(BadInput, match=says):
        crd_of(Operator("a").resource("example.com/v1", "Odd", spec=create_model("Spec", odd=(type, ...))))


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


TIME, ID = "2030-01-31T12:00:00Z", "123e4567-e89b-12d3-a456-426614174000"
# Each type, a value that it takes, and values on both sides of its edges.
LEAVES = [
    (int, 1, [0, -1, 2**31, 2**63 - 1, 2.0, 2.5, "1"]),
    (Annotated[int, Field(ge=1, le=5)], 1, [0, 5, 6]),
    (Annotated[int, Field(gt=-2, lt=9, multiple_of=2)], 2, [-2, 0, 3, 8, 10]),
    (float, 0.5, [1, -1e30, "0.5"]),
    (Annotated[float, Field(gt=0, le=1)], 0.5, [0, 0.0, 1, 1.01]),
    (Annotated[float, Field(ge=0.5, lt=2.5)], 1.5, [0, 0.4, 0.5, 2, 2.5, 3]),
    (bool, True, [False, 1, "true"]),
    (str, "x", ["", 1]),
    (Annotated[str, Field(min_length=2, max_length=3)], "ab", ["a", "é", "ééé", "abcd"]),
    (Annotated[str, Field(pattern=r"^[a-z]\d+$")], "a1", ["a", "a1\n", "a٣", "A1"]),
    (Literal["on", "off"], "on", ["off", "On", True]),
    (Literal[1, 2], 1, [2, 3, "1", True]),
    (Colour, "red", ["green", "RED"]),
    (int | str, "50%", [5, 5.5, True]),
    (datetime, TIME, ["2030-01-31", "2030-01-31T12:00:00", "2030-02-30T12:00:00Z", TIME[:-1] + ".5+02:00", 5]),
    (date, "2030-01-31", ["2030-13-01", TIME]),
    (timedelta, "90s", ["1h30m", "1.5h", "PT1S", "3d", 90]),
    (UUID, ID, [ID.upper(), ID.replace("-", ""), "x"]),
    (set[int], [1], [[], [1, 2], [1, 1], ["1"]]),
    (dict[str, Any], {"a_b": [None]}, [{}, []]),
    (Any, "x", [1, [], {"a": {"b": 1}}]),
]
ANYTHING = [None, "text", 7, True, [], {}, [None]]


def random_type(rng, depth):
    """A type, and a function that draws a value for it, which is wrong with about the chance that it is given."""
    form = rng.choice(["leaf"] * 4 + (["optional", "list", "map", "model"] if depth else []))
    if form == "model":
        return random_model(rng, depth - 1)
    if form == "leaf":
        type, good, edges = rng.choice(LEAVES)
        return type, lambda risk: copy.deepcopy(rng.choice(edges * 2 + ANYTHING) if rng.random() < risk else good)
    inner, draw = random_type(rng, depth - 1)
    if form == "optional":
        return inner | None, lambda risk: None if rng.random() < 0.3 else draw(risk)

    def some(risk):
        return [draw(risk) for _ in range(3 if rng.random() < risk else rng.randint(0, 2))]

    if form == "list":
        return Annotated[list[inner], Field(max_length=2)], some
    return dict[str, inner], lambda risk: {f"key_{index}": each for index, each in enumerate(some(risk))}


def random_model(rng, depth):
    fields, draws = {}, {}
    for letter in "abcd"[: rng.randint(1, 4)]:
        (type, draw), alias, default = random_type(rng, depth), rng.choice([None, None, f"{letter}-URL"]), ...
        if rng.random() < 0.3:
            type, default = type | None, None
        elif rng.random() < 0.4:
            (type, default, edges) = rng.choice([leaf for leaf in LEAVES[:14] if leaf[0] is not Colour])
            draw = lambda risk, values=(*edges, None): rng.choice(values[:1] + values * (rng.random() < risk))  # noqa: E731
        fields[f"field_{letter}"] = type, Field(default, alias=alias)
        draws[alias or f"field{letter.upper()}"] = draw, default is ...

    def draw_model(risk):
        given = ((key, draw) for key, (draw, needed) in draws.items() if rng.random() > (risk / 3 if needed else 0.4))
        return {key: draw(risk) for key, draw in given}

    return create_model(unique("Model").replace("-", ""), **fields), draw_model


def verdict(call, *arguments):
    try:
        return call(*arguments)
    except (Invalid, ApiError) as error:
        assert isinstance(error, Invalid) or error.status == 422
        return error


@pytest.mark.parametrize("seed", [0])
def test_the_api_server_and_the_model_accept_the_same_specs(cluster, ns, seed):
    rng, version = random.Random(seed), f"{unique('property')}.example.com/v1"
    # One CRD holds many models, each in a field of its own, as the API server is slow to take up a new one.
    models = {f"m{index}": random_model(rng, 2) for index in range(60)}
    whole = create_model("Spec", **{name: (model | None, None) for name, (model, _) in models.items()})
    resource = Operator("a").resource(version, "Sample", spec=whole)
    [crd] = cluster.apply(crd_of(resource))
    [sample] = cluster.apply(manifest((version, "Sample"), "sample", ns, spec={}))
    refused, disputed = [], []
    for name, (_, draw) in [*models.items()] * 10:
        spec = {name: draw(rng.choice([0.05, 0.3]))}
        read = verdict(resource.spec.read, spec)
        stored = verdict(cluster.patch, sample, [{"op": "replace", "path": "/spec", "value": spec}])
        refused.append(isinstance(read, Exception))
        # Where both accept it, they fill in the same defaults.
        served = stored if isinstance(stored, Exception) else stored["spec"]
        if not (refused[-1] if served is stored else verdict(resource.spec.read, served) == read):
            disputed.append(f"{json.dumps(spec)}\n  model: {str(read)[:200]}\n  server: {served}")
    assert not disputed, "\n".join(disputed)
    assert 0.2 < sum(refused) / len(refused) < 0.8
    cluster.delete(crd)
