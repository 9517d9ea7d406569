"""A backlog of objects, each of which needs a finalizer, a ConfigMap and a status."""

import statistics
import sys
import time
from typing import NamedTuple

from scenarios.bench import rig
from tests.kit import CONFIG_MAP, SITE, shard

OBJECTS = 2000
ROUNDS = 5
IN_FLIGHT = 16
KOPF = "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet", rig.CONTENDERS / "with_kopf.py"


def start_shard(cluster, env, *flags, **options):
    return rig.start_shard(cluster, "a", "--selector", "team=a", "--workers", env["IN_FLIGHT"], *flags, **options)


STARTERS = {
    "shardctl": start_shard,
    "controller-runtime": lambda cluster, env: cluster.spawn([rig.go_contender()], env=env),
    "kopf": lambda cluster, env: cluster.spawn([sys.executable, *KOPF], env=env),
    "floor": lambda cluster, env: cluster.spawn([sys.executable, rig.CONTENDERS / "floor.py"], env=env),
    "typed": lambda cluster, env: start_shard(cluster, env, target="with_types.py"),
    "16 partitions": lambda cluster, env: start_shard(cluster, env, "--partitions", "16"),
    "gateway": lambda cluster, env: rig.start_gateway(
        cluster, "--selector", "team=a", "--", "env", f"IN_FLIGHT={env['IN_FLIGHT']}", rig.go_contender()
    ),
}


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float


HEADERS = ("wall s", "CPU s", "peak MiB")


def run(contender, count, foreign=0, in_flight=IN_FLIGHT):
    """Measure a contender from its start until it has written `count` statuses. `foreign` objects are other shards'."""
    with rig.fresh_cluster() as cluster:
        if foreign:
            cluster.apply(*(shard(f"other-{n}", labels={"team": f"other-{n}"}) for n in range(9)))
            cluster.apply(*(each for n in range(9) for each in rig.sites(foreign // 9, f"other-{n}")))
        cluster.apply(*rig.sites(count))
        with rig.Served(cluster, "a") as served:
            started = time.monotonic()
            process = STARTERS[contender](cluster, {"IN_FLIGHT": str(in_flight)})
            served.wait_for_count(count)
            cost = Cost(time.monotonic() - started, rig.cpu_seconds(process), rig.mebibytes(process))
        assert all(each["metadata"]["finalizers"] for each in cluster.list(*SITE, labels="team=a"))
        assert len(cluster.list(*CONFIG_MAP, "default")) == count
        return cost


def medians(rounds, *runs):
    """The median cost of each run. The runs alternate, so that a drift in the machine's speed favours none of them."""
    results = [[run(*arguments) for arguments in runs] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*results, strict=True)]


def side_by_side(*contenders, in_flight=IN_FLIGHT):
    """Print the contenders' costs, with ratios to the first one's, and return the costs."""
    costs = medians(ROUNDS, *((name, OBJECTS, 0, in_flight) for name in contenders))
    rows = [
        (name, *cost, *(a / b for a, b in zip(cost, costs[0], strict=True)))
        for name, cost in zip(contenders, costs, strict=True)
    ]
    headers = "", *HEADERS, "wall ratio", "CPU ratio", "memory ratio"
    rig.show(f"{OBJECTS} objects, {in_flight} in flight, median of {ROUNDS}", headers, rows)
    return costs


def compare():
    """One backlog on shardctl, controller-runtime, kopf, and a bare asyncio client (the floor)."""
    rig.go_contender()
    ours, go, kopf, _ = side_by_side("shardctl", "controller-runtime", "kopf", "floor")
    rig.verdict("shardctl's CPU over controller-runtime's", ours.cpu / go.cpu, at_most=1.3)
    rig.verdict("shardctl's wall time over controller-runtime's", ours.wall / go.wall, at_most=1.15)
    rig.verdict("kopf's CPU over shardctl's", kopf.cpu / ours.cpu, at_least=3)


def more_workers():
    """The same backlog with 64 objects in flight, which is shardctl's default."""
    rig.go_contender()
    side_by_side("controller-runtime", "shardctl", in_flight=64)


def options():
    """The same backlog with typed objects, and with 16 partitions."""
    plain, typed, partitioned = side_by_side("shardctl", "typed", "16 partitions")
    rig.verdict("CPU with types, as a ratio", typed.cpu / plain.cpu, at_most=1.15)
    rig.verdict("wall time with 16 partitions, as a ratio", partitioned.wall / plain.wall, at_most=1.2)
    rig.verdict("CPU with 16 partitions, as a ratio", partitioned.cpu / plain.cpu, at_most=1.2)


def scale():
    """The backlog with ten times the objects, and with nine times as many again in other shards."""
    base, crowded = medians(3, ("shardctl", OBJECTS), ("shardctl", OBJECTS, 9 * OBJECTS))
    more = run("shardctl", 10 * OBJECTS)
    rows = [(OBJECTS, 0, *base), (10 * OBJECTS, 0, *more), (OBJECTS, 9 * OBJECTS, *crowded)]
    rig.show("One shard", ("its objects", "other shards'", *HEADERS), rows)
    rig.verdict("kB for each further object", (more.memory - base.memory) * 2**20 / 1000 / (9 * OBJECTS), at_most=8)
    rig.verdict("CPU at 10 times the objects, as a ratio", more.cpu / base.cpu, at_most=10)
    rig.verdict("CPU among other shards, as a ratio", crowded.cpu / base.cpu, at_most=1.1)
    rig.verdict("memory among other shards, as a ratio", crowded.memory / base.memory, at_most=1.1)
