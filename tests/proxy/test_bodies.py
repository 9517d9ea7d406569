import contextlib
import json
import random

import pytest

from shardctl.model.errors import ApiError, BadInput
from shardctl.model.objects import Meta
from shardctl.proxy.bodies import Body, Format, Reference
from shardctl.proxy.hiding import preserve_hidden_keys
from shardctl.proxy.lazy_json import fields, whole
from shardctl.proxy.protobuf import Message, ProtobufField, unwrap

OWNER = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "1", "controller": True}
REFERENCE = Reference("apps/v1", "Deployment", "web", "1", True)
CLAIM = "apps.shardctl.io/owner"


def message(*pairs):
    """Encode pairs of a field number and a value. An integer value must be under 128."""
    return b"".join(
        bytes(
            Message(
                [ProtobufField(number, bytes([value]), 0) if isinstance(value, int) else ProtobufField(number, value)]
            )
        )
        for number, value in pairs
    )


def in_protobuf(*metadata):
    obj = message(*((1, each) for each in metadata), (2, b"\x08\x03"))
    return b"k8s\0" + message((1, message((1, b"apps/v1"), (2, b"ReplicaSet"))), (2, obj), (3, b""), (4, b""))


METADATA = message(
    (1, b"web-1"),
    (11, message((1, b"team"), (2, b"a" * 200))),
    (11, message((1, CLAIM.encode()), (2, b"b.0"))),
    (13, message((1, b"Deployment"), (3, b"web"), (4, b"1"), (5, b"apps/v1"), (6, 1))),
)


@pytest.mark.parametrize(
    ("format", "given"),
    [
        (Format.JSON, {"metadata": {"ownerReferences": [OWNER]}}),
        (Format.STRATEGIC_PATCH, {"metadata": {"ownerReferences": [OWNER, {"$patch": "delete", "uid": "2"}]}}),
        (Format.JSON_PATCH, [{"op": "add", "path": "/metadata/ownerReferences/-", "value": OWNER}]),
        (Format.JSON_PATCH, [{"op": "replace", "path": "/metadata/ownerReferences", "value": [OWNER]}]),
        (Format.JSON_PATCH, [{"op": "add", "path": "/metadata", "value": {"ownerReferences": [OWNER]}}]),
        (Format.APPLY, f"metadata:\r\n  ownerReferences:\r\n  - {json.dumps(OWNER)}\r\n".encode()),
        (Format.PROTOBUF, in_protobuf(METADATA)),
        (Format.PROTOBUF, in_protobuf(message((1, b"web-1")), METADATA)),
    ],
)
def test_the_owners_are_found_in_every_format(format, given):
    assert Body(given if isinstance(given, bytes) else json.dumps(given).encode(), format).owners == [REFERENCE]


def test_a_claim_in_protobuf_is_restored_and_the_rest_is_kept():
    sent = preserve_hidden_keys(
        Body(in_protobuf(METADATA), Format.PROTOBUF), "apps.shardctl.io", Meta(labels={CLAIM: "a.0"})
    )
    labels = [(entry.text(1), entry.text(2)) for entry in unwrap(sent).message(1).messages(11)]
    assert labels == [("team", "a" * 200), (CLAIM, "a.0")]
    assert unwrap(sent).message(2).integer(1) == 3
    assert (Body(sent, Format.PROTOBUF).name, Body(sent, Format.PROTOBUF).owners) == ("web-1", [REFERENCE])


def test_a_format_that_cannot_be_read_is_a_415():
    with pytest.raises(ApiError) as refused:
        Body.of(b"\xa0", "application/cbor")
    assert refused.value.status == 415
    assert Body.of(b"{}", "Application/JSON; charset=utf-8").format is Format.JSON


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 1, 5, 400])
        data[at : at + length] = rng.choice([b"", b"\xff" * 11, rng.randbytes(1), rng.randbytes(3), b"null", b"[]"])
    return bytes(data)


@pytest.mark.parametrize(
    ("format", "valid"),
    [
        (Format.PROTOBUF, in_protobuf(METADATA)),
        (Format.JSON, json.dumps({"metadata": {"labels": {CLAIM: "b.0"}, "ownerReferences": [OWNER]}}).encode()),
        (Format.STRATEGIC_PATCH, b'{"metadata":{"labels":{"$retainKeys":["a"],"$patch":"replace"}}}'),
        (Format.JSON_PATCH, b'[{"op":"add","path":"/metadata","value":{"labels":{"a":"b"}}}]'),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_mangled_body_is_read_or_refused_and_never_changes_the_claim(format, valid):
    rng, read = random.Random(1), 0
    for _ in range(5000):
        body = Body(mutated(valid, rng), format)
        with contextlib.suppress(BadInput):
            _ = body.owners, body.name
        with contextlib.suppress(BadInput):
            sent = preserve_hidden_keys(body, "apps.shardctl.io", Meta(labels={CLAIM: "a.0"}))
            read += 1
            if format is Format.PROTOBUF:
                labels = {entry.text(1): entry.text(2) for entry in unwrap(sent).message(1).messages(11)}
                assert labels[CLAIM] == "a.0"
            elif format is Format.JSON:
                assert whole(fields(fields(fields(sent)["metadata"])["labels"])[CLAIM]) == "a.0"
    assert 0 < read < 5000
