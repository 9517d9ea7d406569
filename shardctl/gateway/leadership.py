"""The operator's own leader election, which the gateway answers itself: it leads while a partition is held here."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from aiohttp import web

from shardctl.gateway.refusals import Refusals
from shardctl.gateway.share import Share
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE
from shardctl.model.objects import Json, merged
from shardctl.ownership.renewal import micro_time
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, reading
from shardctl.proxy.routes import Route
from shardctl.proxy.shallow import whole

_STANDBY = "shardctl/standby"
_LOOKS_OF_A_CANDIDATE = 3  # reads of one Lease with no write of it in between
_REMEMBERED = 1024


class Leadership:
    def __init__(self, share: Share, refusals: Refusals, names: Collection[str], *, sidecar: bool) -> None:
        self._share = share
        self._refusals = refusals
        self._names = names
        self._sidecar = sidecar
        self._stored: dict[tuple[str, str], Json] = {}
        self._version = 0
        self._looks: Counter[tuple[str, str]] = Counter()
        self._warned = False

    @property
    def has_led(self) -> bool:
        return bool(self._stored)

    def forget(self) -> None:
        """The operator has ended, so its successor need not wait for it."""
        self._stored.clear()

    def answer(self, route: Route, request: Request) -> web.Response | None:
        """Answer a request about the operator's leader Lease. Return None for any other."""
        if not is_lease(route) or not route.namespace or route.subresource:
            return None
        body = Body.of(request.body, request.content_type)
        name = route.name or (body.name if request.method == "POST" else "")
        if name not in self._names:
            return None
        key = route.namespace, name
        self._require_health()
        if not self._share.held:
            if request.method != "GET":
                raise ApiError(409, "Conflict", f"This gateway holds no partition, so {name} is led elsewhere.")
            spec = {"holderIdentity": _STANDBY, "leaseDurationSeconds": 15, "renewTime": micro_time()}
            return web.json_response(self._stamped(key, {"spec": spec}))
        if request.method in ("GET", "DELETE"):
            if key not in self._stored:
                raise ApiError(404, "NotFound", f'{LEASE.resource} "{name}" not found')
            return web.json_response(self._stored[key] if request.method == "GET" else self._stored.pop(key))
        earlier = self._stored.get(key) if request.method == "PATCH" else None
        self._stored[key] = self._stamped(key, merged(earlier, _lease_in(body)))
        self._compare_durations(name, self._stored[key])
        return web.json_response(self._stored[key], status=201 if request.method == "POST" else 200)

    def observe(self, route: Route, method: str, status: int) -> None:
        """Notice an operator that waits on a Lease which was not named, as every shard but one would for ever."""
        if not is_lease(route) or not route.name:
            return
        key = route.namespace, route.name
        problem = (
            f"Cannot lead the Lease {route.name} in namespace {route.namespace}: the operator waits on it. "
            f"If it is the operator's leader election, add --leader-lease {route.name}"
        )
        if len(self._looks) > _REMEMBERED:
            self._looks.clear()
        if method == "GET":
            self._looks[key] += 1
            if self._looks[key] >= _LOOKS_OF_A_CANDIDATE and self._refusals.report(problem):
                self._share.state.log.warning("the operator waits on a Lease", remedy=f"--leader-lease {route.name}")
        elif status < 300:
            del self._looks[key]
            self._refusals.mended(problem)

    def _require_health(self) -> None:
        """A sidecar cannot end the operator, so the operator must run out of time when the gateway does."""
        if self._sidecar:
            self._share.require_whole()
            if any(holding.partition.lease.faltering for holding in self._share.held.values()):
                raise ApiError(503, "ServiceUnavailable", "The gateway cannot renew its own Lease.")

    def _stamped(self, key: tuple[str, str], lease: Json) -> Json:
        self._version += 1
        metadata = {"namespace": key[0], "name": key[1], "uid": "shardctl", "resourceVersion": str(self._version)}
        stamped: Json = merged(lease, {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata})
        return stamped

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


def is_lease(route: Route) -> bool:
    return (route.api_version, route.plural) == (LEASE.api_version, LEASE.plural)


def _lease_in(body: Body) -> Json:
    if body.format is Format.JSON_PATCH:
        raise ApiError(415, "UnsupportedMediaType", "The gateway takes no JSON patch of a leader Lease. Send it whole.")
    with reading():
        if body.format is not Format.PROTOBUF:
            return {name: whole(value) for name, value in body.top().items()}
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
