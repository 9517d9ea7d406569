"""The operator's own leader election.

The gateway serves each --leader-lease from memory, and lets the operator lead once its share is fixed. Any other lock
goes to the API server, where all teams compete for it, so the gateway reports an operator that waits for one.
"""

import itertools
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from aiohttp import web
from cachetools import TTLCache

from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.lifecycle import Lifecycle
from shardctl.gateway.phases import Phase
from shardctl.gateway.problems import Problems
from shardctl.model.errors import ApiError
from shardctl.model.lease import LEASE
from shardctl.model.objects import Json, merged
from shardctl.ownership.renewal import micro_time
from shardctl.proxy import protobuf
from shardctl.proxy.bodies import Body, Format, refusing_malformed
from shardctl.proxy.lazy_json import fields
from shardctl.proxy.request_info import RequestInfo

_STANDBY = "shardctl/standby"
_DECISION_SECONDS = 3.0  # clients give up on a request for their leader Lease after about 5 s
_FIRST_DECISION_SECONDS = 25.0  # a first install takes about 20 s, and after 30 s a silent operator counts as down
LEADER_ANNOTATION = b"control-plane.alpha.kubernetes.io/leader"  # of a ConfigMap or Endpoints that is a lock
_PEERINGS = ("kopfpeerings", "clusterkopfpeerings")
# An operator counts as waiting for a lock once it has read the lock this often, over this many seconds.
_READS, _SECONDS = 4, 8.0
_LONGEST_PAUSE_SECONDS = 60.0


class Leadership:
    def __init__(
        self, partitions: HeldPartitions, lifecycle: Lifecycle, names: Collection[str], *, sidecar: bool
    ) -> None:
        self._partitions = partitions
        self._lifecycle = lifecycle
        self._stored = lifecycle.leader_leases
        self._sidecar = sidecar
        self._versions = itertools.count(1)
        self._warned = False
        self.names = names

    async def serve(self, info: RequestInfo) -> web.Response | None:
        """Serve a request about the operator's leader Lease. Return None for any other request."""
        if info.kind is not LEASE or info.subresource:
            return None
        request, body = info.request, info.body
        name = info.name or (body.name if request.method == "POST" else "")
        if name not in self.names or not info.namespace:
            return None
        key = info.namespace, name
        # cert-manager may not ask again for 33 s, so a first request waits for the share if it can. client-go
        # puts any timeout in the query. Another client may time out, but it does not lead yet, and so only retries.
        can_wait = request.method == "GET" and not self._stored and "timeout" not in info.incoming.query
        if not await self._leads(_FIRST_DECISION_SECONDS if can_wait else _DECISION_SECONDS):
            if request.method != "GET":
                raise ApiError(409, "Conflict", f"This gateway holds no partition, so another replica holds {name}.")
            return web.json_response(held_by_another(key, next(self._versions)))
        if request.method in ("GET", "DELETE"):
            if key not in self._stored:
                raise ApiError(404, "NotFound", f'{LEASE.resource} "{name}" not found')
            return web.json_response(self._stored[key] if request.method == "GET" else self._stored.pop(key))
        earlier = self._stored.get(key) if request.method == "PATCH" else None
        self._stored[key] = _versioned(key, next(self._versions), merged(earlier, _lease_in(body)))
        self._compare_durations(name, self._stored[key])
        return web.json_response(self._stored[key], status=201 if request.method == "POST" else 200)

    async def _leads(self, seconds: float) -> bool:
        partitions, lifecycle = self._partitions, self._lifecycle
        partitions.notice_operator()
        await lifecycle.wait_while(lambda: lifecycle.undecided, seconds)
        # A sidecar may be unable to stop the operator, so the operator's renewals must fail whenever the gateway's do.
        renewal_failing = partitions.kill_deadline is not None or any(
            held.lease.renewal_failing for held in partitions.held.values()
        )
        if self._sidecar and (renewal_failing or partitions.view.cache_unknown):
            raise ApiError(503, "ServiceUnavailable", "The gateway cannot renew its own Lease.")
        # An operator that has written its leader Lease but watched nothing yet can be given other objects without a
        # restart. It must go on leading meanwhile, because an operator that loses its leader Lease exits.
        return partitions.leads or (partitions.phase is Phase.STARTING and bool(self._stored and partitions.kept))

    def _compare_durations(self, name: str, lease: Json) -> None:
        spec, ours = lease.get("spec"), self._partitions.instance.settings.timing.duration
        theirs = spec.get("leaseDurationSeconds") if isinstance(spec, dict) else None
        if self._sidecar and not self._warned and isinstance(theirs, int) and theirs > ours:
            self._warned = True
            self._partitions.instance.log.warning(
                "the operator's Lease is longer than the gateway's, so it may run on after another replica takes over",
                lease=name,
                remedy=f"--lease-duration {theirs}",
            )


def held_by_another(key: tuple[str, str], version: int) -> Json:
    """A Lease that has just been renewed, so that no client ever finds it expired."""
    times = dict.fromkeys(("acquireTime", "renewTime"), micro_time())
    spec = {"holderIdentity": _STANDBY, "leaseDurationSeconds": 15, "leaseTransitions": 0, **times}
    return _versioned(key, version, {"spec": spec})


def _versioned(key: tuple[str, str], version: int, lease: Json) -> Json:
    metadata = {"namespace": key[0], "name": key[1], "uid": "shardctl", "resourceVersion": str(version)}
    stored: Json = merged(lease, {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata})
    return stored


def _lease_in(body: Body) -> Json:
    if body.format is Format.JSON_PATCH:
        raise ApiError(415, "UnsupportedMediaType", "The gateway takes no JSON patch of a leader Lease. Send it whole.")
    with refusing_malformed():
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


class SharedLocks:
    """Reports an operator that waits for a lock which all teams share. Every team but one would wait for ever."""

    def __init__(self, partitions: HeldPartitions, problems: Problems) -> None:
        self._partitions = partitions
        self._problems = problems
        self._works = False  # the operator has written a primary object, so it is not waiting for a lock
        self._reads: TTLCache[str, tuple[int, float]] = TTLCache(1024, _LONGEST_PAUSE_SECONDS)

    def observe(self, info: RequestInfo, status: int, body: bytes) -> None:
        name, plural, method = info.name, info.plural, info.request.method
        where = f" in namespace {info.namespace}" if info.namespace else ""
        if plural in _PEERINGS and method == "PATCH" and status < 300 and len(fields(fields(body).get("status"))) > 1:
            self._report(
                f"Cannot use the {info.kind.name} {name}{where}: another kopf is in it too, and one of them pauses. "
                "Run kopf with --standalone."
            )
        if plural == "leases" and info.namespace != "kube-node-lease":
            remedy = f"If it is the operator's leader election, add --leader-lease {name}"
        elif plural in ("configmaps", "endpoints") and LEADER_ANNOTATION in body:
            remedy = "Have it lock a Lease and name that in --leader-lease, or turn its leader election off."
        else:
            remedy = ""
        problem = f"Cannot lead the {info.kind.name} {name}{where}: the operator waits on it. {remedy}"
        can_create = status == 404 and self._partitions.namespaces.allows(info.namespace)
        if method != "GET" and status < 300:
            self._works |= bool(info.primary)
            self._reads.pop(problem, None)
            self._problems.clear(problem)
        elif method == "GET" and remedy and name and not can_create and not self._works:
            reads, since = self._reads.get(problem, (0, time.monotonic()))
            self._reads[problem] = reads + 1, since
            if reads + 1 >= _READS and time.monotonic() > since + _SECONDS:
                self._report(problem)

    def _report(self, problem: str) -> None:
        """Problems are published on the gateway's Leases, and it takes none until it has noticed the operator."""
        self._problems.report(problem)
        self._partitions.notice_operator()
