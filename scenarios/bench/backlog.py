"""A backlog of objects, each of which needs a finalizer, a ConfigMap and a status."""

import statistics
import time
from typing import NamedTuple

from scenarios.bench import rig
from tests.kit import CONFIG_MAP, SITE, shard

OBJECTS = 2000
STARTERS = {
    "shardctl": lambda cluster: rig.start_shard(cluster, "a"),
    "kopf": lambda cluster: rig.start_python(
        cluster, "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet", rig.CONTENDERS / "with_kopf.py"
    ),
    "floor": lambda cluster: rig.start_python(cluster, rig.CONTENDERS / "floor.py"),
}


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float


HEADERS = ("wall s", "CPU s", "peak MiB")


def run(contender, count, foreign=0):
    """From the start of the process until the last status is seen."""
    with rig.fresh_cluster() as cluster:
        if foreign:
            cluster.apply(*(shard(f"other-{n}", labels={"team": f"other-{n}"}) for n in range(9)))
            cluster.apply(*(each for n in range(9) for each in rig.sites(foreign // 9, f"other-{n}")))
        cluster.apply(*rig.sites(count))
        with rig.Served(cluster, "a") as served:
            started = time.monotonic()
            process = STARTERS[contender](cluster)
            served.wait_for_count(count)
            cost = Cost(time.monotonic() - started, rig.cpu_seconds(process), rig.mebibytes(process))
        assert all(each["metadata"]["finalizers"] for each in cluster.list(*SITE, labels="team=a"))
        assert len(cluster.list(*CONFIG_MAP, "default")) == count
        return cost


def medians(rounds, *runs):
    """The runs take turns, so that a machine whose speed drifts favours none."""
    results = [[run(*arguments) for arguments in runs] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*results, strict=True)]


def compare():
    """shardctl, kopf and the floor on one backlog."""
    ours, kopf, floor = costs = medians(5, *((name, OBJECTS) for name in STARTERS))
    rows = [
        (name, *cost, *(a / b for a, b in zip(cost, ours, strict=True)))
        for name, cost in zip(STARTERS, costs, strict=True)
    ]
    rig.show(f"{OBJECTS} objects, median of 5", ("", *HEADERS, "wall ratio", "CPU ratio", "memory ratio"), rows)
    rig.verdict("kopf's CPU over shardctl's", kopf.cpu / ours.cpu, at_least=3)
    rig.verdict("shardctl's CPU over the floor's", ours.cpu / floor.cpu, at_most=1.6)
    rig.verdict("kopf's wall time over shardctl's", kopf.wall / ours.wall, at_least=1.5)


def scale():
    """Ten times the objects, and nine times as many in other shards."""
    base, crowded = medians(3, ("shardctl", OBJECTS), ("shardctl", OBJECTS, 9 * OBJECTS))
    more = run("shardctl", 10 * OBJECTS)
    rows = [(OBJECTS, 0, *base), (10 * OBJECTS, 0, *more), (OBJECTS, 9 * OBJECTS, *crowded)]
    rig.show("One shard", ("its objects", "other shards'", *HEADERS), rows)
    rig.verdict("kB for each further object", (more.memory - base.memory) * 2**20 / 1000 / (9 * OBJECTS), at_most=8)
    rig.verdict("CPU at 10 times the objects, as a ratio", more.cpu / base.cpu, at_most=10)
    rig.verdict("CPU among other shards, as a ratio", crowded.cpu / base.cpu, at_most=1.1)
    rig.verdict("memory among other shards, as a ratio", crowded.memory / base.memory, at_most=1.1)
