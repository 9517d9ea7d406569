"""Serve the operator's gets, lists and watches, showing it only its own shard's primary objects and namespaces."""

import contextlib

import msgspec
from aiohttp import web

from shardctl.gateway.authorize import Rule, Visibility
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.listing import Selection
from shardctl.gateway.paging import Lists
from shardctl.gateway.parents import Parents
from shardctl.gateway.problems import Problems, Refused
from shardctl.gateway.processes import OperatorProcess
from shardctl.gateway.watches import MergedWatch
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject
from shardctl.proxy.request_info import RequestInfo
from shardctl.proxy.streaming import response_of, stream

_ATTEMPTS = 3


class ReadHandler:
    def __init__(
        self,
        partitions: HeldPartitions,
        lifecycle: Lifecycle,
        process: OperatorProcess,
        parents: Parents,
        problems: Problems,
    ) -> None:
        self._partitions = partitions
        self._lifecycle = lifecycle
        self._process = process
        self._parents = parents
        self._problems = problems
        self._lists = Lists()
        self._transport = partitions.instance.client.limited.transport

    async def read(self, info: RequestInfo) -> web.StreamResponse:
        if info.kind.namespaced and not info.name:
            self._partitions.namespaces.listed.add(info.kind)
        status = 200
        try:
            if info.primary:
                response = await (self._get(info) if info.name else self._list_or_watch(info))
            elif info.is_watch or (info.kind.namespaced and not info.namespace):
                response = await self._serve(info)
            elif info.name and not info.subresource:
                response = response_of(await self._transport.exchange(info.request))
            else:
                response = await stream(self._transport, info.request, info.incoming)
            status = response.status
            return response
        except ApiError as error:
            status = 502 if isinstance(error, Refused) else error.status or 502
            raise
        finally:
            self._problems.record_response(info.request, status)

    async def _list_or_watch(self, info: RequestInfo) -> web.StreamResponse:
        partitions, lifecycle, incoming = self._partitions, self._lifecycle, info.incoming
        with partitions.health.reading(
            lambda: info.is_watch and (not incoming.transport or incoming.transport.is_closing())
        ):
            if info.is_watch and (transport := incoming.transport):
                ports = (transport.get_extra_info(end)[1] for end in ("peername", "sockname"))
                await self._process.record_watch(*ports)
            if info.is_watch:  # before the wait, which lasts for as long as the gateway has no partition
                cursor = Selection(info, partitions, lifecycle).cursor
                for source in partitions.cursors.sources_of(cursor, incoming.query.get("resourceVersion", "")):
                    lifecycle.resumed_from(source.view or 0)
            await lifecycle.wait_for_first_list()
            partitions.view.listed = True
            if partitions.view.cache_unknown:
                raise ApiError(503, "ServiceUnavailable", "The operator must restart before it is served.", 1)
            return await self._serve(info)

    async def _get(self, info: RequestInfo) -> web.StreamResponse:
        """Get a primary object. A hidden one is a 403, because a controller that gets a 404 deletes its children."""
        for attempt in range(_ATTEMPTS):
            parent = await self._parents.resolve(info.key, live_first=attempt > 0)
            if parent.visibility is Visibility.HIDDEN:
                raise Refused(Rule.NOT_OWNER, parent.message)
            if info.subresource == "log" or info.is_proxied:
                return await stream(self._transport, info.request, info.incoming)
            response = await self._transport.exchange(info.accepting_json())
            if response.status != 200 or (parent.visibility is Visibility.OURS and self._is_shown(info, response.body)):
                return response_of(response, self._partitions.instance.keys.prefix)
        raise ApiError(503, "ServiceUnavailable", f"{info.key} is changing owner. Try again.")

    def _is_shown(self, info: RequestInfo, body: bytes) -> bool:
        """Check the uid, as the object may have been replaced since the gateway's cache saw it. A Table has no uid."""
        with contextlib.suppress(msgspec.DecodeError):
            uid = StoredObject.decode(info.kind, body).meta.uid
            return not uid or uid in self._partitions.view.objects
        return True

    async def _serve(self, info: RequestInfo) -> web.StreamResponse:
        selection = Selection(info, self._partitions, self._lifecycle)
        return await (MergedWatch(selection).serve() if info.is_watch else self._lists.serve(selection))
