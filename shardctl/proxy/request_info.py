"""Parse a program's request as the API server would. The gateway and `ctx.proxy()` each apply their own policy."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote, urlencode

from aiohttp import web

from shardctl.instance.trigger import ObjectKey
from shardctl.kube.discovery import group_path
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.fields import Term
from shardctl.model.objects import Kind
from shardctl.proxy.bodies import Body
from shardctl.proxy.streaming import JSON, only_json

_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_TUNNELS = ("exec", "attach", "portforward")
_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")
_SELECTORS = ("labelSelector", "fieldSelector")
ONE_NAME = re.compile(r"metadata\.name==?([^,=\\]+)")


class ImpersonationRefused(ApiError):
    """Dropping the headers instead would run the request with more permissions than its sender meant it to have."""

    def __init__(self) -> None:
        super().__init__(403, "Forbidden", "shardctl acts only as itself. Turn the program's impersonation off.")


@dataclass(frozen=True)
class Route:
    """The parts of a request's path."""

    api_version: str
    plural: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_review(self) -> bool:
        """Whether it is an access or token review, which is sent as a create and stores nothing."""
        return self.group in _REVIEW_GROUPS


@dataclass(frozen=True, kw_only=True)
class RequestInfo(Route):
    """A request about a resource."""

    incoming: web.Request
    request: Request  # what would be sent to the API server. Its `verb` is the one that RBAC checks
    kind: Kind  # at the API version in the path
    primary: Kind | None  # if the kind is a primary kind: the same kind, at the API version that the instance watches

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.primary or self.kind, self.namespace, self.name)

    @property
    def body(self) -> Body:
        return Body.of(self.request.body, self.request.content_type)

    @property
    def selectors(self) -> dict[str, str]:
        return {name: text for name in _SELECTORS if (text := self.incoming.query.get(name, "").strip())}

    @property
    def upgrade(self) -> str:
        """The protocol that the client asks to switch to, such as "websocket", or ""."""
        return self.incoming.headers.get("Upgrade", "").lower()

    @property
    def is_tunnel(self) -> bool:
        """Whether it is an exec, an attach or a port-forward."""
        return (self.api_version, self.plural) == ("v1", "pods") and self.subresource in _TUNNELS

    @property
    def is_proxied(self) -> bool:
        """Whether the API server passes it on to a Pod, a Service or a Node, without reading its body or query."""
        return self.subresource.startswith("proxy")

    @property
    def is_read(self) -> bool:
        return self.request.method == "GET" and not self.is_tunnel

    @property
    def reads_one_object(self) -> bool:
        """Whether it gets one object, or lists or watches it by name, which RBAC's `resourceNames` treat alike."""
        if self.name:
            return self.is_read and self.subresource in ("", "status", "scale")
        return self.is_read and bool(ONE_NAME.fullmatch(self.selectors.get("fieldSelector", "")))

    @property
    def is_watch(self) -> bool:
        return self.request.verb == "watch"

    @property
    def is_delete(self) -> bool:
        return self.request.method == "DELETE" or (self.request.method, self.subresource) == ("POST", "eviction")

    @property
    def is_dry_run(self) -> bool:
        """A value other than "All" is invalid. It counts as a real write, in case the server does not refuse it."""
        if self.is_read or self.is_tunnel or self.is_proxied:
            return False
        in_body = self.request.method == "DELETE" and self.request.body  # the server then ignores the query
        return set(self.body.dry_run if in_body else self.incoming.query.getall("dryRun", [])) == {"All"}

    def flag(self, name: str) -> bool:
        return _flag(self.incoming, name)

    def accepting_json(self) -> Request:
        """A copy of the request that asks for a response which shardctl can read."""
        return replace(self.request, accept=only_json(self.request.accept))

    def on_collection(self, verb: str, namespace: str | None, parameters: Mapping[str, str | int]) -> Request:
        """The same request for JSON, about the kind's objects in one namespace or in all, with another query."""
        within = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.kind.namespaced else ""
        query = urlencode({name: value for name, value in parameters.items() if value})
        path = f"{group_path(self.api_version)}{within}/{quote(self.plural, safe='')}?{query}"
        return replace(self.accepting_json(), path=path, verb=verb, namespace=namespace)


async def parse_request(
    incoming: web.Request, find_kind: Callable[[Route], Awaitable[Kind | None]], primary_kinds: Iterable[Kind]
) -> RequestInfo | Request:
    """A read that names no resource, such as discovery or /version, is returned as a bare `Request` to pass on.

    Of the headers, only Content-Type and Accept are kept.
    """
    if any(name.lower().startswith("impersonate-") for name in incoming.headers):
        raise ImpersonationRefused
    route, method = parse_route(incoming.rel_url.raw_path), incoming.method
    request = await request_of(incoming, route)
    if route is None:
        if method != "GET":
            raise ApiError(405, "MethodNotAllowed", f"{incoming.path} names no resource, so it can only be read.")
        return request
    kind = await find_kind(route)
    if kind is None or (route.namespace and not kind.namespaced):
        namespaced = "namespaced " if kind else ""
        raise ApiError(404, "NotFound", f"The cluster has no {namespaced}{route.plural} in {route.api_version}.")
    request.resource = "/".join(filter(None, (kind.resource, route.subresource)))
    request.namespace = route.namespace
    primary = next((each for each in primary_kinds if each.resource == kind.resource), None)
    return RequestInfo(**vars(route), incoming=incoming, request=request, kind=kind, primary=primary)


async def request_of(incoming: web.Request, route: Route | None) -> Request:
    method = incoming.method
    if method not in _VERBS:
        raise ApiError(405, "MethodNotAllowed", f"The API server does not accept the method {method}.")
    request = Request(method, incoming.rel_url.raw_path_qs, _VERBS[method], incoming.path)
    request.body = await incoming.read() or None
    request.content_type = incoming.headers.get("Content-Type", JSON)
    request.accept = incoming.headers.get("Accept", JSON)
    if route and not route.name and method == "GET":
        request.verb = "watch" if _flag(incoming, "watch") else "list"
    elif route and not route.name and method == "DELETE":
        request.verb = "deletecollection"
    return request


def parse_route(path: str) -> Route | None:
    """`path` is still URL-encoded. Returns None for a path that names no resource."""
    parts = [unquote(part) for part in path.removeprefix("/").removesuffix("/").split("/")]
    # The server must not be able to read the path in another way than we do.
    if any(part in ("", ".", "..") or "/" in part for part in parts):
        raise BadInput("The path has an empty or relative part, or an encoded slash. Write the path in full.")
    match parts:
        case ["api", api_version, *rest] if rest:
            pass
        case ["apis", group, version, *rest] if rest:
            api_version = f"{group}/{version}"
        case _:
            return None
    namespace = ""
    if rest[0] == "namespaces" and len(rest) > 2 and rest[2] not in ("status", "finalize"):
        namespace, rest = rest[1], rest[2:]
    return Route(api_version, rest[0], namespace, "".join(rest[1:2]), "/".join(rest[2:]))


def narrowed(
    selectors: dict[str, str], *, labels: str = "", name: str = "", without: Iterable[str] = ()
) -> dict[str, str]:
    """Narrow the selectors of a query: by labels, to one object's name, or to leave out the namespaces in `without`."""
    terms = [Term("metadata.name", True, name)] if name else []
    terms += [Term("metadata.namespace", False, namespace) for namespace in sorted(without)]
    more = zip(_SELECTORS, (labels, ",".join(map(str, terms))), strict=True)
    return selectors | {key: ",".join(filter(None, (text, selectors.get(key)))) for key, text in more if text}


def _flag(incoming: web.Request, name: str) -> bool:
    """Read a boolean in the query. The API server takes every value but "0" and "false" for true, even an empty one."""
    return incoming.query.get(name, "0").lower() not in ("0", "false")
