"""`ctx.proxy()`: an API server on loopback for one run of a program that a hook starts."""

import contextlib
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Iterable
from functools import partial
from pathlib import Path

from shardctl.children.children import Children
from shardctl.children.forwarding import Forwarder, Place
from shardctl.proxy.redaction import Redactor
from shardctl.proxy.server import kubeconfig, serve_api
from shardctl.sdk.redaction import SecretRedactor


class Proxy:
    """What a program needs to call the API server. It stops working when the block of `ctx.proxy()` ends."""

    def __init__(self, kubeconfig: Path, stamps: dict[str, str], redactor: Redactor) -> None:
        self.kubeconfig = kubeconfig  # in a private folder, which is deleted afterwards
        self.stamps = stamps  # the tracking labels that identify a child
        self._redactor = redactor

    def redact(self, text: str) -> str:
        """Withhold the token, and the values of every Secret that the program has read or written."""
        return self._redactor.redact(text)


@contextlib.asynccontextmanager
async def serve_proxy(
    family: Children,
    place: Place,
    secret_redactor: SecretRedactor,
    withheld: Iterable[str],
    *,
    adopt: bool,
) -> AsyncIterator[Proxy]:
    token = secrets.token_hex(32)
    redactor = Redactor([token, *withheld])
    forwarder = Forwarder(family, place, redactor, adopt=adopt)
    forwarder.on_forbidden = partial(setattr, secret_redactor, "forbidden")
    namespace = family.served.owned.key.namespace or family.client.namespace
    with (
        secret_redactor.including(redactor),
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory(prefix="shardctl-run-", ignore_cleanup_errors=True) as folder,
    ):
        path = Path(folder, "kubeconfig")
        path.touch(0o600)
        path.write_text(
            kubeconfig({"server": f"http://run:{token}@127.0.0.1:{listener.getsockname()[1]}"}, token, namespace)
        )
        async with serve_api(listener, token, forwarder.forward):
            yield Proxy(path, family.served.as_parent.tracking_labels, redactor)
