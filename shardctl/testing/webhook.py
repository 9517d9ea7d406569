"""An operator's webhook inside the test's own process, where hooks can be closures and breakpoints work."""

import asyncio
import concurrent.futures
import secrets
from pathlib import Path

import tenacity

from shardctl.kube.client import Client, connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ApiError
from shardctl.model.namespaces import NAMESPACE
from shardctl.sdk.crd import UNREGISTERED_URL
from shardctl.sdk.operator import Operator
from shardctl.telemetry import logs
from shardctl.telemetry.endpoints import Address
from shardctl.testing.control_plane import free_ports
from shardctl.testing.loop import LoopThread
from shardctl.webhooks.names import MUTATING, VALIDATING, Url, configuration_name, field_manager
from shardctl.webhooks.serving import WebhookSettings, serve_webhook


class Webhook:
    """`Cluster.webhook` makes one. It has an event loop of its own."""

    def __init__(self, operator: Operator, kubeconfig: Path) -> None:
        logs.configure()
        [port] = free_ports(1)
        self.url = f"https://127.0.0.1:{port}"
        settings = WebhookSettings(Address("127.0.0.1", port), Url.parse(self.url))
        self._thread = LoopThread()
        started: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def serve() -> None:
            async with (
                connect(Source(str(kubeconfig)), field_manager(operator.name)) as client,
                serve_webhook(client, operator, settings),
            ):
                started.set_result(None)
                await asyncio.Event().wait()

        self._serving = self._thread.submit(serve())
        concurrent.futures.wait([started, self._serving], return_when=concurrent.futures.FIRST_COMPLETED)
        if self._serving.done():
            self.stop()

    def stop(self) -> None:
        """Stop serving. The webhook stays registered until the test ends, as in an outage."""
        self._thread.close()
        if not self._serving.cancelled():
            self._serving.result()


async def unregister(client: Client, operator: str) -> None:
    for kind in (MUTATING, VALIDATING):
        await client.delete(kind, ("", configuration_name(operator)))
    await configurations_loaded(client)


async def configurations_loaded(client: Client) -> None:
    """Wait until the API server acts on the webhook configurations as they are now.

    It loads them in order, so this adds one more of each kind, and waits until that refuses a dry run.
    """
    for kind in (MUTATING, VALIDATING):
        name = f"probe-{secrets.token_hex(4)}"
        webhook = {
            "name": f"{name}.shardctl.io",
            "clientConfig": {"url": UNREGISTERED_URL},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["*"]}],
            "objectSelector": {"matchLabels": {name: ""}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        manifest = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
        await client.create(kind, manifest | {"webhooks": [webhook]})
        polling = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(bool), wait=tenacity.wait_fixed(0.02), stop=tenacity.stop_after_delay(60)
        )
        try:
            await polling(_is_admitted, client, name)
        finally:
            await client.delete(kind, ("", name))


async def _is_admitted(client: Client, label: str) -> bool:
    try:
        await client.patch(NAMESPACE, ("", "default"), {"metadata": {"labels": {label: ""}}}, dry_run=True)
    except ApiError as error:
        if error.status != 500:
            raise
        return False
    return True
