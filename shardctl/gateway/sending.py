"""Send one of the operator's writes, with shardctl's own labels left unchanged, and only while it is still allowed."""

from collections.abc import Coroutine, Sequence
from dataclasses import replace
from urllib.parse import urlencode

from shardctl.gateway.authorize import (
    Parent,
    Pass,
    Rule,
    Visibility,
)
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.parents import Parents
from shardctl.gateway.problems import Refused
from shardctl.gateway.view import View
from shardctl.instance.partition import HeldPartition
from shardctl.kube.exchange import ApiResponse, Guard
from shardctl.kube.transport import Request
from shardctl.kube.writes import InFlightWrites
from shardctl.model.assign import partition_of_namespace
from shardctl.model.errors import ApiError
from shardctl.model.shard import HashBy
from shardctl.proxy.hiding import preserve_hidden_keys
from shardctl.proxy.request_info import RequestInfo, narrowed

_OTHER_KINDS = ("scale", "eviction", "binding", "token")  # subresources whose body is not the object


def not_found(info: RequestInfo) -> ApiError:
    return ApiError(404, "NotFound", f'{info.kind.resource} "{info.name}" not found')


class Sender:
    def __init__(self, partitions: HeldPartitions, parents: Parents) -> None:
        self._partitions = partitions
        self._client = partitions.instance.client.limited
        self._unlimited = partitions.instance.client.transport
        self._keys = partitions.instance.keys
        self._parents = parents

    async def dry_run(self, info: RequestInfo) -> ApiResponse:
        """A dry run needs no more than a read. Its query is encoded again, so that the server reads it as we did."""
        query = [*(pair for pair in info.incoming.query.items() if pair[0] != "dryRun"), ("dryRun", "All")]
        if info.primary and info.name:
            parent = await self._parents.resolve(info.key)
            if parent.visibility is Visibility.HIDDEN:
                raise Refused(Rule.NOT_OWNER, parent.message)
        elif info.primary and info.request.method == "DELETE":
            claimed = narrowed(info.selectors, labels=self._partitions.view.selector(self._keys))
            query = [*claimed.items(), *(pair for pair in query if pair[0] not in info.selectors)]
        request = self.keeping_labels(info)
        request.path = f"{request.path.partition('?')[0]}?{urlencode(query)}"
        return await self._client.transport.exchange(request)

    def keeping_labels(self, info: RequestInfo) -> Request:
        request = info.accepting_json()
        is_object = info.subresource not in _OTHER_KINDS and not info.is_proxied
        if info.primary and is_object and request.body and request.method != "DELETE":
            found = self._partitions.find(info.key)
            request.body = preserve_hidden_keys(info.body, self._keys.prefix, found[1].obj.meta if found else None)
        return request

    async def send(self, request: Request, namespace: str, decision: Pass, view: View) -> ApiResponse:
        """Send the write. No object or Lease on whose behalf it is sent is released until the response has come."""
        await self._client.transport.take_token()  # first, so that no handover waits for a token
        parts = self.guards(namespace, decision)

        def exchange(guards: tuple[Guard, ...]) -> Coroutine[None, None, ApiResponse]:
            if len(guards) < len(parts):
                return parts[len(guards)].follow(lambda guard: exchange((*guards, guard)))
            return self._unlimited.exchange(replace(request, guard=lambda: self.check(view, guards)))

        return await exchange(())

    def check(self, view: View, guards: Sequence[Guard]) -> None:
        """Raise if the write is no longer allowed, as when the process that sent it has been replaced."""
        if guards and self._partitions.view is not view:
            raise ApiError(409, "Conflict", "This shard's share has changed since the request was made. Try again.")
        for guard in guards:
            guard()

    def guards(self, namespace: str, decision: Pass) -> list[InFlightWrites]:
        """The trackers of the objects, or else of the Lease, on whose behalf the write is sent."""
        partitions = self._partitions
        if not partitions.namespaces.allows(namespace):
            raise Refused(
                Rule.OUT_OF_SCOPE, f"The namespace {namespace} is outside the shard {partitions.instance.shard_name}."
            )
        if decision.cluster_duty:
            return [self._duty_writes()]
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

    def _duty_writes(self) -> InFlightWrites:
        if lease := self._partitions.duty_lease:
            return lease.writes
        raise ApiError(409, "Conflict", "This gateway has just lost the cluster duties. Try again.")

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
