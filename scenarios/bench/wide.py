"""One instance over many namespaces, each with watches of its own."""

import contextlib
import statistics
import time
from pathlib import Path

from scenarios.bench import rig
from shardctl.testing import wait_for
from tests.kit import site

NAMESPACES = 200


def sockets_of(process):
    count = 0
    for each in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just been closed
            count += "socket" in str(each.readlink())
    return count


def namespaces():
    """One instance over 200 namespaces, compared with one over a single namespace."""
    rows = [serve_namespaces(count) for count in (1, NAMESPACES)]
    rig.show(
        "One instance", ("namespaces", "s to serve all", "peak sockets", "peak MiB", "ms to serve a new one"), rows
    )
    rig.verdict(f"peak sockets with {NAMESPACES} namespaces", rows[1][2], at_most=19)


def serve_namespaces(count):
    with rig.fresh_cluster() as cluster, rig.Served(cluster, "a") as served:
        names = [cluster.namespace() for _ in range(count)]
        cluster.apply(*(site("first", name, rig.SPEC) for name in names))
        started, sockets, milliseconds = time.monotonic(), [], []
        process = rig.start_shard(cluster, "a", "--namespaces", ",".join(names))
        wait_for(lambda: sockets.append(sockets_of(process)) or len(served.objects) == count)
        start = time.monotonic() - started
        for number in range(100):
            sent = time.monotonic()
            cluster.apply(site(f"new-{number}", names[number % count], rig.SPEC))
            served.wait_for_count(count + number + 1)
            milliseconds.append(1000 * (time.monotonic() - sent))
            sockets.append(sockets_of(process))
        return count, start, max(sockets), rig.mebibytes(process), statistics.median(milliseconds)
