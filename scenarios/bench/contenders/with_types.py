"""The same operator as with_shardctl.py, with pydantic models for the spec and the status."""

from pydantic import BaseModel

from shardctl import Operator


class Spec(BaseModel):
    title: str
    region: str
    body: str


class Status(BaseModel):
    served_by: str = ""


operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", spec=Spec, status=Status, owns=[("v1", "ConfigMap")])


@sites.reconcile
async def reconcile(site, ctx):
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": site.name}, "data": site.spec.model_dump()}
    await ctx.apply(child)
    await ctx.set_status(Status(served_by=ctx.shard))


@sites.finalize
async def finalize(site, ctx):
    await ctx.prune()
