"""Run Helm or Ansible with the kubeconfig of `ctx.proxy()`.

The program and its child processes are killed if the hook is cancelled or the instance dies.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardctl.supervisor.supervised import Supervised

# Variables with these prefixes would bypass the proxy, change where Helm stores releases, or make Helm print values.
_DROPPED = ("K8S_AUTH_", "HELM_KUBE", "HELM_NAMESPACE", "HELM_DRIVER", "HELM_DEBUG", "KUBERNETES_MASTER")
# These are kept, so that the proxy refuses the request. Dropping them would give the program more permissions than
# the user intended.
_IMPERSONATING = ("K8S_AUTH_IMPERSONATE_", "HELM_KUBEAS")
# kubectl sends the proxy's token only as a password in the URL, and its WebSocket client refuses such a URL.
_SPDY = {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false", "KUBECTL_PORT_FORWARD_WEBSOCKETS": "false"}


@dataclass(frozen=True)
class ProgramResult:
    status: int
    stdout: bytes
    stderr: str


async def run_program(
    command: Sequence[str | Path], kubeconfig: Path, env: Mapping[str, str] | None = None
) -> ProgramResult:
    folder = kubeconfig.parent
    # Output goes to files, because a background process of the program would hold a pipe open.
    with tempfile.TemporaryFile(dir=folder) as stdout, tempfile.TemporaryFile(dir=folder) as stderr:
        environment = {**_environment(kubeconfig), **(env or {})}
        program = Supervised(command, environment, stdout=stdout, stderr=stderr, scratch=folder)
        try:
            status = await program.wait()
        except BaseException:
            program.kill()
            raise
        program.detach()  # a task with `poll: 0`, or a shared SSH connection, is meant to outlast the run
        stdout.seek(0)
        stderr.seek(0)
        return ProgramResult(status, stdout.read(), stderr.read().decode(errors="replace"))


def _environment(kubeconfig: Path) -> dict[str, str]:
    env = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_IMPERSONATING) or not name.startswith(_DROPPED)
    }
    direct = ",".join(filter(None, ("127.0.0.1", "localhost", env.get("no_proxy") or env.get("NO_PROXY"))))
    # Clients cache discovery by the server's port, which is new for each run. So the caches go in the run's folder,
    # which is deleted afterwards.
    scratch = {"TMPDIR": str(kubeconfig.parent), "KUBECACHEDIR": str(kubeconfig.parent)}
    cluster = {"KUBECONFIG": str(kubeconfig), "K8S_AUTH_KUBECONFIG": str(kubeconfig)}
    return env | scratch | cluster | _SPDY | {"no_proxy": direct, "NO_PROXY": direct}
