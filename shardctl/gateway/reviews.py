"""Access and token reviews, which are reads though they are sent as writes."""

from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.gateway.call import Call
from shardctl.gateway.share import Share
from shardctl.kube.encoding import as_json
from shardctl.kube.wire import Answer
from shardctl.model.namespaces import SomeNamespaces
from shardctl.model.objects import Json, merged
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, reading
from shardctl.proxy.shallow import whole
from shardctl.proxy.streaming import JSON, response_of
from shardctl.tasks import each

GROUPS = ("authentication.k8s.io", "authorization.k8s.io")
_ACCESS = ("selfsubjectaccessreviews", "subjectaccessreviews")
_SPEC, _ATTRIBUTES = 2, 1
_NAMESPACE, _GROUP, _RESOURCE = 1, 3, 5


class _Attributes(msgspec.Struct):
    namespace: str = ""
    group: str = ""
    resource: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    resource_attributes: _Attributes | None = None


async def review(call: Call, share: Share) -> web.Response:
    """Operators ask at their start whether they may list across the cluster. To them, the scope is the cluster."""
    client, scope = share.state.client, share.state.namespaces()
    asked = _attributes(call.body) if call.route.plural in _ACCESS and call.request.method == "POST" else None
    if asked and not asked.namespace and isinstance(scope, SomeNamespaces) and scope.names:
        kind = await client.discovery.by_resource(asked.group, asked.resource)
        if kind and kind.namespaced:
            requests = [
                replace(call.request, body=_about(call.body, name), accept=JSON) for name in sorted(scope.names)
            ]
            answers = await each(requests, client.transport.exchange)
            answer = next((answer for answer in answers if not _allows(answer)), answers[0])
            if answer.status < 300:
                answer.body = as_json(merged(whole(answer.body), _in_namespace(None)))
            return response_of(answer)
    return response_of(await client.transport.exchange(call.request))


def _attributes(body: Body) -> _Attributes | None:
    with reading():
        if body.format is Format.PROTOBUF:
            found = protobuf.unwrap(body.data).message(_SPEC).message(_ATTRIBUTES)
            return _Attributes(found.text(_NAMESPACE), found.text(_GROUP), found.text(_RESOURCE))
        return msgspec.convert(whole(body.top().get("spec")) or {}, _Spec).resource_attributes


def _about(body: Body, namespace: str) -> bytes:
    if body.format is not Format.PROTOBUF:
        return as_json(merged({name: whole(value) for name, value in body.top().items()}, _in_namespace(namespace)))
    obj = protobuf.unwrap(body.data)
    attributes = obj.message(_SPEC).message(_ATTRIBUTES).replacing(_NAMESPACE, namespace)
    return protobuf.rewrap(body.data, obj.replacing(_SPEC, obj.message(_SPEC).replacing(_ATTRIBUTES, attributes)))


def _in_namespace(namespace: str | None) -> Json:
    return {"spec": {"resourceAttributes": {"namespace": namespace}}}


def _allows(answer: Answer) -> bool:
    return answer.status < 300 and bool(whole(answer.body).get("status", {}).get("allowed"))
