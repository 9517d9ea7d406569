"""A short soak, and the proof that its checker can fail."""

import pytest

from scenarios.chaos.checker import check, check_end
from scenarios.chaos.faults import FAULTS
from scenarios.chaos.gateways import GatewaySoak
from scenarios.chaos.soak import Soak
from shardctl.model.objects import merged
from shardctl.testing import Cluster, ControlPlane, wait_for
from tests.kit import CLAIM, CONFIG_MAP, manifest, shard, site
from tests.released import VERSION_0_2, Released

# The handover neither waits for the running hook nor cancels it, and nothing waits for a thread.
NO_DRAIN = """
from scenarios.chaos import sites
from shardctl.sdk.served import Unfinished
from shardctl.hooks.workload import HookWorkload


async def at_once(*_):
    return "unknown"


HookWorkload.finish = HookWorkload.stop = at_once
Unfinished.blocking = ()
operator, sites.SLOWNESS = sites.operator, 8  # so that work outlasts a move on a busy machine too
"""


@pytest.fixture
def own_cluster():
    with ControlPlane(audit=False) as plane, Cluster(plane) as cluster:
        yield cluster


@pytest.mark.extended
@pytest.mark.timeout(900)  # a soak has a dozen processes, so a busy machine slows it severalfold
def test_no_promise_breaks_under_every_kind_of_fault(own_cluster):
    result = Soak(own_cluster, seed=1).run(relabels=400, faults=len(FAULTS))
    assert result.violations == []
    assert all(result.counts[f"fault: {name}"] for name in FAULTS)
    assert result.counts["changes of owner"] and result.counts["relabels during a hook"]
    assert all(result.counts[f"{work} hooks"] for work in ("timer", "daemon", "thread", "daemon's thread"))


@pytest.mark.extended
@pytest.mark.timeout(900)  # a soak has a dozen processes, so a busy machine slows it severalfold
def test_no_promise_breaks_behind_gateways(own_cluster):
    result = GatewaySoak(own_cluster, seed=1).run(relabels=300, faults=len(FAULTS))
    assert result.violations == []
    assert result.counts["changes of owner"] and result.counts["cleanups tried"]


@pytest.mark.extended
def test_the_checker_finds_the_data_that_a_gateway_loses_if_it_changes_a_running_operators_view(own_cluster, tmp_path):
    soak = GatewaySoak(own_cluster, seed=1, code=Released.unpack(tmp_path, VERSION_0_2, "shardctl").folder)

    def violations():
        soak.restart_exited()
        soak.change()
        return [each for each in check(soak.journal.read()).violations if each.startswith(("destroyed", "child"))]

    wait_for(violations, 180)


@pytest.mark.extended
def test_the_checker_finds_overlaps_when_the_drain_is_switched_off(own_cluster, tmp_path):
    (tmp_path / "no_drain.py").write_text(NO_DRAIN)
    result = Soak(own_cluster, seed=1, target=tmp_path / "no_drain.py").run(relabels=60, faults=0)
    across_shards = [each for each in result.violations if "reconcile by a." in each and "reconcile by b." in each]
    assert across_shards
    assert all(any(f"during {work} by" in each for each in result.violations) for work in ("daemon", "thread"))


def hook(what, pid, hook="reconcile", run=1, lease_lost=False, **more):
    return storm(what, pid=pid, hook=hook, partition="a.0", run=run, lease_lost=lease_lost, **more)


def storm(what, **details):
    return {"what": what, "pid": 0, "name": "web", **details}


def write(claim, holder):
    return storm("write", shard="a", writer=1, claim=claim, holder=holder)


def work(pid):
    return storm("work", pid=10 + pid, gateway=pid)


FREEZE, THAW = storm("freeze", victim=1), storm("thaw", victim=1)
OUTLASTED = [hook("start", 1), FREEZE, hook("start", 2, run=2), THAW, hook("end", 1)]


@pytest.mark.parametrize(
    ("entries", "violation"),
    [
        ([hook("start", 1), hook("end", 1), hook("start", 2)], None),
        ([hook("start", 1), hook("start", 2)], "overlap"),
        ([hook("start", 1), storm("kill", victim=1), hook("start", 2)], None),
        ([hook("start", 1, "thread", of=1), storm("exit", process=1), hook("start", 2)], None),
        ([hook("start", 1, "thread", of=1), hook("start", 2), storm("exit", process=1)], "overlap"),
        ([hook("start", 1), hook("start", 1, "timer", run=2)], "overlap"),
        ([hook("start", 1, "daemon"), hook("start", 1, "timer", run=2)], None),
        ([hook("start", 1, "daemon"), hook("start", 1, "daemon", run=2)], "overlap"),
        ([hook("start", 1, "daemon"), hook("start", 1, "handover", run=2)], "overlap"),
        ([hook("start", 1, "daemon"), hook("start", 2, run=2)], "overlap"),
        ([hook("start", 1), hook("start", 1, "thread", run=2, of=1)], None),
        ([hook("start", 1, "thread", run=2, of=1), hook("start", 1, run=3)], "overlap"),
        ([hook("start", 1, "daemon's thread", run=2, of=1), hook("start", 1, "handover", run=3)], "overlap"),
        ([hook("start", 1, "finalize")], "finalize"),
        ([storm("delete"), hook("start", 1, "finalize")], None),
        ([{"what": "child", "pid": 1, "name": "web", "uid": uid} for uid in "112"], "child"),
        ([storm("status", run=1, writer=1), storm("status", run=2, writer=2)], None),
        ([storm("status", run=2, writer=2), storm("status", run=1, writer=1)], "late"),
        ([*OUTLASTED, storm("status", run=2, writer=2), storm("status", run=1, writer=1)], None),
        ([*OUTLASTED, hook("start", 1, "handover", lease_lost=True)], None),
        ([*OUTLASTED, hook("start", 1, "handover")], "overlap"),
        ([*OUTLASTED, hook("start", 1, run=3)], "overlap"),
        ([hook("start", 2), hook("start", 1, "handover", lease_lost=True)], "overlap"),
        ([storm("destroyed")], "destroyed:"),
        ([storm("delete"), storm("destroyed")], None),
        ([work(1), work(1), work(2)], None),
        ([work(1), work(2), work(1)], "overlap"),
        ([work(1), FREEZE, work(2), THAW, work(1), work(2)], None),
        ([write("a.1", "pod_1_x"), write("a.1", None)], None),
        ([write("b.0", "pod_1_x")], "trespass"),
        ([write(None, None)], "trespass"),
        ([write("a.1", "pod_2_x")], "trespass"),
        ([FREEZE, THAW, write("a.1", "pod_2_x")], None),
        ([FREEZE, THAW, write("a.0", "pod_1_x"), write("a.1", "pod_2_x")], "trespass"),
    ],
)
def test_the_checker_tells_a_good_journal_from_a_bad_one(entries, violation):
    assert [each.split()[0] for each in check(entries).violations] == ([violation] if violation else [])


WEB = site("web", "default", {"edit": "2"}, team="a", **{CLAIM: "a.0"}) | {"status": {"partition": "a.0", "edit": "2"}}
TRACKING_LABELS = {"sites.shardctl.io/partition": "a.0", "sites.shardctl.io/parent": "digest"}
CHILD = manifest(CONFIG_MAP, "web", "default", TRACKING_LABELS, data={"edit": "2"})
UNOWNED = merged(WEB, {"metadata": {"labels": {"team": "nobody", CLAIM: None}}})


@pytest.mark.parametrize(
    ("sites", "children", "violation"),
    [
        ([WEB], [CHILD], None),
        ([UNOWNED], [CHILD], None),
        ([merged(WEB, {"status": {"edit": "1"}})], [CHILD], "stale"),
        ([merged(WEB, {"status": {"partition": "b.0"}})], [CHILD], "stale"),
        ([WEB], [], "childless"),
        ([UNOWNED], [], "childless"),
        ([], [CHILD], "uncollected"),
        ([WEB], [CHILD | {"data": {"edit": "1"}}], "unreconciled"),
        ([merged(WEB, {"metadata": {"labels": {CLAIM: "b.0"}}})], [CHILD], "misplaced"),
        ([merged(WEB, {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})], [CHILD], "unfinalized"),
    ],
)
def test_the_checker_tells_a_good_end_from_a_bad_one(sites, children, violation):
    wrong = check_end([shard("a", labels={"team": "a"})], sites, children, parents={"web"})
    assert [each.partition(":")[0] for each in wrong] == ([violation] if violation else [])
