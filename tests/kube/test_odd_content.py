"""Whatever the API server takes can be sent to it, and read back."""

import random
from datetime import UTC, datetime

import msgspec
import pytest

from shardctl.kube.client import Query
from shardctl.kube.events import Recorder
from shardctl.model.conditions import conditions_of, with_condition
from shardctl.model.errors import BadInput
from shardctl.model.objects import StoredObject
from tests import kit
from tests.kube.watching import CONFIG_MAPS, SITES, until, watching

AWKWARD = [
    *map(chr, [*range(0x21), *range(0x7F, 0xA1), 0x2028, 0x2029, 0xD7FF, 0xE000, 0xFEFF, 0xFFFD, 0xFFFE, 0xFFFF]),
    *map(chr, [0x10000, 0x1F600, 0x1FFFF, 0x10FFFF]),
    *('"', "\\", "\\u0085", '":', " ", "  ", "#", ": ", "? ", "<<", "---", "\n---\n", "/", "&a", "*a", "!!", "é", "a"),
]


@pytest.mark.parametrize(
    "spec", [kit.nested(1200), kit.nested(9990, b"[", b"]")], ids=["maps, and so managedFields", "lists"]
)
async def test_a_deep_object_is_listed_watched_and_written(cluster, client, ns, spec):
    notes = await client.discovery.kind(*kit.NOTE)
    async with watching(cluster.kubeconfig, ns, Query(notes)) as seen:
        deep = await client.create(notes, kit.manifest(kit.NOTE, "deep", ns, spec=spec))
        await client.create(notes, kit.manifest(kit.NOTE, "plain", ns))
        labelled = await client.patch(notes, deep.key, {"metadata": {"labels": {"team": "a"}}})
        await until(lambda: len(seen.events) == 3)
    assert deep.too_deep and labelled.meta.labels == {"team": "a"} and seen.last.meta == labelled.meta
    for metadata_only in (False, True):
        found, _ = await client.snapshot(Query(notes, metadata_only=metadata_only), ns)
        assert [(obj.meta.name, obj.meta.labels) for obj in found] == [("deep", {"team": "a"}), ("plain", {})]


async def test_broken_text_in_a_raw_field_is_listed_and_watched(cluster, client, ns):
    revisions = await client.discovery.kind("apps/v1", "ControllerRevision")
    data = msgspec.Raw(b'{"surrogate":"\\ud83d","latin":"\xff","huge":1%s}' % (b"0" * 30))
    async with watching(cluster.kubeconfig, ns, Query(revisions)) as seen:
        await client.create(revisions, {"metadata": {"name": "odd", "namespace": ns}, "revision": 1, "data": data})
        await until(lambda: seen.events)
    (listed,), _ = await client.snapshot(Query(revisions), ns)
    for obj in (listed, seen.last):
        assert obj.to_dict()["data"] == {"surrogate": "\ufffd", "latin": "\ufffd", "huge": 10**30}


@pytest.mark.parametrize("text", ["a\u0085b", "a \u2028 b", "\x7f", "\uffff"], ids=ascii)
async def test_text_that_yaml_reads_otherwise_is_applied_whole(client, ns, text):
    applied = await client.apply(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "text", ns, data={"text": text}))
    assert applied.to_dict()["data"] == {"text": text}


async def test_any_key_and_any_text_is_applied_whole(client, ns):
    rng, notes = random.Random(12), await client.discovery.kind(*kit.NOTE)

    def text():
        length = rng.choice([0, 1, 2, 5, 20, rng.randint(150, 400), rng.randint(990, 1030)])
        alphabet = rng.choice([AWKWARD, rng.sample(AWKWARD, 2), ["k"], [chr(rng.randrange(0xE000, 0x110000))]])
        return "".join(rng.choices(alphabet, k=length))

    for _ in range(60):
        spec = {text(): rng.choice([text(), [text()], {text(): text()}]) for _ in range(rng.choice([1, 12]))}
        applied = await client.apply(notes, kit.manifest(kit.NOTE, "text", ns, spec=spec), dry_run=True)
        assert applied.to_dict()["spec"] == spec


async def test_a_lone_surrogate_is_refused_before_it_is_sent(client, ns):
    with pytest.raises(BadInput, match="lone surrogate"):
        await client.apply(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "text", ns, data={"text": "\ud83d"}))


async def test_an_event_and_a_condition_escape_a_lone_surrogate(cluster, client, ns):
    site = StoredObject.of(SITES, *cluster.apply(kit.site("web", ns)))
    await Recorder(client, "sites").record(site, "Bad\udcff", "half \ud83d", warning=True)
    assert [(each["reason"], each["message"]) for each in cluster.list("v1", "Event", ns)] == [
        (r"Bad\udcff", r"half \ud83d")
    ]
    notes = await client.discovery.kind(*kit.NOTE)
    conditions = with_condition([], "Ready", "False", "Bad", "half \ud83d", generation=1, now=datetime.now(UTC))
    note = await client.create(notes, kit.manifest(kit.NOTE, "web", ns, status={"conditions": conditions}))
    assert conditions_of(note.to_dict())[0]["message"] == r"half \ud83d"
