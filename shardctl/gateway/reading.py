"""Answer the operator's reads with its share of the cluster."""

import asyncio
import contextlib
from dataclasses import replace

import msgspec
from aiohttp import web

from shardctl.gateway.arrivals import Arrivals
from shardctl.gateway.call import Call
from shardctl.gateway.fence import not_ours
from shardctl.gateway.lists import MergedList
from shardctl.gateway.owners import Nobody, Owners, Theirs
from shardctl.gateway.refusals import Refusals, Refused, Rule
from shardctl.gateway.selection import ListRequest
from shardctl.gateway.share import Share
from shardctl.gateway.view import NamespaceView, covers
from shardctl.gateway.watches import MergedWatch
from shardctl.gateway.writing import shown
from shardctl.instance.trigger import Slot
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject
from shardctl.proxy.streaming import only_json, stream
from shardctl.tasks import background, wait

_JOIN_SECONDS = 15.0
_ATTEMPTS = 3


class ReadHandler:
    def __init__(
        self, share: Share, view: NamespaceView, arrivals: Arrivals, owners: Owners, refusals: Refusals
    ) -> None:
        self._share = share
        self._view = view
        self._arrivals = arrivals
        self._owners = owners
        self._refusals = refusals
        self._transport = share.state.client.transport

    async def read(self, call: Call) -> web.StreamResponse:
        watching = not call.route.name and call.flag("watch")
        if watching and call.flag("sendInitialEvents"):
            raise ApiError(422, "Invalid", "The gateway has no streaming lists (sendInitialEvents). List, then watch.")
        call.request.verb = "get" if call.route.name else "watch" if watching else "list"
        if call.primary and covers(self._view.visible, call.namespace) and call.namespace:
            await self._await_shown(call.namespace)
        if call.primary and call.route.name:
            return await self._get_primary(call, Slot(call.primary, call.namespace, call.route.name))
        if not call.route.name and (call.primary or (call.kind.namespaced and not call.namespace)):
            return await self._merged(call, watching=watching)
        return await self._pass_on(call)

    async def _await_shown(self, namespace: str) -> None:
        with self._view.waking() as changed, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_JOIN_SECONDS):
                while not self._view.is_shown(namespace) and namespace in self._view.joining():
                    await wait(changed, None)
        if not self._view.is_shown(namespace):
            raise Refused(Rule.OUT_OF_SCOPE, self._view.why_hidden(namespace))

    async def _merged(self, call: Call, *, watching: bool) -> web.StreamResponse:
        if call.primary and not watching:
            await self._arrivals.surveyed()
            await self._arrivals.assembled(call.namespace or None)
        if call.primary:
            self._share.require_whole()
        selection, status = ListRequest(call, self._share, self._view), 200
        try:
            if watching:
                return await MergedWatch(selection, self._share, self._view, self._arrivals).answer()
            return await MergedList(selection, self._view).answer()
        except ApiError as error:
            status = error.status or 502
            raise
        finally:
            self._refusals.answered(call.request, status)

    async def _get_primary(self, call: Call, slot: Slot) -> web.StreamResponse:
        """Another's object is a 403, and never a 404: a controller that is told so destroys its children."""
        request = replace(call.request, accept=only_json(call.request.accept))
        for attempt in range(_ATTEMPTS):
            standing = await self._owners.of_primary(slot, live_first=attempt > 0)
            if isinstance(standing, Theirs) and not standing.leaving:
                raise not_ours(standing, self._share)
            if call.route.subresource == "log" or call.route.subresource.startswith("proxy"):
                return await self._pass_on(call)
            answer = await self._transport.exchange(request)
            self._refusals.answered(request, answer.status)
            if answer.status != 200 or (standing is not Nobody.GONE and self._may_see(call, answer.body)):
                return shown(answer, self._share.state.marks.prefix)
        raise ApiError(503, "ServiceUnavailable", f"{slot} is changing owner. Try again.")

    def _may_see(self, call: Call, body: bytes) -> bool:
        """The gateway's own watch may be behind. A Table or a scale has no claim to go by."""
        if call.route.subresource not in ("", "status"):
            return True
        try:
            meta = StoredObject.decode(call.kind, body).meta
        except msgspec.DecodeError:
            return True
        return not meta.name or meta.labels.get(self._share.state.marks.claim) in self._share.claims

    async def _pass_on(self, call: Call) -> web.StreamResponse:
        if call.request.verb != "watch" or not call.namespace:
            response = await stream(self._transport, call.request, call.incoming)
        else:
            async with background() as tasks:
                tasks.create_task(self._hang_up_on_leaving(call))
                response = await stream(self._transport, call.request, call.incoming)
        self._refusals.answered(call.request, response.status)
        return response

    async def _hang_up_on_leaving(self, call: Call) -> None:
        with self._view.waking() as changed:
            while self._view.allows(call.namespace):
                await wait(changed, None)
        if call.incoming.transport:
            call.incoming.transport.close()
