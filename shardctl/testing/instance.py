"""An instance of an operator inside the test's own process, where hooks can be closures and breakpoints work."""

import asyncio
import concurrent.futures
from pathlib import Path

from shardctl.hooks.serving import serve_shard
from shardctl.instance.instance import Settings
from shardctl.instance.registration import ShardRequest
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.names import keys_of
from shardctl.sdk.operator import Operator
from shardctl.telemetry import logs
from shardctl.testing.loop import LoopThread


class Instance:
    """`Cluster.serve` makes one. It has an event loop of its own."""

    def __init__(self, operator: Operator, request: ShardRequest, settings: Settings, kubeconfig: Path) -> None:
        logs.configure()
        self._thread = LoopThread()
        self._stop = asyncio.Event()
        self._aborted = ""
        started: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def serve() -> None:
            async with (
                connect(Source(str(kubeconfig)), keys_of(operator.name).prefix) as client,
                serve_shard(client, operator, request, settings, self._abort),
            ):
                started.set_result(None)
                await self._stop.wait()

        self._serving = self._thread.submit(serve())
        concurrent.futures.wait([started, self._serving], return_when=concurrent.futures.FIRST_COMPLETED)
        if self._serving.done():
            self.kill()

    def stop(self) -> None:
        """Drain and free the Leases, as on SIGTERM."""
        self._thread.loop.call_soon_threadsafe(self._stop.set)
        try:
            self._serving.result()
        except concurrent.futures.CancelledError:
            raise RuntimeError(f"The instance has ended already. {self._aborted}".strip()) from None
        self._thread.close()

    def kill(self) -> None:
        """Cancel everything, and leave the Leases to expire. If the instance had crashed, raise its error."""
        self._thread.close()
        if not self._serving.cancelled():
            self._serving.result()

    def _abort(self, reason: str) -> None:
        """A process would end here. This one is the test's, so only the instance does, and its threads run on."""
        if not self._serving.done():
            logs.log.error("ending the instance", reason=reason)
            self._aborted = reason
            self._serving.cancel()
