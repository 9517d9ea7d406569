"""A Lease is held only for an operator that works, and replicas do not set each other off."""

import re
import signal

from shardctl.testing import wait_for
from tests.gateways import POD, Gateway, Informer, sites_in
from tests.kit import (
    SHARD,
    condition,
    holder,
    lease,
    manifest,
    shard,
    site,
    start_coordinator,
    wait_for_renewals,
)

LOCK = "/apis/coordination.k8s.io/v1/namespaces/default/leases/operator"
FLAGS = ("--leader-lease", "operator", "--lease-duration", "6")


def held_by(cluster, gateway, partitions):
    return [n for n in range(partitions) if f"_{gateway.process.pid}_" in (holder(cluster, f"sites.a.{n}") or "")]


def test_a_gateway_whose_operator_never_asks_takes_no_lease_and_one_that_falls_silent_is_reported_and_yields(
    cluster, ns
):
    cluster.apply(shard("a", namespaces=[ns], partitions=2), site("web", ns))
    start_coordinator(cluster)
    wrong_image, silent = Gateway(cluster, "a", *FLAGS).ready(), Gateway(cluster, "a", *FLAGS).ready().shows("web")
    wait_for(lambda: condition(cluster.get(*SHARD, "sites.a"), "OperatorDown").get("status") == "True", 120)
    assert condition(cluster.get(*SHARD, "sites.a"), "Ready")["status"] == "False"
    status = cluster.shardctl("status")
    assert status.returncode == 1 and "OperatorDown" in status.stdout
    assert (held_by(cluster, wrong_image, 2), held_by(cluster, silent, 2)) == ([], [0, 1])

    informer = Informer(wrong_image, sites_in())  # its operator has come up after all
    wait_for(lambda: held_by(cluster, wrong_image, 2) == [0, 1] and "web" in informer.objects)
    wait_for(lambda: cluster.shardctl("status").returncode == 0)
    informer.close()
    assert '"yields":[1,' in lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/gateway"]


def test_a_sidecar_deletes_its_pod_and_its_leases_wait_for_the_next_pod(cluster, ns):
    cluster.apply(shard("a", labels={"team": "a"}, namespaces=[ns], partitions=4))
    sites = cluster.apply(*(site(f"web{number}", ns, team="a") for number in range(16)))
    start_coordinator(cluster)

    def pod(name):
        cluster.apply(manifest(POD, name, ns, spec={"containers": [{"name": "operator", "image": "none"}]}))
        kubeconfig = cluster.control_plane.write_kubeconfig({"token": cluster.control_plane.token}, ns)
        return Gateway(cluster, "a", *FLAGS, "--restart-pod", kubeconfig=kubeconfig, env={"POD_NAME": name}).ready()

    def shares():
        for gateway in (first, second):
            gateway.status("GET", LOCK)
        counts = [shown_by(first), shown_by(second)]
        return all(counts) and sum(counts) == 16

    def shown_by(gateway):
        """How many objects it shows of two partitions. If it took their Leases one by one, its view lags behind."""
        claims = [f"a.{number}" for number in held_by(cluster, gateway, 4)]
        count, fixed = re.findall(r'share fixed objects=(\d+) claims="?(.*])', gateway.process.output)[-1]
        return int(count) if len(claims) == 2 and fixed == str(claims) else 0

    first, second = pod("first"), pod("second")
    wait_for(shares)  # neither lists before this, or the move of a partition would delete its pod
    assert len(first.names(sites_in())) + len(second.names(sites_in())) == 16
    staying, operator = Informer(second, sites_in()), first.open("GET", f"{sites_in()}?watch=true")
    assert operator.getresponse().status == 200
    partitions, names = held_by(cluster, first, 4), first.names(sites_in())
    moved = cluster.label(next(each for each in sites if each["metadata"]["name"] == names[0]), team="b")
    wait_for(lambda: not cluster.get(*POD, "first", ns))
    assert cluster.owner(moved, "sites")

    operator.sock.shutdown(2)  # as the kubelet does, end the operator and then its sidecar
    first.process.signal(signal.SIGTERM)
    assert first.process.wait() == 0
    wait_for_renewals(cluster, f"sites.a.{held_by(cluster, second, 4)[0]}", 8)  # longer than an open Lease is left
    assert [holder(cluster, f"sites.a.{number}") for number in partitions] == ["", ""]
    successor = pod("third").shows(*names[1:])
    assert held_by(cluster, successor, 4) == partitions
    wait_for(lambda: not cluster.owner(moved, "sites"))
    staying.close()
    assert cluster.get(*POD, "second", ns) and not staying.deleted
