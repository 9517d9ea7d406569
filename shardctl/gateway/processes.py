"""The three ways in which an operator process is ended: as the gateway's child, with its pod, or by its owner."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import quote

import psutil

from shardctl.gateway.endpoint import Credentials, Watcher
from shardctl.gateway.health import OperatorHealth
from shardctl.kube.client import Client
from shardctl.kube.transport import Request
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.supervisor.supervised import Supervised
from shardctl.telemetry.logs import log

_POLL_SECONDS = 0.05
_KUBELET_SECONDS = 15.0


def require_program(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise BadInput(
            f"Cannot run {command[0]!r:.200}: there is no such program, or it may not be executed. "
            "Give its path, after `--`."
        )


class CannotEnd(ShardctlError):
    """The process may still be running. The message gives the remedy."""


class OperatorProcess:
    """A process that someone else has started. The gateway cannot end it, and can only see from its pid that it has.

    The pids are kept in the credentials folder, so that they outlast a restart of the gateway.
    """

    can_end = False

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    @property
    def has_cache(self) -> bool:
        """Whether a process that has watched a primary kind may still be running."""
        return bool(self._watchers())

    async def record_watch(self, client_port: int, server_port: int) -> None:
        watcher = await asyncio.to_thread(_process_at, client_port, server_port)
        self._credentials.save_watchers({*self._watchers(), watcher})

    def start(self) -> None:
        """Start the next process, if the gateway is the one that runs it."""

    async def end(self, deadline: Callable[[], float]) -> None:
        """End the process for a change of share. It is killed at the `deadline`, a monotonic time."""
        pids = sorted(watcher.pid for watcher in self._watchers())
        remedy = f"Restart the operator, which is process {', '.join(map(str, pids))}."
        if 0 in pids:
            remedy = (
                "In a pod, delete the pod. Elsewhere stop the operator and the gateway, delete the gateway's "
                "--credentials-dir, and start both again."
            )
        raise CannotEnd(
            f"The operator must restart before its share can change, and the gateway did not start it. {remedy} "
            "To have this done for you, give the gateway the operator's COMMAND, or --restart-pod."
        )

    async def stop(self, deadline: Callable[[], float], health: OperatorHealth) -> bool:
        """Called when the gateway stops. Return whether the operator process has ended."""
        return not self.has_cache

    def _watchers(self) -> set[Watcher]:
        return {each for each in self._credentials.saved.watchers if not each.pid or _identify(each.pid) == each}


class Unfollowed(OperatorProcess):
    """The process beside a dry run. Its share never changes, so the gateway need not know whether it has a cache."""

    @property
    def has_cache(self) -> bool:
        return False

    async def record_watch(self, client_port: int, server_port: int) -> None:
        pass


class Pod(OperatorProcess):
    """The other container of the gateway's pod. The gateway deletes the pod, and its controller makes another.

    A signal would keep the pod, but the kubelet then waits longer before each restart, for up to five minutes.
    """

    can_end = True

    def __init__(self, credentials: Credentials, client: Client, name: str) -> None:
        super().__init__(credentials)
        self._client = client
        self._name = name
        self._deleted = False

    async def record_watch(self, client_port: int, server_port: int) -> None:
        self._credentials.save_watchers({Watcher()})

    async def end(self, deadline: Callable[[], float]) -> None:
        namespace, grace = self._client.namespace, max(1, round(deadline() - time.monotonic()))
        path = f"/api/v1/namespaces/{quote(namespace)}/pods/{quote(self._name, safe='')}?gracePeriodSeconds={grace}"
        try:
            await self._client.transport.send(Request("DELETE", path, "delete", "pods", namespace))
        except ApiError as error:
            raise CannotEnd(
                f"The operator must restart before its share can change, and the gateway cannot delete its own pod. "
                f"{error.public} Meanwhile: kubectl delete pod {self._name} -n {namespace}"
            ) from None
        self._deleted = True
        log.info("pod deleted", pod=self._name)
        await asyncio.sleep(grace + _KUBELET_SECONDS)  # the kubelet stops the operator, and then this process
        raise CannotEnd(f"The pod {namespace}/{self._name} has been deleted, and still runs. Check its node's kubelet.")

    async def stop(self, deadline: Callable[[], float], health: OperatorHealth) -> bool:
        """The kubelet stops a sidecar last, unless the sidecar alone has failed a probe."""
        give_up_at = time.monotonic() + 1
        while health.open and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        return not self.has_cache or (not health.open and (self._deleted or health.hung_up))


class Command(OperatorProcess):
    """COMMAND and all that it starts, in a process group that does not outlive the gateway."""

    can_end = True

    def __init__(
        self, credentials: Credentials, command: Sequence[str], env: Mapping[str, str], stdout: int | None
    ) -> None:
        super().__init__(credentials)
        direct = ",".join(
            filter(None, (env["KUBERNETES_SERVICE_HOST"], os.getenv("no_proxy") or os.getenv("NO_PROXY")))
        )
        self._command = command
        self._stdout = stdout
        self._env = {**os.environ, **env, "no_proxy": direct, "NO_PROXY": direct}
        self._running: Supervised | None = None
        self._watched = self._ending = False

    @property
    def has_cache(self) -> bool:
        return self._watched

    async def record_watch(self, client_port: int, server_port: int) -> None:
        self._watched = True

    def start(self) -> None:
        stdin = subprocess.DEVNULL if os.isatty(0) else None  # a background process that reads the terminal is stopped
        try:
            self._running = Supervised(self._command, self._env, stdin=stdin, stdout=self._stdout)
        except OSError as error:
            raise BadInput(
                f"Cannot run {self._command[0]!r:.200}: {error.strerror}. Check that it is built for this machine."
            ) from None
        self._watched = self._ending = False
        log.info("operator started", pid=self._running.pid)

    @property
    def status(self) -> int | None:
        """COMMAND's exit status, once it has exited by itself."""
        return self._running.status if self._running and not self._ending else None

    async def exited(self) -> int:
        """Wait until COMMAND exits by itself, and return its status."""
        while (status := self.status) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return status

    async def end(self, deadline: Callable[[], float]) -> None:
        if self._running and not self._ending:  # many operators take a second SIGTERM for a SIGKILL
            self._running.terminate()
        self._ending = True
        while self._running and self._running.status is None and time.monotonic() < deadline():
            await asyncio.sleep(_POLL_SECONDS)
        self.kill()

    async def stop(self, deadline: Callable[[], float], health: OperatorHealth) -> bool:
        await self.end(deadline)
        return True

    def kill(self) -> None:
        if self._running:
            ended, self._running = self._running, None
            ended.kill()
            log.info("operator ended", pid=ended.pid, status=ended.status)


def _process_at(client_port: int, server_port: int) -> Watcher:
    """The process at the other end of a connection on loopback."""
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.pid and each.laddr[1:] == (client_port,) and each.raddr[1:] == (server_port,):
                return _identify(each.pid) or Watcher()
    return Watcher()


def _identify(pid: int) -> Watcher | None:
    with contextlib.suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return Watcher(pid, round(process.create_time() - psutil.boot_time()))
    return None
