"""Nothing that a hook raises ends a real process."""

from shardctl.testing import wait_for
from tests.kit import SITE, holder, site

OPERATOR = """
import asyncio
import sys

from shardctl import Operator

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site")
failed = set()


class Odd(BaseException):
    pass


async def throw(error):
    raise error


async def in_a_group(error):
    async with asyncio.TaskGroup() as group:
        group.create_task(throw(error))


async def in_a_callback():
    asyncio.get_running_loop().call_soon(sys.exit, 0)
    await asyncio.sleep(0)
    raise RuntimeError("so that it is retried")


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


WAYS = {
    "exit": lambda: throw(SystemExit(0)),
    "interrupt": lambda: throw(KeyboardInterrupt()),
    "generator-exit": lambda: throw(GeneratorExit()),
    "own-class": lambda: throw(Odd()),
    "cancelled": lambda: throw(asyncio.CancelledError()),
    "surrogate": lambda: throw(ValueError("\\ud83d")),
    "task-exit": lambda: asyncio.create_task(throw(SystemExit(0))),
    "task-interrupt": lambda: asyncio.create_task(throw(KeyboardInterrupt())),
    "group-exit": lambda: in_a_group(SystemExit(0)),
    "group-own-class": lambda: in_a_group(Odd()),
    "thread-exit": lambda: asyncio.to_thread(sys.exit, 0),
    "callback-exit": in_a_callback,
    "self-cancel": cancel_itself,
}


def failing_once(name):
    async def hook(obj, ctx):
        way = obj["metadata"]["name"]
        if (name, way) not in failed:
            failed.add((name, way))
            await WAYS[way]()
        if name == "reconcile":
            await ctx.set_status({"servedBy": ctx.shard})

    return hook


for name in ("validate", "reconcile", "handover", "finalize"):
    getattr(sites, name)(failing_once(name))
"""


def test_whatever_a_hook_raises_is_logged_and_retried_and_the_process_still_obeys_sigterm(cluster, ns, tmp_path):
    ways = [line.split('"')[1] for line in OPERATOR.partition("WAYS")[2].partition("}")[0].splitlines()[1:]]
    (tmp_path / "failing.py").write_text(OPERATOR)
    process = cluster.start("run", tmp_path / "failing.py", "--shard", "a", "--selector", "team=a")

    def until(condition):
        wait_for(lambda: not process.running or condition(cluster.list(*SITE, ns)))
        assert process.running

    sites = cluster.apply(*(site(way, ns, team="a") for way in ways))
    until(lambda found: all(each["status"]["servedBy"] for each in found))
    for each in sites:
        cluster.label(each, team="nobody")
    until(lambda found: all(len(each["metadata"]["labels"]) == 1 for each in found))
    for each in sites:
        cluster.label(each, team="a")
        cluster.delete(each)
    until(lambda found: not found)
    for hook in ("validate", "reconcile", "handover", "finalize"):
        assert f"The {hook} hook raised SystemExit" in process.output
    assert process.stop() == 0
    assert not holder(cluster, "sites.a.0")
