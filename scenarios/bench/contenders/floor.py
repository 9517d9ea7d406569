"""A bare client on aiohttp: the backlog's three writes from one watch, with no cache, retry, Lease, log or metric."""

import asyncio
import os
import ssl
from pathlib import Path

import aiohttp
import msgspec
import uvloop

GROUP = "/apis/demo.shardctl.io/v1"


async def work(api, queue):
    async def send(method, path, body, content_type):
        headers = {"Content-Type": f"application/{content_type}"}
        async with api.request(method, path, data=msgspec.json.encode(body), headers=headers) as response:
            await response.read()

    while True:
        site = await queue.get()
        name, namespace, uid = (site["metadata"][key] for key in ("name", "namespace", "uid"))
        path = f"{GROUP}/namespaces/{namespace}/sites/{name}"
        await send("PATCH", path, {"metadata": {"finalizers": ["example.com/floor"]}}, "merge-patch+json")
        owner = {"apiVersion": site["apiVersion"], "kind": "Site", "name": name, "uid": uid}
        child = {"metadata": {"name": name, "ownerReferences": [owner]}, "data": site["spec"]}
        await send("POST", f"/api/v1/namespaces/{namespace}/configmaps", child, "json")
        await send("PATCH", f"{path}/status", {"status": {"servedBy": "a"}}, "merge-patch+json")


async def main():
    config = msgspec.json.decode(Path(os.environ["KUBECONFIG"]).read_bytes())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster["certificate-authority"]))
    headers = {"Authorization": f"Bearer {user['token']}"}
    api = aiohttp.ClientSession(cluster["server"], headers=headers, connector=connector, raise_for_status=True)
    queue = asyncio.Queue()
    async with api, asyncio.TaskGroup() as tasks:
        for _ in range(int(os.environ["IN_FLIGHT"])):
            tasks.create_task(work(api, queue))
        listed = await (await api.get(f"{GROUP}/sites")).json(loads=msgspec.json.decode)
        for site in listed["items"]:
            queue.put_nowait(site)
        watch = await api.get(f"{GROUP}/sites?watch=true&resourceVersion={listed['metadata']['resourceVersion']}")
        async for line in watch.content:
            event = msgspec.json.decode(line)
            if event["type"] == "ADDED":
                queue.put_nowait(event["object"])


uvloop.run(main())
