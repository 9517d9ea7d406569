"""etcd and kube-apiserver, on loopback."""

import contextlib
import json
import random
import secrets
import shutil
import socket
import ssl
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from shardctl.model.errors import ShardctlError
from shardctl.model.objects import Json
from shardctl.testing.audit import POLICY
from shardctl.testing.binaries import binary
from shardctl.testing.process import Process
from shardctl.testing.waiting import wait_for


class ControlPlane:
    """A context manager. No pod ever runs in it. `kubeconfig` is an administrator's."""

    def __init__(self, *, audit: bool = True, flags: Sequence[str] = ()) -> None:
        self._audit = audit
        self._flags = flags
        self._processes: dict[str, Process] = {}
        self.token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        binary("etcd"), binary("kube-apiserver")
        self.folder = Path(tempfile.mkdtemp(prefix="shardctl-"))
        self.audit_log = self.folder / "audit.log"
        self._certificate = self.folder / "certs/apiserver.crt"
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        while self._processes:
            self._processes.popitem()[1].kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def restart_api_server(self) -> None:
        """Kill the API server and start it again. Watches that resume get a 410."""
        self._processes["kube-apiserver"].kill()
        self._start_api_server()

    def start_controller_manager(self) -> None:
        """Turn on garbage collection and namespace deletion. Install CRDs first: it polls for new ones every 30 s."""
        if "kube-controller-manager" not in self._processes:
            flags = ["--controllers=garbagecollector,namespace", "--leader-elect=false", "--secure-port=0"]
            self._spawn("kube-controller-manager", f"--kubeconfig={self.kubeconfig}", *flags)

    def stop_controller_manager(self) -> None:
        if process := self._processes.pop("kube-controller-manager", None):
            process.kill()

    def write_kubeconfig(self, user: Json, namespace: str = "default", port: int | None = None) -> Path:
        """A kubeconfig with this `user` section, which may go through a relay's port."""
        cluster = {"server": f"https://127.0.0.1:{port or self.port}", "certificate-authority": str(self._certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": user}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
        }
        path = self.folder / f"kubeconfig-{secrets.token_hex(3)}"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def _start(self) -> None:
        self.port, client, peer = free_ports(3)
        self._etcd = f"http://127.0.0.1:{client}"
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (self.folder / "audit.json").write_text(json.dumps(POLICY))
        self._spawn(
            "etcd",
            "--unsafe-no-fsync",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        self._start_api_server()
        self.kubeconfig = self.write_kubeconfig({"token": self.token})

    def _start_api_server(self) -> None:
        # The server makes this key for TLS before it reads the signing key, so it can be both.
        key = self._certificate.with_suffix(".key")
        audit = [f"--audit-policy-file={self.folder / 'audit.json'}", f"--audit-log-path={self.audit_log}"]
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={key.parent}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://local",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--disable-admission-plugins=ServiceAccount",
            *([*audit, "--audit-log-maxsize=100000"] if self._audit else []),
            *self._flags,
        )
        wait_for(self._ready, 120, "the API server to be ready")

    def _ready(self) -> bool:
        for name in ("etcd", "kube-apiserver"):
            if not self._processes[name].running:
                raise ShardctlError(f"{name} ended as it started. It said:\n{self._processes[name].output[-2000:]}")
        url = f"https://127.0.0.1:{self.port}/api/v1/namespaces/default"
        with contextlib.suppress(OSError):
            tls = ssl.create_default_context(cafile=self._certificate)
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
            )
            opener.addheaders = [("Authorization", f"Bearer {self.token}")]
            for each in (f"https://127.0.0.1:{self.port}/readyz", url):
                opener.open(each, timeout=5).close()
            return True
        return False

    def _spawn(self, name: str, *flags: str) -> None:
        # etcd 3.4 starts on arm64 only when told that this is meant.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"}
        self._processes[name] = Process([binary(name), *flags], self.folder / f"{name}.log", env)


def free_ports(count: int) -> list[int]:
    """Below the range that outgoing connections use, so that none takes a port while its server restarts."""
    ports: set[int] = set()
    while len(ports) < count:
        with socket.socket() as probe, contextlib.suppress(OSError):
            port = random.SystemRandom().randrange(10_000, 32_000)
            probe.bind(("127.0.0.1", port))
            ports.add(port)
    return list(ports)
