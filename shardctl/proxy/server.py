"""Listen on loopback as an API server does, for a program that holds a token of ours and no credentials of its own."""

import base64
import contextlib
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from shardctl.model.errors import ShardctlError
from shardctl.proxy.refusals import refusal_for, status_response

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

MAX_BODY = 8 * 2**20  # over the API server's own limit, so that the refusal is its own
_MAX_LINE = 256 * 1024  # an exec carries its command in the URL


@contextlib.asynccontextmanager
async def serve_api(
    listener: socket.socket, token: str, handle: Handler, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """An error of shardctl's that `handle` raises becomes a Status. Leaving the block cuts every request short."""
    # Go programs send no token over plain HTTP, but they do send a password that is in the server's URL.
    accepted = (f"bearer {token}".encode(), b"basic " + base64.b64encode(f"run:{token}".encode()))

    async def guarded(request: web.Request) -> web.StreamResponse:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        given = f"{scheme.lower()} {secret.strip()}".encode(errors="replace")
        if not any(secrets.compare_digest(given, each) for each in accepted):
            return status_response(401, "Unauthorized", "This is shardctl. Use the kubeconfig that it has written.")
        try:
            return await handle(request)
        except ShardctlError as error:
            return refusal_for(error)
        except web.HTTPRequestEntityTooLarge:
            return status_response(413, "RequestEntityTooLarge", f"The body is over {MAX_BODY >> 20} MiB. Send less.")
        except web.RequestPayloadError:
            return status_response(400, "BadRequest", "The body cannot be read. Check its length.")

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_route("*", "/{path:.*}", guarded)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.01,
        max_line_size=_MAX_LINE,
        auto_decompress=False,  # nor does the API server
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()
