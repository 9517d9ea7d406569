"""Run a service until SIGTERM or Ctrl-C, with its logs, metrics and probes."""

import asyncio
import contextlib
import gc
import resource
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import uvloop

from shardctl.kube.client import Client, connect
from shardctl.kube.credentials import Source
from shardctl.kube.rate_limit import RateLimit
from shardctl.model.errors import ShardctlError
from shardctl.tasks import run_to_end
from shardctl.telemetry import logs
from shardctl.telemetry.endpoints import Address, serve_endpoints
from shardctl.telemetry.metrics import build_info

Service = Callable[[Client], AbstractAsyncContextManager[None]]
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_COLLECT_SECONDS = 300.0


@dataclass(frozen=True)
class ServingProcess:
    """The values of `process_options`."""

    kubeconfig: str | None
    context: str | None
    lease_duration: int
    metrics_address: str | None
    health_address: str | None
    log_level: str
    log_format: str
    rate_limit: RateLimit | None = None

    def run(self, service: Service, manager: str, stop: asyncio.Event | None = None) -> None:
        """`manager` is the field manager of the service's writes. The service can end the process by setting `stop`."""

        @contextlib.asynccontextmanager
        async def connected() -> AsyncIterator[None]:
            async with (
                connect(Source(self.kubeconfig, self.context), manager, limit=self.rate_limit) as client,
                service(client),
            ):
                yield

        self._run_until(connected(), stop or asyncio.Event())

    def stay(self, first: Callable[[], None]) -> None:
        """Call `first`, and then only serve the probes, so that the other containers of a pod can start."""

        @contextlib.asynccontextmanager
        async def called() -> AsyncIterator[None]:
            first()
            yield

        try:
            self._run_until(called(), asyncio.Event())
        except ShardctlError:  # the probes' address may be the very reason why the service has failed
            replace(self, metrics_address=None, health_address=None)._run_until(called(), asyncio.Event())

    def _run_until(self, work: AbstractAsyncContextManager[None], stop: asyncio.Event) -> None:
        logs.configure(self.log_level, self.log_format)
        build_info.labels(version("shardctl")).set(1)
        # Each watch takes a socket, and the usual soft limit of 1,024 is enough for only a few hundred namespaces.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**63, 65_536)), hard))
        with contextlib.suppress(asyncio.CancelledError), asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            run_to_end(runner, self._run(work, stop))

    async def _run(self, work: AbstractAsyncContextManager[None], stop: asyncio.Event) -> None:
        metrics, health = (
            Address.parse(text) if text else None for text in (self.metrics_address, self.health_address)
        )
        loop, main = asyncio.get_running_loop(), asyncio.current_task()
        loop.set_exception_handler(_on_loop_exception)
        started = False

        def on_signal() -> None:
            for number in _SIGNALS:  # a second signal ends the process at once
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)
            stop.set()
            if main and not started:
                main.cancel()

        for number in _SIGNALS:
            loop.add_signal_handler(number, on_signal)
        gc.freeze()  # imported objects live as long as the process, so the collector can skip them
        async with serve_endpoints(metrics, health, lambda: started and not stop.is_set()), work:
            started = True
            await _collect_until(stop)
            logs.log.info("stopping")


async def _collect_until(stop: asyncio.Event) -> None:
    """Collect on a timer. Python collects by allocation count, so an idle process could keep old caches for hours."""
    while not stop.is_set():
        try:
            await asyncio.wait_for(stop.wait(), _COLLECT_SECONDS)
        except TimeoutError:
            gc.collect()


def _on_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Ignore uvloop's errors about an abandoned TLS connection, because its request has already failed."""
    error = context.get("exception")
    in_handshake = type(context.get("future")) is asyncio.Future and isinstance(error, ConnectionError)
    after_closing = "transport" in context and isinstance(error, RuntimeError) and "handler is closed" in str(error)
    if not in_handshake and not after_closing:
        loop.default_exception_handler(context)
