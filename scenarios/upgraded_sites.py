"""An operator that both the released version and today's can run. A Site's spec lists its children.

Those under `applied` come from `ctx.apply`, and those under `posted` from a program behind `ctx.proxy()`.
"""

import json

import aiohttp

from shardctl import Operator

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns_any=True)


@sites.reconcile
async def reconcile(site, ctx):
    spec = site["spec"]
    for child in spec.get("applied", ()):
        await ctx.apply(child)
    for child in spec.get("ensured", ()):
        await ctx.ensure(child)
    async with ctx.proxy() as proxy:
        for child in spec.get("posted", ()):
            await create_if_missing(json.loads(proxy.kubeconfig.read_text()), child)
    if spec.get("prune"):
        await ctx.prune()
    await ctx.set_status({"servedBy": ctx.shard, "generation": site["metadata"]["generation"]})


@sites.finalize
async def finalize(site, ctx):
    pass


async def create_if_missing(kubeconfig, child):
    namespace, name = child["metadata"].get("namespace"), child["metadata"]["name"]
    place = f"api/v1/namespaces/{namespace}" if namespace else f"apis/{child['apiVersion']}"
    url = f"{kubeconfig['clusters'][0]['cluster']['server']}/{place}/{child['kind'].lower()}s"
    async with aiohttp.ClientSession() as session, session.get(f"{url}/{name}") as found:
        if found.status == 404:
            (await session.post(url, json=child, raise_for_status=True)).release()
