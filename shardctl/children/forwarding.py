"""Pass one request of a program on to the API server, within the scope and the Lease, and stamp what it makes."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from urllib.parse import quote

import msgspec
from aiohttp import web

from shardctl.children.children import Applier, Children
from shardctl.children.editing import Edit, follow, make_child
from shardctl.children.metadata import hold_on, marks_due
from shardctl.children.orphaning import Write, lets_go
from shardctl.children.parentage import THROUGH_THE_PROXY, ChildOwnership
from shardctl.children.sharing import unfence
from shardctl.hooks.served import ServedObject
from shardctl.hooks.state import PartitionState
from shardctl.kube.encoding import as_json, as_yaml
from shardctl.kube.transport import Request, refusal
from shardctl.kube.wire import ApiResponse
from shardctl.model import decoding
from shardctl.model.errors import ApiError, BadInput, OutOfScope
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Json, Kind, StoredObject, merged
from shardctl.proxy.bodies import Body, Format, reading
from shardctl.proxy.hiding import hidden_within, keeping_hidden
from shardctl.proxy.lazy_json import fields, whole
from shardctl.proxy.redaction import Redactor
from shardctl.proxy.request_info import ImpersonationRefused, RequestInfo, Route, parse_request
from shardctl.proxy.streaming import JSON, only_json, response_of, stream
from shardctl.proxy.tunnels import tunnel

# To delete one of the first two is to delete other people's objects. The rest are records, and not things to keep up.
_NEVER_CHILDREN = ("namespaces", "customresourcedefinitions.apiextensions.k8s.io", "events", "events.events.k8s.io")
_PATCHES = {
    Format.MERGE_PATCH: Write.MERGE,
    Format.STRATEGIC_PATCH: Write.STRATEGIC,
    Format.JSON_PATCH: Write.JSON_PATCH,
    Format.APPLY: Write.APPLY,
}


class Place(Protocol):
    def __call__(self, kind: Kind, namespace: str | None, *, reading: bool) -> str: ...


class Forwarder:
    def __init__(
        self,
        state: PartitionState,
        served: ServedObject,
        place: Place,
        redactor: Redactor,
        *,
        adopt: bool,
        applier: Applier,
    ) -> None:
        self._state = state
        self._client = state.instance.client
        self._guard = served.owned.writes
        self._place = place
        self._redactor = redactor
        self._adopt = adopt
        self._log = state.partition.cache_group.log.bind(object=str(served.owned.slot))
        self._family = Children(state, served, applier)
        self.on_forbidden: Callable[[ApiError], None] = lambda _: None  # by the API server, and not by the scope

    async def forward(self, incoming: web.Request) -> web.StreamResponse:
        try:
            self._guard()
            info = await parse_request(incoming, self._find_kind, self._state.instance.kinds)
            if isinstance(info, Request):
                return await stream(self._client.transport, info, incoming)
            response = await self._forward(info)
        except ApiError as error:
            if error.status == 403 and not isinstance(error, ImpersonationRefused):
                self.on_forbidden(error)
            raise
        if response.status == 403:  # a watch or a tunnel, whose response has gone to the program unread
            self.on_forbidden(refusal(info.request, 403, b"forbidden"))
        return response

    async def _find_kind(self, route: Route) -> Kind | None:
        return await self._client.discovery.by_plural(route.api_version, route.plural)

    async def _forward(self, info: RequestInfo) -> web.StreamResponse:
        request, kind, primary = info.request, info.kind, bool(info.primary)
        request.guard = None if request.method == "GET" else self._guard
        if info.upgrade and not info.is_tunnel:  # what is sent over an upgraded connection cannot be filtered
            raise BadInput("Only exec, attach and port-forward can be upgraded here. Ask for the rest in plain HTTP.")
        in_scope = not self._is_only_home(info.namespace)
        try:
            if in_scope:
                self._check_scope(kind, info, reading=info.is_read)
            elif not info.is_read or primary or info.subresource:
                raise self._beyond_reading(kind, info)
        except OutOfScope as error:
            if info.is_tunnel:  # clients do not show why a handshake was refused
                self._log.warning("tunnel refused", error=str(error))
            raise
        if info.is_tunnel:
            return await tunnel(self._client.transport, request, info.incoming, self._guard)
        if "protobuf" in request.accept or "cbor" in request.accept:
            request.accept = only_json(request.accept)
        prefix = self._state.instance.marks.prefix
        if info.is_watch or (info.is_read and info.subresource and (info.flag("follow") or info.flag("watch"))):
            sensitive = info.is_watch and (primary or kind.resource == "secrets")
            rewrite = partial(self._watched, kind, primary=primary) if sensitive else None
            return await stream(self._client.transport, request, info.incoming, rewrite)
        about_one = not info.subresource and (info.name or request.method == "POST")
        if primary and about_one and request.method in ("POST", "PUT", "PATCH"):
            await self._keep_marks(request, kind, info)
        may_be_child = in_scope and kind.resource not in _NEVER_CHILDREN and not (info.is_review or info.is_dry_run)
        if may_be_child and not primary and not info.is_read and info.subresource == "status":
            with contextlib.suppress(ApiError):  # a write of the status needs no permission on the object itself
                await self._unfenced(request, await self._client.get(kind, (info.namespace, info.name)))
        if may_be_child and about_one:
            answer = await self._about_child(request, kind, info)
        else:
            answer = await self._send(request)
        return response_of(answer, prefix if primary and info.subresource in ("", "status") else None)

    def _is_primary(self, kind: Kind) -> bool:
        return any(kind.group_kind == each.group_kind for each in self._state.instance.kinds)

    async def _unfenced(self, request: Request, obj: StoredObject | None) -> StoredObject | None:
        """The object, once the fence lets the request write it. That does not outdate the request."""
        if obj is None or self._is_primary(obj.kind):
            return obj
        tie = self._tie(obj)
        opened = await unfence(self._family, obj, tie)
        if tie is None and opened is not obj:  # the parent's own child was restamped when the program read it
            _move_on(request, obj.meta.resource_version, opened.meta.resource_version)
        return opened

    async def _keep_marks(self, request: Request, kind: Kind, route: Route) -> None:
        """The program is not shown the claim, so what it writes back would strip it."""
        current = await self._client.get(kind, (route.namespace, route.name)) if route.name else None
        body = Body.of(request.body, request.content_type)
        request.body = keeping_hidden(body, self._state.instance.marks.prefix, current.meta if current else None)

    def _watched(self, kind: Kind, line: bytes, *, primary: bool) -> bytes:
        """Record the Secret in a watch event for redaction, and hide the claim of a primary object."""
        if kind.resource == "secrets":
            with contextlib.suppress(msgspec.DecodeError):
                self._redactor.learn(bytes(fields(line).get("object", line)))
        prefix = self._state.instance.marks.prefix
        return hidden_within(line, prefix) if primary and prefix.encode() in line else line

    def _is_only_home(self, namespace: str) -> bool:
        """Whether it is the operator's namespace, and outside the scope. Licences and credentials are kept there."""
        own = self._family.served.obj.meta.namespace
        return namespace == self._client.namespace != own and namespace not in self._state.instance.namespaces()

    def _beyond_reading(self, kind: Kind, route: Route) -> OutOfScope:
        instance = self._state.instance
        return OutOfScope(
            f"Cannot do that to {kind.name} in namespace {route.namespace}: the shard {instance.shard_name} covers "
            f"{instance.namespaces()}. In the operator's namespace a run can only read objects, and none of a primary "
            "kind. Add the namespace to the Shard."
        )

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

    async def _about_child(self, request: Request, kind: Kind, route: Route) -> ApiResponse:
        family, key = self._family, (route.namespace, route.name)
        if request.method == "DELETE":
            found = await self._unfenced(request, await family.find(kind, key))
            return await self._delete(request, found if found and self._tie(found) else None)
        if request.method == "POST" and self._adopt:
            await self._stamp_body(request, kind, route.namespace)
        # Live, as a reference that the collector has just taken off must not be carried over from a cache.
        before = await self._client.get(kind, key) if request.method in ("PUT", "PATCH") else None
        before = await self._unfenced(request, before)
        edit = Edit(family, before, tie) if before and (tie := self._tie(before)) else None
        if edit:
            await _amend(request, edit)
        answer = ApiResponse(0, {}, b"")

        async def send() -> StoredObject | None:
            nonlocal answer
            answer = await self._send(request)
            return _object_in(answer.body, kind)

        cache = family.caches.get(kind)
        result = await (cache.write(key, send(), quiet=True) if cache and edit else send())
        if result and (marked := await self._marked(result, edit, request, created=answer.status == 201)) is not result:
            answer.body = msgspec.json.encode(marked.outline())
        return answer

    async def _marked(self, obj: StoredObject, edit: Edit | None, request: Request, *, created: bool) -> StoredObject:
        if edit and not created:
            return await edit.settle(obj)
        # One that is only read counts too: it may be an earlier operator's, or its stamping may have been cut short.
        tie, parent = self._tie(obj), self._family.served.as_parent
        if created and self._adopt and request.method == "POST" and parent.marks.parent not in obj.meta.labels:
            obj = await self._stamp_posted(request, obj)
        if (created and self._adopt) or tie in (ChildOwnership.OURS, ChildOwnership.DUE):
            # An apply that lets go means the same whether or not it has had to create the child.
            said = _said_by(request) if created and request.method == "PATCH" else None
            let_go = lets_go(*said, obj, parent) if said else None
            return await make_child(self._family, obj, let_go=let_go or None, seal=created)
        # A program under format 1 may have made it, unless it has a seal, which is then another object's.
        if tie and parent.is_owner_of(obj) and parent.marks.seal not in obj.meta.labels:
            return await follow(self._family, obj)
        return obj

    def _tie(self, obj: StoredObject) -> ChildOwnership | None:
        """How the object is tied to the parent. None if it is not to be treated as a child."""
        tie = self._family.judge(obj).tie
        return (
            tie
            if tie in (ChildOwnership.OURS, ChildOwnership.UNPROVEN) or (tie is ChildOwnership.DUE and self._adopt)
            else None
        )

    async def _stamp_body(self, request: Request, kind: Kind, namespace: str) -> None:
        """Where the body is JSON, the object is never without its stamps. Any other is stamped right afterwards."""
        if request.body and (given := _object_in(request.body, kind)):
            body = given.outline()
            body["metadata"] = merged(body.get("metadata"), await self._marks_of_new(given, namespace))
            request.body = msgspec.json.encode(body)

    async def _stamp_posted(self, post: Request, obj: StoredObject) -> StoredObject:
        """Stamp what a body in protobuf or YAML has created. The proxy writes it, as if it were in that body."""
        kind, meta = obj.kind, obj.meta
        metadata = await self._marks_of_new(obj, meta.namespace) | {"name": meta.name, "uid": meta.uid}
        body = as_yaml({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
        path = f"{post.path.partition('?')[0].rstrip('/')}/{quote(meta.name, safe='')}"
        query = f"fieldManager={THROUGH_THE_PROXY}&force=true"
        apply = replace(post, method="PATCH", verb="patch", path=f"{path}?{query}", body=body)
        answer = await self._send(replace(apply, content_type=Format.APPLY.value, accept=JSON))
        return _object_in(answer.body, kind) or obj

    async def _marks_of_new(self, given: StoredObject, namespace: str) -> Json:
        obj = msgspec.structs.replace(given, meta=msgspec.structs.replace(given.meta, namespace=namespace, uid=""))
        parent = self._family.served.as_parent
        if not parent.sdk_ownership:
            await self._family.secure(hold_on(obj, parent))
        # A name that the server is to make up is sealed afterwards.
        return marks_due(obj, parent, proven=not obj.meta.name)

    async def _delete(self, request: Request, child: StoredObject | None) -> ApiResponse:
        cache = self._family.caches.get(child.kind) if child else None
        watched = {child.meta.uid} if child and cache and cache.synced(child.meta.namespace) else set()
        discarded = self._state.children.discarded
        discarded |= watched
        try:
            return await self._send(request)
        except BaseException:
            discarded -= watched
            raise

    async def _send(self, request: Request) -> ApiResponse:
        if request.resource == "secrets" and request.body:
            self._redactor.learn(request.body)
        answer = await self._client.transport.exchange(request)
        if answer.status >= 300:  # in our words, which withhold what the server quotes of a Secret
            raise refusal(request, answer.status, answer.body, answer.headers.get("Retry-After"))
        if request.resource == "secrets":
            self._redactor.learn(answer.body)
        return answer


def _said_by(request: Request) -> tuple[Write, Any] | None:
    """None for a body in protobuf, which goes as it is. Its result shows what it did."""
    body = Body.of(request.body, request.content_type)
    write = Write.PUT if request.method == "PUT" else _PATCHES.get(body.format)
    if write is None or body.format is Format.PROTOBUF:
        return None
    with reading():
        if write is Write.JSON_PATCH:
            return write, whole(body.data)
        return write, {name: whole(value) if name == "metadata" else value for name, value in body.top().items()}


async def _amend(request: Request, edit: Edit) -> None:
    if said := _said_by(request):
        write, given = said
        if (amended := await edit.amend(write, given)) is not given:
            request.body = as_json(amended)
            request.content_type = JSON if write is Write.PUT else request.content_type


def _move_on(request: Request, read: str, current: str) -> None:
    """Have a write that holds only for the resourceVersion `read` hold for the `current` one."""
    if request.method == "DELETE" or not (said := _said_by(request)):
        return
    write, given = said
    metadata = given.get("metadata") if isinstance(given, dict) else None
    if isinstance(metadata, dict) and metadata.get("resourceVersion") == read:
        request.body = as_json(given | {"metadata": metadata | {"resourceVersion": current}})
        request.content_type = JSON if write is Write.PUT else request.content_type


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
