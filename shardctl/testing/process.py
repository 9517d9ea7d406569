"""A child process whose output goes to a file."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from shardctl.testing.waiting import wait_for


class Process:
    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            # In a session of its own, so that Ctrl-C reaches only its owner, who stops things in order.
            self._popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        self.pid = self._popen.pid

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def wait_for_line(self, *parts: str, timeout: float = 60) -> str:
        """The first line of output that holds all the parts."""

        def found() -> str | None:
            running = self.running
            line = next((line for line in self.output.splitlines() if all(part in line for part in parts)), None)
            if line is None and not running:
                raise RuntimeError(f"The process ended before it printed {parts}:\n{self.output[-3000:]}")
            return line

        return wait_for(found, timeout, f"a line with {parts} in {self.log}")

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        """Wait for it to end, and return its exit status."""
        return self._popen.wait(timeout)

    def stop(self, timeout: float = 60) -> int:
        """Send SIGTERM, and return its exit status."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> None:
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
            self._popen.wait()
