"""Pass a write on, if the fence lets it, with a primary object's marks kept as they are."""

from dataclasses import replace
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from shardctl.gateway.call import Call, narrowed
from shardctl.gateway.fence import Fence, not_ours
from shardctl.gateway.owners import Ours, Owners, Theirs
from shardctl.gateway.refusals import Refusals
from shardctl.gateway.share import Share
from shardctl.instance.trigger import Slot
from shardctl.kube.client import Query
from shardctl.kube.transport import Request, refusal
from shardctl.kube.wire import Answer
from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import Meta
from shardctl.proxy.hiding import hidden, keeping_hidden
from shardctl.proxy.streaming import JSON, only_json, response_of
from shardctl.proxy.tunnels import tunnel

_OTHER_KINDS = ("scale", "eviction", "binding", "token")  # subresources whose body is not the object


class _DeleteOptions(msgspec.Struct, rename="camel", omit_defaults=True):
    dry_run: list[str] = []
    grace_period_seconds: int | None = None
    orphan_dependents: bool | None = None
    propagation_policy: str | None = None


class WriteHandler:
    def __init__(self, share: Share, owners: Owners, fence: Fence, refusals: Refusals) -> None:
        self._share = share
        self._client = share.state.client
        self._marks = share.state.marks
        self._owners = owners
        self._fence = fence
        self._refusals = refusals

    async def write(self, call: Call) -> web.Response:
        if _is_dry_run(call):
            answer = await self._dry_run(call)
        elif call.request.method == "DELETE" and not call.route.name:
            answer = await self._delete_collection(call)
        else:
            permit = await self._fence.permit(call)
            answer = await self._fence.send(self._prepared(call, permit.target), permit)
        # A 403 with a cause, such as a namespace that is being deleted, is about no right.
        if answer.status != 403 or not refusal(call.request, 403, answer.body).causes:
            self._refusals.answered(call.request, answer.status)
        return shown(answer, self._marks.prefix) if call.primary else response_of(answer)

    async def tunnel(self, call: Call) -> web.StreamResponse:
        guard = self._fence.guard(await self._fence.permit(call, tunnel=True))
        return await tunnel(self._client.transport, call.request, call.incoming, guard)

    async def _dry_run(self, call: Call) -> Answer:
        """Pass a dry run on as a read. Its query is spelt anew, so that the server cannot take it for a write."""
        target = None
        if call.primary and call.route.name:
            match await self._owners.of_primary(Slot(call.primary, call.namespace, call.route.name)):
                case Theirs() as theirs:
                    raise not_ours(theirs, self._share)
                case Ours(_, owned):
                    target = owned.obj.meta
        request, query = self._prepared(call, target), list(call.incoming.query.items())
        if call.primary and not call.route.name and request.method == "DELETE":
            query = [*self._claimed(call).items(), *(pair for pair in query if pair[0] not in call.selectors)]
        request.path = f"{request.path.partition('?')[0]}?{urlencode(query)}"
        return await self._client.transport.exchange(request)

    async def _delete_collection(self, call: Call) -> Answer:
        """It deletes the very objects that were checked, by naming the version of their list."""
        selectors = call.selectors
        labels, fields = selectors.get("labelSelector", ""), selectors.get("fieldSelector", "")
        query = Query(call.kind, Selector.parse(labels), FieldSelector.parse(fields), metadata_only=True)
        objects, version = await self._client.snapshot(query, call.namespace or None)
        permit = await self._fence.permit_all(call, objects)
        paging = ("limit", "continue", "timeoutSeconds")
        options = {name: value for name, value in call.incoming.query.items() if name not in paging}
        options |= self._claimed(call) if call.primary else selectors
        options |= {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        request = call.on_collection("deletecollection", call.namespace, options)
        if not request.body:  # the server would take that version for a precondition on each object
            request = replace(request, body=_delete_options(call), content_type=JSON)
        return await self._fence.send(replace(request, accept=only_json(request.accept)), permit)

    def _claimed(self, call: Call) -> dict[str, str]:
        return narrowed(call.selectors, self._share.selector)

    def _prepared(self, call: Call, target: Meta | None) -> Request:
        request = replace(call.request, accept=only_json(call.request.accept))
        is_object = call.route.subresource not in _OTHER_KINDS and not call.route.subresource.startswith("proxy")
        if call.primary and is_object and request.body and request.method != "DELETE":
            request.body = keeping_hidden(call.body, self._marks.prefix, target)
        return request


def shown(answer: Answer, prefix: str) -> web.Response:
    """An answer about a primary object. One that is not JSON, such as a log, has no marks."""
    try:
        return response_of(replace(answer, body=hidden(answer.body, prefix)))
    except msgspec.DecodeError:
        return response_of(answer)


def _delete_options(call: Call) -> bytes:
    """The query's DeleteOptions as a body, since the server ignores the query when there is a body."""
    query = call.incoming.query
    try:
        options = msgspec.convert({**query, "dryRun": query.getall("dryRun", [])}, _DeleteOptions, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"The options of the deletion cannot be read: {error}.") from None
    return msgspec.json.encode(options)


def _is_dry_run(call: Call) -> bool:
    if call.route.subresource.startswith("proxy"):
        return False
    if call.request.method == "DELETE" and call.request.body:  # then the server passes over the query
        return call.body.dry_run == ["All"]
    return call.incoming.query.getall("dryRun", []) == ["All"]
