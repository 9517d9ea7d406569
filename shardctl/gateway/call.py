"""One request of the operator's about a resource."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlencode

from aiohttp import web

from shardctl.kube.discovery import group_path
from shardctl.kube.transport import Request
from shardctl.model.objects import Kind
from shardctl.proxy.bodies import Body
from shardctl.proxy.routes import Route

_SELECTORS = ("labelSelector", "fieldSelector")


@dataclass(frozen=True)
class Call:
    incoming: web.Request
    request: Request  # as it would be passed on
    route: Route
    kind: Kind  # at the version that is asked for
    primary: Kind | None  # the same at the gateway's version, if it is a primary kind
    received: float = field(default_factory=time.monotonic)

    @property
    def namespace(self) -> str:
        return self.route.namespace if self.kind.namespaced else ""

    @property
    def body(self) -> Body:
        return Body.of(self.request.body, self.request.content_type)

    @property
    def selectors(self) -> dict[str, str]:
        return {name: text for name in _SELECTORS if (text := self.incoming.query.get(name, "").strip())}

    def flag(self, name: str) -> bool:
        """Read a boolean in the query, as the API server does."""
        return self.incoming.query.get(name, "0").lower() not in ("0", "false")

    def on_collection(self, verb: str, namespace: str | None, parameters: Mapping[str, str | int]) -> Request:
        """A request with the same headers, about the kind's objects in one namespace or in all."""
        within = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.kind.namespaced else ""
        query = urlencode({name: value for name, value in parameters.items() if value})
        path = f"{group_path(self.route.api_version)}{within}/{quote(self.route.plural, safe='')}?{query}"
        return replace(self.request, path=path, verb=verb, namespace=namespace)


def narrowed(selectors: dict[str, str], labels: str) -> dict[str, str]:
    return selectors | {"labelSelector": ",".join(filter(None, (labels, selectors.get("labelSelector"))))}
