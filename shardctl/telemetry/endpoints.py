"""/metrics, /healthz and /readyz."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.telemetry.logs import log


class Address(NamedTuple):
    host: str | None  # None is every interface
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, _, port = text.strip().rpartition(":")
        if not port.isdecimal() or int(port) > 65_535:
            raise BadInput(f"{text!r} is not an address. Write HOST:PORT, or :PORT for every interface.")
        return cls(host.strip("[]") or None, int(port))


@contextlib.asynccontextmanager
async def serve_endpoints(
    metrics: Address | None, health: Address | None, ready: Callable[[], bool]
) -> AsyncIterator[None]:
    """Serve on the running event loop, so that a hook which blocks it fails the liveness probe."""
    async with contextlib.AsyncExitStack() as stack:
        for address in {metrics, health}:
            if address:
                await _listen(stack, address, address == metrics, ready if address == health else None)
        yield


async def _listen(
    stack: contextlib.AsyncExitStack, address: Address, metrics: bool, ready: Callable[[], bool] | None
) -> None:
    from aiohttp import web  # imported here, because it is slow to import and the endpoints are off by default
    from prometheus_client.aiohttp import make_aiohttp_handler

    async def probe(request: web.Request) -> web.Response:
        fine = request.path == "/healthz" or bool(ready and ready())
        return web.Response(status=200 if fine else 503, text="ok\n" if fine else "not ready\n")

    app = web.Application()
    if metrics:
        app.router.add_get("/metrics", make_aiohttp_handler())
    if ready:
        app.router.add_get("/healthz", probe)
        app.router.add_get("/readyz", probe)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, address.host, address.port).start()
    except OSError as error:
        where = f"{address.host or ''}:{address.port}"
        raise ShardctlError(f"Cannot listen on {where}: {error.strerror}. Choose another address.") from None
    log.info("listening", port=runner.addresses[0][1], metrics=metrics, probes=bool(ready))
