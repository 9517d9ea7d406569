"""Kill a supervised program when its supervisor dies.

This file runs as a script, in the process that leads the program's process group. It imports nothing of shardctl, so
that it starts quickly. Its standard input is a pipe from the supervisor, which closes however the supervisor ends.
"""

import contextlib
import os
import shutil
import sys

import psutil


def kill_program(watchdog: int, marker: str) -> None:
    """Kill the processes that are in the watchdog's group or have `marker` in their environment, and descendants.

    The group alone is not enough: Ansible's workers leave it, and an `async` task leaves the process tree too.
    """
    stopped: list[psutil.Process] = []
    # Suspend every process first, so that none can start a new one between the search and the kill.
    while found := [process for process in _processes_of(watchdog, marker) if process not in stopped]:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        stopped += found
    for process in reversed(stopped):
        with contextlib.suppress(psutil.Error):
            process.kill()


def _processes_of(watchdog: int, marker: str) -> list[psutil.Process]:
    since = psutil.Process(watchdog).create_time()
    found: list[psutil.Process] = []
    others: dict[int, list[psutil.Process]] = {}  # by the parent's pid
    for pid in set(psutil.pids()) - {watchdog}:
        with contextlib.suppress(psutil.Error, OSError):  # the process has ended, or is another user's
            process = psutil.Process(pid)
            if os.getpgid(pid) == watchdog:
                found.append(process)
            elif process.create_time() >= since:
                siblings = others.setdefault(process.ppid(), [])
                siblings.append(process)
                if marker in process.environ():
                    found.append(siblings.pop())
    for process in found:  # the list grows during the loop, until it has every descendant
        found += others.pop(process.pid, [])
    return found


if __name__ == "__main__":
    os.read(0, 1)
    kill_program(os.getpid(), sys.argv[1])
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
