"""The operator's own leader election, which the gateway answers itself: it leads once its share is fixed."""

import itertools
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from aiohttp import web

from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.phases import Phase
from shardctl.gateway.share import HeldPartitions
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE
from shardctl.model.objects import Json, merged
from shardctl.ownership.renewal import micro_time
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, reading
from shardctl.proxy.request_info import RequestInfo

_STANDBY = "shardctl/standby"
_DECISION_SECONDS = 3.0  # clients give up on a request for their lock after about 5 s


class Leadership:
    def __init__(self, share: HeldPartitions, lifecycle: Lifecycle, names: Collection[str], *, sidecar: bool) -> None:
        self._share = share
        self._lifecycle = lifecycle
        self._stored = lifecycle.lock
        self._sidecar = sidecar
        self._versions = itertools.count(1)
        self._warned = False
        self.names = names

    async def answer(self, info: RequestInfo) -> web.Response | None:
        """Answer a request about the operator's leader Lease. Return None for any other."""
        if info.kind is not LEASE or info.subresource:
            return None
        request, body = info.request, info.body
        name = info.name or (body.name if request.method == "POST" else "")
        if name not in self.names or not info.namespace:
            return None
        key = info.namespace, name
        if not await self._leads():
            if request.method != "GET":
                raise ApiError(409, "Conflict", f"This gateway holds no partition, so {name} is led elsewhere.")
            times = dict.fromkeys(("acquireTime", "renewTime"), micro_time())
            spec = {"holderIdentity": _STANDBY, "leaseDurationSeconds": 15, "leaseTransitions": 0, **times}
            return web.json_response(self._versioned(key, {"spec": spec}))
        if request.method in ("GET", "DELETE"):
            if key not in self._stored:
                raise ApiError(404, "NotFound", f'{LEASE.resource} "{name}" not found')
            return web.json_response(self._stored[key] if request.method == "GET" else self._stored.pop(key))
        earlier = self._stored.get(key) if request.method == "PATCH" else None
        self._stored[key] = self._versioned(key, merged(earlier, _lease_in(body)))
        self._compare_durations(name, self._stored[key])
        return web.json_response(self._stored[key], status=201 if request.method == "POST" else 200)

    async def _leads(self) -> bool:
        share, lifecycle = self._share, self._lifecycle
        share.notice_operator()
        await lifecycle.wait_while(lambda: lifecycle.undecided, _DECISION_SECONDS)
        # A sidecar may be unable to end the operator, so the operator must run out of time when the gateway does.
        faltering = share.lost_by is not None or any(held.lease.faltering for held in share.held.values())
        if self._sidecar and (faltering or share.view.unknown):
            raise ApiError(503, "ServiceUnavailable", "The gateway cannot renew its own Lease.")
        # A leader that has watched nothing yet gets its next share with no restart, and goes on leading meanwhile.
        return share.leads or (share.phase is Phase.STARTING and bool(self._stored and share.kept))

    def _versioned(self, key: tuple[str, str], lease: Json) -> Json:
        version = str(next(self._versions))
        metadata = {"namespace": key[0], "name": key[1], "uid": "shardctl", "resourceVersion": version}
        stored: Json = merged(lease, {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata})
        return stored

    def _compare_durations(self, name: str, lease: Json) -> None:
        spec, ours = lease.get("spec"), self._share.state.settings.timing.duration
        theirs = spec.get("leaseDurationSeconds") if isinstance(spec, dict) else None
        if self._sidecar and not self._warned and isinstance(theirs, int) and theirs > ours:
            self._warned = True
            self._share.state.log.warning(
                "the operator's Lease is longer than the gateway's, so it may run on after a partition has passed on",
                lease=name,
                remedy=f"--lease-duration {theirs}",
            )


def _lease_in(body: Body) -> Json:
    if body.format is Format.JSON_PATCH:
        raise ApiError(415, "UnsupportedMediaType", "The gateway takes no JSON patch of a leader Lease. Send it whole.")
    with reading():
        if body.format is not Format.PROTOBUF:
            return body.decoded()
        spec = protobuf.unwrap(body.data).message(2)
        numbers = {"leaseDurationSeconds": spec.integer(2), "leaseTransitions": spec.integer(5)}
        times = {"acquireTime": _time(spec.message(3)), "renewTime": _time(spec.message(4))}
        return {"spec": {"holderIdentity": spec.text(1), **numbers, **times}}


def _time(moment: protobuf.Message) -> str | None:
    try:
        since = timedelta(seconds=moment.integer(1), microseconds=moment.integer(2) // 1000)
        return micro_time(datetime.fromtimestamp(0, UTC) + since) if since else None
    except OverflowError:
        raise protobuf.Malformed("a time is out of range") from None
