"""Gather the facts about a write, ask `authorize`, and send the write with shardctl's own labels left unchanged."""

from collections.abc import Coroutine, Sequence
from dataclasses import replace
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from shardctl.gateway.authorize import (
    Delete,
    Edit,
    Parent,
    Pass,
    PossibleParents,
    Refuse,
    Rule,
    Visibility,
    Withhold,
    authorize,
    is_shared,
)
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.parents import Parents, Unreadable, references_of
from shardctl.gateway.problems import Problems, Refused
from shardctl.gateway.view import View
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import ObjectKey
from shardctl.kube.client import Query
from shardctl.kube.encoding import as_json
from shardctl.kube.exchange import ApiResponse, Guard
from shardctl.kube.transport import Request, refusal
from shardctl.kube.writes import InFlightWrites
from shardctl.model.assign import partition_of_namespace
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Selector
from shardctl.model.objects import Json, Meta, StoredObject
from shardctl.model.shard import HashBy
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Format, refusing_malformed
from shardctl.proxy.hiding import preserve_hidden_keys
from shardctl.proxy.lazy_json import fields
from shardctl.proxy.request_info import RequestInfo, narrowed
from shardctl.proxy.streaming import JSON, response_of
from shardctl.proxy.tunnels import tunnel

_OTHER_KINDS = ("scale", "eviction", "binding", "token")  # subresources whose body is not the object
_EVENTS = ("events", "events.events.k8s.io")  # Events have no owners, and few operators may read them
_CRDS = "customresourcedefinitions.apiextensions.k8s.io"
_SUCCESS = b'{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success"}'
_DELETE_OPTIONS, _PRECONDITIONS, _UID = 2, 2, 1  # protobuf fields of Eviction, DeleteOptions and Preconditions


class WriteHandler:
    def __init__(self, partitions: HeldPartitions, parents: Parents, problems: Problems) -> None:
        self._partitions = partitions
        self._client = partitions.instance.client
        self._keys = partitions.instance.keys
        self._parents = parents
        self._problems = problems

    async def write(self, info: RequestInfo) -> web.Response:
        view = self._partitions.view
        if info.is_dry_run:
            response = await self._dry_run(info)
        elif info.request.verb == "deletecollection":
            response = await self._delete_collection(info, view)
        elif info.is_delete:
            response = await self._delete(info, view)
        else:
            decision = await self._authorize_edit(info)
            response = await self._send(self._keeping_labels(info), info.namespace, decision, view)
        # A 403 with a cause, such as a namespace that is being deleted, is not about a missing permission.
        if response.status != 403 or not refusal(info.request, 403, response.body).causes:
            self._problems.record_response(info.request, response.status)
        return response_of(response, self._keys.prefix if info.primary else None)

    async def tunnel(self, info: RequestInfo) -> web.StreamResponse:
        view = self._partitions.view
        guards = self._guards(info.namespace, await self._authorize_edit(info))
        return await tunnel(self._client.transport, info.request, info.incoming, lambda: self._check(view, guards))

    async def _authorize_edit(self, info: RequestInfo) -> Pass:
        method, namespace = info.request.method, info.namespace
        plain = not (info.is_tunnel or info.is_proxied)  # the body is a Kubernetes object or a patch
        itself, present = [], []
        if info.primary and info.name:
            itself = [await self._parents.resolve(info.key)]
            creates = method == "PUT" or (method == "PATCH" and info.body.format is Format.APPLY)
            if itself[0].visibility is Visibility.GONE and not creates:
                raise _not_found(info)
        elif info.name and info.kind.resource not in _EVENTS:
            try:
                live = await self._parents.look_up(info.kind, (namespace, info.name))
                present = references_of(live) if live else []
            except Unreadable as error:
                instance = self._partitions.instance
                if namespace and is_shared(namespace, instance.shards, instance.shard_name, self._partitions.held):
                    self._problems.report(str(error))
                    raise Refused(Rule.UNREADABLE, f"{error} Grant that permission with RBAC.") from None
        exists = any(parent.visibility is not Visibility.GONE for parent in itself)
        given = info.body.owners if plain and not exists else []
        added = [one for one in given if one.uid not in {each.uid for each in present}]
        chains = [await self._parents.ancestors(each, namespace, nearest=True) for each in (present, added) if each]
        setup = plain and not info.primary and namespace in ("", self._partitions.namespaces.own)
        decision = authorize(Edit([itself, *chains], setup))
        if isinstance(decision, Pass):
            return decision
        raise Refused(decision.rule if isinstance(decision, Refuse) else Rule.NOT_OWNER, decision.message)

    async def _delete(self, info: RequestInfo, view: View) -> ApiResponse:
        try:
            target = await self._parents.look_up(info.kind, (info.namespace, info.name))
        except Unreadable:
            target = StoredObject(info.kind, Meta(info.name, info.namespace), b"{}")
        if target is None:  # the delete is not sent, as another shard may create the object meanwhile
            raise _not_found(info)
        [decision] = await self._authorize_deletes(info, [target])
        if decision is None:
            return ApiResponse(201 if info.request.method == "POST" else 200, {"Content-Type": JSON}, _SUCCESS)
        request = _with_uid_precondition(self._keeping_labels(info), info, target.meta.uid)
        return await self._send(request, info.namespace, decision, view)

    async def _delete_collection(self, info: RequestInfo, view: View) -> ApiResponse:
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
        response = ApiResponse(200, {"Content-Type": JSON}, _SUCCESS)
        for name, decision in passing.items():
            request = info.on_collection("deletecollection", info.namespace, narrowed(options, name=name))
            if not request.body:  # the server would take that version for a precondition on each object
                request = replace(request, body=as_json(_options_in_query(info)), content_type=JSON)
            response = await self._send(request, info.namespace, decision, view)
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
                    self._guards(namespace, decision)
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

    async def _dry_run(self, info: RequestInfo) -> ApiResponse:
        """A dry run needs no more than a read. Its query is encoded again, so that the server reads it as we did."""
        query = list(info.incoming.query.items())
        if info.primary and info.name:
            parent = await self._parents.resolve(info.key)
            if parent.visibility is Visibility.HIDDEN:
                raise Refused(Rule.NOT_OWNER, parent.message)
        elif info.primary and info.request.method == "DELETE":
            claimed = narrowed(info.selectors, labels=self._partitions.view.selector(self._keys))
            query = [*claimed.items(), *(pair for pair in query if pair[0] not in info.selectors)]
        request = self._keeping_labels(info)
        request.path = f"{request.path.partition('?')[0]}?{urlencode(query)}"
        return await self._client.transport.exchange(request)

    def _keeping_labels(self, info: RequestInfo) -> Request:
        request = info.accepting_json()
        is_object = info.subresource not in _OTHER_KINDS and not info.is_proxied
        if info.primary and is_object and request.body and request.method != "DELETE":
            found = self._partitions.find(info.key)
            request.body = preserve_hidden_keys(info.body, self._keys.prefix, found[1].obj.meta if found else None)
        return request

    async def _send(self, request: Request, namespace: str, decision: Pass, view: View) -> ApiResponse:
        """Send the write. No object or Lease on whose behalf it is sent is released until the response has come."""
        parts = self._guards(namespace, decision)

        def exchange(guards: tuple[Guard, ...]) -> Coroutine[None, None, ApiResponse]:
            if len(guards) < len(parts):
                return parts[len(guards)].follow(lambda guard: exchange((*guards, guard)))
            return self._client.transport.exchange(replace(request, guard=lambda: self._check(view, guards)))

        return await exchange(())

    def _check(self, view: View, guards: Sequence[Guard]) -> None:
        """Raise if the write is no longer allowed, as when the process that sent it has been replaced."""
        if guards and self._partitions.view is not view:
            raise ApiError(409, "Conflict", "This shard's share has changed since the request was made. Try again.")
        for guard in guards:
            guard()

    def _guards(self, namespace: str, decision: Pass) -> list[InFlightWrites]:
        """The trackers of the objects, or else of the Lease, on whose behalf the write is sent."""
        partitions = self._partitions
        if not partitions.namespaces.allows(namespace):
            raise Refused(
                Rule.OUT_OF_SCOPE, f"The namespace {namespace} is outside the shard {partitions.instance.shard_name}."
            )
        if decision.parents:
            return list({self._writes_of(parent) for parent in decision.parents})
        if not decision.needs_lease:
            return []
        if namespace in partitions.namespaces.restricted - {partitions.namespaces.own}:
            raise Refused(Rule.OUT_OF_SCOPE, f"The operator is forbidden a kind in {namespace}. See `shardctl status`.")
        leases = [held.lease for held in self._leases(namespace) if held.lease.good and not held.draining]
        if leases and partitions.leads:
            return [leases[0].writes]
        if partitions.held and not self._leases(namespace):
            raise Refused(Rule.NOT_OWNER, f"The namespace {namespace} belongs to another replica's partition.")
        raise Refused(Rule.NO_LEASE, f"This gateway holds no Lease of {partitions.instance.shard_name} now.")

    def _writes_of(self, parent: Parent) -> InFlightWrites:
        if found := self._partitions.find(parent.key):
            return found[1].writes
        raise ApiError(409, "Conflict", f"{parent.key} has just been deleted, or has left this shard. Try again.")

    def _leases(self, namespace: str) -> list[HeldPartition]:
        """The held partitions that can own objects in the namespace, by the current Shard or by the view's copy."""
        partitions = self._partitions
        shards = [shard for shard in (partitions.instance.shard, partitions.view.shard) if shard]
        if namespace in ("", partitions.namespaces.own) or any(shard.hash_by is HashBy.NAME for shard in shards):
            return list(partitions.held.values())
        owners = {partition_of_namespace(shard, namespace) for shard in shards}
        return [held for me, held in partitions.held.items() if me in owners]


def _not_found(info: RequestInfo) -> ApiError:
    return ApiError(404, "NotFound", f'{info.kind.resource} "{info.name}" not found')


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
