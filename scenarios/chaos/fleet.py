"""The Shards of the soak, and the processes that serve them."""

import contextlib
import math
import os
import threading
from dataclasses import dataclass
from pathlib import Path

from scenarios.chaos.unchanged import OUTAGE
from tests.kit import shard

LEASE_SECONDS = 5
ROOT = Path(__file__).parents[2]


def _with_exit_recorded(process, journal):
    """A process may exit while a hook's thread still runs, and that thread then records no end."""

    def record_exit():
        process.wait(math.inf)
        with contextlib.suppress(FileNotFoundError):  # the soak is over
            journal.record("exit", process=process.pid)

    threading.Thread(target=record_exit, daemon=True).start()
    return process


class Member:
    """A process that is restarted when it exits, as in a pod. It reaches the API server through a relay of its own."""

    def __init__(self, cluster, journal, code, *arguments):
        self.relay, kubeconfig = cluster.relay()
        env = {"JOURNAL": str(journal.path), "PYTHONPATH": f"{code}{os.pathsep}{ROOT}"}
        self._start = lambda: _with_exit_recorded(cluster.start(*arguments, kubeconfig=kubeconfig, env=env), journal)
        self.process = self._start()
        self.ended = False  # whether a fault has ended it on purpose
        self.frozen = False

    def restart_if_exited(self):
        """Restart the process if it has exited. If it started and then exited unexpectedly, return a description."""
        process = self.process
        if process.running:
            return None
        output = process.output
        unexpected = not self.ended and "is about to expire" not in output and "started" in output
        unexpected &= process.wait() != OUTAGE
        self.process, self.ended, self.frozen = self._start(), False, False
        ending = f"process {process.pid} exited unexpectedly, with status {process.wait()}: {output[-1500:]}"
        return ending if unexpected else None


@dataclass
class Fleet:
    """The Shards and their processes. The `instances` run hooks or gateways, and `leader` is the coordinator."""

    teams: list[dict]  # the Shards that select team=a and team=b
    canary: dict
    instances: list[Member]
    leader: Member

    @classmethod
    def start(cls, cluster, journal, arguments, code):
        """`arguments(shard, flags)` returns an instance's command line. `code` is the folder that has shardctl."""
        *teams, canary = cluster.apply(
            shard("a", labels={"team": "a"}, partitions=2),
            shard("b", labels={"team": "b"}, partitions=2),
            shard("canary", labels={"team": "a"}, priority=1, percent=20),
        )
        timing = "--lease-duration", str(LEASE_SECONDS)
        flags, names = (*timing, "--log-level", "warning", "--shard"), ("a", "a", "b", "b", "canary")
        instances = [Member(cluster, journal, code, *arguments(name, (*flags, name))) for name in names]
        return cls(teams, canary, instances, Member(cluster, journal, code, "coordinator", *timing))

    @property
    def members(self):
        return [*self.instances, self.leader]
