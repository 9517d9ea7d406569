"""Send the requests of a program behind `ctx.proxy()`, and label the objects that it creates as children."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import msgspec

from shardctl.children.children import Children
from shardctl.children.editing import Edit, allow_write, make_child, track_unproven
from shardctl.children.metadata import cleanup_of, metadata_patch
from shardctl.children.orphaning import Write, orphans
from shardctl.children.parentage import PROXY_FIELD_MANAGER, ChildOwnership
from shardctl.kube.encoding import as_json, as_yaml
from shardctl.kube.exchange import ApiResponse
from shardctl.kube.transport import Request
from shardctl.model import decoding
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, Kind, StoredObject, merged
from shardctl.proxy.bodies import Body, Format, refusing_malformed
from shardctl.proxy.lazy_json import whole
from shardctl.proxy.request_info import RequestInfo
from shardctl.proxy.streaming import JSON

# Deleting a Namespace or a CRD with the parent would delete other people's objects. Events expire by themselves.
_NEVER_CHILDREN = ("namespaces", "customresourcedefinitions.apiextensions.k8s.io", "events", "events.events.k8s.io")
_PATCHES = {
    Format.MERGE_PATCH: Write.MERGE,
    Format.STRATEGIC_PATCH: Write.STRATEGIC,
    Format.JSON_PATCH: Write.JSON_PATCH,
    Format.APPLY: Write.APPLY,
}


class ChildForwarder:
    """Sends the requests that are within the shard's scope. With `adopt=False`, nothing new becomes a child."""

    def __init__(self, children: Children, send: Callable[[Request], Awaitable[ApiResponse]], *, adopt: bool) -> None:
        self._children = children
        self._client = children.client
        self._send = send
        self._adopt = adopt

    async def forward(self, info: RequestInfo) -> ApiResponse:
        if info.kind.resource in _NEVER_CHILDREN or info.is_review or info.is_dry_run:
            return await self._send(info.request)
        if is_about_one_object(info):
            return await self._forward_for_child(info)
        if not info.primary and not info.is_read and info.subresource == "status":
            with contextlib.suppress(ApiError):  # the program may be allowed to write the status, but not the object
                await self._allow_write(info, await self._client.get(info.kind, (info.namespace, info.name)))
        return await self._send(info.request)

    async def _allow_write(self, info: RequestInfo, obj: StoredObject | None) -> StoredObject | None:
        """Relabel the object if the chart's admission policy would refuse the write, and return its new version.

        The request's resourceVersion is updated, so that the relabeling does not cause a conflict.
        """
        if obj is None or info.primary:
            return obj
        ownership = self._ownership(obj)
        writable = await allow_write(self._children, obj, ownership)
        if ownership is None and writable is not obj:  # our own child was already relabeled when it was read
            _update_resource_version(info.request, obj.meta.resource_version, writable.meta.resource_version)
        return writable

    async def _forward_for_child(self, info: RequestInfo) -> ApiResponse:
        children, request, kind, key = self._children, info.request, info.kind, (info.namespace, info.name)
        if request.method == "DELETE":
            found = await self._allow_write(info, await children.find(kind, key))
            return await self._delete(request, found if found and self._ownership(found) else None)
        if request.method == "POST" and self._adopt:
            await self._label_body(request, kind, info.namespace)
        # Read live, so that an ownerReference that the garbage collector has just removed is not restored from a cache.
        before = await self._client.get(kind, key) if request.method in ("PUT", "PATCH") else None
        before = await self._allow_write(info, before)
        edit = Edit(children, before, ownership) if before and (ownership := self._ownership(before)) else None
        if edit:
            await _prepare_body(request, edit)
        response = ApiResponse(0, {}, b"")

        async def send() -> StoredObject | None:
            nonlocal response
            response = await self._send(request)
            return _object_in(response.body, kind)

        cache = children.caches.get(kind)
        result = await (cache.write(key, send(), quiet=True) if cache and edit else send())
        if result:
            labeled = await self._labeled(result, edit, request, created=response.status == 201)
            if labeled is not result:
                response.body = msgspec.json.encode(labeled.to_dict())
        return response

    async def _labeled(self, obj: StoredObject, edit: Edit | None, request: Request, *, created: bool) -> StoredObject:
        """Return the object of a response, after fixing its labels and ownerReference if it is the parent's child."""
        if edit and not created:
            return await edit.record_result(obj)
        # An object that was only read is labeled too: an earlier operator may have created it, or a crash may have
        # interrupted its labeling.
        ownership, parent = self._ownership(obj), self._children.served.as_parent
        if created and self._adopt and request.method == "POST" and parent.keys.parent not in obj.meta.labels:
            obj = await self._label_created(request, obj)
        if (created and self._adopt) or ownership in (ChildOwnership.OURS, ChildOwnership.ADOPTABLE):
            # An apply that orphans the child has the same effect whether or not it had to create the child.
            parsed = _parse_write(request) if created and request.method == "PATCH" else None
            orphaned = orphans(*parsed, obj, parent) if parsed else None
            return await make_child(self._children, obj, orphaned=orphaned or None, seal=created)
        # A program run by shardctl 0.1.0 may have created it. If it has a seal label, it is another parent's.
        if ownership and parent.is_owner_of(obj) and parent.keys.seal not in obj.meta.labels:
            return await track_unproven(self._children, obj)
        return obj

    def _ownership(self, obj: StoredObject) -> ChildOwnership | None:
        """How the parent owns the object, or None if the object must not be treated as its child."""
        ownership = self._children.classify(obj).ownership
        adopted = self._adopt and ownership is ChildOwnership.ADOPTABLE
        return ownership if adopted or ownership in (ChildOwnership.OURS, ChildOwnership.UNPROVEN) else None

    async def _label_body(self, request: Request, kind: Kind, namespace: str) -> None:
        """Add the tracking labels to the body of a POST, if it is JSON. `_label_created` handles other formats."""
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
        query = f"fieldManager={PROXY_FIELD_MANAGER}&force=true"
        apply = replace(post, method="PATCH", verb="patch", path=f"{path}?{query}", body=body)
        response = await self._send(replace(apply, content_type=Format.APPLY.value, accept=JSON))
        return _object_in(response.body, kind) or obj

    async def _tracking_metadata(self, given: StoredObject, namespace: str) -> Json:
        obj = msgspec.structs.replace(given, meta=msgspec.structs.replace(given.meta, namespace=namespace, uid=""))
        parent = self._children.served.as_parent
        if not parent.sdk_ownership:
            await self._children.ensure_finalizer(cleanup_of(obj, parent))
        # The seal label depends on the name, so an object with a generateName gets it after the create.
        return metadata_patch(obj, parent, proven=not obj.meta.name)

    async def _delete(self, request: Request, child: StoredObject | None) -> ApiResponse:
        """Send a delete, and tell the watches that the parent made it, so that it does not count as drift."""
        cache = self._children.caches.get(child.kind) if child else None
        watched = {child.meta.uid} if child and cache and cache.synced(child.meta.namespace) else set()
        deleted_by_parent = self._children.watches.deleted_by_parent
        deleted_by_parent |= watched
        try:
            return await self._send(request)
        except BaseException:
            deleted_by_parent -= watched
            raise


def is_about_one_object(info: RequestInfo) -> bool:
    """Whether the request reads, writes or creates one object, and not a collection or a subresource."""
    return not info.subresource and bool(info.name or info.request.method == "POST")


def _parse_write(request: Request) -> tuple[Write, Any] | None:
    """The type and the content of a PUT or a PATCH. None for protobuf, which is forwarded unchanged."""
    body = Body.of(request.body, request.content_type)
    write = Write.PUT if request.method == "PUT" else _PATCHES.get(body.format)
    if write is None or body.format is Format.PROTOBUF:
        return None
    with refusing_malformed():
        if write is Write.JSON_PATCH:
            return write, whole(body.data)
        return write, {name: whole(value) if name == "metadata" else value for name, value in body.top().items()}


async def _prepare_body(request: Request, edit: Edit) -> None:
    if parsed := _parse_write(request):
        write, given = parsed
        if (amended := await edit.prepare(write, given)) is not given:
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
        is_of_kind = decoding.decode(_TYPED, body, levels=1).kind in (None, kind.name)
        return StoredObject.decode(kind, body) if is_of_kind else None
    except msgspec.DecodeError:
        return None
