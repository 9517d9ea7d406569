"""Objects that change shards."""

import contextlib
import itertools
import statistics
import time

from scenarios.bench import rig
from shardctl.testing import wait_for
from tests.kit import SHARD, SITE, holder, shard, site

CHURN_MINUTES = 60
AS_IN_THE_IMAGE = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


@contextlib.contextmanager
def two_shards(*, audit=False, **options):
    with rig.fresh_cluster(audit=audit) as cluster, rig.Served(cluster, "a") as a, rig.Served(cluster, "b") as b:
        processes = [rig.start_shard(cluster, name, **options) for name in "ab"]
        wait_for(lambda: holder(cluster, "sites.a.0") and holder(cluster, "sites.b.0"))
        yield cluster, {"a": a, "b": b}, processes


def latency():
    """The time from sending a relabel of an idle object to the start of the new owner's hook."""
    count, milliseconds = 500, []
    with two_shards(env={"RECORD_START": "1"}) as (cluster, served, _):
        objects = cluster.apply(*rig.sites(count))
        served["a"].wait_for_count(count)
        for moved, obj in enumerate(objects, 1):
            sent = time.monotonic()
            cluster.label(obj, team="b")
            served["b"].wait_for_count(moved)
            started = served["b"].objects["default", obj["metadata"]["name"]].to_dict()["status"]["startedAt"]
            milliseconds.append(1000 * (started - sent))
    p99 = statistics.quantiles(milliseconds, n=100)[98]
    rig.show(f"{count} relabels", ("median ms", "p99 ms"), [(statistics.median(milliseconds), p99)])
    rig.verdict("median relabel, ms", statistics.median(milliseconds), at_most=100)


def mass_move():
    """One edit to a Shard moves every object."""
    rows = []
    for count in (250, 500, 1000, 2000):
        with two_shards(audit=True) as (cluster, served, _):
            cluster.apply(*rig.sites(count))
            served["a"].wait_for_count(count)
            cluster.clear_audit()
            started = time.monotonic()
            cluster.patch(
                cluster.get(*SHARD, "sites.b"), {"spec": shard("b", labels={"team": "a"}, priority=1)["spec"]}
            )
            served["b"].wait_for_count(count)
            seconds = time.monotonic() - started
            requests = [each for each in cluster.audit() if each.resource not in ("leases", "shards")]
        lists = sum(each.verb == "list" for each in requests)
        rows.append((count, seconds, 1000 * seconds / count, len(requests), len(requests) / count, lists))
    rig.show("Moving all at once", ("objects", "s", "ms each", "requests", "requests each", "lists"), rows)


def churn():
    """An hour of creating, moving and deleting, 50 objects at a time."""
    rows, numbers = [], itertools.count()
    with two_shards(env=AS_IN_THE_IMAGE) as (cluster, served, processes):
        processes.append(cluster.start("coordinator", env=AS_IN_THE_IMAGE))
        started = time.monotonic()
        while len(rows) < CHURN_MINUTES // 5:
            objects = cluster.apply(*(site(f"w{next(numbers)}", "default", rig.SPEC, team="a") for _ in range(50)))
            served["a"].wait_for_count(50)
            for obj in objects:
                cluster.label(obj, team="b")
            served["b"].wait_for_count(50)
            for obj in objects:
                cluster.delete(obj)
            served["b"].wait_for_count(0)
            if time.monotonic() - started >= 300 * (len(rows) + 1):
                done = int(objects[-1]["metadata"]["name"][1:]) + 1
                # Anonymous memory only, because the kernel may evict file-backed pages, which would hide a leak.
                rows.append((5 * (len(rows) + 1), done, *(rig.mebibytes(each, "RssAnon") for each in processes)))
        assert not cluster.list(*SITE)
    rig.show("Anonymous MiB under churn", ("minute", "objects so far", "shard a", "shard b", "coordinator"), rows)
