"""Serve the operator's access and token reviews, and send the gateway's own."""

import json
from collections.abc import Callable, Collection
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
_NAMESPACE, _ACCESS_FIELDS = 1, (1, 2, 3, 5, 6, 7)  # and in its resourceAttributes, in the order of `Access`
_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)
_LOCK_VERBS = ["get", "create", "update", "patch", "delete"]


class Access(msgspec.Struct, frozen=True, order=True):
    """The `resourceAttributes` of an access review."""

    namespace: str = ""
    verb: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    name: str = ""

    @property
    def remedy(self) -> str:
        resource = "/".join(filter(None, (self.resource, self.subresource)))
        rule = {"apiGroups": [self.group], "resources": [resource], "verbs": [self.verb]}
        where = f"in namespace {self.namespace}" if self.namespace else "across the cluster"
        return f"Grant it this {where}: {json.dumps(rule | ({'resourceNames': [self.name]} if self.name else {})):.600}"


class _Spec(msgspec.Struct, rename="camel"):
    resource_attributes: Access | None = None


async def is_allowed(client: Client, access: Access) -> bool:
    review = await client.create(_REVIEW, {"metadata": {}, "spec": {"resourceAttributes": msgspec.to_builtins(access)}})
    return bool(review.status.get("allowed"))


async def may_list(client: Client, kind: Kind, namespace: str | None, *more_verbs: str) -> bool:
    """Ask with an access review, so that the gateway need not send a request that would be forbidden."""
    for verb in ("list", *more_verbs):
        if not await is_allowed(client, Access(namespace or "", verb, kind.group_kind.group, kind.plural)):
            return False
    return True


async def review(
    info: RequestInfo,
    client: Client,
    scope: Namespaces,
    leader_leases: Collection[str],
    on_result: Callable[[Access, bool], None],
) -> web.Response:
    """Serve a review as if the shard's namespaces were the whole cluster, and RBAC allowed the leader Leases.

    `on_result` is told whether the operator is allowed each access that it asks about for itself.
    """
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
    if asked is None:
        return response_of(await client.transport.exchange(request))
    # Some operators put the subresource into `resource`, which RBAC happens to accept.
    names = sorted(scope.names) if isinstance(scope, SomeNamespaces) and not asked.namespace else []
    kind = await client.discovery.by_resource(asked.group, asked.resource.partition("/")[0]) if names else None
    bodies = {name: _for_namespace(info.body, name) for name in names if kind and kind.namespaced}
    requests = {
        name: replace(request, body=body, accept=JSON)
        for name, body in (bodies or {asked.namespace: info.body.data}).items()
    }
    responses = await each(requests.values(), client.transport.exchange)
    for namespace, response in zip(requests, responses, strict=True):
        if plural == _REVIEW.plural and response.status < 300:
            on_result(msgspec.structs.replace(asked, namespace=namespace), _allows(response))
    deciding = next((each for each in responses if not _allows(each)), responses[0])
    return _amended(deciding, _in_namespace(None) if bodies else {})


def _amended(response: ApiResponse, patch: Json) -> web.Response:
    return response_of(
        replace(response, body=as_json(merged(whole(response.body), patch))) if response.status < 300 else response
    )


def _attributes(body: Body) -> Access | None:
    with refusing_malformed():
        if body.format is Format.PROTOBUF:
            found = protobuf.unwrap(body.data).message(_SPEC).message(_ATTRIBUTES)
            return Access(*map(found.text, _ACCESS_FIELDS))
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
