"""Send each of the operator's requests to its handler, and refuse those outside the shard's namespaces."""

from collections.abc import Collection

from aiohttp import web

from shardctl.gateway import reviews
from shardctl.gateway.authorize import Rule
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.leadership import Leadership, SharedLocks
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.parents import Parents
from shardctl.gateway.problems import Problems, Refused
from shardctl.gateway.processes import Command, OperatorProcess
from shardctl.gateway.reading import ReadHandler
from shardctl.gateway.writing import WriteHandler
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.lease import LEASE
from shardctl.model.objects import Kind
from shardctl.proxy.request_info import ImpersonationRefused, RequestInfo, Route, parse_request
from shardctl.proxy.streaming import stream

_DECISION_SECONDS = 20.0  # how long a request waits for a starting gateway to learn which objects are its own


class Router:
    def __init__(
        self,
        partitions: HeldPartitions,
        lifecycle: Lifecycle,
        process: OperatorProcess,
        problems: Problems,
        leader_leases: Collection[str],
    ) -> None:
        parents = Parents(partitions)
        self._partitions = partitions
        self._client = partitions.instance.client.limited
        self._lifecycle = lifecycle
        self._problems = problems
        self._reader = ReadHandler(partitions, lifecycle, process, parents, problems)
        self._writer = WriteHandler(partitions, lifecycle, parents, problems)
        self._leadership = Leadership(partitions, lifecycle, leader_leases, sidecar=not isinstance(process, Command))
        self._locks = SharedLocks(partitions, problems)
        self.used = False  # the operator has sent at least one request

    async def handle(self, incoming: web.Request) -> web.StreamResponse:
        self.used = True
        try:
            return await self._handle(incoming)
        except (Refused, ImpersonationRefused, LeaseLost) as error:
            rule = Rule.IMPERSONATION if isinstance(error, ImpersonationRefused) else Rule.NO_LEASE
            rule = error.rule if isinstance(error, Refused) else rule
            self._problems.refused(f"{incoming.method} {incoming.path}", rule, str(error))
            raise

    async def _handle(self, incoming: web.Request) -> web.StreamResponse:
        info = await parse_request(incoming, self._find_kind, self._partitions.instance.kinds)
        request = info if isinstance(info, Request) else info.request
        request.agent = incoming.headers.get("User-Agent", request.agent)  # the server names field managers after it
        if isinstance(info, Request):
            return await stream(self._client.transport, request, incoming)
        if (lease := await self._leadership.serve(info)) is not None:
            return lease
        try:
            response = await self._dispatch(info)
        except Refused:
            self._locks.observe(info, 403, b"")
            raise
        body = response.body if isinstance(response, web.Response) else None
        self._locks.observe(info, response.status, body if isinstance(body, bytes) else b"")
        return response

    async def _dispatch(self, info: RequestInfo) -> web.StreamResponse:
        partitions, instance, lifecycle = self._partitions, self._partitions.instance, self._lifecycle
        reads = info.request.method == "GET"
        if info.is_review and not info.namespace:
            return await reviews.review(
                info, self._client, instance.namespaces(), self._leadership.names, self._problems.reviewed
            )
        if info.primary:
            partitions.notice_operator()
        if not reads or (info.primary and info.name):
            await lifecycle.wait_while(lambda: lifecycle.undecided, _DECISION_SECONDS)
        if not partitions.namespaces.allows_request(info) and (not info.is_delete or info.is_dry_run):
            raise self._out_of_scope(info)
        if info.is_review:
            return await reviews.review(info, self._client, instance.namespaces(), (), self._problems.reviewed)
        if info.kind.namespaced and not info.namespace and (info.name or not reads):
            raise ApiError(404, "NotFound", f"{info.kind.resource} are namespaced. Name the namespace in the path.")
        if info.is_tunnel:
            return await self._writer.tunnel(info)
        return await (self._reader.read(info) if reads else self._writer.write(info))

    def _out_of_scope(self, info: RequestInfo) -> Refused:
        instance, namespaces, name = self._partitions.instance, self._partitions.namespaces, info.namespace
        if name in namespaces.joining or (name in instance.namespaces() and name not in namespaces.left_out):
            message = f"The namespace {name} is still joining the shard {instance.shard_name}. Try again."
        elif name in namespaces.left_out:
            message = f"Cannot {info.request}: the namespace belongs to another shard, which wins all its objects."
            if not info.is_read:  # the operator is not shown this namespace, so one of its own objects needs the write
                self._problems.report(f"{message} Give that shard the object that needs this, or a label selector.")
        else:
            scope = f"{instance.shard.summary if instance.shard else 'gone'!s:.200}"
            remedy = "Add it to the Shard" + (", or give --read-namespace" if info.is_read and not info.primary else "")
            message = (
                f"The namespace {name} is outside the shard {instance.shard_name}, whose scope is {scope}. {remedy}."
            )
        return Refused(Rule.OUT_OF_SCOPE, message)

    async def _find_kind(self, route: Route) -> Kind | None:
        if (route.api_version, route.plural) == (LEASE.api_version, LEASE.plural):
            return LEASE  # without discovery, so that the leader Lease is served while the API server is down
        kind = await self._client.discovery.by_plural(route.api_version, route.plural)
        if kind is None and route.namespace:  # some API groups have only subresources, so let the API server decide
            return Kind(route.api_version, route.plural, route.plural)
        return kind
