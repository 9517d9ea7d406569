"""An operator that is nearly always in the middle of a hook, and records each hook in the journal."""

import asyncio
import contextlib
import os
import random
import sys
import time

from scenarios.chaos.fleet import LEASE_SECONDS
from scenarios.chaos.journal import Journal
from shardctl import Operator, Requeue

SLOWNESS = 1  # multiplies the duration of reconciles, timers and threads
journal = Journal(os.environ["JOURNAL"])
operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")])


@contextlib.contextmanager
def recorded(hook, site, ctx, **details):
    details |= {"hook": hook, "name": site["metadata"]["name"], "partition": ctx.partition}
    details |= {"run": journal.position(), "lease_lost": ctx.trigger.change == "lease lost"}
    journal.record("start", **details)
    try:
        yield details["run"]
    finally:
        journal.record("end", **details)


def recorded_exit(status, exit=os._exit):
    journal.record("kill", victim=os.getpid())
    exit(status)


os._exit = recorded_exit  # shardctl calls this when a thread would outlast its Lease


async def leave_a_thread(kind, site, ctx, run):
    """Start a thread and stop waiting for it. Most threads run on after that, and a few outlast a Lease."""

    def block():
        with recorded(kind, site, ctx, of=run):
            time.sleep(LEASE_SECONDS + 2 if random.random() < 0.01 else random.uniform(0, 0.3) * SLOWNESS)

    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ctx.in_thread(block), 0.05)


async def write(ctx, status):
    """Set the status, and return whether the response came in time. A slow write is left in flight."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ctx.set_status(status), 0.3)
        return True
    return False


@operator.lifespan
async def lifespan(reader):
    print("started", file=sys.stderr)
    yield


@sites.reconcile
async def reconcile(site, ctx):
    name = site["metadata"]["name"]
    with recorded("reconcile", site, ctx) as run:
        await asyncio.sleep(random.uniform(0.1, 0.5) * SLOWNESS)
        child = await ctx.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": site["spec"]}
        )
        journal.record("child", name=name, uid=child["metadata"]["uid"])
        status = {"partition": ctx.partition, "edit": site["spec"]["edit"], "pid": os.getpid(), "run": run}
        written = await write(ctx, status)
        if random.random() < 0.3:
            await leave_a_thread("thread", site, ctx, run)
        if not written:
            return Requeue()
    return Requeue(after=random.choice([0, 0.1])) if "poll" in site["spec"] else None


@sites.timer(every=1)
async def measure(site, ctx):
    with recorded("timer", site, ctx) as run:
        await asyncio.sleep(0.1 * SLOWNESS)
        await write(ctx, {"pid": os.getpid(), "run": run})


@sites.daemon
async def follow(site, ctx):
    with recorded("daemon", site, ctx) as run:
        try:
            while True:
                await asyncio.sleep(random.uniform(0, 3))
                await leave_a_thread("daemon's thread", site, ctx, run)
        finally:
            await asyncio.sleep(0.05)
            await write(ctx, {"pid": os.getpid(), "run": run})


@sites.handover
async def handover(site, ctx):
    with recorded("handover", site, ctx):
        await asyncio.sleep(0.01)


@sites.finalize
async def finalize(site, ctx):
    with recorded("finalize", site, ctx):
        await asyncio.sleep(0.01)
