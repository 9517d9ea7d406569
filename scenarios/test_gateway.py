"""The stock kube-controller-manager, sharded with no change to it.

With only a selector added to its lists, its garbage collector deletes the children of every Deployment that leaves
its shard, and its ReplicaSet controller makes every Pod of a namespace that joins a second time.
"""

import re
import signal
from collections import Counter
from functools import partial

import psutil
import pytest

from shardctl.testing import ControlPlane, wait_for
from tests import kit
from tests.forking import ForkingCluster
from tests.gateways import (
    DEPLOYMENT,
    POD,
    REPLICA_SET,
    Gateway,
    Informer,
    controller_manager,
    deployment,
    gateway_user,
    maps_in,
    sites_in,
)
from tests.kit import CONFIG_MAP, SHARD, holder, manifest, rule, site
from tests.released import VERSION_0_2, Released

LEADER = ("--leader-lease", "kube-controller-manager")
WORKLOADS = [rule("apps", "*"), rule("", "pods pods/status events")]


def apps(cluster, shard, controllers, *flags, **options):
    command = lambda folder: controller_manager(folder, *controllers)  # noqa: E731
    return Gateway(
        cluster, shard, *LEADER, *flags, operator="apps", kinds=["deployments.apps"], command=command, **options
    )


def uids(cluster, kind, namespace):
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in cluster.list(*kind, namespace)}


def scaled(cluster, namespace, replicas, count):
    return [each["spec"]["replicas"] for each in cluster.list(*REPLICA_SET, namespace)] == [replicas] * count


def scale(cluster, objects, replicas):
    for each in objects:
        cluster.patch(each, {"spec": {"replicas": replicas}})


def persisted_writes(cluster, user, *resources):
    entries = cluster.audit(user)
    return [each for each in entries if each.is_write and each.status < 300 and each.resource.startswith(resources)]


def test_two_teams_swap_every_deployment_and_no_child_is_lost(cluster, ns):
    users = {team: gateway_user(cluster, [None], [rule("*", "*")], ns) for team in "ab"}
    controllers = ["deployment-controller", "garbage-collector-controller"]
    flags = ("--namespaces", ns, "--selector")
    gateways = [apps(cluster, t, controllers, *flags, f"team={t}", kubeconfig=users[t].kubeconfig) for t in "ab"]
    teams = {f"{team}{number}": team for team in "ab" for number in range(5)}
    made = cluster.apply(*(deployment(name, ns, team=team) for name, team in teams.items()))
    wait_for(lambda: scaled(cluster, ns, 1, 10))
    for gateway in gateways:
        gateway.process.wait_for_line("Caches are synced", "garbage collector")
    children = uids(cluster, REPLICA_SET, ns)

    for each in made:
        cluster.label(each, team="b" if teams[each["metadata"]["name"]] == "a" else "a")
    scale(cluster, made, 2)  # so that the old owner is at work as the objects leave
    wait_for(
        lambda: all(cluster.owner(each, "apps") not in (None, f"{each['metadata']['name'][0]}.0") for each in made)
    )
    scale(cluster, made, 3)
    wait_for(lambda: scaled(cluster, ns, 3, 10))
    # Team a's garbage collector could delete the child before team b sees the deletion, and b would create it again.
    gateways[0].process.stop()
    cluster.delete(made[0])
    wait_for(lambda: len(uids(cluster, REPLICA_SET, ns)) == 9)

    assert uids(cluster, REPLICA_SET, ns).items() < children.items()
    writes = [each for each in persisted_writes(cluster, None, "deployments", "replicasets") if each.user != "admin"]
    for name, team in teams.items():
        mine = [each for each in writes if each.name and each.name.partition("-")[0] == name]
        # A claim, the operator's writes and a release by one shard, and only then the same by the other.
        steps = {each: ("c" if each.agent == "shardctl" else "w") + "ab"[each.user == users["b"].name] for each in mine}
        story = "".join(steps[each] for each in sorted(mine, key=lambda each: each.received))
        other = "ab".replace(team, "")
        collected = "(w[ab])*" if name == "a0" else ""
        assert re.fullmatch(f"c{team}(w{team})+c{team}c{other}(w{other})+{collected}", story), name
        # The old owner's writes had also ended, and so were logged, before the new owner's claim.
        assert name == "a0" or f"w{team}" not in "".join(steps.values()).partition(f"c{other}")[2], name
    assert {each.name.partition("-")[0] for each in writes if each.verb == "delete"} == {"a0"}
    assert sum(each.verb == "create" for each in writes) == 10
    assert "kube-controller-manager" not in uids(cluster, kit.LEASE, "kube-system")


def test_a_namespace_moves_between_teams_that_have_permissions_only_in_their_own(cluster):
    one, two, moving = (cluster.namespace() for _ in range(3))
    users = {
        "a": gateway_user(cluster, [one, moving], WORKLOADS, one),
        "b": gateway_user(cluster, [two], WORKLOADS, two),
    }
    controllers = ["deployment-controller", "replicaset-controller"]
    for team, scope in (("a", f"{one},{moving}"), ("b", two)):
        apps(cluster, team, controllers, "--namespaces", scope, kubeconfig=users[team].kubeconfig)
    made = cluster.apply(*(deployment(f"web{number}", moving, replicas=5) for number in range(4)))
    cluster.apply(deployment("stays", two))
    wait_for(lambda: len(uids(cluster, POD, moving)) == 20 and uids(cluster, POD, two))
    pods = uids(cluster, POD, moving)

    cluster.grant(users["b"], WORKLOADS, moving)
    cluster.patch(cluster.get(*SHARD, "apps.a"), {"spec": {"namespaces": [one]}})
    cluster.patch(cluster.get(*SHARD, "apps.b"), {"spec": {"namespaces": [two, moving]}})
    wait_for(lambda: all(cluster.owner(each, "apps") == "b.0" for each in made))
    scale(cluster, made, 6)
    wait_for(lambda: len(uids(cluster, POD, moving)) >= 24)

    assert pods.items() <= uids(cluster, POD, moving).items()
    verbs = {
        t: Counter(e.verb for e in persisted_writes(cluster, users[t], "pods") if e.namespace == moving) for t in "ab"
    }
    assert verbs == {"a": {"create": 20}, "b": {"create": 4}}
    assert [each for user in users.values() for each in cluster.audit(user) if each.status == 403] == []


@pytest.mark.parametrize("fault", [signal.SIGTERM, signal.SIGKILL, None], ids=["SIGTERM", "SIGKILL", "cut link"])
def test_a_replica_takes_over(cluster, ns, fault):
    relay, through = cluster.relay()
    flags = ("--namespaces", ns, "--partitions", "4", "--lease-duration", "6")
    replica = partial(apps, cluster, "a", ["deployment-controller"], *flags)
    made = cluster.apply(*(deployment(f"web{number}", ns) for number in range(12)))
    survivor, other = replica().ready(), replica(kubeconfig=through)

    def holders():
        return Counter(holder(cluster, f"apps.a.{number}") for number in range(4))

    def operator_of(gateway):
        children = psutil.Process(gateway.process.pid).children
        return wait_for(lambda: [each for each in children() if each.name().startswith("kube-controller")])[0]

    def has_ended(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    def survivor_has_all():
        return sum(count for name, count in holders().items() if f"_{survivor.process.pid}_" in (name or "")) == 4

    rounds = iter(range(2, 100))

    def all_are_served():
        scale(cluster, made, replicas := next(rounds))
        wait_for(lambda: scaled(cluster, ns, replicas, 12))

    other.process.wait_for_line("operator started")
    wait_for(lambda: sorted(holders().values()) == [2, 2] and all(holders()))
    all_are_served()
    operator = operator_of(other)
    if fault:
        other.process.signal(fault)
        assert other.process.wait() == (0 if fault == signal.SIGTERM else -fault)
        wait_for(partial(has_ended, operator))
    else:
        before = holders()
        relay.cut()
        wait_for(lambda: holders() != before)
        assert has_ended(operator)
    wait_for(survivor_has_all)
    all_are_served()

    if not fault:
        started = other.process.output.count("operator started")
        relay.mend()
        wait_for(lambda: other.process.output.count("operator started") > started)
        wait_for(lambda: sorted(holders().values()) == [2, 2])
        all_are_served()
    assert not [each for each in persisted_writes(cluster, None, "replicasets") if each.verb == "delete"]
    assert len(cluster.list(*DEPLOYMENT, ns)) == 12


@pytest.mark.extended
def test_a_gateway_takes_over_from_one_of_0_2_0_and_objects_move_between_the_two(cluster, ns, tmp_path):
    old = {"PYTHONPATH": str(Released.unpack(tmp_path, VERSION_0_2, "shardctl").folder)}

    def team(name, **options):
        return apps(cluster, name, ["deployment-controller"], "--namespaces", ns, "-l", f"team={name}", **options)

    made = cluster.apply(*(deployment(f"web-{name}", ns, team=name) for name in "ab"))
    replaced, _ = team("a", env=old), team("b", env=old)
    wait_for(lambda: scaled(cluster, ns, 1, 2))
    children = uids(cluster, REPLICA_SET, ns)
    team("a").ready()
    assert replaced.process.stop() == 0
    for each, name in zip(made, "ba", strict=True):
        cluster.label(each, team=name)
    wait_for(lambda: [cluster.owner(each, "apps") for each in made] == ["b.0", "a.0"])
    scale(cluster, made, 2)
    wait_for(lambda: scaled(cluster, ns, 2, 2))
    assert uids(cluster, REPLICA_SET, ns) == children


@pytest.fixture
def own_cluster():
    with ControlPlane(audit=False) as plane, ForkingCluster(plane) as cluster:
        cluster.apply(*kit.CRDS)
        yield cluster


def test_no_event_is_lost_when_watches_time_out_and_the_api_server_restarts(own_cluster):
    cluster = own_cluster
    namespaces = [cluster.namespace() for _ in range(3)]
    gateway = Gateway(cluster, "a", "--namespaces", ",".join(namespaces), "--lease-duration", "60").ready()
    informers = [Informer(gateway, path, seconds=1) for path in (sites_in(), maps_in())]
    made = []

    def more():
        for namespace in namespaces:
            made.append(name := f"n{len(made)}")
            cluster.apply(site(name, namespace), manifest(CONFIG_MAP, name, namespace))

    def all_seen():
        wait_for(lambda: all(informer.objects.keys() == set(made) for informer in informers))

    wait_for(lambda: more() or all(informer.watches > 3 for informer in informers))
    all_seen()
    assert [informer.lists for informer in informers] == [1, 1]
    cluster.control_plane.restart_api_server()
    more()
    all_seen()
    for informer in informers:
        informer.close()
        assert not informer.deleted
