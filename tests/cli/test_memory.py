"""Objects and caches must be freed promptly. Left to itself, Python could keep a reference cycle for hours."""

import sys

import pytest

from shardctl.testing import wait_for
from tests.gateways import watcher
from tests.kit import CLAIM, SITE, shard, site

# Runs `shardctl` and prints what is freed. Only its timer collects garbage, at the interval in the first argument.
PRINT_WHEN_FREED = """
import gc, sys
from shardctl.kube.store import Store
from shardctl.cli import main, process
from shardctl.instance.owned import OwnedObject

OwnedObject.__del__ = lambda self: print("freed", self.key, flush=True)
Store.__del__ = lambda self: print("freed", *{f"a store of {each.kind.name}s" for each in self}, flush=True)
process._COLLECT_SECONDS = float(sys.argv.pop(1))
gc.disable()
main()
"""


@pytest.fixture(params=["run", "gateway"])
def start(request, cluster, tmp_path):
    def start(collect_seconds):
        folder = tmp_path / str(len(cluster.processes))
        gateway = ["--operator", "sites", "--kind", "sites", "--credentials-dir", folder]
        gateway += ["--lease-duration", "6", "--", *watcher(folder)]
        arguments = gateway if request.param == "gateway" else ["shardctl.demo.sites:operator"]
        command = [request.param, "--shard", "a", *arguments]
        return cluster.spawn([sys.executable, "-c", PRINT_WHEN_FREED, str(collect_seconds), *command])

    return start


def test_an_object_that_leaves_is_freed_at_once(cluster, ns, start):
    cluster.apply(shard("a", labels={"team": "a"}, namespaces=[ns]))
    moved, deleted = cluster.apply(site("moved", ns, team="a"), site("deleted", ns, team="a"))
    process = start(collect_seconds=3600)
    process.wait_for_line(f"{ns}/moved")
    process.wait_for_line(f"{ns}/deleted")
    cluster.label(moved, team="b")
    cluster.delete(deleted)
    cluster.apply(site("next", ns, team="a"))  # a loop variable keeps the most recent object alive
    process.wait_for_line("freed", f"{ns}/moved")
    process.wait_for_line("freed", f"{ns}/deleted")


def test_a_partition_that_is_given_up_is_freed_with_its_caches(cluster, ns, start):
    cluster.apply(shard("a", namespaces=[ns], partitions=2), *(site(f"web-{n}", ns) for n in range(32)))
    first = start(collect_seconds=0.5)
    wait_for(lambda: not cluster.list(*SITE, ns, labels=f"!{CLAIM}"))
    start(collect_seconds=3600)
    first.wait_for_line("freed a store of Sites")
