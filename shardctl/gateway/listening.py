"""Where the gateway listens: on loopback, and nowhere else."""

import contextlib
import ipaddress
import os
import socket

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.telemetry.endpoints import Address


def loopback_address(flag: str, text: str | None) -> tuple[str, int]:
    """The host and the port of a flag. Port 0 is any that is free."""
    host, port = Address("127.0.0.1", 0) if text is None else Address.parse(text)
    with contextlib.suppress(ValueError):
        if (address := ipaddress.ip_address("127.0.0.1" if host == "localhost" else host or "")).is_loopback:
            return str(address), port
    raise BadInput(
        f"{flag} {text!r:.100} is not on loopback, and the gateway acts with its own rights for whoever has its "
        f"token. Give 127.0.0.1:{port}."
    )


def listen(host: str, port: int, last_port: int) -> socket.socket:
    """With no `port` it tries the last one first, which an operator that is still running knows."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError):
        return socket.create_server((host, port or last_port), family=family)
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ShardctlError(f"Cannot listen on {host}:{port}: {cause}. Give --listen another port.") from None
