"""Send each of the operator's requests to the part that answers it."""

from aiohttp import web

from shardctl.gateway import reviews
from shardctl.gateway.call import Call
from shardctl.gateway.leadership import Leadership
from shardctl.gateway.reading import ReadHandler
from shardctl.gateway.refusals import Refusals, Refused, Rule
from shardctl.gateway.share import Share
from shardctl.gateway.view import NamespaceView
from shardctl.gateway.writing import WriteHandler
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.objects import Kind
from shardctl.proxy.routes import Route, parse_route
from shardctl.proxy.streaming import outgoing, stream
from shardctl.proxy.tunnels import is_tunnel


class Router:
    def __init__(
        self,
        share: Share,
        view: NamespaceView,
        reader: ReadHandler,
        writer: WriteHandler,
        leadership: Leadership,
        refusals: Refusals,
    ) -> None:
        self._share = share
        self._client = share.state.client
        self._view = view
        self._reader = reader
        self._writer = writer
        self._leadership = leadership
        self._refusals = refusals

    async def handle(self, incoming: web.Request) -> web.StreamResponse:
        try:
            return await self._handle(incoming)
        except (Refused, LeaseLost) as error:
            rule = error.rule if isinstance(error, Refused) else Rule.NO_LEASE
            self._refusals.refused(incoming.method, incoming.path, rule, str(error))
            raise

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        # Dropping these would run the request with more rights than its sender meant it to have.
        if any(name.lower().startswith("impersonate-") for name in incoming.headers):
            raise Refused(
                Rule.IMPERSONATION, "The gateway acts as itself alone. Turn the operator's impersonation off."
            )
        route, request = parse_route(incoming.rel_url.raw_path), await outgoing(incoming)
        request.agent = incoming.headers.get("User-Agent", request.agent)  # the server names field managers after it
        if route is None:
            if request.method != "GET":
                raise ApiError(405, "MethodNotAllowed", f"{incoming.path} names no resource, so it can only be read.")
            return await stream(self._client.transport, request, incoming)
        if (answer := self._leadership.answer(route, request)) is not None:
            return answer
        status = 403
        try:
            response = await self._about_resource(await self._call(incoming, request, route))
            status = response.status
            return response
        finally:
            self._leadership.observe(route, request.method, status)

    async def _about_resource(self, call: Call) -> web.StreamResponse:
        state = self._share.state
        if call.namespace and not self._view.allows(call.namespace):
            raise Refused(
                Rule.OUT_OF_SCOPE,
                f"The namespace {call.namespace} is outside the shard {state.shard_name}, whose scope is "
                f"{state.shard.summary if state.shard else 'gone'!s:.200}. Add the namespace to the Shard.",
            )
        if call.kind.group_kind.group in reviews.GROUPS:
            return await reviews.review(call, self._share)
        if call.kind.namespaced and not call.namespace and (call.route.name or call.request.method != "GET"):
            raise ApiError(404, "NotFound", f"{call.kind.resource} are namespaced. Name the namespace in the path.")
        if is_tunnel(call.route):
            return await self._writer.tunnel(call)
        return await (self._reader.read(call) if call.request.method == "GET" else self._writer.write(call))

    async def _call(self, incoming: web.Request, request: Request, route: Route) -> Call:
        kind = await self._client.discovery.by_plural(route.api_version, route.plural)
        if kind is None and route.namespace:  # some groups have subresources alone. The server will know
            kind = Kind(route.api_version, route.plural, route.plural)
        if kind is None or (route.namespace and not kind.namespaced):
            raise ApiError(404, "NotFound", f"The cluster has no such {route.plural} in {route.api_version}.")
        request.resource, request.namespace = (
            "/".join(filter(None, (kind.resource, route.subresource))),
            route.namespace,
        )
        primary = next((each for each in self._share.state.kinds if each.resource == kind.resource), None)
        return Call(incoming, request, route, kind, primary)
