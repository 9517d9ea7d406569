"""The API server's verbs, on any kind."""

import contextlib
import copy
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from typing import Literal
from urllib.parse import quote, urlencode

import msgspec

from shardctl.kube.credentials import Source
from shardctl.kube.discovery import Discovery, group_path
from shardctl.kube.encoding import as_json, as_yaml
from shardctl.kube.exchange import Guard
from shardctl.kube.joint_lists import JointLists, Snapshot
from shardctl.kube.rate_limit import RateLimit
from shardctl.kube.restore_detector import RestoreDetector
from shardctl.kube.store import Deletions
from shardctl.kube.transport import CUT_SHORT, Request, Transport, undecodable_response
from shardctl.kube.writes import InFlightWrites
from shardctl.model import decoding
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.labels import Requirement, Selector
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import Json, Key, Kind, StoredObject, merged
from shardctl.tasks import TimedSemaphore, each

PAGE = 500
# An instance that starts with hundreds of namespaces must not send all its lists at once.
_LISTS_AT_ONCE = 16
_LIST_SECONDS = 2.0  # a slower list no longer counts toward that limit, so a namespace that hangs blocks no other
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


@dataclass(frozen=True, slots=True)
class Query:
    """What to list or watch. The server does the filtering."""

    kind: Kind
    labels: Selector = field(default_factory=Selector)
    fields: FieldSelector = field(default_factory=FieldSelector)
    metadata_only: bool = False
    part: tuple[str, str] | None = None  # the label and value that set this query apart from similar ones

    def of_part(self, label: str, value: str) -> "Query":
        """Narrow the query to one value of a label. Lists that differ only in that value can share one request."""
        return replace(self, labels=self.labels & Selector.equal(label, value), part=(label, value))

    def matches(self, obj: StoredObject) -> bool:
        return self.labels.matches(obj.meta.labels) and self.fields.unmet(obj) is None

    def request(self, verb: str, namespace: str | None, **parameters: str | int) -> Request:
        selectors = {"labelSelector": str(self.labels), "fieldSelector": str(self.fields)}
        query = urlencode({name: value for name, value in (selectors | parameters).items() if value})
        request = Request("GET", f"{_collection(self.kind, namespace)}?{query}", verb, self.kind.resource, namespace)
        if self.metadata_only:
            request.accept = _METADATA.format("List" if verb == "list" else "")
        return request


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


_PAGE = msgspec.json.Decoder(_Page)


class Client:
    """Every write takes a `guard`, which is called just before each attempt to send it, and raises to stop it."""

    def __init__(self, transport: Transport, manager: str) -> None:
        self.transport = transport
        self.discovery = Discovery(transport)
        self.restore_detector = RestoreDetector()
        self.deletions = Deletions()
        # With field validation, the server parses each body twice to make warnings that nobody reads. It validates an
        # apply in any case.
        self._writing = urlencode({"fieldManager": manager, "fieldValidation": "Ignore"})
        self._lists = TimedSemaphore(_LISTS_AT_ONCE, _LIST_SECONDS)
        self._joint_lists = JointLists()
        self._guards: tuple[Guard, ...] = ()
        # The client for the team's work, whose requests count toward --qps. Discovery is shared, and does not count.
        self.limited: Client = copy.copy(self)
        self.limited.limited, self.limited.transport = self.limited, transport.limited
        # A list that waits for a token must not hold up one that needs none.
        self.limited._lists, self.limited._joint_lists = TimedSemaphore(_LISTS_AT_ONCE, _LIST_SECONDS), JointLists()

    def under(self, guard: Guard) -> "Client":
        """A copy of this client whose writes must pass this guard as well as their own."""
        guarded = copy.copy(self)
        guarded._guards = (*self._guards, guard)
        guarded.limited = guarded if self.limited is self else self.limited.under(guard)
        return guarded

    @property
    def namespace(self) -> str:
        """The ServiceAccount's namespace, or else the kubeconfig context's."""
        return self.transport.access.namespace

    async def get(self, kind: Kind, key: Key, *, metadata_only: bool = False) -> StoredObject | None:
        request = Request("GET", _item(kind, key), "get", kind.resource, key[0])
        if metadata_only:
            request.accept = _METADATA.format("") + ",application/json"
        try:
            return await self.deletions.learn(kind, key, partial(self._object, kind, request))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def snapshot(self, query: Query, namespace: str | None = None) -> Snapshot:
        """A consistent list, never from a stale cache, and the resourceVersion to watch from."""
        if query.part:
            return await self._joint_snapshot(query, namespace, *query.part)
        found: list[StoredObject] = []
        token, limit = "", PAGE
        while True:
            try:
                objects, meta = await self._page(query, namespace, limit, token)
            except ApiError as error:
                if error.reason == CUT_SHORT and limit > 1:
                    # The API server ends any list after a minute, so a slow link needs smaller pages.
                    limit = max(limit // 10, 1)
                elif error.status == 410 and token:
                    found, token = [], ""  # the continue token has expired
                else:
                    raise
                continue
            found += objects
            if not (token := meta.token):
                return found, meta.resource_version

    async def find(self, query: Query, namespaces: Namespaces | None = None) -> list[StoredObject]:
        """List in each of the namespaces, or across the cluster."""
        targets = namespaces.targets if namespaces and query.kind.namespaced else [None]
        snapshots = await each(targets, lambda target: self.snapshot(query, target))
        return [obj for found, _ in snapshots for obj in found]

    async def is_behind(self, query: Query, namespace: str | None, version: str) -> bool:
        """Whether the server's resourceVersion is lower than one that it returned earlier, as after a restore."""
        now = (await self._page(query, namespace, 1, ""))[1].resource_version
        return now.isdecimal() and version.isdecimal() and int(now) < int(version)

    async def server_time(self) -> datetime:
        """The time by the clock that sets objects' timestamps, or by ours if a proxy drops the Date header."""
        response = await self.transport.exchange(Request("GET", "/version", "get", "/version"))
        try:
            return datetime.fromtimestamp(parsedate_to_datetime(response.headers.get("Date", "")).timestamp(), UTC)
        except ValueError:
            return datetime.now(UTC)

    async def exists(self, query: Query, namespace: str | None = None) -> bool:
        """Whether anything matches, at the cost of one short page."""
        objects, meta = await self._page(query, namespace, 1, "")
        return bool(objects or meta.token)

    async def create(self, kind: Kind, obj: Json, guard: Guard | None = None) -> StoredObject:
        namespace = obj["metadata"].get("namespace")
        path = f"{_collection(kind, namespace)}?{self._writing}"
        request = Request("POST", path, "create", kind.resource, namespace, as_json(obj), guard=guard)
        return await self._object(kind, request)

    async def create_new(self, kind: Kind, obj: Json, guard: Guard | None = None) -> StoredObject | None:
        """Create, or return None if the name is taken."""
        try:
            return await self.create(kind, obj, guard)
        except ApiError as error:
            if error.reason == "AlreadyExists":
                return None
            raise

    async def patch(
        self,
        kind: Kind,
        key: Key,
        patch: Json | list[Json],
        guard: Guard | None = None,
        *,
        status: bool = False,
        dry_run: bool = False,
        strategic: bool = False,
    ) -> StoredObject:
        """Send a merge patch, or a JSON patch if given a list. `status` uses the subresource where there is one."""
        below = "/status" if status and kind.has_status else ""
        merge = "strategic-merge-patch+json" if strategic else "merge-patch+json"
        format = "json-patch+json" if isinstance(patch, list) else merge
        return await self._patch(kind, key, below, "&dryRun=All" if dry_run else "", format, as_json(patch), guard)

    async def set_status(self, obj: StoredObject, status: Json, metadata: Json, guard: Guard) -> StoredObject:
        """Merge fields into the status.

        A CRD can gain or lose its status subresource while we run. A write to the old place is then ignored or gets a
        404, so it is sent again after discovery.
        """
        kind, patch = obj.kind, {"metadata": {"uid": obj.meta.uid, **metadata}, "status": status}

        async def crd_changed(had_status: bool) -> bool:
            await self.discovery.refresh(kind)
            return kind.has_status != had_status

        had_status = kind.has_status
        try:
            response = await self.patch(kind, obj.key, patch, guard, status=True)
            if had_status or merged(response.status, status) == response.status or not await crd_changed(had_status):
                return response
        except ApiError as error:
            if error.status != 404 or not await crd_changed(had_status):
                raise
        return await self.patch(kind, obj.key, patch, guard, status=True)

    async def apply(self, kind: Kind, obj: Json, guard: Guard | None = None, *, dry_run: bool = False) -> StoredObject:
        """Server-side apply, forced. If `obj` has a uid, this never creates an object."""
        key = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        options = "&force=true&dryRun=All" if dry_run else "&force=true"
        return await self._patch(kind, key, "", options, "apply-patch+yaml", as_yaml(obj), guard)

    async def apply_new(self, kind: Kind, obj: Json, guard: Guard | None = None) -> StoredObject | None:
        """Create by server-side apply, or return None if the name is taken.

        Unlike a POST, an apply lets later applies remove fields, and RBAC can limit it by resourceNames.
        """
        try:
            return await self.apply(kind, {**obj, "metadata": {**obj["metadata"], "resourceVersion": "1"}}, guard)
        except ApiError as error:
            if error.status == 409:
                return None
            raise

    async def delete(
        self,
        kind: Kind,
        key: Key,
        guard: Guard | None = None,
        *,
        uid: str | None = None,
        propagation: str = "Background",
    ) -> StoredObject | None:
        """Delete the object if it exists. Return it if finalizers or a grace period keep it for now."""
        options = {"propagationPolicy": propagation, **({"preconditions": {"uid": uid}} if uid else {})}
        body = msgspec.json.encode(options)
        request = Request("DELETE", _item(kind, key), "delete", kind.resource, key[0], body, guard=guard)
        try:
            left = await self._object(kind, request)
        except ApiError as error:
            if error.outdated:
                return None
            raise
        finally:
            self.deletions.record(kind, key)
        # For some objects, such as a Pod that is on no node, the response is the last state of what is already gone.
        ended = not left.meta.finalizers and left.field("metadata.deletionGracePeriodSeconds") == "0"
        return left if left.meta.deletion_timestamp and not ended else None

    async def subresource(
        self,
        verb: Literal["get", "create", "patch"],
        kind: Kind,
        key: Key,
        name: str,
        body: Json | list[Json] | None = None,
        guard: Guard | None = None,
        *,
        dry_run: bool = False,
        missing_ok: bool = False,
    ) -> Json | None:
        """A request to a subresource, such as `scale`. With `missing_ok`, None means that the object is gone."""
        path, resource = f"{_item(kind, key)}/{_segment(name)}", f"{kind.resource}/{name}"
        request = Request("GET", path, verb, resource, key[0])
        if verb != "get":
            path += f"?{self._writing}{'&dryRun=All' if dry_run else ''}"
            format = "json" if verb == "create" else "json-patch+json" if isinstance(body, list) else "merge-patch+json"
            method = "POST" if verb == "create" else "PATCH"
            request = Request(method, path, verb, resource, key[0], as_json(body), f"application/{format}")
            request.guard = guard
        try:
            response = await self._object(kind, request)
        except ApiError as error:
            # A subresource that the kind lacks is a 404 too.
            if missing_ok and error.status == 404 and await self.get(kind, key) is None:
                return None
            raise
        finally:
            if name == "eviction":
                self.deletions.record(kind, key)
        return msgspec.json.decode(response.raw, type=Json)

    async def _joint_snapshot(self, query: Query, namespace: str | None, label: str, value: str) -> Snapshot:
        own = Requirement(label, "In", (value,))
        common = replace(query, labels=Selector.of(set(query.labels.requirements) - {own}), part=None)

        async def send(values: list[str]) -> Snapshot:
            return await self.snapshot(
                replace(common, labels=common.labels & Selector.equal(label, *values)), namespace
            )

        return await self._joint_lists.share((common, namespace), label, value, send)

    async def _page(
        self, query: Query, namespace: str | None, limit: int, token: str
    ) -> tuple[list[StoredObject], _ListMeta]:
        request = query.request("list", namespace, limit=limit, **{"continue": token})
        request.divisible = limit > 1
        async with self._lists.hold():
            body = await self.transport.send(request)
        try:
            page = decoding.decode(_PAGE, body, levels=2)
            return [StoredObject.decode(query.kind, bytes(item)) for item in page.items or ()], page.metadata
        except msgspec.DecodeError as error:
            raise undecodable_response(request, error) from None

    async def _object(self, kind: Kind, request: Request) -> StoredObject:
        if self._guards and request.method != "GET":
            check = partial(_check_all, *self._guards, request.guard)
            request.guard = request.guard.part(check) if isinstance(request.guard, InFlightWrites) else check
        try:
            return StoredObject.decode(kind, await self.transport.send(request))
        except msgspec.DecodeError as error:
            raise undecodable_response(request, error) from None

    async def _patch(
        self, kind: Kind, key: Key, below: str, options: str, format: str, body: bytes, guard: Guard | None
    ) -> StoredObject:
        path = f"{_item(kind, key)}{below}?{self._writing}{options}"
        request = Request("PATCH", path, "patch", kind.resource + below, key[0], body, f"application/{format}")
        request.guard = guard
        return await self._object(kind, request)


@contextlib.asynccontextmanager
async def connect(
    source: Source, manager: str = "shardctl", timeout: float = 30, limit: RateLimit | None = None
) -> AsyncIterator[Client]:
    async with contextlib.aclosing(Transport(source, await source.load(), timeout, limit=limit)) as transport:
        yield Client(transport, manager)


def _check_all(*guards: Guard | None) -> None:
    for guard in filter(None, guards):
        guard()


def _collection(kind: Kind, namespace: str | None) -> str:
    return _path(kind.api_version, namespace if kind.namespaced else None, kind.plural)


@lru_cache(maxsize=4096)
def _path(api_version: str, namespace: str | None, plural: str) -> str:
    within = f"/namespaces/{_segment(namespace)}" if namespace else ""
    return f"{group_path(api_version)}{within}/{plural}"


def _item(kind: Kind, key: Key) -> str:
    return f"{_collection(kind, key[0])}/{_segment(key[1])}"


def _segment(name: str) -> str:
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
        raise BadInput(f"{name!r} cannot be the name of an object or a namespace. Give the name alone, as text.")
    return quote(name, safe="")
