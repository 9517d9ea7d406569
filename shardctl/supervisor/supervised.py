"""Start, stop and wait for a program, together with every process that it starts."""

import asyncio
import contextlib
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from shardctl.supervisor import watchdog

_POLL_SECONDS = 0.02  # uvloop cannot start a process in a given group, so this module uses Popen and polls it

_Stream = IO[bytes] | int | None


class Supervised:
    """A running program that dies with this process, even on SIGKILL. The caller must call `kill`, `end` or `detach`.

    The program has its own process group, so it does not receive Ctrl-C. Raises `OSError` if it cannot be started.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        *,
        stdin: _Stream = subprocess.DEVNULL,
        stdout: _Stream = None,
        stderr: _Stream = None,
        scratch: Path | None = None,
    ) -> None:
        """`env` is the whole environment. The folder `scratch` is deleted if this process dies before the program."""
        self._marker = f"SHARDCTL_RUN_{secrets.token_hex(8)}"
        self._watchdog = _start_watchdog(self._marker, scratch)
        try:
            self._process = subprocess.Popen(
                command,
                env={**env, self._marker: "1"},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=self._watchdog.pid,
            )
        except BaseException:
            self.detach()
            raise
        self.pid = self._process.pid

    @property
    def status(self) -> int | None:
        """The exit status, as a shell gives it. None while the program runs."""
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    async def wait(self) -> int:
        while (status := self.status) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return status

    async def end(self, grace: float) -> None:
        """Send SIGTERM to the process group, and `kill` once the program has exited or `grace` seconds have passed."""
        try:
            self.terminate()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    await self.wait()
        finally:
            self.kill()

    def terminate(self) -> None:
        if self.status is None:
            os.killpg(self._watchdog.pid, signal.SIGTERM)

    def kill(self) -> None:
        """Kill the program, and whatever it has started. A second call does nothing."""
        if self._watchdog.returncode is None:
            watchdog.kill_program(self._watchdog.pid, self._marker)
            self._process.kill()  # in case the program has left the group and cleared its environment
            self._process.wait()
            self.detach()

    def detach(self) -> None:
        """Stop supervising, and leave running what the program has put in the background."""
        self._watchdog.kill()
        self._watchdog.communicate()


def _start_watchdog(marker: str, scratch: Path | None) -> subprocess.Popen[bytes]:
    # The watchdog inherits the blocked signals, so a signal to the group cannot end it, even while Python is starting.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        command = [sys.executable, "-P", watchdog.__file__, marker, *([str(scratch)] if scratch else [])]
        return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
