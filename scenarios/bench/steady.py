"""Many objects at rest, and a steady stream of changes to them."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from scenarios.bench import rig
from tests.kit import metric

OBJECTS, PER_SECOND, SECONDS = 9000, 160, 120
WAITED = "workqueue_queue_duration_seconds_bucket"
LIMITS = ("0.005", "0.025", "0.1", "1.0", "+Inf")


def steady():
    """9,000 objects, and 160 changes a second for two minutes."""
    with rig.fresh_cluster() as cluster:
        objects = cluster.apply(*rig.sites(OBJECTS))
        process = rig.start_shard(cluster, "a", "--selector", "team=a", "--metrics-address", "127.0.0.1:0")
        with rig.Served(cluster, "a") as served:
            served.wait_for_count(OBJECTS)
        before, cpu = [metric(process, WAITED, le=limit) for limit in LIMITS], rig.cpu_seconds(process)
        chosen, started, sent = random.Random(0), time.monotonic(), []
        with ThreadPoolExecutor(32) as pool:
            for number in range(PER_SECOND * SECONDS):
                time.sleep(max(started + number / PER_SECOND - time.monotonic(), 0))
                sent.append(pool.submit(edit, cluster, chosen.choice(objects), str(number)))
        seconds = max(each.result() for each in sent) - started
        *under, reconciles = (
            metric(process, WAITED, le=limit) - old for limit, old in zip(LIMITS, before, strict=True)
        )
        shares = [100 * count / reconciles for count in under]
        load = 100 * (rig.cpu_seconds(process) - cpu) / seconds
        row = len(sent) / seconds, int(reconciles), *shares, load, rig.mebibytes(process)
    headers = (
        "changes a second",
        "reconciles",
        *(f"% under {limit} s" for limit in LIMITS[:-1]),
        "% of a core",
        "peak MiB",
    )
    rig.show("Waits in the queue", headers, [row])
    rig.verdict("% that wait under 0.1 s", shares[LIMITS.index("0.1")], at_least=99)


def edit(cluster, obj, title):
    """Edit the object, and return the time at which the edit was stored."""
    cluster.patch(obj, {"spec": {"title": title}})
    return time.monotonic()
