"""A `Cluster` that forks each `shardctl` process from one that has imported the package already.

Importing takes half a second of CPU time, and the tests start hundreds of processes. A forked one is a real process,
with its own environment, signals and exit status.
"""

import multiprocessing
import os
import signal
import subprocess
import sys

from shardctl.testing import Cluster, Process
from tests.kit import unique

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    [__name__, "shardctl.cli.run", "shardctl.cli.status", "shardctl.coordinator.leader", "shardctl.gateway.serving"]
)


def _run_shardctl(arguments, env, stdout, stderr):
    from shardctl.cli import main
    from shardctl.telemetry import logs

    os.setsid()
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    try:
        main(arguments, prog_name="shardctl")
    finally:
        logs.drain(2)  # a forked process runs no `atexit` handlers


class ForkedProcess(Process):
    def __init__(self, arguments, env, log, stderr=None):
        self.log, stderr = log, stderr or log
        log.touch()
        stderr.touch()
        self._arguments = list(map(str, arguments))
        env = os.environ | {name: str(value) for name, value in env.items()}
        self._forked = _FORK_SERVER.Process(target=_run_shardctl, args=(self._arguments, env, log, stderr))
        self._forked.start()
        self.pid = self._forked.pid

    @property
    def running(self):
        return self._forked.is_alive()

    def signal(self, number):
        if self.running:
            os.kill(self.pid, number)

    def wait(self, timeout=60):
        self._forked.join(timeout)
        if self.running:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self._forked.exitcode

    def kill(self):
        if self.running:
            if os.getpgid(self.pid) == self.pid:  # it has started its own session
                os.killpg(self.pid, signal.SIGKILL)
            self._forked.kill()
            self._forked.join()


class ForkingCluster(Cluster):
    """A command that is given a PYTHONPATH, to run other code than ours, is started afresh."""

    def spawn(self, command, *, kubeconfig=None, env=None):
        command = list(command)
        for prefix in (["shardctl"], [sys.executable, "-P", "-m", "shardctl"]):
            if command[: len(prefix)] == prefix and "PYTHONPATH" not in (env or {}):
                self.processes.append(self._fork(command[len(prefix) :], kubeconfig, env))
                return self.processes[-1]
        return super().spawn(command, kubeconfig=kubeconfig, env=env)

    def shardctl(self, *arguments, kubeconfig=None, env=None):
        if "PYTHONPATH" in (env or {}):
            return super().shardctl(*arguments, kubeconfig=kubeconfig, env=env)
        stderr = self.control_plane.folder / unique("stderr")
        process = self._fork(arguments, kubeconfig, env, stderr)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(240), process.output, stderr.read_text())
        finally:
            process.kill()

    def stop_all(self):
        for process in reversed(self.processes):
            process.kill()
        super().stop_all()

    def _fork(self, arguments, kubeconfig, env, stderr=None):
        env = {"KUBECONFIG": kubeconfig or self.kubeconfig, **(env or {})}
        return ForkedProcess(arguments, env, self.control_plane.folder / unique("process"), stderr)
