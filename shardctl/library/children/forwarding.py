"""Pass one request of a program on to the API server, within the scope and the Lease, and stamp what it makes."""

from typing import Protocol

import msgspec
from aiohttp import web

from shardctl.kube.transport import Request, refusal
from shardctl.kube.wire import Answer
from shardctl.library.children.family import Family
from shardctl.library.served import ServedObject
from shardctl.library.state import PartitionState
from shardctl.model import decoding
from shardctl.model.errors import ApiError, OutOfScope
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Kind, StoredObject, merged
from shardctl.proxy.redaction import Redactor
from shardctl.proxy.routes import Route, parse_route
from shardctl.proxy.streaming import only_json, outgoing, response_of, stream
from shardctl.proxy.tunnels import tunnel, wants_tunnel

# To delete one of the first two is to delete other people's objects. The rest are records, and not things to keep up.
_NEVER_CHILDREN = ("namespaces", "customresourcedefinitions.apiextensions.k8s.io", "events", "events.events.k8s.io")
_UNSTORED_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


class Place(Protocol):
    def __call__(self, kind: Kind, namespace: str | None, *, reading: bool) -> str: ...


class Forwarder:
    def __init__(
        self, state: PartitionState, served: ServedObject, place: Place, redactor: Redactor, *, adopt: bool
    ) -> None:
        self._state = state
        self._client = state.instance.client
        self._guard = served.owned.writes
        self._place = place
        self._redactor = redactor
        self._adopt = adopt
        self._log = state.partition.cache_group.log.bind(object=str(served.owned.slot))
        self.children = Family(state, served)

    async def forward(self, incoming: web.Request) -> web.StreamResponse:
        route, request = parse_route(incoming.rel_url.raw_path), await outgoing(incoming)
        self._guard()
        request.guard = None if request.method == "GET" else self._guard
        tunnelled = wants_tunnel(incoming, route)
        if route is None:
            if request.method != "GET":
                raise ApiError(405, "MethodNotAllowed", f"{incoming.path} names no resource, so it can only be read.")
            return await stream(self._client.transport, request, incoming)
        kind = await self._client.discovery.by_plural(route.api_version, route.plural)
        if kind is None:
            raise ApiError(404, "NotFound", f"The cluster has no {route.plural} in {route.api_version}.")
        try:
            self._check_scope(kind, route, reading=request.method == "GET" and not tunnelled)
        except OutOfScope as error:
            if tunnelled:  # clients tell nothing of a handshake that is refused
                self._log.warning("tunnel refused", error=str(error))
            raise
        request.resource, request.namespace = kind.resource, route.namespace
        if tunnelled:
            return await tunnel(self._client.transport, request, incoming, self._guard)
        if "protobuf" in request.accept or "cbor" in request.accept:
            request.accept = only_json(request.accept)
        if request.method == "GET" and ("watch" in incoming.query or "follow" in incoming.query):
            return await stream(self._client.transport, request, incoming)
        about_one = not route.subresource and (route.name or request.method == "POST")
        if about_one and "dryRun" not in incoming.query and self._adopt and _can_be_child(kind):
            return response_of(await self._about_child(request, kind, route))
        return response_of(await self._send(request))

    def _check_scope(self, kind: Kind, route: Route, *, reading: bool) -> None:
        instance = self._state.instance
        scope = instance.namespaces()
        if kind.namespaced and route.namespace:
            self._place(kind, route.namespace, reading=reading)
        elif kind.namespaced and scope != EVERYWHERE:
            raise OutOfScope(
                f"Cannot reach {kind.name} in all namespaces: the shard {instance.shard_name} covers {scope}. Name one."
            )
        elif kind.resource == "namespaces" and route.name and route.name not in scope and not reading:
            raise OutOfScope(
                f"Cannot write the namespace {route.name}: the shard {instance.shard_name} covers {scope}. "
                "Add the namespace to the Shard."
            )

    async def _about_child(self, request: Request, kind: Kind, route: Route) -> Answer:
        children, key = self.children, (route.namespace, route.name)
        before = None if request.method in ("GET", "POST") else await children.find(kind, key)
        child = before if before and children.has(before) else None
        if request.method == "DELETE":
            return await self._delete(request, child)
        if request.method == "POST" or (request.method == "PUT" and child):
            await self._stamp_body(request, kind, route.namespace)
        answer = Answer(0, {}, b"")

        async def send() -> StoredObject | None:
            nonlocal answer
            answer = await self._send(request)
            return _object_in(answer.body, kind)

        cache = children.caches.get(kind)
        result = await (cache.write(key, send(), quiet=True) if cache and child else send())
        # One that is only read counts too: it may be an earlier operator's, or its stamping may have been cut short.
        if result and (child or answer.status == 201 or children.has(result)):
            answer.body = msgspec.json.encode((await children.stamp(result)).outline())
        return answer

    async def _stamp_body(self, request: Request, kind: Kind, namespace: str) -> None:
        """Where the body is JSON, the object is never without its stamps. Any other is stamped right afterwards."""
        if request.body and (obj := _object_in(request.body, kind)):
            metadata = await self.children.marks_due(obj, namespace)
            whole = obj.outline()
            whole["metadata"] = merged(whole.get("metadata"), metadata)
            request.body = msgspec.json.encode(whole)

    async def _delete(self, request: Request, child: StoredObject | None) -> Answer:
        cache = self.children.caches.get(child.kind) if child else None
        watched = {child.meta.uid} if child and cache and cache.synced(child.meta.namespace) else set()
        discarded = self._state.children.discarded
        discarded |= watched
        try:
            return await self._send(request)
        except BaseException:
            discarded -= watched
            raise

    async def _send(self, request: Request) -> Answer:
        if request.resource == "secrets" and request.body:
            self._redactor.learn(request.body)
        answer = await self._client.transport.exchange(request)
        if answer.status >= 300:  # in our words, which withhold what the server quotes of a Secret
            raise refusal(request, answer.status, answer.body, answer.headers.get("Retry-After"))
        if request.resource == "secrets":
            self._redactor.learn(answer.body)
        return answer


def _can_be_child(kind: Kind) -> bool:
    return kind.resource not in _NEVER_CHILDREN and kind.group_kind.group not in _UNSTORED_GROUPS


class _Typed(msgspec.Struct):
    kind: str | None = None


_TYPED = msgspec.json.Decoder(_Typed)


def _object_in(body: bytes, kind: Kind) -> StoredObject | None:
    """None if it is not JSON, or is something else about the object, such as a Table."""
    try:
        return (
            StoredObject.decode(kind, body)
            if decoding.decode(_TYPED, body, levels=1).kind in (None, kind.name)
            else None
        )
    except msgspec.DecodeError:
        return None
