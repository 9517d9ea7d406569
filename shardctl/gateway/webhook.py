"""`shardctl gateway --webhook-only`: the operator sees the whole cluster, persists nothing and never leads.

No label is hidden, so an object that the webhook reads is the same as the one in its admission request.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Collection

from aiohttp import web

from shardctl.gateway import reviews
from shardctl.gateway.leadership import LEADER_ANNOTATION, held_by_another
from shardctl.gateway.listener import ListenOptions, open_listener
from shardctl.gateway.processes import Command
from shardctl.kube.client import Client
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Kind
from shardctl.proxy.dry_transport import DryTransport
from shardctl.proxy.request_info import RequestInfo, Route, parse_request
from shardctl.proxy.streaming import response_of, stream
from shardctl.proxy.tunnels import tunnel
from shardctl.tasks import background


class WebhookService:
    """`ended` is set when COMMAND exits by itself, and `status` is then its exit status."""

    def __init__(self, listen: ListenOptions, leader_leases: Collection[str], drain_timeout: float) -> None:
        self._listen = listen
        self._leader_leases = leader_leases
        self._drain_timeout = drain_timeout
        self.ended = asyncio.Event()
        self.status = 0

    @contextlib.asynccontextmanager
    async def serve(self, client: Client) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(open_listener(self._listen))
            transport = await stack.enter_async_context(contextlib.aclosing(DryTransport(client.transport)))
            await client.server_time()  # a gateway that cannot reach the API server must not become ready
            await stack.enter_async_context(listener.serving(_Router(transport.client, self._leader_leases).handle))
            listener.publish(client.namespace)
            async with background() as tasks:
                if command := listener.command():
                    stack.callback(command.kill)
                    command.start()
                    tasks.create_task(self._exit_with(command))
                yield
            if command:
                deadline = time.monotonic() + self._drain_timeout
                await command.end(lambda: deadline)

    async def _exit_with(self, command: Command) -> None:
        self.status = await command.exited()
        self.ended.set()


class _Router:
    def __init__(self, client: Client, leader_leases: Collection[str]) -> None:
        self._client = client
        self._leader_leases = leader_leases
        self._versions = itertools.count(1)

    async def handle(self, incoming: web.Request) -> web.StreamResponse:
        info, transport = await parse_request(incoming, _kind_in_path, ()), self._client.transport
        request = info if isinstance(info, Request) else info.request
        request.agent = incoming.headers.get("User-Agent", request.agent)
        if isinstance(info, Request):
            return await stream(transport, request, incoming)
        if info.is_review:
            return await reviews.review(info, self._client, EVERYWHERE, self._leader_leases, lambda *_: None)
        if request.method == "GET":
            if info.kind is LEASE and info.name in self._leader_leases:
                return web.json_response(held_by_another((info.namespace, info.name), next(self._versions)))
            if info.is_watch and info.upgrade == "websocket":
                return await tunnel(transport, request, incoming, lambda: None)
            return await stream(transport, request, incoming)
        if _takes_lock(info):
            reason = "AlreadyExists" if request.method == "POST" else "Conflict"
            raise ApiError(409, reason, "This gateway serves only a webhook, so its operator can hold no lock.")
        return response_of(await transport.exchange(request))


def _takes_lock(info: RequestInfo) -> bool:
    """A dry run of such a write would succeed, and the operator would then take itself for the leader."""
    if info.is_delete:
        return False
    if info.kind is LEASE:
        return True
    if info.api_version != "v1" or info.plural not in ("configmaps", "endpoints"):
        return False
    # The Operator SDK's "leader for life" is whoever creates a ConfigMap that its own Pod owns.
    for_life = info.request.method == "POST" and any(owner.kind == "Pod" for owner in info.body.owners)
    return for_life or LEADER_ANNOTATION in (info.request.body or b"")


async def _kind_in_path(route: Route) -> Kind:
    """The API server decides whether the kind exists, so no discovery is needed."""
    if (route.api_version, route.plural) == (LEASE.api_version, LEASE.plural):
        return LEASE
    return Kind(route.api_version, route.plural, route.plural)
