"""An API server on loopback for one run of a program, which then needs no credentials of its own."""

import base64
import contextlib
import json
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from aiohttp import web

from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.runtime.held import Held
from shardctl.runtime.holdings import Holdings
from shardctl.runtime.proxy.forwarding import Forwarder, Place
from shardctl.runtime.proxy.redaction import Redactor

_MAX_BODY = 8 * 2**20  # over the API server's own limit, so that the refusal is its own


class Proxy:
    """What a program needs to reach the cluster. It all stops working when the block of `ctx.proxy()` ends."""

    def __init__(self, kubeconfig: Path, stamps: dict[str, str], redactor: Redactor) -> None:
        self.kubeconfig = kubeconfig  # in a private folder, which is deleted afterwards
        self.stamps = stamps  # the labels that mark a child
        self._redactor = redactor

    def redact(self, text: str) -> str:
        """Withhold the token, and the values of every Secret that the program has read or written."""
        return self._redactor.redact(text)


@contextlib.asynccontextmanager
async def serve_proxy(holdings: Holdings, held: Held, place: Place, withheld: Iterable[str]) -> AsyncIterator[Proxy]:
    token = secrets.token_hex(32)
    # Go programs send no token over plain HTTP, but they do send a password that is in the server's URL.
    accepted = (f"Bearer {token}".encode(), b"Basic " + base64.b64encode(f"run:{token}".encode()))
    redactor = Redactor([token, *withheld])
    forwarder = Forwarder(holdings, held, place, redactor)

    async def handle(request: web.Request) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not any(secrets.compare_digest(given, each) for each in accepted):
            return _refusal(401, "Unauthorized", "This proxy serves one run. Use that run's KUBECONFIG.")
        try:
            return await forwarder.forward(request)
        except ApiError as error:
            return _refusal(error.status or 502, error.reason, str(error), error.retry_after)
        except BadInput as error:
            return _refusal(400, "BadRequest", str(error))
        except ShardctlError as error:
            return _refusal(403, "Forbidden", str(error))

    app = web.Application(client_max_size=_MAX_BODY)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server = f"http://run:{token}@127.0.0.1:{runner.addresses[0][1]}"
        with tempfile.TemporaryDirectory(prefix="shardctl-run-", ignore_cleanup_errors=True) as folder:
            path = Path(folder, "kubeconfig")
            path.touch(0o600)
            path.write_text(_kubeconfig(server, token, held.obj.meta.namespace or holdings.shared.client.namespace))
            yield Proxy(path, dict(forwarder.children.stamps), redactor)
    finally:
        await runner.cleanup()


def _kubeconfig(server: str, token: str, namespace: str) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "run",
            "clusters": [{"name": "run", "cluster": {"server": server}}],
            "users": [{"name": "run", "user": {"token": token}}],
            "contexts": [{"name": "run", "context": {"cluster": "run", "user": "run", "namespace": namespace}}],
        }
    )


def _refusal(code: int, reason: str, message: str, retry_after: float | None = None) -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
    headers = {"Retry-After": f"{retry_after:.0f}"} if retry_after else None
    return web.json_response(status | {"message": message}, status=code, headers=headers)
