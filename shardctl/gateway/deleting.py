"""Gather the facts about a delete, ask `authorize`, and send it or withhold it."""

from dataclasses import replace

import msgspec

from shardctl.gateway.authorize import (
    Delete,
    Pass,
    PossibleParents,
    Rule,
    Visibility,
    Withhold,
    authorize,
)
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.parents import Parents, Unreadable, references_of
from shardctl.gateway.problems import Problems, Refused
from shardctl.gateway.sending import Sender, not_found
from shardctl.gateway.view import View
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.client import Query
from shardctl.kube.encoding import as_json
from shardctl.kube.exchange import ApiResponse
from shardctl.kube.transport import Request
from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import Json, Meta, StoredObject
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Format, refusing_malformed
from shardctl.proxy.lazy_json import fields
from shardctl.proxy.request_info import RequestInfo, narrowed
from shardctl.proxy.streaming import JSON, unsent_delete

_CRDS = "customresourcedefinitions.apiextensions.k8s.io"
_DELETE_OPTIONS, _PRECONDITIONS, _UID = 2, 2, 1  # protobuf fields of Eviction, DeleteOptions and Preconditions


class Deleter:
    def __init__(self, partitions: HeldPartitions, parents: Parents, problems: Problems, sender: Sender) -> None:
        self._partitions = partitions
        self._client = partitions.instance.client.limited
        self._parents = parents
        self._problems = problems
        self._sender = sender

    async def delete(self, info: RequestInfo, view: View) -> ApiResponse:
        try:
            target = await self._parents.look_up(info.kind, (info.namespace, info.name))
        except Unreadable:
            target = StoredObject(info.kind, Meta(info.name, info.namespace), b"{}")
        if target is None:  # the delete is not sent, as another shard may create the object meanwhile
            raise not_found(info)
        [decision] = await self._authorize_deletes(info, [target])
        if decision is None:
            return unsent_delete(info.request.method)
        request = _with_uid_precondition(self._sender.keeping_labels(info), info, target.meta.uid)
        return await self._sender.send(request, info.namespace, decision, view)

    async def delete_collection(self, info: RequestInfo, view: View) -> ApiResponse:
        """Delete only the objects that were authorized, by sending the resourceVersion at which they were listed."""
        labels, fields = info.selectors.get("labelSelector", ""), info.selectors.get("fieldSelector", "")
        query = Query(info.kind, Selector.parse(labels), FieldSelector.parse(fields), metadata_only=True)
        targets, version = await self._client.snapshot(query, info.namespace or None)
        decisions = zip(targets, await self._authorize_deletes(info, targets), strict=True)
        passing = {target.meta.name: decision for target, decision in decisions if decision}
        if len(passing) == len(targets) and targets:
            passing = {"": Pass([parent for decision in passing.values() for parent in decision.parents])}
        paging = ("limit", "continue", "timeoutSeconds")
        given = info.incoming.query  # of a repeated parameter, the first value counts, as it did for the list
        options = {name: given[name] for name in given if name not in paging}
        options |= {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        response = unsent_delete("DELETE")
        for name, decision in passing.items():
            request = info.on_collection("deletecollection", info.namespace, narrowed(options, name=name))
            if not request.body:  # the server would take that version for a precondition on each object
                request = replace(request, body=as_json(_options_in_query(info)), content_type=JSON)
            response = await self._sender.send(request, info.namespace, decision, view)
            if response.status >= 300:
                break
        return response

    async def _authorize_deletes(self, info: RequestInfo, targets: list[StoredObject]) -> list[Pass | None]:
        """None stands for a delete that is withheld."""
        namespace, possible, decisions = info.namespace, None, list[Pass | None]()
        for target in targets:
            parents = await self._parents.ancestors(references_of(target), namespace, nearest=False)
            if info.primary:
                itself = await self._parents.resolve(ObjectKey(info.primary, *target.key), target.meta.uid)
                parents = [itself, *parents] if parents or itself.visibility is Visibility.HIDDEN else []
            if not parents and possible is None:
                possible = await self._parents.possible_parents([each.meta for each in targets], namespace)
            contains_hidden = await self._contains_hidden(target)
            write = Delete(target.meta, parents, possible or PossibleParents(), contains_hidden, bool(target.meta.uid))
            decision = authorize(write)
            if isinstance(decision, Pass):
                try:
                    self._sender.guards(namespace, decision)
                except Refused as error:  # for NOT_OWNER, the replica that owns the namespace sends the same delete
                    decision = Withhold(str(error), may_leak=error.rule is not Rule.NOT_OWNER)
            if isinstance(decision, Withhold):
                self._problems.withheld(info.kind, target.meta, decision)
            decisions.append(decision if isinstance(decision, Pass) else None)
        return decisions

    async def _contains_hidden(self, target: StoredObject) -> bool:
        """Whether the target is a Namespace, or the CRD of a primary kind, that may hold a hidden object."""
        name = target.meta.name
        if target.kind.resource == "namespaces":
            possible = await self._parents.possible_parents([], name)
            return name in possible.unlisted or any(key.namespace == name for key in possible.hidden)
        if target.kind.resource == _CRDS and any(kind.resource == name for kind in self._partitions.instance.kinds):
            possible = await self._parents.possible_parents([], "")
            return bool(possible.unlisted) or any(key.kind.resource == name for key in possible.hidden)
        return False


class _DeleteOptions(msgspec.Struct, rename="camel", omit_defaults=True):
    dry_run: list[str] = []
    grace_period_seconds: int | None = None
    orphan_dependents: bool | None = None
    propagation_policy: str | None = None


def _options_in_query(info: RequestInfo) -> Json:
    """The DeleteOptions in the query. They must move into any body that is added, as the server then ignores them."""
    query = info.incoming.query
    try:
        options = msgspec.convert({**query, "dryRun": query.getall("dryRun", [])}, _DeleteOptions, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"The options of the deletion cannot be read: {error}.") from None
    return dict(msgspec.to_builtins(options))


def _with_uid_precondition(request: Request, info: RequestInfo, uid: str) -> Request:
    """Make a delete or an eviction apply only to the object that was authorized, and not a later one of its name."""
    if not uid:
        return request
    evicts = request.method == "POST"
    with refusing_malformed():
        if info.body.format is Format.PROTOBUF:
            top = protobuf.unwrap(info.body.data)
            message = top.message(_DELETE_OPTIONS) if evicts else top
            before = message.message(_PRECONDITIONS)
            message = message.replacing(_PRECONDITIONS, before.replacing(_UID, before.text(_UID) or uid))
            top = top.replacing(_DELETE_OPTIONS, message) if evicts else message
            return replace(request, body=protobuf.rewrap(info.body.data, top))
        body = info.body.top() if request.body else _options_in_query(info)
        options = fields(body.get("deleteOptions")) if evicts else body
        options |= {"preconditions": {"uid": uid} | fields(options.get("preconditions"))}
        return replace(
            request, body=as_json(body | {"deleteOptions": options} if evicts else options), content_type=JSON
        )
