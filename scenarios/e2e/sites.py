"""The Python operator. It runs in a pod, from a ConfigMap, and does what scenarios/go/e2e does."""

import asyncio
import contextlib
import os
import time

import aiohttp

from shardctl import Operator

WRITER = f"{os.environ['HOSTNAME']}-{time.time_ns()}"

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")])


async def record(what, name):
    query = {"what": what, "name": name, "writer": WRITER}
    with contextlib.suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", f"{os.environ['JOURNAL']}/record", params=query):
            pass


@sites.reconcile
async def reconcile(site, ctx):
    name, edit = site["metadata"]["name"], site["spec"]["edit"]
    await record("start", name)
    try:
        await asyncio.sleep(0.1)
        await ctx.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"{name}-data"}, "data": {"edit": edit}}
        )
        await ctx.set_status({"edit": edit})
    finally:
        await record("end", name)
