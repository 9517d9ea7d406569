"""An operator that builds a page for each Site, taking as long as `spec.buildSeconds` says."""

import asyncio
from typing import Any

from shardctl import Context, Operator

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")])


@sites.reconcile
async def reconcile(site: dict[str, Any], ctx: Context) -> None:
    name, spec = site["metadata"]["name"], site.get("spec", {})
    await ctx.set_status({"servedBy": ctx.shard, "phase": "Building"})
    await asyncio.sleep(spec.get("buildSeconds", 0))
    page = {"index.html": spec.get("title", name)}
    await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": page})
    await ctx.set_status({"phase": "Ready"})
