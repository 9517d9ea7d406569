"""The coordinator and the commands, over many Shards and objects."""

import asyncio
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from scenarios.bench import rig
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.lease import Timing
from shardctl.ownership.leases import open_leases
from shardctl.testing import wait_for
from shardctl.testing.loop import LoopThread
from tests.kit import CLAIM, SHARD, condition, shard

SHARDS, EACH = 50, 200
MANY_SHARDS = 200
QUIET_SECONDS = 60


async def hold_leases(kubeconfig, teams):
    """Stand in for the instances. The coordinator sees only their Lease renewals, so nothing else is needed."""
    async with connect(Source(str(kubeconfig))) as client, open_leases(client, "bench", Timing()) as leases:
        for team in teams:
            await leases.acquire(f"sites.{team}.0", {}, ask=False, in_use=False)
        await asyncio.Event().wait()


def coordinator():
    """The coordinator and `status` over 10,000 objects and 50 Shards."""
    teams = [f"team-{number}" for number in range(SHARDS)]
    with rig.fresh_cluster() as cluster, contextlib.closing(LoopThread()) as thread:
        cluster.apply(*(shard(team, labels={"team": team}) for team in teams))
        cluster.apply(*(each for team in teams for each in rig.sites(EACH, team, **{CLAIM: f"{team}.0"})))
        thread.submit(hold_leases(cluster.kubeconfig, teams))
        process = cluster.start("coordinator")

        def reported(each):
            return each["status"]["objects"] == EACH and condition(each, "Ready")["status"] == "True"

        start = rig.timed(lambda: wait_for(lambda: all(map(reported, cluster.list(*SHARD)))))
        before = rig.cpu_seconds(process)
        time.sleep(QUIET_SECONDS)
        idle = 100 * (rig.cpu_seconds(process) - before) / QUIET_SECONDS
        memory = rig.mebibytes(process)
        status = statistics.median(rig.timed(lambda: cluster.shardctl("status").check_returncode()) for _ in range(3))
    rig.show("The coordinator", ("s to report all", "peak MiB", "% of a core when quiet"), [(start, memory, idle)])
    rig.verdict("the coordinator's peak MiB", memory, at_most=150)
    rig.verdict("seconds for `status`", status, at_most=5)


def many_shards():
    """The coordinator with 200 Shards and 20,000 objects: one unowned object, and one edit to a Shard."""
    teams = [f"team-{number}" for number in range(MANY_SHARDS)]
    with rig.fresh_cluster() as cluster, contextlib.closing(LoopThread()) as thread:
        [first, *_] = cluster.apply(*(shard(team, labels={"team": team}) for team in teams))
        cluster.apply(*(each for team in teams for each in rig.sites(100, team, **{CLAIM: f"{team}.0"})))
        [stray] = cluster.apply(*rig.sites(1, "typo"))
        thread.submit(hold_leases(cluster.kubeconfig, teams))
        process = cluster.start("coordinator")
        wait_for(lambda: all(condition(each, "Unowned") for each in cluster.list(*SHARD)), 300)

        def cpu_while(action, seconds):
            before, until = rig.cpu_seconds(process), time.monotonic() + seconds
            while time.monotonic() < until:
                action()
                time.sleep(1)
            return rig.cpu_seconds(process) - before

        busy = cpu_while(lambda: cluster.patch(stray, {"spec": {"title": str(time.time())}}), 30)
        quiet = cpu_while(lambda: None, 10)
        cluster.patch(first, {"spec": {"priority": 1}})
        edit = cpu_while(lambda: None, 10) - quiet
    rig.verdict("% of a core with one unowned object", 10 * quiet, at_most=5)
    rig.verdict("% of a core while that object is edited every second", 100 * busy / 30, at_most=5)
    rig.verdict("CPU seconds for one edit to a Shard", edit, at_most=0.5)


def offline():
    """`check -f` on 500 Shards, and `--help`."""

    def seconds(*arguments):
        command = [sys.executable, "-m", "shardctl", *arguments]
        return statistics.median(
            rig.timed(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(5)
        )

    shards = [shard(f"team-{number}", labels={"team": f"team-{number}", "tier": "web"}) for number in range(500)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shards.yaml").write_text(yaml.safe_dump_all(shards))
        rig.verdict("seconds for `check -f`", seconds("check", "-f", folder), at_most=2)
    rig.verdict("seconds for `--help`", seconds("--help"), at_most=0.3)
