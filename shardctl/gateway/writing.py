"""Gather the facts about a create, an update or a tunnel, ask `authorize`, and act on its decision."""

import contextlib
import time
from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.gateway.authorize import (
    Edit,
    Pass,
    Refuse,
    Rule,
    Visibility,
    authorize,
    is_shared,
)
from shardctl.gateway.deleting import Deleter
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.last_seen import EVENTS, LastSeen
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.parents import Parents, Unreadable, references_of
from shardctl.gateway.problems import Problems, Refused
from shardctl.gateway.sending import Sender, not_found
from shardctl.gateway.view import View
from shardctl.kube.exchange import ApiResponse
from shardctl.kube.transport import Request, refusal
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE
from shardctl.model.namespaces import NAMESPACE, SomeNamespaces
from shardctl.model.objects import Json, Meta, StoredObject
from shardctl.proxy.bodies import Format
from shardctl.proxy.request_info import RequestInfo
from shardctl.proxy.streaming import response_of
from shardctl.proxy.tunnels import tunnel

_DUTY_SECONDS = 20.0  # how long an update waits for a Lease that the gateway is about to take


class WriteHandler:
    def __init__(self, partitions: HeldPartitions, lifecycle: Lifecycle, parents: Parents, problems: Problems) -> None:
        self._partitions = partitions
        self._client = partitions.instance.client.limited
        self._keys = partitions.instance.keys
        self._lifecycle = lifecycle
        self._parents = parents
        self._problems = problems
        self._sender = Sender(partitions, parents)
        self._deleter = Deleter(partitions, parents, problems, self._sender)

    async def write(self, info: RequestInfo) -> web.Response:
        view = self._partitions.view
        if info.is_dry_run:
            response = await self._sender.dry_run(info)
        elif info.request.verb == "deletecollection":
            response = await self._deleter.delete_collection(info, view)
        elif info.is_delete:
            response = await self._deleter.delete(info, view)
        else:
            response = await self._edit(info, view)
        # A 403 with a cause, such as a namespace that is being deleted, is not about a missing permission.
        if response.status != 403 or not refusal(info.request, 403, response.body).causes:
            self._problems.record_response(info.request, response.status)
        return response_of(response, self._keys.prefix if info.primary else None)

    async def tunnel(self, info: RequestInfo) -> web.StreamResponse:
        view = self._partitions.view
        guards = self._sender.guards(info.namespace, await self._authorize_edit(info, await self._read_target(info)))
        return await tunnel(
            self._client.transport, info.request, info.incoming, lambda: self._sender.check(view, guards)
        )

    async def _edit(self, info: RequestInfo, view: View) -> ApiResponse:
        if response := await self._edit_without_reading(info, view):
            return response
        target = await self._read_target(info)
        decision = await self._authorize_edit(info, target)
        if decision.cluster_duty and not await self._has_cluster_duties():
            return await self._hold_back(info)
        return await self._send(info, self._sender.keeping_labels(info), target, decision, view)

    async def _edit_without_reading(self, info: RequestInfo, view: View) -> ApiResponse | None:
        """Decide by the target as it was last seen. None means that nothing was persisted, and that it must be read."""
        if (update := self._partitions.last_seen.conditional(info)) is None:
            return None
        try:
            decision = await self._authorize_edit(info, update.target)
        except Refused:
            return None
        request = replace(info.accepting_json(), body=update.body)
        response = await self._send(info, request, update.target, decision, view)
        if response.status != 409:
            return response
        self._partitions.last_seen.forget(info.kind, info.namespace, info.name)
        return response if update.body == info.request.body else None  # the precondition may be the operator's own

    async def _send(
        self, info: RequestInfo, request: Request, target: StoredObject | None, decision: Pass, view: View
    ) -> ApiResponse:
        found = self._partitions.find(decision.parents[0].key) if decision.parents else None
        parent = found[1].obj if found else None  # as it is before the write
        response = await self._sender.send(request, info.namespace, decision, view)
        if response.status < 300 and info.kind is not LEASE and info.kind.resource not in EVENTS:
            with contextlib.suppress(msgspec.DecodeError):  # a proxied request can have any response
                written = StoredObject.decode(info.kind, response.body)
                self._look_for_loops(written, target, parent, decision)
                if LastSeen.keeps(info) and info.subresource in ("", "status"):
                    self._partitions.last_seen.record(info.kind, written.meta)
        return response

    def _look_for_loops(
        self, written: StoredObject, target: StoredObject | None, parent: StoredObject | None, decision: Pass
    ) -> None:
        name, version, now = str(written), written.meta.resource_version, time.monotonic()
        if target and target.meta.uid and not any(each.controller for each in decision.parents):
            self._problems.contested.record(name, target.meta.resource_version, version, now)
        before = parent.meta.generation if parent else 0
        after = written.meta.generation if parent and parent.meta.uid == written.meta.uid else before
        self._problems.hot.record(name, version, str(parent or written), before, after, now)

    async def _read_target(self, info: RequestInfo) -> StoredObject | None:
        """The metadata of a target that is not primary, if it exists. One that may not be read has only its name."""
        if info.primary or not info.name or info.kind.resource in EVENTS:
            return None
        try:
            return await self._parents.look_up(info.kind, (info.namespace, info.name))
        except Unreadable as error:
            if info.namespace and self._is_shared(info.namespace):
                self._problems.report(str(error))
                raise Refused(Rule.UNREADABLE, f"{error} Grant that permission with RBAC.") from None
            return StoredObject(info.kind, Meta(info.name, info.namespace), b"{}")

    async def _authorize_edit(self, info: RequestInfo, target: StoredObject | None) -> Pass:
        method, namespace, partitions = info.request.method, info.namespace, self._partitions
        plain = not (info.is_tunnel or info.is_proxied)  # the body is a Kubernetes object or a patch
        itself, present = [], references_of(target) if target else []
        if info.primary and info.name:
            itself = [await self._parents.resolve(info.key)]
            creates = method == "PUT" or (method == "PATCH" and info.body.format is Format.APPLY)
            if itself[0].visibility is Visibility.GONE and not creates:
                raise not_found(info)
        exists = any(parent.visibility is not Visibility.GONE for parent in itself)
        given = info.body.owners if plain and not exists else []
        added = [one for one in given if one.uid not in {each.uid for each in present}]
        chains = [await self._parents.ancestors(each, namespace, nearest=True) for each in (present, added) if each]
        write = Edit([itself, *chains], plain and not info.primary and namespace in ("", partitions.namespaces.own))
        if target and plain and not namespace and method != "POST" and not self._is_teams_namespace(target):
            ours = [*partitions.view.objects.values(), *partitions.view.deleted.values()] if partitions.leads else []
            write = replace(write, cluster_scoped=target.meta, ours=ours)
        decision = authorize(write)
        if isinstance(decision, Pass):
            return decision
        raise Refused(decision.rule if isinstance(decision, Refuse) else Rule.NOT_OWNER, decision.message)

    def _is_shared(self, namespace: str) -> bool:
        instance = self._partitions.instance
        return is_shared(namespace, instance.shards, instance.shard_name, self._partitions.held)

    def _is_teams_namespace(self, target: StoredObject) -> bool:
        """Whether the target is a Namespace that this gateway alone serves. No other operator would update it."""
        scope, name = self._partitions.instance.namespaces(), target.meta.name
        listed = target.kind == NAMESPACE and isinstance(scope, SomeNamespaces) and name in scope
        return listed and self._partitions.leads and not self._is_shared(name)

    async def _has_cluster_duties(self) -> bool:
        """Many operators update their webhook configuration once as they start, before they list or ask to lead.

        Such an update therefore makes the gateway take its Leases, and waits for them.
        """
        partitions, lifecycle = self._partitions, self._lifecycle
        if partitions.shard_has_duties and not partitions.duty_lease:
            partitions.notice_operator()
            await lifecycle.wait_while(lambda: lifecycle.expects_leases and not partitions.duty_lease, _DUTY_SECONDS)
        return partitions.duty_lease is not None

    async def _hold_back(self, info: RequestInfo) -> ApiResponse:
        """Send an update as a dry run, and report it unless it would have changed nothing."""
        response = await self._sender.dry_run(info)
        if response.status < 300:
            live = None
            with contextlib.suppress(ApiError):
                live = await self._client.get(info.kind, ("", info.name))
            changes = live is None or _content(live) != _content(StoredObject.decode(info.kind, response.body))
            self._problems.held_back(str(info.key), changes=changes)
        return response


def _content(obj: StoredObject) -> Json:
    whole = obj.to_dict()
    return whole | {"metadata": whole.get("metadata", {}) | {"managedFields": None}}
