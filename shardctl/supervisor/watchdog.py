"""Kill a supervised program when its supervisor dies.

It runs as a script, in a process that leads the program's process group. It imports nothing of shardctl, so that it
starts quickly. Its standard input is a pipe from the supervisor, which closes however the supervisor ends.
"""

import contextlib
import os
import shutil
import sys

import psutil


def kill_program(watchdog: int, marker: str) -> None:
    """Kill the processes that are in the watchdog's group or have the variable `marker`, and their descendants.

    The group alone is not enough: Ansible's workers leave it, and an `async` task leaves the process tree too.
    """
    stopped: list[psutil.Process] = []
    # Each is stopped first, so that it cannot start another unseen.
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
    others: dict[int, list[psutil.Process]] = {}  # by their parent
    for pid in set(psutil.pids()) - {watchdog}:
        with contextlib.suppress(psutil.Error, OSError):  # it has ended, or is another user's
            process = psutil.Process(pid)
            if os.getpgid(pid) == watchdog:
                found.append(process)
            elif process.create_time() >= since:
                siblings = others.setdefault(process.ppid(), [])
                siblings.append(process)
                if marker in process.environ():
                    found.append(siblings.pop())
    for process in found:  # the list grows, down to the last descendant
        found += others.pop(process.pid, [])
    return found


if __name__ == "__main__":
    os.read(0, 1)
    kill_program(os.getpid(), sys.argv[1])
    for folder in sys.argv[2:]:
        shutil.rmtree(folder, ignore_errors=True)
