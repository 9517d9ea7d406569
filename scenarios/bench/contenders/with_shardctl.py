import os
import time

from shardctl import Operator

STAMP_TIME = "STAMP_TIME" in os.environ  # for the part that measures latency

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")])


@sites.reconcile
async def reconcile(site, ctx):
    stamp = {"startedAt": time.monotonic()} if STAMP_TIME else {}
    name = site["metadata"]["name"]
    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": site["spec"]})
    await ctx.set_status({"servedBy": ctx.shard, **stamp})


@sites.finalize
async def finalize(site, ctx):
    await ctx.prune()
