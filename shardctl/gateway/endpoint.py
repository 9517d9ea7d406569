"""Where the operator finds the gateway: an address on loopback, and a folder with a kubeconfig, a token and a CA.

The files stay valid when the gateway restarts.
"""

import base64
import contextlib
import fcntl
import ipaddress
import os
import secrets
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import trustme

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.proxy.server import kubeconfig
from shardctl.telemetry.endpoints import Address

# Some clients go to these names and ignore KUBERNETES_SERVICE_HOST. The chart points them at the gateway.
_CLUSTER_NAMES = ("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")
_STATE, _KEY = ".gateway.json", ".gateway.pem"


class Watcher(NamedTuple):
    """A process that has watched a primary kind. The pid is 0 if the gateway cannot identify the process."""

    pid: int = 0
    started: int = 0  # in seconds since boot, as pids are reused


class _Saved(msgspec.Struct):
    token: str
    host: str
    authority: str
    certificate: str  # with its key
    port: int = 0  # on which the gateway last listened
    watchers: set[Watcher] = set()


class Credentials:
    def __init__(self, folder: Path, host: str) -> None:
        self.kubeconfig = folder / "kubeconfig"
        self.certificate = folder / _KEY
        self._folder = folder
        loaded = _load(folder / _STATE, host)
        self.reused = loaded is not None
        self.saved = loaded or _issue(host)

    def prepare(self, port: int) -> None:
        """Write the files that only the gateway reads."""
        self.saved.port = port
        with _writing(self._folder):
            self._write(_STATE, msgspec.json.encode(self.saved).decode(), 0o600)
            self._write(_KEY, self.saved.certificate, 0o600)

    def publish(self, server: str, namespace: str) -> None:
        """Write the files that the operator reads. `kubeconfig` comes last, as the operator may be waiting for it."""
        instance = self.saved
        cluster = {
            "server": server,
            "certificate-authority-data": base64.b64encode(instance.authority.encode()).decode(),
        }
        files = {"token": instance.token, "ca.crt": instance.authority, "namespace": namespace}
        with _writing(self._folder):
            for name, text in (files | {"kubeconfig": kubeconfig(cluster, instance.token, namespace)}).items():
                self._write(name, text, _shared_mode(self._folder.stat().st_mode))

    def save_watchers(self, watchers: set[Watcher]) -> None:
        """Raises if the file cannot be written, so that no watch is served that a restarted gateway would forget."""
        if watchers != self.saved.watchers:
            instance = msgspec.structs.replace(self.saved, watchers=watchers)
            with _writing(self._folder):
                self._write(_STATE, msgspec.json.encode(instance).decode(), 0o600)
            self.saved = instance

    def _write(self, name: str, text: str, mode: int) -> None:
        """Replace a file atomically."""
        with tempfile.NamedTemporaryFile("w", dir=self._folder, prefix=".new-", delete=False) as new:
            new.write(text)
        os.chmod(new.name, mode)
        os.replace(new.name, self._folder / name)


@contextlib.contextmanager
def open_credentials(folder: Path | None, host: str) -> Iterator[Credentials]:
    """Lock the folder for this gateway. If `folder` is None, use a private temporary one."""
    with contextlib.ExitStack() as stack:
        with _writing(folder or Path(tempfile.gettempdir())):
            folder = (folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardctl-")))).absolute()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ShardctlError(f"Another gateway is using {folder}. Give each its own --credentials-dir.") from None
        if (folder / "kubeconfig").exists() and not (folder / _STATE).exists():
            raise BadInput(
                f"{folder} has a kubeconfig that no gateway wrote. Give --credentials-dir a folder of its own."
            )
        yield Credentials(folder, host)


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(
            f"Cannot write to the folder {folder}: {error.strerror}. Give --credentials-dir one that can be written."
        ) from None


def _load(path: Path, host: str) -> _Saved | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        instance = msgspec.json.decode(path.read_bytes(), type=_Saved)
        return instance if instance.host == host else None
    return None


def _issue(host: str) -> _Saved:
    """Generate a token and a serving certificate. The CA's key is discarded, so the CA can sign nothing else."""
    authority = trustme.CA(organization_name="shardctl", organization_unit_name="gateway")
    names = dict.fromkeys((host, "127.0.0.1", "::1", "localhost", *_CLUSTER_NAMES))
    issued = authority.issue_cert(*names, organization_name="shardctl", organization_unit_name="gateway server")
    chain = issued.private_key_and_cert_chain_pem.bytes().decode()
    return _Saved(secrets.token_hex(32), host, authority.cert_pem.bytes().decode(), chain)


def _shared_mode(folder_mode: int) -> int:
    """Let whoever can write the folder read its files, as the operator's container may run as another user."""
    if folder_mode & stat.S_ISVTX and not folder_mode & stat.S_ISGID:
        return 0o600  # a folder like /tmp
    return 0o600 | (0o040 if folder_mode & stat.S_IWGRP else 0) | (0o004 if folder_mode & stat.S_IWOTH else 0)


def loopback_address(flag: str, text: str | None) -> tuple[str, int]:
    """Parse a flag's HOST:PORT, which must be on loopback. Port 0 means any free port."""
    host, port = Address("127.0.0.1", 0) if text is None else Address.parse(text)
    with contextlib.suppress(ValueError):
        if (address := ipaddress.ip_address("127.0.0.1" if host == "localhost" else host or "")).is_loopback:
            return str(address), port
    raise BadInput(
        f"{flag} {text!r:.100} is not on loopback, and the gateway acts with its own permissions for whoever has "
        f"its token. Give 127.0.0.1:{port}."
    )


def listen(host: str, port: int, last_port: int) -> socket.socket:
    """If `port` is 0, try `last_port` first, as an operator that is still running knows only that one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with contextlib.suppress(OSError):
        return socket.create_server((host, port or last_port), family=family)
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise ShardctlError(f"Cannot listen on {host}:{port}: {cause}. Give --listen another port.") from None
