"""Follow the operator's requests: what is refused, what it has listed, and which locks it waits for."""

import time

from aiohttp import web
from msgspec.structs import replace

from shardctl.gateway.dry_run.findings import Findings
from shardctl.gateway.dry_run.progress import QUIET_SECONDS
from shardctl.gateway.dry_run.recording import is_event, is_lease, is_secret, kind_of, target_of
from shardctl.gateway.dry_run.report import Finding
from shardctl.gateway.dry_run.secret_values import SecretValues
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.leadership import LEADER_ANNOTATION
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.objects import Kind, path_of
from shardctl.proxy.request_info import ONE_NAME, Route, parse_route, request_of
from shardctl.proxy.server import Handler

_SLOW_SECONDS = 1.0
_ORDINARY = (404, 409, 410)  # an operator meets these all the time, and deals with them


class Observer:
    def __init__(self, partitions: HeldPartitions, handle: Handler, findings: Findings, secrets: SecretValues) -> None:
        self._partitions = partitions
        self._handle = handle
        self._findings = findings
        self._secrets = secrets
        self._pending: dict[object, float] = {}  # when each request that is not a stream began
        self._locks: dict[tuple[str, str, str], str] = {}  # those that it has read and never written, with a remedy
        self._held: set[tuple[str, str, str]] = set()
        self._works = False  # it has written a primary object, so it is not waiting for a lock
        self.listed: set[Kind] = set()  # primary kinds
        self.fetched: set[Kind] = set()  # the primary kinds of which it has read an object by name
        self.last_request: float | None = None

    @property
    def quiet(self) -> bool:
        now = time.monotonic()
        waiting = any(now > began + _SLOW_SECONDS for began in self._pending.values())
        return now > self._findings.new_at + QUIET_SECONDS and not waiting

    @property
    def locks(self) -> list[str]:
        return [] if self._works else sorted(text for key, text in self._locks.items() if key not in self._held)

    async def handle(self, incoming: web.Request) -> web.StreamResponse:
        self.last_request = time.monotonic()
        route = parse_route(incoming.rel_url.raw_path)
        if route is None or is_event(route):
            return await self._handle(incoming)
        request = await request_of(incoming, route)
        kind = await kind_of(self._partitions.instance.client, route)
        target = target_of(request, route, kind)
        primary = next((each for each in self._partitions.instance.kinds if each.resource == kind.resource), None)
        if request.verb == "watch":  # one that succeeds stays open. One that fails is added again
            self._findings.failures.discard(target)
        if request.method == "GET":
            self._before_read(incoming, request, route, primary)
        if request.verb != "watch" and route.subresource != "log":
            self._pending[incoming.task] = self.last_request
        try:
            response = await self._handle(incoming)
        except ShardctlError as error:
            status = error.status if isinstance(error, ApiError) else 400 if isinstance(error, BadInput) else 403
            self._failed(target, primary, status, str(error))
            raise
        finally:
            self._pending.pop(incoming.task, None)
        if response.status < 300 or response.status in _ORDINARY:
            self._findings.failures.discard(target)
        if response.status < 300:
            self._succeeded(request, route, target, primary, response)
        elif request.method == "GET" or route.is_review:  # the transport records a write that the API server refuses
            remedy = " Grant that permission with RBAC." if response.status == 403 else ""
            self._failed(target, primary, response.status, f"The API server responds with {response.status}.{remedy}")
        return response

    def _before_read(self, incoming: web.Request, request: Request, route: Route, primary: Kind | None) -> None:
        """A watch counts from its start, as it can deliver the first list and then stay open."""
        query = incoming.query
        if not route.name:
            self._findings.tried(request.verb, incoming.path, query.get("labelSelector"))
            self.listed |= {primary} if primary else set()
        if is_secret(route):
            named = ONE_NAME.fullmatch(query.get("fieldSelector", ""))
            everywhere = self._partitions.namespaces.targets(Kind("v1", "Secret", "secrets"), primary=False)
            self._secrets.read([route.namespace] if route.namespace else everywhere, named[1] if named else route.name)

    def _failed(self, target: Finding, primary: Kind | None, status: int, message: str) -> None:
        if primary and target.verb == "list":
            self.listed.discard(primary)
        if status not in _ORDINARY:
            self._findings.refused(replace(target, message=message), status)

    def _succeeded(
        self, request: Request, route: Route, target: Finding, primary: Kind | None, response: web.StreamResponse
    ) -> None:
        lock = target.kind, target.namespace, target.name
        if request.method != "GET":
            self._works |= bool(primary)
            if is_lease(route) or lock in self._locks:
                self._findings.tried("lead", *lock)
                self._held.add(lock)
            return
        # An operator that reconciles many objects and changes none shows its progress only by its reads.
        self._findings.tried(request.verb, "ended", *target.key)
        self.fetched |= {primary} if primary else set()
        body = response.body if isinstance(response, web.Response) else None
        waits = f"The operator waits for the {target.kind} {path_of((target.namespace, target.name))}, so it never led."
        if route.name and is_lease(route) and route.namespace != "kube-node-lease":
            self._locks[lock] = f"{waits} If that is its leader election, add --leader-lease {route.name}"
        elif route.plural in ("configmaps", "endpoints") and isinstance(body, bytes) and LEADER_ANNOTATION in body:
            self._locks[lock] = f"{waits} Have it lock a Lease, or turn its leader election off."
