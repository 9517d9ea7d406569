"""Serve an operator's webhook, and keep its certificate and its registration up to date."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from shardctl.kube.client import Client
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import Kind
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.operator import Operator
from shardctl.tasks import background
from shardctl.telemetry.endpoints import Address
from shardctl.telemetry.logs import log
from shardctl.webhooks import certificates
from shardctl.webhooks.admission import HOOK_SECONDS
from shardctl.webhooks.certificates import Credentials
from shardctl.webhooks.names import Service, Url, secret_name, served_resources
from shardctl.webhooks.registration import Registration
from shardctl.webhooks.reviews import Reviews

_DRAIN_SECONDS = 2


@dataclass(frozen=True)
class WebhookSettings:
    listen: Address
    address: Service | Url
    cert_dir: Path | None = None
    # Seconds between checks of the certificate and the registration. API servers get this long to load a new CA.
    period: float = 30


class _Registrar:
    def __init__(
        self, client: Client, operator: str, kinds: Mapping[Kind, Declaration], settings: WebhookSettings
    ) -> None:
        self._client = client
        self._settings = settings
        self._serving = Credentials()
        self._published = b""  # the caBundle of the last round
        self.registration = Registration(operator, kinds, settings.address, b"")
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)

    async def load(self) -> None:
        """Get the certificate, and serve it unless the API server has yet to hear of its CA."""
        client, operator, settings = self._client, self.registration.operator, self._settings
        in_cluster = await self.registration.bundles_in_cluster(client)
        # Another replica may have overwritten the last round's bundle with an older one.
        published = self._published if in_cluster == {self._published} else b""
        if settings.cert_dir:
            found, now = certificates.from_folder(settings.cert_dir, settings.address.host), datetime.now(UTC)
            # Other replicas may not have the new files yet, so their CA stays.
            trusted = certificates.bundle(now, found.trusted, *in_cluster)
            is_known = certificates.bundle(now, found.trusted, published) == published
        else:
            name = secret_name(operator)
            found = await certificates.from_secret(client, name, settings.address.host, published)
            trusted, is_known = found.trusted, True
        if found.certificate != self._serving.certificate and (is_known or not self._serving.certificate):
            found.load_into(self.tls)
            if self._serving.certificate:
                log.info("serving a new certificate")
            self._serving = found
        self.registration = replace(self.registration, trusted=trusted)

    async def publish(self) -> None:
        await self.registration.publish(self._client)
        self._published = self.registration.trusted

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(self._settings.period)
            try:
                await self.load()
                await self.publish()
            except (ShardctlError, OSError) as error:
                log.warning("cannot renew the certificate or the registration, will retry", error=str(error))


@contextlib.asynccontextmanager
async def serve_webhook(client: Client, operator: Operator, settings: WebhookSettings) -> AsyncIterator[None]:
    """Serve while the block runs. The registration outlives it, so that a restart lets no write skip admission."""
    # Any version will do, so that the webhook can be upgraded before the CRD gains a new main version.
    kinds = {await client.discovery.preferred(each.group_kind): each for each in served_resources(operator)}
    registrar = _Registrar(client, operator.name, kinds, settings)
    await registrar.load()
    reviews = Reviews(client.under(_refuse_write), kinds, lambda: registrar.registration.conversion)
    application, stopping = reviews.application(), False

    @web.middleware
    async def close_when_stopping(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if stopping:
            response.force_close()
        return response

    application.middlewares.append(close_when_stopping)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=HOOK_SECONDS, auto_decompress=False)
    await runner.setup()
    try:
        host, port = settings.listen
        try:
            await web.TCPSite(runner, host, port, ssl_context=registrar.tls).start()
        except OSError as error:
            where = f"{host or ''}:{port}"
            raise ShardctlError(f"Cannot listen on {where}: {error.strerror}. Choose another --listen.") from None
        await registrar.publish()
        log.info("started", operator=operator.name, host=settings.address.host, port=runner.addresses[0][1])
        async with background() as tasks:
            tasks.create_task(registrar.keep_up())
            yield
        if isinstance(settings.address, Service):
            # The API server keeps its connections to a pod that has left the Service, and does not retry a request
            # that it sent just as one was closed. So each connection that is in use is closed after a response.
            stopping = True
            await asyncio.sleep(_DRAIN_SECONDS)
    finally:
        await runner.cleanup()


def _refuse_write() -> None:
    raise ShardctlError("An admission hook can only read. Write from the reconcile hook.")
