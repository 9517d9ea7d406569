"""An operator that knows nothing of shardctl, and does the risky things that real ones do.

It deletes any child whose parent is not in its cache, also those with no ownerReference or at cluster scope. It sweeps
the cluster for such children as it starts, and exits if that fails. It works outside the cluster on a timer, and
destroys that work when an object disappears from its watch.
"""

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

SITES = "/apis/demo.shardctl.io/v1/{}sites"
CHILDREN = {
    "ConfigMap": ("v1", "/api/v1/{}configmaps"),
    "Secret": ("v1", "/api/v1/{}secrets"),
    "ClusterRole": ("rbac.authorization.k8s.io/v1", "/apis/rbac.authorization.k8s.io/v1/clusterroles"),
}
FINALIZER = "example.com/unchanged"
REQUEST_ERRORS = (aiohttp.ClientError, TimeoutError, json.JSONDecodeError)
OUTAGE, REFUSED = 75, 77  # exit statuses for a failed sweep: the API server was unreachable, or it responded with 403


def children_of(namespace, name):
    return {"ConfigMap": name, "Secret": f"{name}-password", "ClusterRole": f"{namespace}-{name}-reader"}


def path_of(collection, namespace, name):
    return f"{collection.format(f'namespaces/{namespace}/')}/{name}"


class Unchanged:
    def __init__(self, session, tasks, shard):
        self._session, self._tasks = session, tasks
        self._writer = {"partition": shard, "pid": os.getppid()}  # the gateway's, since that holds the Leases
        self._journal = Journal(os.environ["JOURNAL"])
        self._sites, self._working = {}, set()

    async def run(self):
        try:
            sites = await self._list(SITES, "", self._sites, self._see_site)
            versions = {}
            for kind, (_, collection) in CHILDREN.items():
                listed = await self._call("GET", collection.format("") + "?labelSelector=site")
                versions[kind] = listed["metadata"]["resourceVersion"]
                for child in listed["items"]:
                    await self._collect(collection, child)
        except REQUEST_ERRORS as error:
            print(f"the sweep has failed: {error!r}", file=sys.stderr, flush=True)
            os._exit(REFUSED if getattr(error, "status", 0) == 403 else OUTAGE)
        print("swept", file=sys.stderr, flush=True)
        self._tasks.create_task(self._follow(SITES, "", sites, self._sites, self._see_site))
        for kind, (_, collection) in CHILDREN.items():

            def see_child(key, child, collection=collection):
                if child:
                    self._tasks.create_task(self._ignoring_errors(self._collect(collection, child)))

            self._tasks.create_task(self._follow(collection, "site", versions[kind], {}, see_child))

    async def _list(self, collection, labels, cache, see):
        listed = await self._call("GET", f"{collection.format('')}?labelSelector={labels}")
        found = {_key(each): each for each in listed["items"]}
        for key in [*cache.keys() - found.keys(), *found]:
            see(key, found.get(key))
        return listed["metadata"]["resourceVersion"]

    async def _follow(self, collection, labels, version, cache, see):
        while True:
            with contextlib.suppress(*REQUEST_ERRORS):
                version = version or await self._list(collection, labels, cache, see)
                query = {"watch": "true", "resourceVersion": version, "labelSelector": labels}
                async with self._session.get(collection.format(""), params=query) as response:
                    async for line in response.content:
                        event = json.loads(line)
                        if version := event["object"]["metadata"].get("resourceVersion"):
                            see(_key(event["object"]), None if event["type"] == "DELETED" else event["object"])
            await asyncio.sleep(0.1)

    def _see_site(self, key, site):
        if site:
            self._sites[key] = site
        elif self._sites.pop(key, None):
            self._journal.record("destroyed", name=key[1])
        if key not in self._working:
            self._working.add(key)
            self._tasks.create_task(self._work(key))

    async def _collect(self, collection, child):
        labels, name = child["metadata"]["labels"], child["metadata"]["name"]
        if (labels["site-namespace"], labels["site"]) not in self._sites:
            self._journal.record("cleanup", name=labels["site"])
            await self._delete(path_of(collection, labels["site-namespace"], name))

    async def _work(self, key):
        done = None
        while site := self._sites.get(key):
            self._journal.record("work", name=key[1], gateway=self._writer["pid"])
            if done != site["metadata"]["generation"] or "poll" in site["spec"]:
                with contextlib.suppress(*REQUEST_ERRORS):
                    await self._reconcile(*key, site)
                    done = site["metadata"]["generation"]
            await asyncio.sleep(random.uniform(0.05, 1.5 if done else 0.3))
        self._working.remove(key)
        await self._ignoring_errors(self._delete_children(*key))

    async def _reconcile(self, namespace, name, site):
        metadata, path = site["metadata"], path_of(SITES, namespace, name)
        finalizers = [] if "deletionTimestamp" in metadata else [FINALIZER]
        if not finalizers:
            await self._delete_children(namespace, name)
        if metadata.get("finalizers", []) != finalizers:
            await self._call("PUT", path, site | {"metadata": metadata | {"finalizers": finalizers}})
        if not finalizers:
            return
        owner = {"apiVersion": site["apiVersion"], "kind": "Site", "name": name, "uid": metadata["uid"]}
        for kind, child_name in children_of(namespace, name).items():
            api_version, collection = CHILDREN[kind]
            head = {"name": child_name, "labels": {"site": name, "site-namespace": namespace}}
            child = {"apiVersion": api_version, "kind": kind, "metadata": head}
            if kind == "ConfigMap":
                child |= {"metadata": head | {"ownerReferences": [owner]}, "data": site["spec"]}
            target = f"{path_of(collection, namespace, child_name)}?fieldManager=unchanged"
            child = await self._call("PATCH", target, child, "apply-patch+yaml")
            self._journal.record("child", name=name, kind=kind, uid=child["metadata"]["uid"], through_gateway=True)
        await asyncio.sleep(random.uniform(0, 0.3))
        status = self._writer | {"edit": site["spec"]["edit"], "run": self._journal.position()}
        await self._call("PATCH", f"{path}/status", {"status": status}, "merge-patch+json")

    async def _delete_children(self, namespace, name):
        for kind, child_name in children_of(namespace, name).items():
            await self._delete(path_of(CHILDREN[kind][1], namespace, child_name))

    async def _delete(self, path):
        async with self._session.delete(path, raise_for_status=False) as response:
            if response.status != 404:
                response.raise_for_status()

    async def _ignoring_errors(self, work):
        with contextlib.suppress(*REQUEST_ERRORS):
            await work

    async def _call(self, method, path, body=None, media_type="json"):
        headers = {"Content-Type": f"application/{media_type}"}
        async with self._session.request(method, path, json=body, headers=headers) as response:
            return await response.json()


def _key(obj):
    return obj["metadata"].get("namespace"), obj["metadata"]["name"]


async def main(shard):
    folder = Path(os.environ["KUBECONFIG"]).parent
    async with (
        aiohttp.ClientSession(
            f"https://127.0.0.1:{os.environ['KUBERNETES_SERVICE_PORT']}",
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=folder / "ca.crt")),
            headers={"Authorization": f"Bearer {(folder / 'token').read_text()}"},
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        ) as session,
        asyncio.TaskGroup() as tasks,
    ):
        print("started", file=sys.stderr, flush=True)
        await Unchanged(session, tasks, shard).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
