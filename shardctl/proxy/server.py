"""Serve as an API server on loopback, for a program that has only a token from shardctl and no cluster credentials."""

import base64
import contextlib
import json
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web

from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.objects import Json

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

MAX_BODY = 8 * 2**20  # over the API server's own limit, so that the API server is the one to refuse a large body
_MAX_LINE = 256 * 1024  # an exec carries its command in the URL


@contextlib.asynccontextmanager
async def serve_api(
    listener: socket.socket, token: str, handle: Handler, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve until the block ends, which aborts every open request. A `ShardctlError` from `handle` becomes a Status."""
    # Go programs send no token over plain HTTP, but they do send a password that is in the server's URL.
    accepted = (f"bearer {token}".encode(), b"basic " + base64.b64encode(f"run:{token}".encode()))

    async def guarded(request: web.Request) -> web.StreamResponse:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        given = f"{scheme.lower()} {secret.strip()}".encode(errors="replace")
        if not any(secrets.compare_digest(given, each) for each in accepted):
            return _status_response(401, "Unauthorized", "This is shardctl. Use the kubeconfig that it has written.")
        try:
            return await handle(request)
        except ShardctlError as error:
            return _refusal_for(error)
        except web.HTTPRequestEntityTooLarge:
            return _status_response(413, "RequestEntityTooLarge", f"The body is over {MAX_BODY >> 20} MiB. Send less.")
        except web.RequestPayloadError:
            return _status_response(400, "BadRequest", "The body cannot be read. Check its length.")

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_route("*", "/{path:.*}", guarded)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.01,
        max_line_size=_MAX_LINE,
        auto_decompress=False,  # the API server does not decompress request bodies either
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def status_of(code: int, reason: str, message: str) -> Json:
    """A failure, as the Status object that the API server would send."""
    failure = {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure"}
    return failure | {"code": code, "reason": reason, "message": message}


def _status_response(code: int, reason: str, message: str, retry_after: float | None = None) -> web.Response:
    headers = {"Retry-After": f"{retry_after:.0f}"} if retry_after else None
    return web.json_response(status_of(code, reason, message), status=code, headers=headers)


def _refusal_for(error: ShardctlError) -> web.Response:
    if isinstance(error, ApiError):
        return _status_response(error.status or 502, error.reason, str(error), error.retry_after)
    if isinstance(error, BadInput):
        return _status_response(400, "BadRequest", str(error))
    return _status_response(403, "Forbidden", str(error))


def kubeconfig(cluster: dict[str, str], token: str, namespace: str) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "run",
            "clusters": [{"name": "run", "cluster": cluster}],
            "users": [{"name": "run", "user": {"token": token}}],
            "contexts": [{"name": "run", "context": {"cluster": "run", "user": "run", "namespace": namespace}}],
        }
    )
