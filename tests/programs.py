"""Requests through `ctx.proxy()`, as a program sends them."""

import asyncio
import contextlib
import json

import aiohttp

from shardctl.testing import binary

MERGE, STRATEGIC = "application/merge-patch+json", "application/strategic-merge-patch+json"
JSON_PATCH, APPLY = "application/json-patch+json", "application/apply-patch+yaml"


@contextlib.asynccontextmanager
async def opened(proxy, method, path, body=None, token=None, patch=MERGE, headers=None):
    config = json.loads(proxy.kubeconfig.read_text())
    server = "http://" + config["clusters"][0]["cluster"]["server"].partition("@")[2]
    headers = {"Authorization": f"Bearer {token or config['users'][0]['user']['token']}", **(headers or {})}
    if method == "PATCH":
        headers["Content-Type"] = patch
    async with aiohttp.request(method, server + path, json=body, headers=headers) as response:
        yield response


async def call(*arguments, **options):
    async with opened(*arguments, **options) as response:
        return response.status, await response.json()


async def send(*arguments, **options):
    """The decoded response to a request that must succeed."""
    status, result = await call(*arguments, **options)
    assert status < 300, result
    return result


async def kubectl(proxy, *arguments, input=""):
    flags = f"--kubeconfig={proxy.kubeconfig}", f"--cache-dir={proxy.kubeconfig.parent}"
    process = await asyncio.create_subprocess_exec(binary("kubectl"), *flags, *arguments, stdin=-1, stdout=-1)
    output, _ = await process.communicate(input.encode())
    assert process.returncode == 0
    return output.decode()
