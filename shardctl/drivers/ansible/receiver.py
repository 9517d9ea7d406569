"""The port to which operator_sdk.util.osdk_metric sends."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from shardctl.model.errors import BadInput
from shardctl.telemetry.logs import log

if TYPE_CHECKING:
    from aiohttp import web

PORT = 5050  # where the module sends, unless its task gives an `address`


class MetricsReceiver:
    def __init__(self, runner: "web.AppRunner") -> None:
        self._runner = runner
        self._binding = asyncio.Lock()
        self._warned = False

    async def listen(self) -> None:
        """Call it before each run: another instance on this machine may have had the port, and have ended since."""
        from aiohttp import web

        async with self._binding:
            if self._runner.addresses:
                return
            site = web.TCPSite(self._runner, "127.0.0.1", PORT)
            try:
                await site.start()
            except OSError as error:
                await site.stop()
                if not self._warned:
                    log.warning("osdk_metric reaches another process", port=PORT, cause=error.strerror)
                self._warned = True


async def receive_metrics(_reader: object) -> AsyncIterator[MetricsReceiver]:
    """An operator's lifespan."""
    from aiohttp import web  # reading a watches.yaml needs neither

    from shardctl.drivers.ansible.metrics import record

    async def receive(request: web.Request) -> web.Response:
        try:
            record(await request.read())
        except BadInput as error:
            return web.Response(status=400, text=str(error))
        return web.Response()

    app = web.Application()
    app.router.add_post("/metrics", receive)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        yield MetricsReceiver(runner)
    finally:
        await runner.cleanup()
