"""The API server on loopback that the operator connects to, in each of the gateway's modes."""

import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from shardctl.gateway.endpoint import Credentials, listen, loopback_address, open_credentials
from shardctl.gateway.processes import Command, require_program
from shardctl.model.errors import ShardctlError
from shardctl.proxy.server import Handler, serve_api
from shardctl.telemetry.logs import log


@dataclass(frozen=True)
class ListenOptions:
    credentials_dir: Path | None
    address: tuple[str, int]
    second_address: tuple[str, int] | None
    command: Sequence[str]  # empty for a sidecar

    @classmethod
    def parse(
        cls, folder: Path | None, first: str | None, second: str | None, command: Sequence[str]
    ) -> "ListenOptions":
        address = loopback_address("--listen", first)
        second_address = loopback_address("--also-listen", second) if second else None
        if command:
            require_program(command)
        return cls(folder, address, second_address, command)


class Listener:
    def __init__(self, options: ListenOptions, credentials: Credentials, sockets: list[socket.socket]) -> None:
        self.credentials = credentials
        self._options = options
        self._sockets = sockets
        self._host, self._port = options.address[0], sockets[0].getsockname()[1]
        credentials.prepare(self._port)

    @contextlib.asynccontextmanager
    async def serving(self, handle: Handler) -> AsyncIterator[None]:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self.credentials.certificate)
        async with contextlib.AsyncExitStack() as stack:
            for each in self._sockets:
                await stack.enter_async_context(serve_api(each, self.credentials.saved.token, handle, tls))
            yield

    def publish(self, namespace: str) -> None:
        """Write the operator's credentials, which tells it that the gateway is there."""
        server = str(URL.build(scheme="https", host=self._host)) + f":{self._port}"
        self.credentials.publish(server, namespace)
        log.info("gateway serving", server=server, kubeconfig=str(self.credentials.kubeconfig))

    def command(self, stdout: int | None = None) -> Command | None:
        """COMMAND, not started yet. None for a sidecar."""
        env = {"KUBERNETES_SERVICE_HOST": self._host, "KUBERNETES_SERVICE_PORT": str(self._port)}
        env["KUBECONFIG"] = str(self.credentials.kubeconfig)
        return Command(self.credentials, self._options.command, env, stdout) if self._options.command else None


@contextlib.contextmanager
def open_listener(options: ListenOptions) -> Iterator[Listener]:
    with contextlib.ExitStack() as stack:
        credentials = stack.enter_context(open_credentials(options.credentials_dir, options.address[0]))
        sockets = [stack.enter_context(listen(*options.address, credentials.saved.port))]
        try:
            sockets += [stack.enter_context(listen(*options.second_address, 0))] if options.second_address else []
        except ShardctlError as error:  # few clients need that address
            log.warning("a client that goes to kubernetes.default.svc will not find the gateway", error=str(error))
        yield Listener(options, credentials, sockets)
