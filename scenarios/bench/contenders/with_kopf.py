"""The backlog's three writes on kopf: a finalizer, a ConfigMap and a status."""

import json
import os
import ssl
from pathlib import Path

import aiohttp
import kopf

SITES = ("demo.shardctl.io", "v1", "sites")


@kopf.on.startup()
async def start(settings, memo, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # An idle worker counts against worker_limit until idle_timeout has passed, which is 5 s by default.
    settings.queueing.worker_limit, settings.queueing.idle_timeout = int(os.environ["IN_FLIGHT"]), 0.1
    settings.persistence.progress_storage = kopf.AnnotationsProgressStorage()
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
    headers = {"Authorization": f"Bearer {user['token']}"}
    memo.api = aiohttp.ClientSession(cluster["server"], headers=headers, connector=aiohttp.TCPConnector(ssl=tls))


@kopf.on.create(*SITES)
async def create(name, namespace, spec, patch, memo, **_):
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": dict(spec)}
    kopf.append_owner_reference(child)
    async with memo.api.post(
        f"/api/v1/namespaces/{namespace}/configmaps", json=child, raise_for_status=True
    ) as response:
        await response.read()
    patch.status["servedBy"] = "a"


@kopf.on.delete(*SITES)
async def delete(**_):
    pass
