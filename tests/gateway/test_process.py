"""The gateway as a process: its flags, its folder, COMMAND, and the operator's own leader election."""

import signal
import socket
import stat
import sys

import psutil
import pytest

from shardctl.testing import wait_for
from tests.gateways import Gateway, maps_in, sites_in
from tests.kit import LEASE, SHARD, holder, lease, manifest, site

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


def leading(seconds=15):
    return manifest(LEASE, "operator", spec={"holderIdentity": "me", "leaseDurationSeconds": seconds})


def test_a_wrong_call_gets_one_message_and_writes_nothing(cluster, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "kubeconfig").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, message in [
            ([], "No --kind is given"),
            (["--kind", "sties"], "no kind 'sties'. Did you mean"),
            (["--kind", "sites", "--", "no-such-program"], "no such program"),
            (["--kind", "sites", "--listen", "0.0.0.0:9"], "not on loopback"),
            (["--kind", "sites", "--listen", ":9"], "not on loopback"),
            (["--kind", "sites", "--listen", f"127.0.0.1:{taken.getsockname()[1]}"], "Give --listen another port"),
            (["--kind", "sites", "--credentials-dir", tmp_path / "file/below"], "Cannot write to the folder"),
            (["--kind", "sites", "--credentials-dir", tmp_path], "a kubeconfig that no gateway wrote"),
            (["--kind", "sites", "--drain-metrics", "8080"], "is not a URL"),
        ]:
            done = cluster.shardctl("gateway", "--operator", "sites", "--shard", "a", "--all", *flags)
            assert done.returncode and message in done.stderr and done.stderr.count("\n") == 1, done.stderr
    assert not cluster.list(*SHARD) and not lease(cluster, "sites.a.0")
    assert (tmp_path / "kubeconfig").read_text() == "mine"


def test_what_cannot_be_checked_is_not_passed_on(cluster, ns, split):
    gateway = split.gateway
    cluster.clear_audit()
    for status, body, headers in [
        (401, {}, {"Authorization": None}),
        (401, {}, {"Authorization": f"Bearer {cluster.control_plane.token}"}),
        (403, {"metadata": {"name": "x"}}, {"Impersonate-User": "admin"}),
        (403, {"metadata": {"name": "x"}}, {"impersonate-group": "system:masters"}),
        (400, b'{"metadata": ', {}),
        (400, b"k8s\0\x12\xff", {"Content-Type": "application/vnd.kubernetes.protobuf"}),
        (400, b"not gzip", {"Content-Encoding": "gzip"}),
        (415, b"\xa0", {"Content-Type": "application/cbor"}),
        (413, b" " * (8 * 2**20 + 1), {}),
    ]:
        assert gateway.status("POST", maps_in(ns), body, headers) == status
    assert gateway.status("GET", f"{maps_in(ns)}/../../default/configmaps") == 400
    assert not [each for each in cluster.audit() if each.resource == "configmaps"]
    assert "Traceback" not in gateway.process.output


def test_it_is_an_instance_like_any_other_to_the_commands(cluster, ns):
    for team in "ab":
        Gateway(cluster, team, "--selector", f"team={team}", "--namespaces", ns).ready()
    [web] = cluster.apply(site("web", ns, team="a"))
    wait_for(lambda: cluster.owner(web, "sites"))
    assert cluster.shardctl("move", "site", "web", "-n", ns, "--to", "b").returncode == 0
    assert cluster.owner(web, "sites") == "b.0"
    assert "b.0" in cluster.shardctl("explain", "site", "web", "-n", ns).stdout
    assert cluster.shardctl("status").returncode == 0


def test_the_gateway_frees_its_leases_and_exits_as_its_command_does(cluster, ns):
    script = "import json, os, sys; print(json.load(open(os.environ['KUBECONFIG']))['clusters']); sys.exit(7)"
    flags = ("--operator", "sites", "--kind", "sites", "--shard", "a", "--namespaces", ns)
    done = cluster.shardctl("gateway", *flags, "--", sys.executable, "-c", script)
    assert done.returncode == 7 and "https://127.0.0.1:" in done.stdout
    assert lease(cluster, "sites.a.0") and not holder(cluster, "sites.a.0")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_that_the_command_started_outlives_the_gateway(cluster, ns, number):
    script = "trap '' TERM; sleep 600 & echo port $KUBERNETES_SERVICE_PORT; wait"
    gateway = Gateway(
        cluster, "a", "--namespaces", ns, "--drain-timeout", "0.2", command=lambda _: ["sh", "-c", script]
    )
    port = wait_for(lambda: [line for line in gateway.process.output.splitlines() if line.startswith("port ")])[0][5:]
    assert f":{port}" in (gateway.folder / "kubeconfig").read_text()
    started = psutil.Process(gateway.process.pid).children(recursive=True)
    assert "sleep" in [each.name() for each in started]
    gateway.process.signal(number)
    wait_for(lambda: all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in started))


def test_after_a_restart_the_credentials_hold_and_lists_are_503_until_the_partition_is_back(cluster, ns):
    gateway = Gateway(
        cluster, "a", "--namespaces", ns, "--lease-duration", "3600", "--leader-lease", "operator"
    ).ready()
    cluster.apply(site("web", ns))
    wait_for(lambda: gateway.names(sites_in()) == ["web"])
    files = {name: (gateway.folder / name).read_text() for name in ("kubeconfig", "token", "ca.crt", "namespace")}
    assert {stat.S_IMODE(path.stat().st_mode) for path in gateway.folder.iterdir()} == {0o600}
    assert cluster.control_plane.token not in "".join(path.read_text() for path in gateway.folder.iterdir())
    gateway.process.kill()
    gateway.restart()
    assert files == {name: (gateway.folder / name).read_text() for name in files}
    assert gateway.names(sites_in()) == gateway.status("GET", f"{sites_in(ns)}/web") == 503
    assert gateway.status("PUT", f"{LEASES}/operator", leading()) == 503
    cluster.patch(lease(cluster, "sites.a.0"), {"spec": {"holderIdentity": None}})
    assert wait_for(lambda: (names := gateway.names(sites_in())) != 503 and [names]) == [["web"]]
    gateway.process.kill()
    gateway.restart()
    cluster.patch(lease(cluster, "sites.a.0"), {"spec": {"holderIdentity": "another"}})
    wait_for(lambda: gateway.names(sites_in()) == [])


def test_the_operator_leads_exactly_while_a_partition_is_held(cluster, ns):
    relay, through = cluster.relay()
    flags = ("--namespaces", ns, "--leader-lease", "operator", "--lease-duration", "6")
    first = Gateway(cluster, "a", *flags, kubeconfig=through).ready()
    standby = Gateway(cluster, "a", *flags).ready()
    cluster.apply(site("web", ns))
    wait_for(lambda: first.names(sites_in()) == ["web"])
    assert first.status("GET", f"{LEASES}/operator") == 404
    assert first.status("POST", LEASES, leading()) == 201
    assert first.request("GET", f"{LEASES}/operator")[1]["spec"] == leading()["spec"]
    first.process.wait_for_line("longer than the gateway's", "--lease-duration 15")
    assert standby.request("GET", f"{LEASES}/operator")[1]["spec"]["holderIdentity"] not in ("", "me")
    assert standby.status("PUT", f"{LEASES}/operator", leading()) == 409
    assert not cluster.get(*LEASE, "operator", "kube-system")

    watch, held_by = first.watch(sites_in()), holder(cluster, "sites.a.0")
    relay.cut()
    wait_for(lambda: first.status("PUT", f"{LEASES}/operator", leading()) == 503)
    assert holder(cluster, "sites.a.0") == held_by
    wait_for(lambda: standby.status("PUT", f"{LEASES}/operator", leading()) == 200)
    assert first.names(sites_in()) == 503 and watch.seen == []


def test_an_operator_that_waits_on_a_lease_which_was_not_named_is_told_the_flag(cluster, ns):
    gateway = Gateway(cluster, "a", "--namespaces", ns).ready()
    for _ in range(3):
        gateway.status("GET", f"{LEASES}/vendor-lock")
    gateway.process.wait_for_line("warning", "--leader-lease vendor-lock")
    wait_for(lambda: "--leader-lease vendor-lock" in cluster.shardctl("status", "-o", "json").stdout)
