"""A transport through which nothing can be persisted, whatever the request.

A create or an update is sent as a server-side dry run, a delete is not sent, and a tunnel is refused.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

from cachetools import TTLCache

from shardctl.kube.client import Client
from shardctl.kube.exchange import ApiResponse, Headers, OpenResponse
from shardctl.kube.transport import Request, Transport
from shardctl.model.errors import ApiError
from shardctl.model.objects import Kind
from shardctl.proxy.request_info import Route, parse_route
from shardctl.proxy.streaming import unsent_delete

_TIMEOUT_SECONDS = 30
_REMEMBERED_SECONDS = 60
_TUNNELS = ("exec", "attach", "portforward", "proxy")
# The subresources for which the API server honours dryRun. A token is issued all the same, but is never stored.
_SUBRESOURCES = ("", "status", "scale", "finalize", "approval", "binding", "ephemeralcontainers", "resize", "token")
_BUILT_IN = {
    *("", "apps", "autoscaling", "batch", "policy"),
    *(f"{name}.k8s.io" for name in ("admissionregistration", "apiextensions", "apiregistration", "certificates")),
    *(f"{name}.k8s.io" for name in ("coordination", "discovery", "events", "flowcontrol.apiserver", "networking")),
    *(f"{name}.k8s.io" for name in ("node", "rbac.authorization", "resource", "scheduling", "storage")),
}
_API_SERVICE = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
_CANNOT_TELL = (
    "it cannot tell whether that API honours a dry run. "
    "Grant it get on apiservices.apiregistration.k8s.io with a ClusterRole"
)


def route_of(request: Request) -> Route:
    """A path that names no resource has an empty route."""
    return parse_route(request.path.partition("?")[0]) or Route("", "")


def query_of(request: Request) -> list[tuple[str, str]]:
    return parse_qsl(request.path.partition("?")[2], keep_blank_values=True)


class DryTransport(Transport):
    def __init__(self, real: Transport) -> None:
        super().__init__(real.source, real.access, _TIMEOUT_SECONDS, limit=real.rate_limit)
        self._local: TTLCache[str, bool] = TTLCache(4096, _REMEMBERED_SECONDS)
        self.client = Client(self, "shardctl")  # last, because it takes a copy of this transport

    async def exchange(self, request: Request) -> ApiResponse:
        route = _refusing_tunnels(request)
        if request.method == "GET" or (request.method == "POST" and route.is_review):
            return await super().exchange(request)
        if request.method == "DELETE" or route.subresource == "eviction":
            return await self.delete(request, route)
        if route.subresource not in _SUBRESOURCES:
            raise _not_sent(request, "the API server may ignore a dry run of that subresource")
        if not await self._is_local(request, route):
            raise _not_sent(request, f"{route.api_version} is an aggregated API, whose server may ignore a dry run")
        return await self.edit(request, route)

    async def edit(self, request: Request, route: Route) -> ApiResponse:
        """The query is encoded again, so that the server cannot read it in another way than we do."""
        query = urlencode([*(pair for pair in query_of(request) if pair[0] != "dryRun"), ("dryRun", "All")])
        return await super().exchange(replace(request, path=f"{request.path.partition('?')[0]}?{query}"))

    async def delete(self, request: Request, route: Route) -> ApiResponse:
        return unsent_delete(request.method)

    @contextlib.asynccontextmanager
    async def stream(
        self, request: Request, seconds: float | None, *, any_status: bool = False
    ) -> AsyncIterator[OpenResponse]:
        _refusing_tunnels(request)
        if request.method != "GET":
            raise _not_sent(request, "only a read can be streamed")
        async with super().stream(request, seconds, any_status=any_status) as response:
            yield response

    @contextlib.asynccontextmanager
    async def upgraded(self, request: Request, headers: Headers, reader: asyncio.Protocol) -> AsyncIterator[None]:
        """Only a watch may use a WebSocket."""
        if (request.method, request.verb) != ("GET", "watch"):
            raise _not_sent(request, "a tunnel has no dry run")
        async with super().upgraded(request, headers, reader):
            yield

    async def _is_local(self, request: Request, route: Route) -> bool:
        """Whether the API server stores the kind itself. It has an APIService even for a CRD's group."""
        if route.group in _BUILT_IN:
            return True
        name = f"{route.api_version.partition('/')[2]}.{route.group}"
        if (local := self._local.get(name)) is None:
            try:
                service = await self.client.get(_API_SERVICE, ("", name))
            except ApiError as error:
                if error.status != 403:
                    raise
                raise _not_sent(request, _CANNOT_TELL) from None
            if service is None:
                raise ApiError(404, "NotFound", f"Cannot {request}: the cluster does not serve {route.api_version}.")
            local = self._local[name] = not service.to_dict().get("spec", {}).get("service")
        return local


def _refusing_tunnels(request: Request) -> Route:
    route = route_of(request)
    if route.subresource.partition("/")[0] in _TUNNELS:
        raise _not_sent(request, "a tunnel has no dry run")
    return route


def _not_sent(request: Request, cause: str) -> ApiError:
    return ApiError(403, "Forbidden", f"Cannot {request}: this gateway persists nothing, and {cause}.")
