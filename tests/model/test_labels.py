import random
from urllib.parse import urlencode

import msgspec
import pytest

from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.labels import Selector, format_labels
from tests import kit


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("", ""),
        (" a = b ", "a=b"),
        ("a==b", "a=b"),
        ("a=", "a="),
        ("a in ()", "a="),
        ("a in (x,)", "a in (,x)"),
        ("a in (y, x, y)", "a in (x,y)"),
        ("a notin (x, y),!b", "a notin (x,y),!b"),
        ("b,a!=x,b", "a!=x,b"),
        ("in=notin", "in=notin"),
        ("example.com/Team=A\r\n", "example.com/Team=A"),
    ],
)
def test_a_selector_has_one_text_form_and_survives_a_manifest(text, canonical):
    selector = Selector.parse(text)
    assert str(selector) == canonical
    assert Selector.parse(canonical) == Selector.coerce(selector.to_manifest()) == selector


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A/b=c", "not a label key"),
        ("a=b,", "expected a label key, found its end"),
        ("a=b c", "expected a comma, found 'c'"),
        ("a IN (x)", "found 'IN'"),
        ("a: b", "does not parse"),
        ("a in (x", "expected a comma or"),
        ("a in (x,,)", "expected a value"),
        ("a='b'", "not a label value"),
        ("a=b\N{NO-BREAK SPACE}", r"'b\\xa0' is not a label value"),
        ("a=" + "x" * 64, "at most 63"),
        ("a>1", "which a Shard cannot hold"),
        ("a," * 9000, "Shorten it"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_selector_names_the_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        Selector.parse(text)


@pytest.mark.parametrize("given", ["team=a", {"team": "a"}, {"matchLabels": {"team": "a"}}])
def test_a_selector_may_be_text_labels_or_a_label_selector(given):
    assert Selector.coerce(given) == Selector.equal("team", "a")


@pytest.mark.parametrize(
    "given",
    [
        {"team": 1},
        ["team=a"],
        7,
        {"matchLabels": {"a": "b"}, "team": "a"},
        {"matchExpressions": [{"key": "a", "operator": "in", "values": ["x"]}]},
        {"matchExpressions": [{"key": "a", "operator": "In"}]},
        {"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["x"]}]},
    ],
)
def test_any_other_shape_is_refused(given):
    with pytest.raises(BadInput):
        Selector.coerce(given)


def test_two_values_for_one_key_both_survive_a_manifest():
    impossible = Selector.parse("a=x") & Selector.parse("a=y")
    assert Selector.coerce(impossible.to_manifest()) == impossible
    assert str(impossible.unmet({"a": "x"})) == "a=y"


def test_labels_are_shown_without_claims():
    assert format_labels({"b": "2", "a": "1", kit.CLAIM: "team-a.0"}) == "a=1,b=2"
    assert format_labels({kit.CLAIM: "team-a.0"}) == "<none>"


KEYS = ["a", "b", "in", "x.io/a"]
VALUES = ["", "x", "y", "notin", "1"]
NOISE = [*KEYS, *VALUES, *"=!(),, \t/-_.A'", "==", "!=", " in ", " notin ", "k" * 63, "é"]


def random_selector(rng):
    """Well-formed requirements, half the time with a typo or two."""
    tokens = []
    for _ in range(rng.randint(1, 3)):
        key, value = rng.choice(KEYS), rng.choice(VALUES)
        values = [token for each in rng.choices(VALUES, k=rng.randint(1, 4)) for token in (",", each)][1:]
        compared = [key, rng.choice(["=", "==", "!=", " = "]), value]
        listed = [key, rng.choice([" in ", " notin "]), "(", *values, ")"]
        tokens += [",", *rng.choice([[key], ["!", key], compared, listed])]
    del tokens[0]
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randint(0, len(tokens))
        tokens[at : at + rng.randint(0, 1)] = rng.choices(NOISE, k=rng.randint(0, 1))
    return "".join(tokens)


async def test_we_accept_and_match_what_the_api_server_does(cluster, ns):
    rng = random.Random(1)
    labels = {f"o{n}": {key: rng.choice(VALUES) for key in KEYS if rng.random() < 0.6} for n in range(12)}
    cluster.apply(*(kit.manifest(kit.CONFIG_MAP, name, ns, each) for name, each in labels.items()))

    def ours(text):
        try:
            selector = Selector.parse(text)
        except BadInput:
            return None
        return {name for name, each in labels.items() if selector.matches(each)}

    async def theirs(text):
        path = f"/api/v1/namespaces/{ns}/configmaps?{urlencode({'labelSelector': text})}"
        try:
            body = await client.transport.send(Request("GET", path, "list", "configmaps"))
        except ApiError as error:
            assert error.status == 400
            return None
        return {each["metadata"]["name"] for each in msgspec.json.decode(body)["items"]}

    texts = sorted({random_selector(rng) for _ in range(1200)})
    async with connect(Source(str(cluster.kubeconfig))) as client:
        expected = {text: await theirs(text) for text in texts}
        assert [text for text in texts if ours(text) != expected[text]] == []
        # We send the selector as we format it, not as it was given.
        for text in [text for text in texts if expected[text]][::3]:
            assert await theirs(str(Selector.parse(text))) == expected[text], text
    assert list(expected.values()).count(None) > 200 and sum(map(bool, expected.values())) > 200
