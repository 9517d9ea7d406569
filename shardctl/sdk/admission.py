"""The `ctx` of an `admit` or a `default` hook."""

from collections.abc import Mapping
from typing import Any

from shardctl.kube.client import Client, Query
from shardctl.model.errors import BadInput
from shardctl.model.labels import Selector
from shardctl.model.objects import Json
from shardctl.sdk.declaration import check_subresource
from shardctl.sdk.redaction import SecretRedactor
from shardctl.telemetry.logs import Logger


class AdmissionContext:
    """Reads the whole cluster, with no cache. It cannot write, because the request may still be refused.

    Attributes:
        user: The name of the user who sent the request.
        dry_run: Whether the request is a dry run.
        home: The webhook's own namespace.
        log: A logger that names the object.
    """

    def __init__(
        self, client: Client, redactor: SecretRedactor, log: Logger, namespace: str, user: str, *, dry_run: bool
    ) -> None:
        self._client = client
        self._redactor = redactor
        self._namespace = namespace
        self.user = user
        self.dry_run = dry_run
        self.home = client.namespace
        self.log = log

    async def get(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> Json | None:
        """Return an object, or its `subresource`, or None. The namespace defaults to that of the request."""
        resolved = await self._client.discovery.kind(api_version, kind)
        key = (namespace or self._namespace) if resolved.namespaced else "", name
        if resolved.namespaced and not key[0]:
            raise BadInput(f"{kind} is namespaced, and there is no namespace to default to here. Name one.")
        if subresource is not None:
            return await self._client.subresource("get", resolved, key, check_subresource(subresource), missing_ok=True)
        found = await self._client.get(resolved, key)
        return self._redactor.read(found) if found else None

    async def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        labels: str | Mapping[str, Any] | None = None,
        *,
        cached: bool = False,
    ) -> list[Json]:
        """List the objects in one namespace, or by default in all. `cached` has no effect here."""
        query = Query(await self._client.discovery.kind(api_version, kind), Selector.coerce(labels))
        found, _ = await self._client.snapshot(query, namespace)
        return [self._redactor.read(obj) for obj in found]

    async def served_version(self, api_version: str, kind: str) -> str | None:
        """Return the apiVersion at which the cluster serves the kind, preferring this one, or None."""
        found = await self._client.discovery.serving(api_version, kind)
        return found.api_version if found else None
