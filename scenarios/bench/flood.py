"""What it costs to report hooks that fail."""

import json
import time
from collections import Counter
from functools import partial

from scenarios.bench import rig
from shardctl.model.lease import HEALTH_REPORT
from shardctl.testing import wait_for
from tests.kit import SHARD, condition, events, lease, site

OBJECTS = 10_000
WINDOW_SECONDS = 60


def flood():
    """How soon a failing hook is reported, and the writes while 10,000 fail."""
    with rig.fresh_cluster(audit=True) as cluster:
        cluster.start("coordinator")
        cluster.start("run", rig.CONTENDERS / "failing.py", "--shard", "a", "--selector", "team=a")

        def reported(words):
            return words in condition(cluster.get(*SHARD, "sites.a"), "HookFailing").get("message", "")

        def until_its_event(obj):
            return rig.timed(partial(wait_for, lambda: events(cluster, obj, "HookFailing")))

        def writes_per_second():
            cluster.clear_audit()
            seconds = rig.timed(partial(time.sleep, WINDOW_SECONDS))
            counts = Counter(each.resource for each in cluster.audit() if each.is_write)
            return [counts[resource] / seconds for resource in ("events", "leases", "shards/status", "sites")]

        healthy = cluster.apply(*rig.sites(100))
        wait_for(lambda: cluster.get(*SHARD, "sites.a")["status"]["objects"] == len(healthy))
        rows, delays = [("100 healthy", *writes_per_second())], []
        for obj in healthy[:5]:
            cluster.label(obj, broken="yes")
            event = until_its_event(obj)
            shown = event + rig.timed(partial(wait_for, partial(reported, "Site")))
            cluster.label(obj, broken=None)
            delays.append((event, shown, rig.timed(partial(wait_for, lambda: not reported("Site")))))

        cluster.apply(*rig.sites(OBJECTS, namespace=cluster.namespace(), broken="yes"))
        wait_for(partial(reported, f"{OBJECTS:,} objects"), timeout=900)
        rows.append((f"{OBJECTS:,} failing", *writes_per_second()))
        named = json.loads(cluster.shardctl("status", "-o", "json").stdout)["operators"][0]["problems"]
        size = len(lease(cluster, "sites.a.0")["metadata"]["annotations"][HEALTH_REPORT])
        [late] = cluster.apply(site("late", cluster.namespace(), team="a", broken="yes"))
        during_flood = until_its_event(late)
    rig.show("Writes a second", ("objects", "Events", "Leases", "Shard", "Sites"), rows)
    rig.show("One failing object, the slowest of five", ("Event s", "condition s", "cleared s"), [[*map(max, *delays)]])
    print(
        "status names",
        {each["cause"]: len(each["objects"]) for each in named},
        f"and the Lease's health report has {size:,} bytes",
    )
    rig.verdict("seconds to the Event", max(event for event, _, _ in delays), at_most=10)
    rig.verdict("seconds to the Event of one more failing object, in another namespace", during_flood, at_most=10)
