import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest

from shardctl.supervisor.supervised import Supervised
from shardctl.testing import wait_for
from tests.drivers.apps import alive

# Starts three sleeping processes. Each can be found in only one way: as a descendant, by its environment, or by its
# process group.
SCATTERING = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pids = [os.getpid(), subprocess.Popen(["/bin/sleep", "300"], start_new_session=True, env={}).pid]
for options in ({"start_new_session": True}, {"env": {}}):
    pids.append(int(subprocess.check_output("/bin/sleep 300 >/dev/null & echo $!", shell=True, **options)))
print(*pids, flush=True)
time.sleep(300)
"""
OWNER = """
import os, sys, time
from shardctl.supervisor.supervised import Supervised
program = Supervised([sys.executable, "-c", sys.argv[1]], os.environ, scratch=sys.argv[2])
time.sleep(300)
"""


def processes_in(file):
    return [
        psutil.Process(int(pid))
        for pid in wait_for(lambda: file.read_text().endswith("\n") and file.read_text()).split()
    ]


def start(file, *command):
    with file.open("wb") as output:
        return Supervised(command, os.environ, stdout=output)


def test_nothing_outlives_a_supervisor_that_is_killed_during_the_grace_period(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with (tmp_path / "pids").open("wb") as output:
        owner = subprocess.Popen([sys.executable, "-c", OWNER, SCATTERING, scratch], stdout=output)
    try:
        started = processes_in(tmp_path / "pids")
        watchdog = psutil.Process(os.getpgid(started[0].pid))
        watchdog.send_signal(signal.SIGTERM)
    finally:
        owner.kill()
        owner.wait()
    wait_for(lambda: not any(map(alive, [*started, watchdog])))
    assert not scratch.exists()


async def test_ending_a_program_kills_all_its_processes_and_none_of_another_program(tmp_path):
    first, second = (start(tmp_path / name, sys.executable, "-c", SCATTERING) for name in "ab")
    try:
        ended, spared = (processes_in(tmp_path / name) for name in "ab")
        await first.end(grace=0.01)
        wait_for(lambda: not any(map(alive, ended)))
        assert first.status == 128 + signal.SIGKILL
        assert all(map(alive, spared))
    finally:
        first.kill()
        second.kill()


async def test_a_program_gets_sigterm_before_it_is_killed():
    program = Supervised(["sleep", "300"], os.environ)
    await program.end(grace=300)
    assert program.status == 128 + signal.SIGTERM


async def test_detaching_leaves_background_processes_running(tmp_path):
    program = start(tmp_path / "pids", "sh", "-c", "sleep 300 & echo $!; exit 7")
    assert await asyncio.wait_for(program.wait(), 60) == 7
    [sleeper] = processes_in(tmp_path / "pids")
    watchdog = psutil.Process(os.getpgid(sleeper.pid))
    program.detach()
    assert not watchdog.is_running() and alive(sleeper)
    sleeper.kill()


def test_a_program_that_cannot_start_leaves_no_watchdog(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(FileNotFoundError):
        Supervised([tmp_path / "nonesuch"], os.environ)
    assert set(psutil.Process().children()) <= before
