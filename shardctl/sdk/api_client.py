"""`ctx.api_client()`: the `kubernetes` package's async client, with a server on loopback for one run of a hook."""

import asyncio
import contextlib
import secrets
import socket
from functools import cache

import trustme
from kubernetes.aio.client import ApiClient, Configuration

from shardctl.model.errors import ShardctlError
from shardctl.proxy.server import Handler, serve_api


class HookClient(ApiClient):  # type: ignore[misc]
    """It has no credentials for the cluster. `forward` checks and sends each of its requests."""

    def __init__(self, forward: Handler, stack: contextlib.AsyncExitStack) -> None:
        """The client and its server are closed with `stack`."""
        self._forward = forward
        self._token = secrets.token_hex(32)
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._server = contextlib.AsyncExitStack()
        self._starting = asyncio.Lock()
        self._started = self._ended = False
        super().__init__(
            Configuration(
                host=f"http://127.0.0.1:{self._listener.getsockname()[1]}",
                api_key={"BearerToken": f"Bearer {self._token}"},
                ca_cert_data=_unused_authority(),
                client_session_kwargs={"trust_env": False},  # HTTP_PROXY must not get the token or any Secret
            )
        )
        # Unlike a method, this hook is also called by a client that shares the configuration, such as a WsApiClient.
        # It is a lambda because a copy of the configuration would try to copy a bound method's object.
        self.configuration.refresh_api_key_hook = lambda _: self._before_request()
        stack.push_async_callback(self._end)

    async def close(self) -> None:
        """Do nothing, because other code in the same run of the hook may still use the client."""

    async def _before_request(self) -> None:
        """Start the server here, because `ctx.api_client()` is not async."""
        async with self._starting:
            if self._ended:
                raise ShardctlError("The hook that got this client has ended. Call ctx.api_client() in each run.")
            if not self._started:
                await self._server.enter_async_context(serve_api(self._listener, self._token, self._forward))
                self._started = True

    async def _end(self) -> None:
        self._ended = True
        async with self._starting, self._server:
            await super().close()


@cache
def _unused_authority() -> str:
    """The client uses no TLS. But without an authority it parses all of the system's, which blocks the event loop."""
    return trustme.CA().cert_pem.bytes().decode()
