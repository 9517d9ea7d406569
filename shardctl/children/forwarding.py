"""The policy of `ctx.proxy()`: forward a program's requests within the shard's scope, while the Lease is held.

An object that the program creates gets the tracking labels, and so becomes a child of the object being reconciled.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from urllib.parse import quote

import msgspec
from aiohttp import web

from shardctl.children.children import Children
from shardctl.children.editing import Edit, follow, make_child, unfence
from shardctl.children.metadata import cleanup_of, metadata_patch
from shardctl.children.orphaning import Write, orphans
from shardctl.children.parentage import THROUGH_THE_PROXY, ChildOwnership
from shardctl.kube.encoding import as_json, as_yaml
from shardctl.kube.exchange import ApiResponse
from shardctl.kube.transport import Request, refusal
from shardctl.model import decoding
from shardctl.model.errors import ApiError, BadInput, OutOfScope
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Json, Kind, StoredObject, merged
from shardctl.proxy.bodies import Body, Format, refusing_malformed
from shardctl.proxy.hiding import hide_keys_within, preserve_hidden_keys
from shardctl.proxy.lazy_json import fields, whole
from shardctl.proxy.redaction import Redactor
from shardctl.proxy.request_info import ImpersonationRefused, RequestInfo, Route, parse_request
from shardctl.proxy.streaming import JSON, only_json, response_of, stream
from shardctl.proxy.tunnels import tunnel

# Deleting a Namespace or a CRD would delete other people's objects. Events are records, and are not kept up to date.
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
        family: Children,
        place: Place,
        redactor: Redactor,
        *,
        adopt: bool,
    ) -> None:
        self._instance = family.instance
        self._client = family.client
        self._guard = family.guard
        self._place = place
        self._redactor = redactor
        self._adopt = adopt
        self._log = family.log.bind(object=str(family.served.owned.key))
        self._family = family
        self.on_forbidden: Callable[[ApiError], None] = lambda _: None  # for the API server's 403s only

    async def forward(self, incoming: web.Request) -> web.StreamResponse:
        try:
            self._guard()
            info = await parse_request(incoming, self._find_kind, self._instance.kinds)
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
        in_scope = not self._is_read_only_namespace(info.namespace)
        try:
            if in_scope:
                self._check_scope(kind, info, reading=info.is_read)
            elif not info.is_read or primary or info.subresource:
                raise self._read_only_error(kind, info)
        except OutOfScope as error:
            if info.is_tunnel:  # clients do not show why a handshake was refused
                self._log.warning("tunnel refused", error=str(error))
            raise
        if info.is_tunnel:
            return await tunnel(self._client.transport, request, info.incoming, self._guard)
        if "protobuf" in request.accept or "cbor" in request.accept:
            request.accept = only_json(request.accept)
        prefix = self._instance.keys.prefix
        if info.is_watch or (info.is_read and info.subresource and (info.flag("follow") or info.flag("watch"))):
            sensitive = info.is_watch and (primary or kind.resource == "secrets")
            rewrite = partial(self._rewrite_event, kind, primary=primary) if sensitive else None
            return await stream(self._client.transport, request, info.incoming, rewrite)
        single_object = not info.subresource and (info.name or request.method == "POST")
        if primary and single_object and request.method in ("POST", "PUT", "PATCH"):
            await self._keep_claim(request, kind, info)
        may_be_child = in_scope and kind.resource not in _NEVER_CHILDREN and not (info.is_review or info.is_dry_run)
        if may_be_child and not primary and not info.is_read and info.subresource == "status":
            with contextlib.suppress(ApiError):  # a write of the status needs no permission on the object itself
                await self._unfenced(request, await self._client.get(kind, (info.namespace, info.name)))
        if may_be_child and single_object:
            response = await self._forward_for_child(request, kind, info)
        else:
            response = await self._send(request)
        return response_of(response, prefix if primary and info.subresource in ("", "status") else None)

    def _is_primary(self, kind: Kind) -> bool:
        return any(kind.group_kind == each.group_kind for each in self._instance.kinds)

    async def _unfenced(self, request: Request, obj: StoredObject | None) -> StoredObject | None:
        """Relabel the object if the admission policy would otherwise refuse the write, and return it as it is then.

        The request's resourceVersion is updated, so that the relabeling does not cause a conflict.
        """
        if obj is None or self._is_primary(obj.kind):
            return obj
        ownership = self._ownership(obj)
        opened = await unfence(self._family, obj, ownership)
        if ownership is None and opened is not obj:  # the parent's own child was relabeled when the program read it
            _update_resource_version(request, obj.meta.resource_version, opened.meta.resource_version)
        return opened

    async def _keep_claim(self, request: Request, kind: Kind, route: Route) -> None:
        """Keep the claim label in a write. The program is not shown that label, so its update would remove it."""
        current = await self._client.get(kind, (route.namespace, route.name)) if route.name else None
        body = Body.of(request.body, request.content_type)
        request.body = preserve_hidden_keys(body, self._instance.keys.prefix, current.meta if current else None)

    def _rewrite_event(self, kind: Kind, line: bytes, *, primary: bool) -> bytes:
        """Record the Secret in a watch event for redaction, and hide the claim of a primary object."""
        if kind.resource == "secrets":
            with contextlib.suppress(msgspec.DecodeError):
                self._redactor.learn(bytes(fields(line).get("object", line)))
        prefix = self._instance.keys.prefix
        return hide_keys_within(line, prefix) if primary and prefix.encode() in line else line

    def _is_read_only_namespace(self, namespace: str) -> bool:
        """Whether this is the operator's namespace and is outside the scope. Programs read their credentials there."""
        own = self._family.served.obj.meta.namespace
        return namespace == self._client.namespace != own and namespace not in self._instance.namespaces()

    def _read_only_error(self, kind: Kind, route: Route) -> OutOfScope:
        instance = self._instance
        return OutOfScope(
            f"Cannot do that to {kind.name} in namespace {route.namespace}: the shard {instance.shard_name} covers "
            f"{instance.namespaces()}. In the operator's namespace a run can only read objects, and none of a primary "
            "kind. Add the namespace to the Shard."
        )

    def _check_scope(self, kind: Kind, route: Route, *, reading: bool) -> None:
        instance = self._instance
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

    async def _forward_for_child(self, request: Request, kind: Kind, route: Route) -> ApiResponse:
        family, key = self._family, (route.namespace, route.name)
        if request.method == "DELETE":
            found = await self._unfenced(request, await family.find(kind, key))
            return await self._delete(request, found if found and self._ownership(found) else None)
        if request.method == "POST" and self._adopt:
            await self._label_body(request, kind, route.namespace)
        # Read live, so that an ownerReference that the garbage collector has just removed is not restored from a cache.
        before = await self._client.get(kind, key) if request.method in ("PUT", "PATCH") else None
        before = await self._unfenced(request, before)
        edit = Edit(family, before, ownership) if before and (ownership := self._ownership(before)) else None
        if edit:
            await _amend(request, edit)
        response = ApiResponse(0, {}, b"")

        async def send() -> StoredObject | None:
            nonlocal response
            response = await self._send(request)
            return _object_in(response.body, kind)

        cache = family.caches.get(kind)
        result = await (cache.write(key, send(), quiet=True) if cache and edit else send())
        if (
            result
            and (labeled := await self._labeled(result, edit, request, created=response.status == 201)) is not result
        ):
            response.body = msgspec.json.encode(labeled.to_dict())
        return response

    async def _labeled(self, obj: StoredObject, edit: Edit | None, request: Request, *, created: bool) -> StoredObject:
        if edit and not created:
            return await edit.settle(obj)
        # An object that was only read is labeled too: an earlier operator may have created it, or a crash may have
        # interrupted its labeling.
        ownership, parent = self._ownership(obj), self._family.served.as_parent
        if created and self._adopt and request.method == "POST" and parent.keys.parent not in obj.meta.labels:
            obj = await self._label_created(request, obj)
        if (created and self._adopt) or ownership in (ChildOwnership.OURS, ChildOwnership.ADOPTABLE):
            # An apply that orphans the child has the same effect whether or not it had to create the child.
            parsed = _parse_write(request) if created and request.method == "PATCH" else None
            orphaned = orphans(*parsed, obj, parent) if parsed else None
            return await make_child(self._family, obj, orphaned=orphaned or None, seal=created)
        # A program run by shardctl 0.1.0 may have created it. If it has a seal label, it is another parent's.
        if ownership and parent.is_owner_of(obj) and parent.keys.seal not in obj.meta.labels:
            return await follow(self._family, obj)
        return obj

    def _ownership(self, obj: StoredObject) -> ChildOwnership | None:
        """How the parent owns the object, or None if the object must not be treated as its child."""
        ownership = self._family.judge(obj).ownership
        return (
            ownership
            if ownership in (ChildOwnership.OURS, ChildOwnership.UNPROVEN)
            or (ownership is ChildOwnership.ADOPTABLE and self._adopt)
            else None
        )

    async def _label_body(self, request: Request, kind: Kind, namespace: str) -> None:
        """Add the tracking labels to a create in JSON. A create in another format is labeled right afterwards."""
        if request.body and (given := _object_in(request.body, kind)):
            body = given.to_dict()
            body["metadata"] = merged(body.get("metadata"), await self._tracking_metadata(given, namespace))
            request.body = msgspec.json.encode(body)

    async def _label_created(self, post: Request, obj: StoredObject) -> StoredObject:
        """Add the tracking labels to an object that was created from protobuf or YAML, as the proxy's field manager."""
        kind, meta = obj.kind, obj.meta
        metadata = await self._tracking_metadata(obj, meta.namespace) | {"name": meta.name, "uid": meta.uid}
        body = as_yaml({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
        path = f"{post.path.partition('?')[0].rstrip('/')}/{quote(meta.name, safe='')}"
        query = f"fieldManager={THROUGH_THE_PROXY}&force=true"
        apply = replace(post, method="PATCH", verb="patch", path=f"{path}?{query}", body=body)
        response = await self._send(replace(apply, content_type=Format.APPLY.value, accept=JSON))
        return _object_in(response.body, kind) or obj

    async def _tracking_metadata(self, given: StoredObject, namespace: str) -> Json:
        obj = msgspec.structs.replace(given, meta=msgspec.structs.replace(given.meta, namespace=namespace, uid=""))
        parent = self._family.served.as_parent
        if not parent.sdk_ownership:
            await self._family.secure(cleanup_of(obj, parent))
        # The seal label depends on the name, so an object with a generateName gets it after the create.
        return metadata_patch(obj, parent, proven=not obj.meta.name)

    async def _delete(self, request: Request, child: StoredObject | None) -> ApiResponse:
        cache = self._family.caches.get(child.kind) if child else None
        watched = {child.meta.uid} if child and cache and cache.synced(child.meta.namespace) else set()
        discarded = self._family.watches.discarded
        discarded |= watched
        try:
            return await self._send(request)
        except BaseException:
            discarded -= watched
            raise

    async def _send(self, request: Request) -> ApiResponse:
        if request.resource == "secrets" and request.body:
            self._redactor.learn(request.body)
        response = await self._client.transport.exchange(request)
        if response.status >= 300:  # `refusal` leaves out any Secret data that the server's message quotes
            raise refusal(request, response.status, response.body, response.headers.get("Retry-After"))
        if request.resource == "secrets":
            self._redactor.learn(response.body)
        return response


def _parse_write(request: Request) -> tuple[Write, Any] | None:
    """The type and the content of an update or a patch. None for protobuf, which is forwarded unchanged."""
    body = Body.of(request.body, request.content_type)
    write = Write.PUT if request.method == "PUT" else _PATCHES.get(body.format)
    if write is None or body.format is Format.PROTOBUF:
        return None
    with refusing_malformed():
        if write is Write.JSON_PATCH:
            return write, whole(body.data)
        return write, {name: whole(value) if name == "metadata" else value for name, value in body.top().items()}


async def _amend(request: Request, edit: Edit) -> None:
    if parsed := _parse_write(request):
        write, given = parsed
        if (amended := await edit.amend(write, given)) is not given:
            request.body = as_json(amended)
            request.content_type = JSON if write is Write.PUT else request.content_type


def _update_resource_version(request: Request, read: str, current: str) -> None:
    """If the write has the resourceVersion `read` as its precondition, replace that with `current`."""
    if request.method == "DELETE" or not (parsed := _parse_write(request)):
        return
    write, given = parsed
    metadata = given.get("metadata") if isinstance(given, dict) else None
    if isinstance(metadata, dict) and metadata.get("resourceVersion") == read:
        request.body = as_json(given | {"metadata": metadata | {"resourceVersion": current}})
        request.content_type = JSON if write is Write.PUT else request.content_type


class _Typed(msgspec.Struct):
    kind: str | None = None


_TYPED = msgspec.json.Decoder(_Typed)


def _object_in(body: bytes, kind: Kind) -> StoredObject | None:
    """The object in a body. None if the body is not JSON, or is of another kind, such as a Table."""
    try:
        return (
            StoredObject.decode(kind, body)
            if decoding.decode(_TYPED, body, levels=1).kind in (None, kind.name)
            else None
        )
    except msgspec.DecodeError:
        return None
