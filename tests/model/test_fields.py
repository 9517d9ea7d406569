import random
from urllib.parse import urlencode

import msgspec
import pytest

from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.objects import Kind, StoredObject
from tests import kit


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("", []),
        ("spec.region==eu", [("spec.region", True, "eu")]),
        (" b != x , a= ,\r\n", [("a", True, ""), ("b", False, "x")]),
        (r"a=x\,y\=\\", [("a", True, "x,y=\\")]),
        ("a=west europe", [("a", True, "west europe")]),
    ],
)
def test_a_selector_is_parsed_and_formatted_again(text, terms):
    selector = FieldSelector.parse(text)
    assert selector.terms == tuple(Term(*each) for each in terms)
    assert FieldSelector.parse(str(selector)) == selector


@pytest.mark.parametrize("text", ["a", "=b", "a=b=c", "a in (b)", "a>1", r"a=\b", "a=b,c", "spec.region: eu"])
def test_a_wrong_selector_gets_a_valid_example(text):
    with pytest.raises(BadInput, match=r"does not parse.*Write it like"):
        FieldSelector.parse(text)


@pytest.mark.parametrize(("text", "needed"), [("metadata.name=a,metadata.namespace!=b", False), ("spec.a=b", True)])
def test_only_a_field_outside_metadata_needs_the_body(text, needed):
    assert FieldSelector.parse(text).needs_body == needed


def test_a_path_through_something_that_is_no_map_is_absent():
    obj = StoredObject.of(Kind("v1", "Any", "anys"), {"spec": "text"})
    assert FieldSelector.parse("spec.region=").unmet(obj) is None


FIELDS = {"text": ["eu", "", "a,b=c", "a\\b", "a b", "é", "!"], "count": [0, 7, -1], "flag": [True, False]}
PATHS = ["metadata.name", "metadata.namespace", *(f"spec.{name}" for name in FIELDS)]
WORDS = ["eu", "", r"a\,b\=c", r"a\\b", "a b", "é", "!", "0", "7", "07", "-1", "true", "false", "True", "o1"]
SLIPS = ["a=b", "=", "a\\b", "\\", "a,b"]


@pytest.fixture
def widgets(cluster):
    """The apiVersion of a kind with a selectable field of each type."""
    crd = kit.crd("Widget", group=f"{kit.unique('fields')}.example.com")
    types = {"text": {"type": "string"}, "count": {"type": "integer"}, "flag": {"type": "boolean"}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": types}}}
    selectable = [{"jsonPath": f".spec.{name}"} for name in FIELDS]
    crd["spec"]["versions"][0] |= {"schema": {"openAPIV3Schema": schema}, "selectableFields": selectable}
    cluster.apply(crd)
    yield f"{crd['spec']['group']}/v1"
    cluster.delete(crd)


async def test_we_accept_and_match_what_the_api_server_does(cluster, ns, widgets):
    rng, kind = random.Random(1), Kind(widgets, "Widget", "widgets")
    specs = [{name: rng.choice(values) for name, values in FIELDS.items() if rng.random() < 0.8} for _ in range(16)]
    manifests = [kit.manifest((widgets, "Widget"), f"o{n}", ns, spec=spec) for n, spec in enumerate(specs)]
    objects = [StoredObject.of(kind, each) for each in cluster.apply(*manifests)]

    def term():
        return rng.choice(PATHS) + rng.choice(["=", "==", "!=", "!="]) + rng.choice([*WORDS, *SLIPS, ns])

    async def theirs(text):
        path = f"/apis/{widgets}/widgets?{urlencode({'fieldSelector': text})}"
        try:
            body = await client.transport.send(Request("GET", path, "list", "widgets"))
        except ApiError as error:
            assert error.status == 400
            return None
        return {each["metadata"]["name"] for each in msgspec.json.decode(body)["items"]}

    refused = matched = 0
    async with connect(Source(str(cluster.kubeconfig))) as client:
        for _ in range(400):
            text = rng.choice([",", ",,"]).join(term() for _ in range(rng.randint(1, 2)))
            expected = await theirs(text)
            if expected is None:
                refused += 1
                with pytest.raises(BadInput):
                    FieldSelector.parse(text)
                continue
            matched += 0 < len(expected) < len(objects)
            selector = FieldSelector.parse(text)
            assert {obj.meta.name for obj in objects if selector.unmet(obj) is None} == expected, text
            assert {obj.meta.name for obj in await client.find(Query(kind, fields=selector))} == expected, text
    assert refused > 30 and matched > 30
