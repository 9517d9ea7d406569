"""`set_status` with the status that the hook has read, while others write to it."""

import asyncio
import copy

import pytest
from pydantic import BaseModel

from shardctl.testing import wait_for
from tests.kit import ZONE, manifest, unique
from tests.probe import Gate, Probe, nothing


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
    gate = Gate()

    async def held(obj, ctx):
        await body(obj, ctx, gate.passed)

    probe = Probe(**{"reconcile": nothing, hook: held}, kind=ZONE, **options)
    [zone] = cluster.apply(manifest(ZONE, unique("zone"), "", {"team": "a"}, spec={}))
    cluster.patch(zone, {"status": READ}, status=True)
    cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait(hook, "start")
    cluster.patch(zone, {"status": NEWER}, status=True)
    gate.open()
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


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (assign, TYPED),
        (copy_the_model, TYPED),
        (assign_in_the_dict, {}),
        (copy_the_dict, {}),
        (hold_an_earlier_version, {"hook": "daemon"}),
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
