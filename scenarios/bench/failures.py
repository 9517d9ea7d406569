"""How long it takes to recover from a failure or to report it, with the default timings."""

import time

from scenarios.bench import rig
from shardctl.testing import wait_for
from tests.kit import SHARD, condition, holder, shard, site

ROUNDS = 5


def failover():
    """The time from the failure of a replica to the start of the standby's first hook."""
    rows = []
    with rig.fresh_cluster() as cluster:
        [web] = cluster.apply(*rig.sites(1))

        def start():
            relay, kubeconfig = cluster.relay()
            process = rig.start_shard(cluster, "a", kubeconfig=kubeconfig, env={"RECORD_START": "1"})
            process.wait_for_line("watch=leases")
            return process, relay

        def started_after(moment):
            return wait_for(lambda: max(cluster.fresh(web)["status"]["startedAt"] - moment, 0))

        process, relay = start()
        started_after(0)
        for how in ("SIGTERM", "SIGKILL", "cut link"):
            seconds = []
            for _ in range(ROUNDS):
                standby = start()
                ended = time.monotonic()
                {"SIGTERM": process.stop, "SIGKILL": process.kill, "cut link": relay.freeze}[how]()
                seconds.append(started_after(ended))
                process.kill()
                process, relay = standby
            rows.append((how, min(seconds), max(seconds)))
    rig.show(f"Failover, {ROUNDS} times each", ("after", "min s", "max s"), rows)
    rig.verdict("seconds after SIGTERM", rows[0][2], at_most=2)
    rig.verdict("seconds after a kill or a cut link", max(rows[1][2], rows[2][2]), at_most=17)


def reports():
    """The time from the start of each problem to its condition on the Shard."""
    with rig.fresh_cluster() as cluster:
        cluster.start("coordinator")
        cluster.apply(shard("rival", labels={"tier": "x"}), shard("stuck", labels={"team": "stuck"}))
        doomed, _ = (rig.start_shard(cluster, name) for name in "ab")
        wait_for(lambda: holder(cluster, "sites.a.0") and holder(cluster, "sites.b.0"))
        [blocked] = cluster.apply(site("blocked", "default", team="b"))
        slow = cluster.start("run", "shardctl.demo.sites", "--shard", "stuck")
        [stuck] = cluster.apply(site("stuck", "default", {"buildSeconds": 120}, team="stuck"))
        wait_for(lambda: cluster.fresh(blocked)["status"] and cluster.fresh(stuck)["status"] and slow.running)

        started, rows = time.monotonic(), {}
        doomed.kill()
        cluster.apply(site("lost", "default", team="nobody"), site("both", "default", team="b", tier="x"))
        cluster.label(blocked, team="nobody")
        cluster.delete(blocked)
        cluster.label(stuck, team="b")
        expected = {
            "Unowned": "b",
            "Overlap": "b",
            "DeletionBlocked": "b",
            "NoLiveInstance": "a",
            "HandoverStuck": "stuck",
        }

        def all_reported():
            for problem, name in expected.items():
                if condition(cluster.get(*SHARD, f"sites.{name}"), problem):
                    rows.setdefault(problem, time.monotonic() - started)
            return len(rows) == len(expected)

        wait_for(all_reported)
    rig.show("Reports", ("problem", "s"), rows.items())
    rig.verdict("seconds for the slowest", max(rows.values()), at_most=30)
