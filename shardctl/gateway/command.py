"""Run the operator, in a process group that does not outlive the gateway."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from shardctl.model.errors import BadInput
from shardctl.telemetry.logs import log

# It leads the group, and kills it when its standard input closes, which happens however the gateway ends.
_WATCHDOG = """
import os, signal
for name in ("SIGTERM", "SIGINT", "SIGHUP"):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
os.write(1, b".")
os.read(0, 1)
os.killpg(0, signal.SIGKILL)
"""
_LOOK_SECONDS = 0.05


def require_program(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise BadInput(
            f"Cannot run {command[0]!r:.200}: there is no such program, or it may not be executed. "
            "Give its path, after `--`."
        )


class Command:
    """One run of COMMAND, and of all that it starts."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WATCHDOG], stdin=pipe, stdout=pipe, process_group=0
        )
        assert self._watchdog.stdout
        self._watchdog.stdout.read(1)
        direct = ",".join(
            filter(None, (env["KUBERNETES_SERVICE_HOST"], os.getenv("no_proxy") or os.getenv("NO_PROXY")))
        )
        try:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, **env, "no_proxy": direct, "NO_PROXY": direct},
                stdin=subprocess.DEVNULL if os.isatty(0) else None,  # a read of the terminal would stop its group
                process_group=self._watchdog.pid,
            )
        except OSError as error:
            self._watchdog.communicate()
            raise BadInput(
                f"Cannot run {command[0]!r:.200}: {error.strerror}. Check that it is built for here."
            ) from None
        log.info("operator started", pid=self._process.pid)

    @property
    def status(self) -> int | None:
        """The exit status, as a shell gives it. None while the command runs."""
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    async def ended(self, unless: asyncio.Event | None = None) -> int | None:
        """Wait for the exit status. Return None if the event is set first."""
        while not (unless and unless.is_set()):
            if (status := self.status) is not None:
                return status
            await asyncio.sleep(_LOOK_SECONDS)
        return None

    async def end(self, grace: float) -> None:
        """SIGTERM, and after `grace` seconds SIGKILL."""
        try:
            if self.status is None:
                os.killpg(self._watchdog.pid, signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    await self.ended()
        finally:
            self.kill()

    def kill(self) -> None:
        if self._watchdog.returncode is None:
            self._process.kill()  # it may have left the group
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
            self._process.wait()
            log.info("operator ended", pid=self._process.pid, status=self.status)
