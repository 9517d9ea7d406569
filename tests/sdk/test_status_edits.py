"""`set_status` with the status that the hook has read, while others write to it."""

import asyncio
import copy
import tracemalloc

import pytest
from pydantic import BaseModel

from shardctl.model.objects import Kind, StoredObject
from shardctl.sdk.status_edits import StatusEdits
from shardctl.testing import wait_for
from tests.kit import ZONE, handed_over, manifest, unique
from tests.probe import Latch, Probe, nothing


class Spec(BaseModel):
    pass


class Disk(BaseModel):
    size: int = 0
    used: int = 0


class Status(BaseModel):
    size: int = 0
    lag: int = 0
    disk: Disk = Disk()
    spare: Disk = Disk()
    peers: dict[str, str] = {}
    conditions: list[dict[str, str | int]] = []


OLD, NEW, MINE = ({"type": type, "status": "True"} for type in ("Old", "New", "Mine"))
READ = {"size": 1, "lag": 1, "disk": {"size": 1}, "peers": {"a": "up"}, "conditions": [OLD]}
NEWER = {"lag": 9, "disk": {"used": 9}, "spare": {"used": 9}, "peers": {"b": "up"}, "conditions": [OLD, NEW]}
BOTH = NEWER | {"size": 1, "disk": {"size": 1, "used": 9}, "peers": {"a": "up", "b": "up"}}
TYPED = {"spec": Spec, "status": Status}


def status_after(cluster, body, hook="reconcile", **options):
    """Run `body(obj, ctx)` on an object with the status READ, once NEWER has been merged into the stored one."""
    latch = Latch()

    async def held(obj, ctx):
        await body(obj, ctx, latch.passed)

    probe = Probe(**{"reconcile": nothing, hook: held}, kind=ZONE, **options)
    [zone] = cluster.apply(handed_over(manifest(ZONE, unique("zone"), "", {"team": "a"}, spec={})))
    cluster.patch(zone, {"status": READ}, status=True)
    cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait(hook, "start")
    cluster.patch(zone, {"status": NEWER}, status=True)
    latch.open()
    wait_for(lambda: probe.seen(hook) or probe.seen(hook, "failed"))
    assert not probe.seen(hook, "failed")
    status = cluster.fresh(zone)["status"]
    return status | {"conditions": [each for each in status["conditions"] if each["type"] != "Accepted"]}


async def assign(obj, ctx, others):
    await others()
    obj.status.size = 2
    await ctx.set_status(obj.status)


async def copy_the_model(obj, ctx, others):
    await others()
    await ctx.set_status(obj.status.model_copy(update={"size": 2}))


async def assign_in_the_dict(obj, ctx, others):
    await others()
    obj["status"]["size"] = 2
    await ctx.set_status(obj["status"])


async def copy_the_dict(obj, ctx, others):
    await others()
    await ctx.set_status(copy.deepcopy(obj["status"]) | {"size": 2})


async def hold_an_earlier_version(obj, ctx, others):
    earlier = obj["status"]
    await others()
    while obj["status"]["lag"] != NEWER["lag"]:
        await asyncio.sleep(0.005)
    earlier["size"] = 2
    await ctx.set_status(earlier)


async def hold_a_copy_of_the_dict(obj, ctx, others):
    mine = {**obj["status"]}
    await others()
    while obj["status"]["lag"] != NEWER["lag"]:
        await asyncio.sleep(0.005)
    await ctx.set_status(mine | {"size": 2})


async def hold_a_copy_of_the_model(obj, ctx, others):
    mine = obj.status.model_copy(deep=True)
    await others()
    while obj.status.lag != NEWER["lag"]:
        await asyncio.sleep(0.005)
    mine.size = 2
    await ctx.set_status(mine)


async def copy_the_raw_status(obj, ctx, others):
    await others()
    await ctx.set_status({**obj.raw["status"], "size": 2})


async def copy_some_fields(obj, ctx, others):
    await others()
    await ctx.set_status({key: value for key, value in obj["status"].items() if key != "peers"} | {"size": 2})


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (assign, TYPED),
        (copy_the_model, TYPED),
        (assign_in_the_dict, {}),
        (copy_the_dict, {}),
        (copy_the_raw_status, TYPED),
        (copy_some_fields, {}),
        (hold_an_earlier_version, {"hook": "daemon"}),
        (hold_a_copy_of_the_dict, {"hook": "daemon"}),
        (hold_a_copy_of_the_model, TYPED | {"hook": "daemon"}),
    ],
)
def test_only_what_the_hook_has_changed_is_written(cluster, body, options):
    assert status_after(cluster, body, **options) == BOTH | {"size": 2}


def test_maps_are_merged_by_field_and_conditions_by_type(cluster):
    async def body(obj, ctx, others):
        await others()
        obj.status.disk.size = obj.status.spare.size = 2
        del obj.status.peers["a"]
        obj.status.conditions = [MINE]
        await ctx.set_status(obj.status)

    disk = {"size": 2, "used": 9}
    changed = {"disk": disk, "spare": disk, "peers": {"b": "up"}, "conditions": [NEW, MINE]}
    assert status_after(cluster, body, **TYPED) == BOTH | changed


def test_a_field_can_be_set_back_to_what_was_read(cluster):
    async def body(obj, ctx, others):
        await others()
        for size in (2, 1):
            obj.status.size = size
            await ctx.set_status(obj.status)

    assert status_after(cluster, body, **TYPED) == BOTH


def test_a_status_that_the_hook_has_made_itself_is_written_whole(cluster):
    async def body(obj, ctx, others):
        await others()
        await ctx.set_status(Status(size=2, lag=READ["lag"]))

    assert status_after(cluster, body, **TYPED) == BOTH | {"size": 2, "lag": READ["lag"]}


@pytest.mark.parametrize("options", [{}, TYPED])
def test_a_literal_is_written_whole_though_it_has_every_field_that_was_read(cluster, options):
    async def body(obj, ctx, others):
        read = (obj.raw if options else obj)["status"]
        await others()
        make = Status if options else dict
        await ctx.set_status(make(size=2, lag=1, disk=read["disk"], peers=read["peers"], conditions=[OLD]))

    status = status_after(cluster, body, **options)
    assert (status["size"], status["lag"], status["conditions"]) == (2, 1, [OLD])


def version(status):
    return StoredObject.of(Kind(*ZONE, "zones"), {"status": status})


def shown(edits, status):
    obj = version(status)
    given = obj.status
    edits.show(obj, given)
    return given


def test_a_copy_is_known_though_all_its_values_are_small_numbers():
    edits = StatusEdits(Probe().resource)
    mine = {**shown(edits, {"size": 1, "lag": 1}), "size": 2}
    shown(edits, {"size": 1, "lag": 9})
    assert edits.edit(mine, {}).patch == {"size": 2}
    assert edits.edit({"size": 1, "lag": 9}, {}).patch == {"size": 1, "lag": 9}


def test_a_status_that_was_read_empty_keeps_the_conditions_of_others():
    edits = StatusEdits(Probe().resource)
    mine = shown(edits, {})
    shown(edits, {"conditions": [NEW]})
    mine["conditions"] = [MINE]
    assert edits.edit(mine, {}).conditions([NEW]) == [NEW, MINE]


def test_a_daemon_keeps_only_the_versions_of_which_it_holds_a_copy():
    edits = StatusEdits(Probe().resource)
    first = {**shown(edits, {"size": -1, "lag": 1})}
    tracemalloc.start()
    for size in range(200):
        status = shown(edits, {"size": size, "log": "x" * 50_000})
        edits.record_written(edits.edit({**status, "size": 0, "last": dict.fromkeys(status, 0)}, {}).patch)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000
    assert "lag" not in edits.edit(first, {}).patch
