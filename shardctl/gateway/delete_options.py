"""Make a delete hit the very object that was judged, and not a later one of the same name."""

from dataclasses import replace

import msgspec

from shardctl.kube.encoding import as_json
from shardctl.kube.transport import Request
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Format, reading
from shardctl.proxy.request_info import RequestInfo
from shardctl.proxy.shallow import fields
from shardctl.proxy.streaming import JSON

_DELETE_OPTIONS, _PRECONDITIONS, _UID = 2, 2, 1  # in an Eviction, in DeleteOptions, and in Preconditions


class _DeleteOptions(msgspec.Struct, rename="camel", omit_defaults=True):
    dry_run: list[str] = []
    grace_period_seconds: int | None = None
    orphan_dependents: bool | None = None
    propagation_policy: str | None = None


def options_in_query(info: RequestInfo) -> Json:
    """They must go into the body, since the server ignores the query when there is a body."""
    query = info.incoming.query
    try:
        options = msgspec.convert({**query, "dryRun": query.getall("dryRun", [])}, _DeleteOptions, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"The options of the deletion cannot be read: {error}.") from None
    return dict(msgspec.to_builtins(options))


def pinned(request: Request, info: RequestInfo, uid: str) -> Request:
    """The delete or eviction with this uid as a precondition, unless it has one."""
    if not uid:
        return request
    evicts = request.method == "POST"
    with reading():
        if info.body.format is Format.PROTOBUF:
            top = protobuf.unwrap(info.body.data)
            message = top.message(_DELETE_OPTIONS) if evicts else top
            before = message.message(_PRECONDITIONS)
            message = message.replacing(_PRECONDITIONS, before.replacing(_UID, before.text(_UID) or uid))
            top = top.replacing(_DELETE_OPTIONS, message) if evicts else message
            return replace(request, body=protobuf.rewrap(info.body.data, top))
        body = info.body.top() if request.body else options_in_query(info)
        options = fields(body.get("deleteOptions")) if evicts else body
        options |= {"preconditions": {"uid": uid} | fields(options.get("preconditions"))}
        return replace(
            request, body=as_json(body | {"deleteOptions": options} if evicts else options), content_type=JSON
        )
