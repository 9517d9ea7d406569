"""An operator that is nearly always in the middle of a hook, and notes each one in the journal."""

import asyncio
import contextlib
import os
import random
import sys

from scenarios.chaos.journal import Journal
from shardctl import Operator, Requeue

journal = Journal(os.environ["JOURNAL"])
operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")])


@contextlib.contextmanager
def noted(hook, site, ctx):
    details = {"hook": hook, "name": site["metadata"]["name"], "partition": ctx.partition}
    journal.note("start", **details)
    try:
        yield
    finally:
        journal.note("end", **details)


@operator.lifespan
async def lifespan(reader):
    print("started", file=sys.stderr)
    yield


@sites.reconcile
async def reconcile(site, ctx):
    name = site["metadata"]["name"]
    with noted("reconcile", site, ctx):
        await asyncio.sleep(random.uniform(0.1, 0.5))
        child = await ctx.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": site["spec"]}
        )
        journal.note("child", name=name, uid=child["metadata"]["uid"])
        await ctx.set_status({"partition": ctx.partition})
    return Requeue()


@sites.handover
async def handover(site, ctx):
    with noted("handover", site, ctx):
        await asyncio.sleep(0.01)


@sites.finalize
async def finalize(site, ctx):
    with noted("finalize", site, ctx):
        await asyncio.sleep(0.01)
