"""Serve the operator's access and token reviews, and send the gateway's own."""

from collections.abc import Collection
from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.kube.client import Client
from shardctl.kube.encoding import as_json
from shardctl.kube.exchange import ApiResponse
from shardctl.model.lease import LEASE
from shardctl.model.namespaces import Namespaces, SomeNamespaces
from shardctl.model.objects import Json, Kind, merged
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, refusing_malformed
from shardctl.proxy.lazy_json import whole
from shardctl.proxy.request_info import RequestInfo
from shardctl.proxy.streaming import JSON, response_of
from shardctl.tasks import each

_ACCESS = ("selfsubjectaccessreviews", "subjectaccessreviews")
_SPEC, _ATTRIBUTES = 2, 1  # protobuf field numbers, in a review and in its spec
_NAMESPACE, _GROUP, _RESOURCE, _NAME = 1, 3, 5, 7  # and in its resourceAttributes
_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)
_LOCK_VERBS = ["get", "create", "update", "patch", "delete"]


class _Attributes(msgspec.Struct):
    namespace: str = ""
    group: str = ""
    resource: str = ""
    name: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    resource_attributes: _Attributes | None = None


async def may_list(client: Client, kind: Kind, namespace: str | None, *more_verbs: str) -> bool:
    """Ask with an access review, so that the gateway need not send a request that would be forbidden."""
    for verb in ("list", *more_verbs):
        asked = {"verb": verb, "group": kind.group_kind.group, "resource": kind.plural, "namespace": namespace}
        review = await client.create(_REVIEW, {"metadata": {}, "spec": {"resourceAttributes": asked}})
        if not review.status.get("allowed"):
            return False
    return True


async def review(info: RequestInfo, client: Client, scope: Namespaces, leader_leases: Collection[str]) -> web.Response:
    """Serve a review as if the shard's namespaces were the whole cluster, and RBAC allowed the leader Leases."""
    request, plural, group = info.request, info.plural, LEASE.group_kind.group
    asked = _attributes(info.body) if plural in _ACCESS and request.method == "POST" else None
    if plural == "selfsubjectrulesreviews" and leader_leases:
        response = await client.transport.exchange(replace(request, accept=JSON))
        rule = {"apiGroups": [group], "resources": [LEASE.plural], "resourceNames": [*leader_leases]}
        rules = whole(response.body)["status"].get("resourceRules") or [] if response.status < 300 else []
        return _amended(response, {"status": {"resourceRules": [*rules, rule | {"verbs": _LOCK_VERBS}]}})
    if asked and (asked.group, asked.resource) == (group, LEASE.plural) and asked.name in leader_leases:
        response = await client.transport.exchange(replace(request, accept=JSON))
        return _amended(response, {"status": {"allowed": True}} if plural == _REVIEW.plural else {})
    if asked and not asked.namespace and isinstance(scope, SomeNamespaces) and scope.names:
        # Some operators put the subresource into `resource`, which RBAC happens to accept.
        kind = await client.discovery.by_resource(asked.group, asked.resource.partition("/")[0])
        if kind and kind.namespaced:
            requests = [
                replace(request, body=_for_namespace(info.body, name), accept=JSON) for name in sorted(scope.names)
            ]
            responses = await each(requests, client.transport.exchange)
            return _amended(next((each for each in responses if not _allows(each)), responses[0]), _in_namespace(None))
    return response_of(await client.transport.exchange(request))


def _amended(response: ApiResponse, patch: Json) -> web.Response:
    return response_of(
        replace(response, body=as_json(merged(whole(response.body), patch))) if response.status < 300 else response
    )


def _attributes(body: Body) -> _Attributes | None:
    with refusing_malformed():
        if body.format is Format.PROTOBUF:
            found = protobuf.unwrap(body.data).message(_SPEC).message(_ATTRIBUTES)
            return _Attributes(found.text(_NAMESPACE), found.text(_GROUP), found.text(_RESOURCE), found.text(_NAME))
        return msgspec.convert(whole(body.top().get("spec")) or {}, _Spec).resource_attributes


def _for_namespace(body: Body, namespace: str) -> bytes:
    if body.format is not Format.PROTOBUF:
        return as_json(merged(body.decoded(), _in_namespace(namespace)))
    obj = protobuf.unwrap(body.data)
    attributes = obj.message(_SPEC).message(_ATTRIBUTES).replacing(_NAMESPACE, namespace)
    return protobuf.rewrap(body.data, obj.replacing(_SPEC, obj.message(_SPEC).replacing(_ATTRIBUTES, attributes)))


def _in_namespace(namespace: str | None) -> Json:
    return {"spec": {"resourceAttributes": {"namespace": namespace}}}


def _allows(response: ApiResponse) -> bool:
    return response.status < 300 and bool(whole(response.body).get("status", {}).get("allowed"))
