"""Record the writes that the gateway's rules let through, and those that they withhold."""

import contextlib
import time
from urllib.parse import urlencode

from msgspec.structs import replace

from shardctl.gateway.authorize import Withhold
from shardctl.gateway.dry_run.differences import changed_fields, is_heartbeat
from shardctl.gateway.dry_run.findings import Findings, name_pattern
from shardctl.gateway.dry_run.report import Finding
from shardctl.gateway.dry_run.secret_values import SecretValues
from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.problems import Problems
from shardctl.gateway.reviews import Access, is_allowed
from shardctl.kube.client import Client, Query
from shardctl.kube.exchange import ApiResponse
from shardctl.kube.transport import Request, Transport, refusal
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.labels import Selector
from shardctl.model.objects import Json, Kind, Meta, StoredObject
from shardctl.proxy.bodies import Body, Format
from shardctl.proxy.dry_transport import DryTransport, query_of
from shardctl.proxy.lazy_json import fields as fields_of
from shardctl.proxy.lazy_json import items
from shardctl.proxy.request_info import Route

_METADATA = "as=PartialObjectMetadata"
_UNREADABLE = "The gateway may not read it, so it cannot tell what would change."


def is_event(route: Route) -> bool:
    return route.plural == "events" and route.group in ("", "events.k8s.io")


def is_lease(route: Route) -> bool:
    return (route.group, route.plural) == ("coordination.k8s.io", "leases")


def is_secret(route: Route) -> bool:
    return (route.group, route.plural) == ("", "secrets")


async def kind_of(client: Client, route: Route) -> Kind:
    with contextlib.suppress(ApiError):
        if kind := await client.discovery.by_plural(route.api_version, route.plural):
            return kind
    return Kind(route.api_version, route.plural, route.plural)


def target_of(request: Request, route: Route, kind: Kind) -> Finding:
    name = route.name
    if request.method == "POST" and not name:
        with contextlib.suppress(ShardctlError):
            name = Body.of(request.body, request.content_type).name
    verb = "update" if request.verb == "patch" else request.verb
    return Finding(verb, kind.name, route.namespace, name, route.subresource)


class RecordingTransport(DryTransport):
    def __init__(self, real: Transport, findings: Findings, secrets: SecretValues) -> None:
        self._findings = findings
        self._secrets = secrets
        super().__init__(real)

    async def edit(self, request: Request, route: Route) -> ApiResponse:
        response = await super().edit(request, route)
        if is_event(route):
            return response
        kind = await kind_of(self.client, route)
        target = target_of(request, route, kind)
        if is_secret(route):
            self._secrets.written(request.body or b"")
            self._secrets.written(response.body)
        if response.status >= 300:
            await self._record_refusal(request, route, target, response)
        elif not (_is_dry_run(request) or is_lease(route) or route.subresource == "token"):
            await self._record_change(request, route, kind, target, response)
        return response

    async def delete(self, request: Request, route: Route) -> ApiResponse:
        if not await is_allowed(self.client, access := _access(request, route)):
            raise ApiError(403, "Forbidden", f"Cannot {request}: RBAC forbids it. {access.remedy}")
        if not (_is_dry_run(request) or is_event(route) or is_lease(route)):
            kind, given = await kind_of(self.client, route), dict(reversed(query_of(request)))
            names = [route.name]
            if not route.name:
                labels, fields = given.get("labelSelector", ""), given.get("fieldSelector", "")
                query = Query(kind, Selector.parse(labels), FieldSelector.parse(fields), metadata_only=True)
                names = [each.meta.name for each in (await self.client.snapshot(query, route.namespace or None))[0]]
            for name in names:
                finding = Finding("delete", kind.name, route.namespace, name, route.subresource)
                self._findings.tried(*finding.key)
                self._findings.changes.add(finding)
        return await super().delete(request, route)

    async def _record_refusal(self, request: Request, route: Route, target: Finding, response: ApiResponse) -> None:
        error = refusal(request, response.status, response.body)
        # A conflict is retried. A missing object is gone, or is one whose create was a dry run.
        stale = error.status == 409 and not error.caused_by("FieldManagerConflict")
        if stale or (error.status == 404 and route.name) or (_is_dry_run(request) and error.status != 403):
            return
        message = str(error)
        if error.status == 403 and not await is_allowed(self.client, access := _access(request, route)):
            message = f"RBAC forbids it. {access.remedy}"
        elif is_secret(route):
            fields = "".join(f" {cause.field} is not valid." for cause in error.causes if cause.field)
            message = f"The API server responds with {error.status}.{fields} Its message may quote the Secret."
        self._findings.refused(replace(target, message=message), error.status)

    async def _record_change(
        self, request: Request, route: Route, kind: Kind, target: Finding, response: ApiResponse
    ) -> None:
        findings, written = self._findings, StoredObject.decode(kind, response.body)
        if response.status == 201 or request.method == "POST":
            prefix = "" if target.name else written.field("metadata.generateName")
            name = f"{prefix}*" if prefix else target.name
            owners = tuple(owner.uid for owner in written.meta.owner_references)
            findings.tried("create", kind.name, route.namespace, name_pattern(name), owners)
            findings.changes.add(replace(target, verb="create", name=name))
            return
        findings.tried(*target.key)
        try:
            live = await self._live(request, route, kind)
        except ApiError as error:
            findings.changes.add(replace(target, message=_UNREADABLE if error.status == 403 else error.public))
            return
        if live is None:
            return
        if live.get("metadata", {}).get("resourceVersion") != written.meta.resource_version:
            # Someone else has written since the dry run, and their change must not pass for the operator's.
            again = await super().edit(request, route)
            if again.status >= 300:
                return  # the operator sees that write on its watch, and tries again if it still has to
            written = StoredObject.decode(kind, again.body)
        fields = tuple(changed_fields(live, written.to_dict(), secret=is_secret(route)))
        if applier := _status_applier(request, route):
            findings.changes.discard(target, applier)
        if fields:
            only_times = all(is_heartbeat(field, time.time()) for field in fields)
            (findings.heartbeats if only_times else findings.changes).add(replace(target, fields=fields), applier)

    async def _live(self, request: Request, route: Route, kind: Kind) -> Json | None:
        """The live object in the form of the write's response. Many roles allow a list of a kind, and not a get."""
        path = request.path.partition("?")[0].removesuffix("/")
        path = path.rpartition("/")[0] if route.subresource not in ("", "scale") else path
        try:
            body = await self.send(Request("GET", path, "get", kind.resource, route.namespace, accept=request.accept))
            return StoredObject.decode(kind, body).to_dict()
        except ApiError as error:
            if error.status == 404:
                return None
            if error.status != 403 or route.subresource == "scale":
                raise
        query = urlencode({"fieldSelector": str(Term("metadata.name", True, route.name))})
        listing = Request("GET", f"{path.rpartition('/')[0]}?{query}", "list", kind.resource, route.namespace)
        listing.accept = request.accept.replace(_METADATA, f"{_METADATA}List")
        found = items(fields_of(await self.send(listing)).get("items"))
        return StoredObject.decode(kind, bytes(found[0])).to_dict() if found else None


def _access(request: Request, route: Route) -> Access:
    return Access(route.namespace, request.verb, route.group, route.plural, route.subresource, route.name)


def _status_applier(request: Request, route: Route) -> str:
    """An apply replaces all that its manager applied before, such as the status "Unknown" of an operator's start."""
    applies = route.subresource == "status" and Body.of(request.body, request.content_type).format is Format.APPLY
    return dict(query_of(request)).get("fieldManager", "") if applies else ""


def _is_dry_run(request: Request) -> bool:
    """Whether a real gateway would persist nothing either: the operator asks for a dry run, or it is held back."""
    if request.method == "DELETE" and request.body:  # the server then ignores the query
        return set(Body.of(request.body, request.content_type).dry_run) == {"All"}
    return {value for name, value in query_of(request) if name == "dryRun"} == {"All"}


class RecordingProblems(Problems):
    def __init__(self, partitions: HeldPartitions, findings: Findings) -> None:
        super().__init__(partitions)
        self._findings = findings

    def withheld(self, kind: Kind, target: Meta, decision: Withhold) -> None:
        leak = " It may then be left behind." if decision.may_leak else ""
        finding = Finding("delete", kind.name, target.namespace, target.name, message=decision.message + leak)
        self._findings.tried(*finding.key)
        self._findings.withheld.add(finding)

    def held_back(self, name: str, *, changes: bool) -> None:
        self._findings.tried("held back", name)
        if changes:
            kind, _, name = name.partition(" ")
            self._findings.held_back.add(Finding("update", kind, name=name))

    def reviewed(self, access: Access, allowed: bool) -> None:
        if not allowed:
            resource = ".".join(filter(None, (access.resource, access.group)))
            message = f"The operator asks whether it may, and RBAC denies it. {access.remedy}"
            finding = Finding(access.verb, resource, access.namespace, access.name, access.subresource, (), message)
            self._findings.refused(finding, 403)

    def record_response(self, request: Request, status: int) -> None:
        """A 403 is recorded where its cause is known."""
