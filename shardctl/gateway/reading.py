"""Answer the operator's reads with its share of the cluster."""

import contextlib
from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.gateway.authorize import Rule, Standing
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.listing import Selection, answer_list
from shardctl.gateway.parents import Parents
from shardctl.gateway.problems import Problems, Refused
from shardctl.gateway.processes import OperatorProcess
from shardctl.gateway.request_info import RequestInfo
from shardctl.gateway.share import HeldPartitions
from shardctl.gateway.watches import MergedWatch
from shardctl.gateway.writing import shown
from shardctl.instance.trigger import ObjectKey
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject
from shardctl.proxy.streaming import only_json, response_of, stream

_ATTEMPTS = 3


class ReadHandler:
    def __init__(
        self,
        share: HeldPartitions,
        lifecycle: Lifecycle,
        process: OperatorProcess,
        parents: Parents,
        problems: Problems,
    ) -> None:
        self._share = share
        self._lifecycle = lifecycle
        self._process = process
        self._parents = parents
        self._problems = problems
        self._transport = share.state.client.transport

    async def read(self, info: RequestInfo) -> web.StreamResponse:
        watching = not info.route.name and info.flag("watch")
        info.request.verb = "get" if info.route.name else "watch" if watching else "list"
        if info.kind.namespaced and not info.route.name:
            self._share.namespaces.listed.add(info.kind)
        status = 200
        try:
            if info.primary:
                response = await (self._get(info) if info.route.name else self._list_or_watch(info, watching=watching))
            elif watching or (info.kind.namespaced and not info.namespace):
                selection = Selection(info, self._share, self._lifecycle)
                response = await (MergedWatch(selection).answer() if watching else answer_list(selection))
            elif info.route.name and not info.route.subresource:
                response = response_of(await self._transport.exchange(info.request))
            else:
                response = await stream(self._transport, info.request, info.incoming)
            status = response.status
            return response
        except ApiError as error:
            status = 502 if isinstance(error, Refused) else error.status or 502
            raise
        finally:
            self._problems.answered(info.request, status)

    async def _list_or_watch(self, info: RequestInfo, *, watching: bool) -> web.StreamResponse:
        share, lifecycle = self._share, self._lifecycle
        with share.health.reading(lambda: watching and not info.is_connected):
            if watching and (transport := info.incoming.transport):
                ports = (transport.get_extra_info(end)[1] for end in ("peername", "sockname"))
                await self._process.note_watch(*ports)
            await lifecycle.wait_for_first_list()
            selection = Selection(info, share, lifecycle)
            share.view.listers = {each for each in share.view.listers if each.transport} | {info.incoming.protocol}
            if watching:
                for source in share.cursors.sources_of(
                    selection.cursor, info.incoming.query.get("resourceVersion", "")
                ):
                    lifecycle.resumed_from(source.view or 0)
            if share.view.unknown:
                raise ApiError(503, "ServiceUnavailable", "The operator must restart before it is served.", 1)
            return await (MergedWatch(selection).answer() if watching else answer_list(selection))

    async def _get(self, info: RequestInfo) -> web.StreamResponse:
        """A hidden object is a 403, and never a 404: a controller that is told so destroys its children."""
        assert info.primary
        slot = ObjectKey(info.primary, info.namespace, info.route.name)
        request = replace(info.request, accept=only_json(info.request.accept))
        for attempt in range(_ATTEMPTS):
            parent = await self._parents.standing(slot, live_first=attempt > 0)
            if parent.standing is Standing.HIDDEN:
                raise Refused(Rule.NOT_OWNER, parent.why)
            if info.route.subresource == "log" or info.route.subresource.startswith("proxy"):
                return await stream(self._transport, info.request, info.incoming)
            answer = await self._transport.exchange(request)
            if answer.status != 200 or (parent.standing is Standing.OURS and self._is_shown(info, answer.body)):
                return shown(answer, self._share.state.marks.prefix)
        raise ApiError(503, "ServiceUnavailable", f"{slot} is changing owner. Try again.")

    def _is_shown(self, info: RequestInfo, body: bytes) -> bool:
        """Another object may have taken the name since the gateway's own watch last showed it. A Table has no uid."""
        with contextlib.suppress(msgspec.DecodeError):
            uid = StoredObject.decode(info.kind, body).meta.uid
            return not uid or uid in self._share.view.objects
        return True
