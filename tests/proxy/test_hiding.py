import json

import pytest

from shardctl.model.errors import BadInput
from shardctl.model.objects import Meta
from shardctl.proxy.bodies import Body, Format
from shardctl.proxy.hiding import hide_keys, hide_keys_within, preserve_hidden_keys

PREFIX = "apps.shardctl.io"
CLAIM, ANNOTATION = f"{PREFIX}/owner", f"{PREFIX}/restamp"
CLAIM_PATH = "/metadata/labels/" + CLAIM.replace("/", "~1")
CURRENT = Meta(labels={CLAIM: "a.0", "team": "a"}, annotations={ANNOTATION: "unknown"})


def entry(manager, *labels):
    return {
        "manager": manager,
        "fieldsV1": {"f:metadata": {"f:labels": {".": {}} | {f"f:{key}": {} for key in labels}}},
    }


STORED = {
    "metadata": {
        "name": "web",
        "labels": CURRENT.labels | {"other.shardctl.io/owner": "b.0"},
        "annotations": CURRENT.annotations,
        "managedFields": [entry(PREFIX, CLAIM), entry("kubectl", "team", CLAIM)],
    },
    "spec": {"items": [{"metadata": {"labels": {CLAIM: "the user's"}}}]},
}
SHOWN = STORED | {
    "metadata": {
        "name": "web",
        "labels": {"team": "a", "other.shardctl.io/owner": "b.0"},
        "managedFields": [entry("kubectl", "team")],
    }
}


@pytest.mark.parametrize(
    ("hide", "wrap"),
    [
        (hide_keys, lambda obj: obj),
        (hide_keys, lambda obj: {"kind": "SiteList", "items": [obj]}),
        (hide_keys, lambda obj: {"kind": "Table", "rows": [{"cells": [1], "object": obj}]}),
        (hide_keys_within, lambda obj: {"type": "ADDED", "object": obj}),
        (hide_keys_within, lambda obj: {"type": "ADDED", "object": {"kind": "Table", "rows": [{"object": obj}]}}),
    ],
)
def test_a_response_loses_this_operators_keys_and_nothing_else(hide, wrap):
    assert json.loads(hide(json.dumps(wrap(STORED)).encode(), PREFIX)) == wrap(SHOWN)


def test_what_is_not_metadata_keeps_its_bytes_at_any_depth():
    spec = b'{"a":' * 5000 + b"1.10" + b"}" * 5000
    response = b'{"metadata":{"name":"web","labels":{"%s":"a.0"}},"spec":%s}' % (CLAIM.encode(), spec)
    assert hide_keys(response, PREFIX) == b'{"metadata":{"name":"web"},"spec":%s}' % spec


def kept(format, given, current=CURRENT):
    return json.loads(preserve_hidden_keys(Body(json.dumps(given).encode(), format), PREFIX, current))


WHOLE = {"labels": {"x": "y", CLAIM: "a.0"}, "annotations": {ANNOTATION: "unknown"}}


@pytest.mark.parametrize(
    ("format", "given", "sent"),
    [
        (Format.JSON, {"labels": {"x": "y"}}, WHOLE),
        (Format.JSON, {"labels": {"x": "y", CLAIM: "b.0"}}, WHOLE),
        (Format.APPLY, {"labels": {"x": "y", CLAIM: "b.0"}}, {"labels": {"x": "y"}}),
        (Format.MERGE_PATCH, {"labels": {"x": "y", CLAIM: None}}, {"labels": {"x": "y"}}),
        (Format.MERGE_PATCH, {"labels": None, "annotations": None}, {"labels": {"team": None}, "annotations": {}}),
        (Format.STRATEGIC_PATCH, {"labels": {"$patch": "replace", "x": "y"}}, {"labels": {"team": None, "x": "y"}}),
        (Format.STRATEGIC_PATCH, {"labels": {"$patch": "delete"}}, {"labels": {"team": None}}),
        (Format.STRATEGIC_PATCH, {"labels": {"$retainKeys": ["team"]}}, {"labels": {}}),
        (Format.STRATEGIC_PATCH, {"$patch": "replace", "labels": {"x": "y"}}, {"$patch": "replace", **WHOLE}),
    ],
)
def test_no_write_changes_a_hidden_key(format, given, sent):
    assert kept(format, {"metadata": given, "spec": {"n": 1}}) == {"metadata": sent, "spec": {"n": 1}}


def test_a_new_object_cannot_bring_a_claim():
    assert kept(Format.JSON, {"metadata": {"labels": {CLAIM: "b.0"}}}, None) == {"metadata": {}}


def test_an_apply_in_yaml_passes_as_it_is_unless_it_has_a_hidden_key():
    plain = b"metadata:\n  labels: {x: y}\nspec: {on: 010}\n"
    assert preserve_hidden_keys(Body(plain, Format.APPLY), PREFIX, CURRENT) == plain
    forged = f"metadata:\n  labels: {{x: z, {CLAIM}: b.0}}\n".encode()
    sent = preserve_hidden_keys(Body(forged, Format.APPLY), PREFIX, CURRENT)
    assert json.loads(sent) == {"metadata": {"labels": {"x": "z"}}}


def op(verb, path, **more):
    return {"op": verb, "path": path, **more}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (op("add", "/metadata/labels/x", value="y"), [op("add", "/metadata/labels/x", value="y")]),
        (op("add", "/metadata/labels", value={"x": "y"}), [op("add", "/metadata/labels", value=WHOLE["labels"])]),
        (op("remove", "/metadata/labels"), [op("replace", "/metadata/labels", value={CLAIM: "a.0"})]),
        (op("replace", "/metadata", value={"labels": {"x": "y"}}), [op("replace", "/metadata", value=WHOLE)]),
        (op("replace", "", value={"metadata": {"labels": {"x": "y"}}}), [op("replace", "", value={"metadata": WHOLE})]),
        (op("remove", CLAIM_PATH), []),
        (op("replace", CLAIM_PATH, value="b.0"), []),
    ],
)
def test_no_json_patch_changes_a_hidden_key(given, sent):
    assert kept(Format.JSON_PATCH, [given]) == sent


@pytest.mark.parametrize(
    ("format", "given"),
    [
        (Format.MERGE_PATCH, {"metadata": None}),
        (Format.STRATEGIC_PATCH, {"metadata": {"$retainKeys": ["name"]}}),
        (Format.JSON_PATCH, [op("move", "/spec/x", **{"from": CLAIM_PATH})]),
        (Format.JSON_PATCH, [op("copy", "/spec/selector", **{"from": "/metadata/labels"})]),
        (Format.JSON_PATCH, [op("remove", "/metadata")]),
        (Format.JSON_PATCH, [op("remove", "x/metadata/labels")]),
        (Format.JSON_PATCH, {"not": "a list"}),
        (Format.JSON, {"metadata": {"labels": 7}}),
    ],
)
def test_a_write_that_cannot_be_made_safe_is_refused(format, given):
    with pytest.raises(BadInput):
        kept(format, given)
