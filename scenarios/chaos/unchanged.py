"""An operator that knows nothing of shardctl, and deletes the child of any object that goes from its watch."""

import asyncio
import contextlib
import json
import os
import random
import ssl
import sys
from pathlib import Path

import aiohttp

from scenarios.chaos.journal import Journal

SITES, MAPS = "/apis/demo.shardctl.io/v1/namespaces/default/sites", "/api/v1/namespaces/default/configmaps"
FINALIZER = "example.com/unchanged"
TROUBLE = (aiohttp.ClientError, TimeoutError, json.JSONDecodeError)


class Unchanged:
    def __init__(self, session, tasks, shard):
        self._session, self._tasks = session, tasks
        self._writer = {"partition": shard, "pid": os.getppid()}  # the gateway's, since that holds the Leases
        self._journal = Journal(os.environ["JOURNAL"])
        self._sites, self._working = {}, set()

    async def follow(self):
        while True:
            with contextlib.suppress(*TROUBLE):
                listed = await self._call("GET", "/apis/demo.shardctl.io/v1/sites")
                self._sites = {}
                for site in listed["items"]:
                    self._see("ADDED", site)
                query = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"]}
                async with self._session.get("/apis/demo.shardctl.io/v1/sites", params=query) as response:
                    async for line in response.content:
                        if (event := json.loads(line))["type"] != "ERROR":
                            self._see(event["type"], event["object"])
            await asyncio.sleep(0.1)

    def _see(self, change, site):
        name = site["metadata"]["name"]
        self._sites[name] = None if change == "DELETED" else site
        if name not in self._working:
            self._working.add(name)
            self._tasks.create_task(self._work(name))

    async def _work(self, name):
        done = None
        while site := self._sites.get(name):
            if done != site["metadata"]["generation"] or "poll" in site["spec"]:
                with contextlib.suppress(*TROUBLE):
                    await self._reconcile(name, site)
                    done = site["metadata"]["generation"]
            await asyncio.sleep(random.uniform(0.05, 1.5 if done else 0.3))
        self._working.remove(name)
        self._journal.note("cleanup", name=name)
        with contextlib.suppress(*TROUBLE):
            await self._call("DELETE", f"{MAPS}/{name}")

    async def _reconcile(self, name, site):
        metadata = site["metadata"]
        finalizers = [] if "deletionTimestamp" in metadata else [FINALIZER]
        if metadata.get("finalizers", []) != finalizers:
            await self._call("PUT", f"{SITES}/{name}", site | {"metadata": metadata | {"finalizers": finalizers}})
        if finalizers:
            owner = {"apiVersion": site["apiVersion"], "kind": "Site", "name": name, "uid": metadata["uid"]}
            child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "ownerReferences": [owner]}}
            path = f"{MAPS}/{name}?fieldManager=unchanged"
            child = await self._call("PATCH", path, child | {"data": site["spec"]}, "apply-patch+yaml")
            self._journal.note("child", name=name, uid=child["metadata"]["uid"], through_gateway=True)
            await asyncio.sleep(random.uniform(0, 0.3))
            status = self._writer | {"edit": site["spec"]["edit"], "run": self._journal.place()}
            await self._call("PATCH", f"{SITES}/{name}/status", {"status": status}, "merge-patch+json")

    async def _call(self, method, path, body=None, spelling="json"):
        headers = {"Content-Type": f"application/{spelling}"}
        async with self._session.request(method, path, json=body, headers=headers) as response:
            return await response.json()


async def main(shard):
    folder = Path(os.environ["KUBECONFIG"]).parent
    async with (
        aiohttp.ClientSession(
            f"https://127.0.0.1:{os.environ['KUBERNETES_SERVICE_PORT']}",
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=folder / "ca.crt")),
            headers={"Authorization": f"Bearer {(folder / 'token').read_text()}"},
            raise_for_status=True,
        ) as session,
        asyncio.TaskGroup() as tasks,
    ):
        print("started", file=sys.stderr)
        await Unchanged(session, tasks, shard).follow()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
