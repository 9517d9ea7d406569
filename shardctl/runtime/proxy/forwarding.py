"""Pass one request of a program on to the API server, within the scope and the Lease, and stamp what it makes."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import aiohttp
import msgspec
from aiohttp import web

from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, OutOfScope
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Kind, StoredObject, merged
from shardctl.runtime.children import Children
from shardctl.runtime.held import Held
from shardctl.runtime.holdings import Holdings
from shardctl.runtime.proxy.redaction import Redactor
from shardctl.runtime.proxy.routes import Route, parse_route

_JSON = "application/json"
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# To delete one of the first two is to delete other people's objects. The rest are records, and not things to keep up.
_NEVER_CHILDREN = ("namespaces", "customresourcedefinitions.apiextensions.k8s.io", "events", "events.events.k8s.io")
_UNSTORED_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


class Place(Protocol):
    def __call__(self, kind: Kind, namespace: str | None, *, reading: bool) -> str: ...


@dataclass
class _Answer:
    status: int = 0
    content_type: str = ""
    body: bytes = b""

    def response(self) -> web.Response:
        return web.Response(status=self.status, body=self.body, headers={"Content-Type": self.content_type})


class Forwarder:
    def __init__(self, holdings: Holdings, held: Held, place: Place, redactor: Redactor) -> None:
        self._holdings = holdings
        self._client = holdings.shared.client
        self._guard = partial(holdings.check, held)
        self._place = place
        self._redactor = redactor
        self.children = Children(holdings, held)

    async def forward(self, incoming: web.Request) -> web.StreamResponse:
        if incoming.method not in _VERBS or "Upgrade" in incoming.headers:
            raise ApiError(
                405, "MethodNotAllowed", "The proxy does not carry exec, attach, cp or port-forward. Use a Job instead."
            )
        route = parse_route(incoming.rel_url.raw_path)
        request = Request(incoming.method, incoming.rel_url.raw_path_qs, _VERBS[incoming.method], incoming.path)
        request.body, request.guard = await incoming.read() or None, self._guard
        request.content_type = incoming.headers.get("Content-Type", _JSON)
        request.accept = incoming.headers.get("Accept", _JSON)
        if route is None:
            if request.method != "GET":
                raise ApiError(405, "MethodNotAllowed", f"{incoming.path} names no resource, so it can only be read.")
            return await self._stream(request, incoming)
        kind = await self._client.discovery.by_plural(route.api_version, route.plural)
        if kind is None:
            raise ApiError(404, "NotFound", f"The cluster has no {route.plural} in {route.api_version}.")
        self._check_scope(kind, route, reading=request.method == "GET")
        request.resource, request.namespace = kind.resource, route.namespace
        if "protobuf" in request.accept or "cbor" in request.accept:
            request.accept = _JSON  # every client reads it, and so can we
        if request.method == "GET" and ("watch" in incoming.query or "follow" in incoming.query):
            return await self._stream(request, incoming)
        about_one = not route.subresource and (route.name or request.method == "POST")
        if about_one and "dryRun" not in incoming.query and _can_be_child(kind):
            return (await self._about_child(request, kind, route)).response()
        return (await self._send(request)).response()

    def _check_scope(self, kind: Kind, route: Route, *, reading: bool) -> None:
        shared = self._holdings.shared
        scope = shared.namespaces()
        if kind.namespaced and route.namespace:
            self._place(kind, route.namespace, reading=reading)
        elif kind.namespaced and scope != EVERYWHERE:
            raise OutOfScope(
                f"Cannot reach {kind.name} in all namespaces: the shard {shared.shard_name} covers {scope}. Name one."
            )
        elif kind.resource == "namespaces" and route.name and route.name not in scope and not reading:
            raise OutOfScope(
                f"Cannot write the namespace {route.name}: the shard {shared.shard_name} covers {scope}. "
                "Add the namespace to the Shard."
            )

    async def _about_child(self, request: Request, kind: Kind, route: Route) -> _Answer:
        children, key = self.children, (route.namespace, route.name)
        before = None if request.method in ("GET", "POST") else await children.find(kind, key)
        child = before if before and children.has(before) else None
        if request.method == "DELETE":
            return await self._delete(request, child)
        if request.method == "POST" or (request.method == "PUT" and child):
            await self._stamp_body(request, kind, route.namespace)
        answer = _Answer()

        async def send() -> StoredObject | None:
            nonlocal answer
            answer = await self._send(request)
            return _object_in(answer.body, kind)

        cache = children.caches.get(kind)
        result = await (cache.write(key, send(), quiet=True) if cache and child else send())
        # One that is only read counts too: it may be an earlier operator's, or its stamping may have been cut short.
        if result and (child or answer.status == 201 or children.has(result)):
            answer.body = msgspec.json.encode((await children.stamp(result)).to_dict())
        return answer

    async def _stamp_body(self, request: Request, kind: Kind, namespace: str) -> None:
        """Where the body is JSON, the object is never without its stamps. Any other is stamped right afterwards."""
        if request.body and (obj := _object_in(request.body, kind)):
            metadata = await self.children.marks_due(obj, namespace)
            whole = obj.to_dict()
            whole["metadata"] = merged(whole.get("metadata"), metadata)
            request.body = msgspec.json.encode(whole)

    async def _delete(self, request: Request, child: StoredObject | None) -> _Answer:
        cache = self.children.caches.get(child.kind) if child else None
        watched = {child.meta.uid} if child and cache and cache.synced(child.meta.namespace) else set()
        discarded = self._holdings.open_kinds.discarded
        discarded |= watched
        try:
            return await self._send(request)
        except BaseException:
            discarded -= watched
            raise

    async def _send(self, request: Request) -> _Answer:
        if request.resource == "secrets" and request.body:
            self._redactor.learn(request.body)
        async with self._client.transport.stream(request, None) as response:
            answer = _Answer(response.status, response.headers.get("Content-Type", _JSON), await response.body.read())
        if request.resource == "secrets":
            self._redactor.learn(answer.body)
        return answer

    async def _stream(self, request: Request, incoming: web.Request) -> web.StreamResponse:
        async with self._client.transport.stream(request, None) as response:
            headers = {"Content-Type": response.headers.get("Content-Type", _JSON)}
            outgoing = web.StreamResponse(status=response.status, headers=headers)
            with contextlib.suppress(aiohttp.ClientError, OSError):  # either end may hang up on a watch
                await outgoing.prepare(incoming)
                async for chunk in response.body.iter_any():
                    await outgoing.write(chunk)
        return outgoing


def _can_be_child(kind: Kind) -> bool:
    return kind.resource not in _NEVER_CHILDREN and kind.group_kind.group not in _UNSTORED_GROUPS


class _Typed(msgspec.Struct):
    kind: str | None = None


def _object_in(body: bytes, kind: Kind) -> StoredObject | None:
    """None if it is not JSON, or is something else about the object, such as a Table."""
    try:
        return (
            StoredObject.decode(kind, body)
            if msgspec.json.decode(body, type=_Typed).kind in (None, kind.name)
            else None
        )
    except msgspec.DecodeError:
        return None
