from collections import Counter
from functools import partial

from shardctl.model.assign import assign
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from shardctl.testing import wait_for
from tests.kit import CLAIM, SITE, holder, lease, shard, site
from tests.probe import Probe, nothing


def claims(cluster, ns):
    return {each["metadata"]["name"]: each["metadata"].get("labels", {}).get(CLAIM) for each in cluster.list(*SITE, ns)}


def shares(cluster, partitions):
    holders = Counter(holder(cluster, f"sites.a.{number}") for number in range(partitions))
    return sorted(holders.values()) if all(holders) else None


def object_writes(cluster):
    return [each for each in cluster.audit() if each.is_write and each.resource.startswith(("sites", "configmaps"))]


def hooks_never_overlap(probe, name):
    """Whether each instance closed the object out before the next one started on it."""
    steps = [(call.hook, call.phase) for call in probe.calls if call.name == name]
    cycle = [(hook, phase) for hook in ("reconcile", "handover") for phase in ("start", "end")]
    return steps == (cycle * len(steps))[: len(steps)]


def test_scale_out_a_rolling_restart_and_failover_move_leases_and_write_no_object(cluster, ns):
    cluster.apply(shard("a", namespaces=[ns], partitions=4), *(site(f"web-{n}", ns) for n in range(16)))
    probe = Probe(handover=nothing)

    def all_served():
        return len(probe.seen()) - len(probe.seen("handover")) == 16

    # A Lease that outlasts the test, so that only asking and freeing can move one.
    first = cluster.serve(probe.operator, "a", lease_duration=3600)
    probe.wait(times=16)
    cluster.clear_audit()
    second = cluster.serve(probe.operator, "a", lease_duration=3600)
    wait_for(lambda: shares(cluster, 4) == [2, 2] and all_served())
    first.stop()
    wait_for(lambda: shares(cluster, 4) == [4] and all_served())
    survivor = holder(cluster, "sites.a.0")
    third = cluster.serve(probe.operator, "a", lease_duration=4)
    wait_for(lambda: shares(cluster, 4) == [2, 2] and all_served())
    assert all(hooks_never_overlap(probe, f"web-{n}") for n in range(16))
    names = [f"sites.a.{number}" for number in range(4)]
    [dead] = {holder(cluster, name) for name in names} - {survivor}
    wait_for(lambda: sum(lease(cluster, name)["spec"]["leaseDurationSeconds"] == 4 for name in names) == 2)
    third.kill()
    wait_for(lambda: dead not in map(partial(holder, cluster), names))
    second.stop()
    assert not object_writes(cluster)


def test_the_partitions_of_an_instance_share_one_watch_on_candidates(cluster, ns):
    cluster.apply(shard("a", namespaces=[ns], partitions=4))
    probe = Probe()
    cluster.serve(probe.operator, "a")
    wait_for(lambda: shares(cluster, 4) == [4])
    cluster.apply(*(site(f"web-{n}", ns) for n in range(16)))
    probe.wait(times=16)
    assert len(set(claims(cluster, ns).values())) > 1
    assert (
        sum(each.verb == "watch" and each.namespace == ns and f"!{CLAIM}" in each.uri for each in cluster.audit()) == 1
    )


def test_partitions_that_start_together_share_their_lists(cluster, ns):
    cluster.apply(shard("a", namespaces=[ns], partitions=16), *(site(f"web-{n}", ns) for n in range(32)))
    relay, through = cluster.relay()
    relay.delay = 0.1  # so that a list is still on its way when the next is wanted
    for _ in ("with no Leases", "with claims and children"):
        cluster.clear_audit()
        probe = Probe()
        instance = cluster.serve(probe.operator, "a", kubeconfig=through)
        probe.wait(times=32)
        lists = Counter(each.resource for each in cluster.audit() if (each.verb, each.namespace) == ("list", ns))
        assert 0 < lists["sites"] < 16 and 0 < lists["configmaps"] < 12
        instance.stop()


def test_changing_partitions_moves_only_the_objects_that_it_must(cluster, ns):
    declared, *_ = cluster.apply(shard("a", namespaces=[ns], partitions=2), *(site(f"w{n}", ns) for n in range(30)))
    probe = Probe()
    cluster.serve(probe.operator, "a")
    probe.wait(times=30)
    before = claims(cluster, ns)

    cluster.patch(declared, {"spec": {"partitions": 3}})
    moved = {name for name in before if partition_of(ns, name, 3) == "a.2"}
    wait_for(lambda: claims(cluster, ns) == before | dict.fromkeys(moved, "a.2"))
    probe.wait(times=30 + len(moved))
    cluster.patch(declared, {"spec": {"partitions": 2}})
    wait_for(lambda: claims(cluster, ns) == before and not holder(cluster, "sites.a.2"))
    assert moved and all(len(probe.seen(name=name)) == 1 for name in before.keys() - moved)


def partition_of(ns, name, partitions):
    obj = StoredObject.of(Kind(*SITE, "sites"), site(name, ns))
    return str(assign(obj, [Shard.from_manifest(shard("a", partitions=partitions))]))


def test_a_canary_only_grows_as_it_rises_and_gives_everything_back(cluster, ns):
    cluster.apply(shard("a", namespaces=[ns]), *(site(f"web-{n}", ns) for n in range(40)))
    probe = Probe(finalize=nothing)
    cluster.serve(probe.operator, "a")
    probe.wait(times=40)
    [canary] = cluster.apply(shard("canary", namespaces=[ns], priority=1, percent=30))
    cluster.serve(probe.operator, "canary")
    probe.wait(shard="canary")
    cluster.patch(canary, {"spec": {"percent": 60}})
    cluster.patch(canary, {"spec": {"percent": 100}})
    probe.wait(shard="canary", times=40)
    assert len(probe.seen(shard="a")) == 40  # none went back on the way
    cluster.delete(canary)
    wait_for(lambda: set(claims(cluster, ns).values()) == {"a.0"})
    assert not probe.seen("finalize", "start")
