"""The Shards of the soak, and the processes that serve them."""

import os
from dataclasses import dataclass
from pathlib import Path

from scenarios.chaos.unchanged import OUTAGE
from tests.kit import shard

LEASE_SECONDS = 5
ROOT = Path(__file__).parents[2]


class Member:
    """A process that is kept running, as a Deployment would, behind a link of its own."""

    def __init__(self, cluster, journal, code, *arguments):
        self.relay, kubeconfig = cluster.relay()
        env = {"JOURNAL": str(journal.path), "PYTHONPATH": f"{code}{os.pathsep}{ROOT}"}
        self._start = lambda: cluster.start(*arguments, kubeconfig=kubeconfig, env=env)
        self.process = self._start()
        self.ended = False  # by the storm
        self.frozen = False

    def revive(self):
        """Say what went wrong, if it ended by itself after it had started."""
        process = self.process
        if process.running:
            return None
        output = process.output
        unasked = not self.ended and "is about to pass on" not in output and "started" in output
        unasked &= process.wait() != OUTAGE
        self.process, self.ended, self.frozen = self._start(), False, False
        ending = f"process {process.pid} ended unasked, with status {process.wait()}: {output[-1500:]}"
        return ending if unasked else None


@dataclass
class Fleet:
    """Faults fall on any of the `instances` alike. Whatever serves a shard and keeps the journal can be one."""

    teams: list[dict]  # the Shards that select team=a and team=b
    canary: dict
    instances: list[Member]
    leader: Member

    @classmethod
    def start(cls, cluster, journal, arguments, code):
        """`arguments(shard, flags)` are those of an instance. The package shardctl is in the folder `code`."""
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
