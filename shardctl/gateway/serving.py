"""`shardctl gateway`: an instance, an API server on loopback, and the operator's process if it is ours to run."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tenacity
from yarl import URL

from shardctl.gateway.command import Command, require_program
from shardctl.gateway.credentials import Credentials, open_credentials
from shardctl.gateway.listening import listen, loopback_address
from shardctl.gateway.reconciles import Reconciles, metrics_url
from shardctl.gateway.share import Share
from shardctl.gateway.workload import Gateway, GatewayWorkload
from shardctl.instance.instance import Instance, open_instance
from shardctl.instance.registration import ShardRequest
from shardctl.instance.state import Settings
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.objects import Kind
from shardctl.model.shard import SHARD
from shardctl.proxy.server import serve_api
from shardctl.tasks import background, wait
from shardctl.telemetry.logs import log

_FIRST_LEASES_SECONDS = 5.0


@dataclass(frozen=True)
class GatewayOptions:
    operator: str
    request: ShardRequest
    settings: Settings
    credentials_dir: Path | None
    listen: str | None
    leader_leases: Sequence[str]
    drain_metrics: str | None
    ownerless_deletes: bool
    command: Sequence[str]  # empty for a sidecar


class GatewayService:
    """`ended` is set when COMMAND exits by itself, and `status` is then its exit status."""

    def __init__(self, options: GatewayOptions) -> None:
        self._options = options
        self._host, self._port = loopback_address(options.listen)
        self._metrics = metrics_url(options.drain_metrics) if options.drain_metrics is not None else None
        if options.command:
            require_program(options.command)
        self.ended = asyncio.Event()
        self.status = 0

    @contextlib.asynccontextmanager
    async def serve(self, client: Client, kinds: list[Kind]) -> AsyncIterator[None]:
        options = self._options
        async with contextlib.AsyncExitStack() as stack:
            credentials = stack.enter_context(open_credentials(options.credentials_dir, self._host))
            listener = stack.enter_context(listen(self._host, self._port, credentials.port))
            port = listener.getsockname()[1]
            credentials.prepare(port)
            selectors = dict.fromkeys(kinds, Selector())
            opening = open_instance(client, options.operator, selectors, options.request, options.settings)
            instance = await stack.enter_async_context(opening)
            gateway = self._assemble(instance, credentials)
            stack.enter_context(client.history.on_doubt(gateway.view.forget_history))
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(credentials.certificate)
            await stack.enter_async_context(serve_api(listener, credentials.token, gateway.router.handle, tls))
            await stack.enter_async_context(instance.competing(partial(GatewayWorkload, gateway)))
            await _first_leases(gateway)
            server = str(URL.build(scheme="https", host=self._host)) + f":{port}"
            credentials.publish(server, client.namespace)
            log.info("gateway serving", server=server, kubeconfig=str(credentials.kubeconfig))
            if options.command:
                env = {"KUBERNETES_SERVICE_HOST": self._host, "KUBERNETES_SERVICE_PORT": str(port)}
                await stack.enter_async_context(
                    self._running(gateway, env | {"KUBECONFIG": str(credentials.kubeconfig)})
                )
            yield

    def _assemble(self, instance: Instance, credentials: Credentials) -> Gateway:
        options, sidecar = self._options, not self._options.command
        share = Share(instance.state, instance.leases, credentials.leases if sidecar else {}, credentials.note_leases)
        reconciles = Reconciles(self._metrics) if self._metrics else None
        gateway = Gateway(
            share, options.leader_leases, reconciles, sidecar=sidecar, ownerless_deletes=options.ownerless_deletes
        )

        async def follow_leases() -> None:
            with instance.leases.waking(asyncio.Event()) as changed:
                while True:
                    await wait(changed, None)
                    gateway.review()

        instance.on_change = gateway.review
        gateway.start(instance.state.cache_group.tasks)
        instance.state.cache_group.tasks.create_task(follow_leases())
        return gateway

    @contextlib.asynccontextmanager
    async def _running(self, gateway: Gateway, env: Mapping[str, str]) -> AsyncIterator[None]:
        """Run COMMAND while the block runs. At its end COMMAND goes first, while it may still write."""
        settings, stranded = self._options.settings, asyncio.Event()
        gateway.on_stranded = stranded.set
        command = Command(self._options.command, env)

        async def supervise() -> None:
            nonlocal command
            while (status := await command.ended(unless=stranded)) is None:
                await command.end(settings.timing.retry)  # two retries are left before the Lease can pass on
                await _await_api_server(gateway.share.state.client)
                stranded.clear()
                gateway.operator_replaced()
                await _first_leases(gateway)
                command = Command(self._options.command, env)
            self.status = status
            self.ended.set()

        try:
            async with background() as tasks:
                tasks.create_task(supervise())
                yield
            gateway.on_stranded = command.kill
            await command.end(settings.drain_timeout)
        finally:
            command.kill()
            gateway.departures.operator_runs = False


async def _first_leases(gateway: Gateway) -> None:
    """An operator that starts with what it will have need not list twice."""
    share, deadline = gateway.share, time.monotonic() + _FIRST_LEASES_SECONDS

    def undecided() -> bool:
        partitions = share.state.shard.all_partitions if share.state.shard else []
        return any(each not in share.held and share.holder(each) in ("", share.identity) for each in partitions)

    while undecided() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)


async def _await_api_server(client: Client) -> None:
    """Most operators exit if it is not there when they start."""
    patiently = tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(ApiError), wait=tenacity.wait_fixed(0.5))
    await patiently(client.exists, Query(SHARD))
