import re

import msgspec
import pytest

from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.namespaces import NOWHERE, SomeNamespaces
from shardctl.model.shard import Partition, Shard, _split_unknown
from shardctl.ownership.shards import installation
from tests import kit

SITE = {"group": "demo.shardctl.io", "kind": "Site"}
TEAM_A = {"matchLabels": {"team": "a"}}


def shard(name="sites.a", **spec):
    return kit.manifest(kit.SHARD, name, spec={"operator": "sites", "kinds": [SITE]} | spec)


def expression(operator, *values, key="team"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


SENSE = {
    "everything": shard(),
    "team=a; spec.region=eu; in a,b": shard(selector=TEAM_A, fieldSelector="spec.region=eu", namespaces=["b", "a"]),
    "namespaces with team notin (a,b)": shard(namespaceSelector=expression("NotIn", "b", "a")),
    "!x.io/team": shard(selector=expression("DoesNotExist", key="x.io/team")),
    "Secret team=a": shard(kinds=[SITE, {"kind": "Secret", "selector": TEAM_A}]),
    "0% of everything": shard("sites." + "a" * 59, percent=0, priority=-(2**31), partitions=256),
    "5% of everything, by namespace": shard(percent=5, hashBy="Namespace", external={}),
    "team=": shard(selector={"matchLabels": {"team": ""}}, external={}),
    r"a=x\,y": shard(fieldSelector=r"a=x\,y", external={"drainSeconds": 0}),
}
NONSENSE = {
    "no operator in the name": shard("a"),
    "another operator's name": shard("other.a"),
    "a dot in the name": shard("sites.a.b"),
    "a name too long for a claim": shard("sites." + "a" * 60),
    "no kinds": shard(kinds=[]),
    "a kind twice": shard(kinds=[SITE, SITE]),
    "an empty kind": shard(kinds=[{"kind": ""}]),
    "a kind with a space": shard(kinds=[{"kind": "a b"}]),
    "a version in the group": shard(kinds=[SITE | {"group": "demo.shardctl.io/v1"}]),
    "a kind's empty selector": shard(kinds=[SITE | {"selector": {}}]),
    "an empty selector": shard(selector={}),
    "empty matchLabels": shard(selector={"matchLabels": {}, "matchExpressions": []}),
    "a selector as text": shard(selector="team=a"),
    "labels with no matchLabels": shard(selector={"team": "a"}),
    "a bad key": shard(selector={"matchLabels": {"a b": "c"}}),
    "a bad value": shard(selector={"matchLabels": {"a": "b c"}}),
    "a number for a value": shard(selector={"matchLabels": {"a": 1}}),
    "In with no values": shard(selector=expression("In")),
    "Exists with values": shard(selector=expression("Exists", "a")),
    "Gt": shard(selector=expression("Gt", "1")),
    "an empty field selector": shard(fieldSelector=""),
    "a bad field selector": shard(fieldSelector="spec.region"),
    "no namespaces": shard(namespaces=[]),
    "an empty namespace": shard(namespaces=["a", ""]),
    "a wildcard namespace": shard(namespaces=["*"]),
    "an empty namespace selector": shard(namespaceSelector={}),
    "both ways to choose namespaces": shard(namespaces=["a"], namespaceSelector=TEAM_A),
    "a misspelt key": shard(namespace=["a"]),
    "percent over 100": shard(percent=101),
    "percent under 0": shard(percent=-1),
    "percent as text": shard(percent="10%"),
    "an unknown hash": shard(hashBy="namespace"),
    "no partitions": shard(partitions=0),
    "too many partitions": shard(partitions=257),
    "a priority out of range": shard(priority=2**31),
    "a negative drain": shard(external={"drainSeconds": -1}),
}


@pytest.fixture
async def admit(cluster):
    """What the API server would store, under the strict validation that kubectl asks for."""
    async with connect(Source(str(cluster.kubeconfig))) as client:

        async def admit(manifest):
            path = "/apis/shardctl.io/v1alpha1/shards?dryRun=All&fieldValidation=Strict"
            request = Request("POST", path, "create", "shards", body=msgspec.json.encode(manifest))
            return msgspec.json.decode(await client.transport.send(request))

        yield admit


async def test_we_and_the_server_accept_valid_shards_and_give_them_the_same_defaults(admit):
    for summary, manifest in SENSE.items():
        read = Shard.from_manifest(manifest)
        assert read.summary == summary
        assert Shard.from_manifest(read.to_manifest()) == read
        for sent in (manifest, read.to_manifest()):
            assert Shard.from_manifest(await admit(sent)).to_manifest() == read.to_manifest()


@pytest.mark.parametrize("name", NONSENSE)
def test_we_refuse_invalid_shards(name):
    with pytest.raises(BadInput):
        Shard.from_manifest(NONSENSE[name])


async def test_the_server_refuses_the_same_invalid_shards(admit):
    admitted = []
    for name, manifest in NONSENSE.items():
        try:
            await admit(manifest)
            admitted.append(name)
        except ApiError as error:
            assert error.status in (400, 422), name
    assert admitted == []


def test_a_shard_cannot_select_on_its_operators_claim():
    with pytest.raises(BadInput, match="which shardctl writes"):
        Shard.from_manifest(shard(selector={"matchLabels": {kit.CLAIM: "a.0"}}))


def test_a_field_of_a_later_version_is_ignored_in_a_cluster():
    assert Shard.from_manifest(shard(weight=2), strict=False) == Shard.from_manifest(shard())


@pytest.mark.parametrize(
    "path",
    [
        "",
        "spec",
        "spec.selector",
        "spec.namespaceSelector.matchExpressions[0]",
        "spec.kinds[0]",
        "spec.kinds[0].selector",
        "spec.external",
        "status",
        "status.conditions[0]",
    ],
)
def test_an_unknown_field_at_any_depth_is_named_and_changes_nothing(path):
    known = shard(
        selector=TEAM_A, namespaceSelector=expression("In", "a"), kinds=[SITE | {"selector": TEAM_A}], external={}
    )
    known["status"] = {"namespaces": ["a"], "conditions": [{"type": "Ready", "status": "True"}]}
    node = later = msgspec.json.decode(msgspec.json.encode(known))
    for step in re.findall(r"\w+", path):
        node = node[int(step) if step.isdigit() else step]
    node["later"] = {"a": 1}
    read = Shard.from_manifest(later, strict=False)
    assert read == Shard.from_manifest(known) and read.unknown == (f"{path}.later".lstrip("."),)


def test_a_selector_with_no_known_field_takes_nothing():
    read = Shard.from_manifest(shard(selector={"matchLater": "a"}), strict=False)
    assert read.unknown == ("spec.selector.matchLater",) and not read.scope.selector.matches({"team": "a"})


def test_no_field_of_the_crd_is_unknown():
    def filled(schema):
        if "properties" in schema:
            return {name: filled(below) for name, below in schema["properties"].items()}
        return [filled(schema["items"])] if "items" in schema else None

    whole = filled(installation()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    assert _split_unknown(whole)[1] == []


def test_a_namespace_selector_covers_nothing_until_it_is_resolved():
    manifest, status = shard(namespaceSelector=TEAM_A), {"status": {"namespaces": ["b"]}}
    assert Shard.from_manifest(manifest).namespaces == NOWHERE
    assert Shard.from_manifest(manifest | status).namespaces == SomeNamespaces.of("b")
    assert Shard.from_manifest(shard(namespaces=["a"]) | status).namespaces == SomeNamespaces.of("a")


@pytest.mark.parametrize("claim", ["team-a.0", "7.255"])
def test_a_claim_names_a_partition(claim):
    assert str(Partition.parse(claim)) == claim


@pytest.mark.parametrize("claim", ["", "draining", "a.", "a.01", "a.-1", "a.b.0", "A.0"])
def test_any_other_claim_names_none(claim):
    assert Partition.parse(claim) is None
