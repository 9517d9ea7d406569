"""The `ctx` of an `admit` or a `default` hook."""

import builtins

from shardctl.kube.client import Client
from shardctl.model.errors import BadInput
from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces
from shardctl.model.objects import Json
from shardctl.sdk.read_methods import GetRequest, ListRequest, ReadMethods
from shardctl.sdk.redaction import SecretRedactor
from shardctl.telemetry.logs import Logger


class AdmissionContext(ReadMethods):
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
        super().__init__(client)
        self._redactor = redactor
        self._namespace = namespace
        self.user = user
        self.dry_run = dry_run
        self.home = client.namespace
        self.log = log

    async def _get(self, request: GetRequest) -> Json | None:
        """The namespace defaults to that of the admission request."""
        kind = request.kind
        key = (request.namespace or self._namespace) if kind.namespaced else "", request.name
        if kind.namespaced and not key[0]:
            raise BadInput(f"{kind.name} is namespaced, and there is no namespace to default to here. Name one.")
        if request.subresource is not None:
            return await self._client.subresource("get", kind, key, request.subresource, missing_ok=True)
        found = await self._client.get(kind, key)
        return self._redactor.read(found) if found else None

    async def _list(self, request: ListRequest) -> builtins.list[Json]:
        namespaces = SomeNamespaces.of(request.namespace) if request.namespace else EVERYWHERE
        return [self._redactor.read(obj) for obj in await request.send(self._client, namespaces)]
