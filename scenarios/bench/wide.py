"""One instance over many namespaces, each with watches of its own."""

import statistics
import time
from pathlib import Path

from scenarios.bench import rig
from tests.kit import site

NAMESPACES = 200
IDLE_SECONDS = 35  # the connections that a burst of writes has opened are closed by then


def sockets_of(process):
    return sum("socket" in str(each.readlink()) for each in Path(f"/proc/{process.pid}/fd").iterdir())


def namespaces():
    """One instance over 200 namespaces, compared with one over a single namespace."""
    rows = []
    for count in (1, NAMESPACES):
        with rig.fresh_cluster() as cluster, rig.Served(cluster, "a") as served:
            names = [cluster.namespace() for _ in range(count)]
            cluster.apply(*(site("first", name, rig.SPEC) for name in names))
            started = time.monotonic()
            process = rig.start_shard(cluster, "a", "--namespaces", ",".join(names))
            served.wait_for_count(count)
            start = time.monotonic() - started
            at_first = sockets_of(process)
            time.sleep(IDLE_SECONDS)
            sockets = sockets_of(process)
            milliseconds = []
            for number in range(100):
                sent = time.monotonic()
                cluster.apply(site(f"new-{number}", names[number % count], rig.SPEC))
                served.wait_for_count(count + number + 1)
                milliseconds.append(1000 * (time.monotonic() - sent))
            rows.append((count, start, at_first, sockets, rig.mebibytes(process), statistics.median(milliseconds)))
    headers = "namespaces", "s to serve all", "sockets then", "when idle", "peak MiB", "ms to serve a new object"
    rig.show("One instance", headers, rows)
    rig.verdict(f"sockets with {NAMESPACES} namespaces, after the backlog", at_first, at_most=19)
    rig.verdict(f"sockets with {NAMESPACES} namespaces, when idle", sockets, at_most=19)
