"""The backlog's three writes on shardctl: a finalizer, a ConfigMap and a status."""

import os
import time

from shardctl import Operator

RECORD_START = "RECORD_START" in os.environ  # for the benchmarks that measure latency

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")])


@sites.reconcile
async def reconcile(site, ctx):
    started = {"startedAt": time.monotonic()} if RECORD_START else {}
    name = site["metadata"]["name"]
    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": site["spec"]})
    await ctx.set_status({"servedBy": ctx.shard, **started})


@sites.finalize
async def finalize(site, ctx):
    await ctx.prune()
