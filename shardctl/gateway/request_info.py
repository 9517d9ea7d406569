"""One request of the operator's about a resource."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote, urlencode

from aiohttp import web

from shardctl.kube.discovery import group_path
from shardctl.kube.transport import Request
from shardctl.model.objects import Kind
from shardctl.proxy.bodies import Body
from shardctl.proxy.routes import Route

_SELECTORS = ("labelSelector", "fieldSelector")


@dataclass(frozen=True)
class RequestInfo:
    incoming: web.Request
    request: Request  # as it would be passed on
    route: Route
    kind: Kind  # at the version that is asked for
    primary: Kind | None  # the same at the gateway's version, if it is a primary kind

    @property
    def namespace(self) -> str:
        return self.route.namespace if self.kind.namespaced else ""

    @property
    def body(self) -> Body:
        return Body.of(self.request.body, self.request.content_type)

    @property
    def selectors(self) -> dict[str, str]:
        return {name: text for name in _SELECTORS if (text := self.incoming.query.get(name, "").strip())}

    @property
    def is_connected(self) -> bool:
        return self.incoming.transport is not None and not self.incoming.transport.is_closing()

    @property
    def deletes(self) -> bool:
        return self.request.method == "DELETE" or (self.request.method, self.route.subresource) == ("POST", "eviction")

    @property
    def is_dry_run(self) -> bool:
        if self.route.subresource.startswith("proxy"):
            return False
        if self.request.method == "DELETE" and self.request.body:  # then the server ignores the query
            return self.body.dry_run == ["All"]
        return self.incoming.query.getall("dryRun", []) == ["All"]

    def flag(self, name: str) -> bool:
        """Read a boolean in the query, as the API server does."""
        return self.incoming.query.get(name, "0").lower() not in ("0", "false")

    def on_collection(self, verb: str, namespace: str | None, parameters: Mapping[str, str | int]) -> Request:
        """A request with the same headers, about the kind's objects in one namespace or in all."""
        within = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.kind.namespaced else ""
        query = urlencode({name: value for name, value in parameters.items() if value})
        path = f"{group_path(self.route.api_version)}{within}/{quote(self.route.plural, safe='')}?{query}"
        return replace(self.request, path=path, verb=verb, namespace=namespace)


def narrowed(selectors: dict[str, str], *, labels: str = "", name: str = "") -> dict[str, str]:
    """The selectors of a query, with more labels or with one object's name."""
    escaped = re.sub(r"([\\,=])", r"\\\1", name)
    more = zip(_SELECTORS, (labels, name and f"metadata.name={escaped}"), strict=True)
    return selectors | {key: ",".join(filter(None, (text, selectors.get(key)))) for key, text in more if text}
