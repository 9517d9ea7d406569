"""Someone stores an object that nests deeper than Python's stack goes.

A process that decodes it by recursion dies at each start, and so does every command that could have removed it.
"""

import contextlib
import json
from http.client import IncompleteRead
from typing import Any

import msgspec
import pytest
from pydantic import BaseModel

from shardctl.model.lease import TOO_DEEP
from shardctl.testing import wait_for
from tests import kit
from tests.gateways import Gateway
from tests.kit import NOTE, manifest
from tests.probe import Probe, nothing, once

MAPS, LISTS = kit.nested(1200), kit.nested(9000, b"[", b"]")


def create(cluster, *manifests):
    """Create objects with a POST, because the YAML parser behind an apply has its own limit on nesting."""
    for each in manifests:
        path = f"/apis/{each['apiVersion']}/namespaces/{each['metadata']['namespace']}/{each['kind'].lower()}s"
        cluster.kubectl("create", "--raw", path, "-f", "-", input=msgspec.json.encode(each).decode())
    return manifests


def reported(cluster, *command):
    return json.loads(cluster.shardctl(*command, "-o", "json").stdout)


def test_a_deep_object_is_reported_and_can_be_moved_freed_fixed_and_deleted(cluster, ns):
    probe, coordinator = Probe(nothing, NOTE, finalize=nothing), kit.start_coordinator(cluster)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}", lease_duration=6)
    maps, lists, _ = create(
        cluster,
        *(
            manifest(NOTE, name, ns, {"team": "a"}, spec=it)
            for name, it in (("maps", MAPS), ("lists", LISTS), ("ok", {}))
        ),
    )
    probe.wait(name="ok")
    assert b'{"f:a":' * 900 in msgspec.json.encode(cluster.fresh(maps)["metadata"]["managedFields"]).replace(
        b'".":{},', b""
    )

    wait_for(lambda: "2 objects" in kit.condition(cluster.get(*kit.SHARD, "sites.a"), "TooDeep").get("message", ""))
    coordinator.wait_for_line("TooDeep", f"Note {ns}/maps")
    (status,) = reported(cluster, "status")["operators"]
    (problem,) = status["problems"]
    assert (status["objects"], problem["cause"]) == (3, "TooDeep")
    assert [each["name"] for each in problem["objects"]] == ["lists", "maps"]
    assert [each["cause"] for each in reported(cluster, "explain", "note/lists", "-n", ns)["problems"]] == ["TooDeep"]

    assert cluster.shardctl("move", "notes", "--all", "-n", ns, "--to", "b").returncode == 0
    assert [cluster.owner(each, "sites") for each in (maps, lists)] == ["b.0", "b.0"]
    cluster.patch(lists, {"status": {"changed": True}})
    assert {call.name for call in probe.seen(phase="start")} == {"ok"}

    cluster.patch(lists, {"spec": "flat"})
    probe.wait(name="lists")
    wait_for(lambda: kit.lease(cluster, "sites.b.0")["metadata"]["annotations"].get(TOO_DEEP) == f"Note {ns}/maps")
    assert cluster.shardctl("remove", "b", "--yes").returncode == 0
    assert cluster.owner(maps, "sites") is None

    cluster.label(maps, team="a")
    cluster.delete(maps)
    probe.wait("finalize", name="maps")
    wait_for(lambda: not cluster.fresh(maps))
    assert coordinator.running


def test_a_deep_object_is_finalized_when_its_spec_has_a_model(cluster, ns):
    class Spec(BaseModel):
        a: dict[str, Any] = {}

    probe = Probe(nothing, NOTE, finalize=nothing, spec=Spec)
    cluster.serve(probe.operator, "a", selector="team=a")
    [note] = create(cluster, manifest(NOTE, "maps", ns, {"team": "a"}, spec={}))
    probe.wait()
    assert kit.FINALIZER in cluster.patch(note, {"spec": MAPS})["metadata"]["finalizers"]
    cluster.delete(note)
    probe.wait("finalize")
    wait_for(lambda: not cluster.fresh(note))


def test_a_hook_that_reads_a_deep_object_gets_its_deepest_values_undecoded(cluster, ns):
    async def read(ctx):
        return [await ctx.get(*NOTE, "maps"), *await ctx.list(*NOTE)]

    create(cluster, manifest(NOTE, "maps", ns, spec=MAPS))
    found = once(cluster, ns, read, reads=[NOTE])
    assert [msgspec.json.encode(each["spec"]) for each in found] == [bytes(MAPS)] * 2


@pytest.mark.parametrize("owning", [{"owns": [NOTE]}, {"owns_any": True}], ids=["declared", "any"])
def test_a_child_that_is_made_deep_is_kept_in_order_and_moves_with_its_parent(cluster, ns, owning):
    async def reconcile(obj, ctx):
        await ctx.apply(manifest(NOTE, "child", spec={"title": "Home"}))

    probe = Probe(reconcile, **owning)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    [web] = cluster.apply(kit.site("web", ns, team="a"))
    probe.wait()
    child = cluster.get(*NOTE, "child", ns)
    for title in ("Changed", "Changed again"):
        cluster.patch(child, {"spec": {"title": title, "more": MAPS}})
        wait_for(lambda: cluster.fresh(child)["spec"]["title"] == "Home")
    cluster.label(web, team="b")
    probe.wait(shard="b")
    wait_for(lambda: cluster.fresh(child)["metadata"]["labels"]["sites.shardctl.io/partition"] == "b.0")
    assert not probe.seen(phase="failed")


def test_a_gateway_passes_deep_objects_on_unchanged_in_both_directions(cluster, ns):
    path, specs = f"/apis/{NOTE[0]}/namespaces/{ns}/notes", {"maps": MAPS, "lists": LISTS, "ok": msgspec.Raw(b"{}")}
    notes = create(cluster, *(manifest(NOTE, name, ns, {"team": "a"}, spec=spec) for name, spec in specs.items()))
    gateway = Gateway(cluster, "a", "--selector=team=a", kinds=["notes"]).ready()

    def send(method, path, body=None):
        with contextlib.closing(gateway.open(method, path, body)) as connection:
            return connection.getresponse().read()

    def has_every_spec(response):
        return all(b'"spec":' + bytes(spec) in response for spec in specs.values())

    def lists_every_spec():
        with contextlib.suppress(IncompleteRead):  # a list is cut off if the share changes meanwhile
            return has_every_spec(send("GET", path))

    wait_for(lists_every_spec)
    events = send("GET", f"{path}?watch=true&timeoutSeconds=1")
    assert has_every_spec(events) and b"sites.shardctl.io" not in events

    send("PUT", f"{path}/lists", send("GET", f"{path}/lists").replace(b'"team":"a"', b'"team":"a","edited":"yes"'))
    stored = cluster.fresh(notes[1])
    assert stored["metadata"]["labels"] == {"team": "a", "edited": "yes", kit.CLAIM: "a.0"}
    assert msgspec.json.encode(stored["spec"]) == bytes(LISTS)


def test_a_lease_with_odd_contents_stops_no_process(cluster):
    cluster.apply(kit.shard("a"))
    odd = manifest(
        kit.LEASE,
        "sites.a.0",
        "shardctl-system",
        spec={"holderIdentity": "x", "renewTime": "0000-01-01T00:00:00.000000Z"},
    )
    odd["metadata"]["annotations"] = {"shardctl.io/drain-seconds": "9" * 5000, "shardctl.io/kinds": "a.b/c . %zz.\n?é"}
    cluster.apply(odd)
    coordinator = kit.start_coordinator(cluster)
    wait_for(lambda: kit.condition(cluster.get(*kit.SHARD, "sites.a"), "NoLiveInstance"))
    assert [each["cause"] for each in reported(cluster, "status")["operators"][0]["problems"]] == ["NoLiveInstance"]
    assert coordinator.stop() == 0
