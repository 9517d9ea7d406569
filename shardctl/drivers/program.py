"""Run a program against a proxy, and end it, with all that it started, when its hook is cancelled."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

# Each of these would send the program past the proxy, or make it print or keep things elsewhere.
_DROPPED = ("K8S_AUTH_", "HELM_KUBE", "HELM_NAMESPACE", "HELM_DRIVER", "HELM_DEBUG", "KUBERNETES_MASTER")
# kubectl sends the proxy's token only as a password in the URL, and its WebSocket client refuses such a URL.
_SPDY = {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false", "KUBECTL_PORT_FORWARD_WEBSOCKETS": "false"}


@dataclass(frozen=True)
class Ended:
    status: int
    stdout: bytes
    stderr: str


async def run_program(command: Sequence[str | Path], kubeconfig: Path, env: Mapping[str, str] | None = None) -> Ended:
    folder = kubeconfig.parent
    # Files, not pipes, which a process that the program leaves behind would hold open.
    with tempfile.TemporaryFile(dir=folder) as stdout, tempfile.TemporaryFile(dir=folder) as stderr:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env={**_environment(kubeconfig), **(env or {})},
            start_new_session=True,  # so that Ctrl-C drains it, and does not cut it short
        )
        try:
            status = await process.wait()
        finally:
            if process.returncode is None:
                _kill_tree(process.pid)
                await process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return Ended(status, stdout.read(), stderr.read().decode(errors="replace"))


def _environment(kubeconfig: Path) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    direct = ",".join(filter(None, ("127.0.0.1", "localhost", env.get("no_proxy") or env.get("NO_PROXY"))))
    # Clients cache discovery by the server's port, which is new each time, so the caches go when the run does.
    scratch = {"TMPDIR": str(kubeconfig.parent), "KUBECACHEDIR": str(kubeconfig.parent)}
    cluster = {"KUBECONFIG": str(kubeconfig), "K8S_AUTH_KUBECONFIG": str(kubeconfig)}
    return env | scratch | cluster | _SPDY | {"no_proxy": direct, "NO_PROXY": direct}


def _kill_tree(pid: int) -> None:
    """Ansible's workers leave its process group. Each is stopped first, so that it cannot start another unseen."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()
        for child in process.children():
            _kill_tree(child.pid)
        process.kill()
