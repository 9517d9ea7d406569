"""A short soak, and the proof that its checker can fail."""

import pytest

from scenarios.chaos.checker import check
from scenarios.chaos.storm import FAULTS, Storm
from shardctl.testing import Cluster, ControlPlane

# The handover neither waits for the running hook nor cancels it.
NO_DRAIN = """
from scenarios.chaos.sites import operator
from shardctl.library.workload import HookWorkload


async def at_once(*_):
    return "unknown"


HookWorkload.finish = HookWorkload.stop = at_once
"""


@pytest.fixture
def own_cluster():
    with ControlPlane(audit=False) as plane, Cluster(plane) as cluster:
        yield cluster


def test_no_promise_breaks_under_every_kind_of_fault(own_cluster):
    result = Storm(own_cluster, seed=1).run(relabels=400, faults=len(FAULTS))
    assert result.violations == []
    assert all(result.counts[f"fault: {name}"] for name in FAULTS)
    assert result.counts["changes of owner"] and result.counts["relabels during a hook"]


def test_the_checker_finds_overlaps_when_the_drain_is_switched_off(own_cluster, tmp_path):
    (tmp_path / "no_drain.py").write_text(NO_DRAIN)
    result = Storm(own_cluster, seed=1, target=tmp_path / "no_drain.py").run(relabels=60, faults=0)
    across_shards = [each for each in result.violations if "reconcile by a." in each and "reconcile by b." in each]
    assert across_shards


def hook(what, pid, hook="reconcile"):
    return {"what": what, "pid": pid, "hook": hook, "name": "web", "partition": "a.0"}


@pytest.mark.parametrize(
    ("entries", "violation"),
    [
        ([hook("start", 1), hook("end", 1), hook("start", 2)], None),
        ([hook("start", 1), hook("start", 2)], "overlap"),
        ([hook("start", 1), {"what": "kill", "pid": 0, "victim": 1}, hook("start", 2)], None),
        ([hook("start", 1, "finalize")], "finalize"),
        ([{"what": "delete", "pid": 0, "name": "web"}, hook("start", 1, "finalize")], None),
        ([{"what": "child", "pid": 1, "name": "web", "uid": uid} for uid in "112"], "child"),
    ],
)
def test_the_checker_tells_a_good_journal_from_a_bad_one(entries, violation):
    assert [each.split()[0] for each in check(entries).violations] == ([violation] if violation else [])
