"""The gateway as a process: its flags, its folder, COMMAND, and the operator's own leader election."""

import signal
import socket
import stat

import psutil
import pytest

from shardctl.testing import binary, wait_for
from tests.gateways import Gateway, maps_in, sites_in, watcher
from tests.kit import CONFIG_MAP, LEASE, SHARD, holder, lease, manifest, problems, site, unique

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
            (["--kind", "sites", "--also-listen", "0.0.0.0:443"], "--also-listen '0.0.0.0:443' is not on loopback"),
            (["--kind", "sites", "--restart-pod", "--", "sh"], "--restart-pod is for a sidecar"),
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
        Gateway(cluster, team, "--selector", f"team={team}", "--namespaces", ns, command=watcher).ready()
    [web] = cluster.apply(site("web", ns, team="a"))
    wait_for(lambda: cluster.owner(web, "sites") and holder(cluster, "sites.b.0"))
    assert cluster.shardctl("move", "site", "web", "-n", ns, "--to", "b").returncode == 0
    assert cluster.owner(web, "sites") == "b.0"
    assert "b.0" in cluster.shardctl("explain", "site", "web", "-n", ns).stdout
    assert cluster.shardctl("status").returncode == 0


def test_the_gateway_frees_its_leases_and_exits_as_its_command_does(cluster, ns):
    script = f'cat "$KUBECONFIG"; {binary("kubectl")} get sites -A --cache-dir="$KUBECONFIG.cache"; exit 7'
    flags = ("--operator", "sites", "--kind", "sites", "--shard", "a", "--namespaces", ns)
    done = cluster.shardctl("gateway", *flags, "--", "sh", "-c", script)
    assert done.returncode == 7 and "https://127.0.0.1:" in done.stdout
    assert lease(cluster, "sites.a.0") and not holder(cluster, "sites.a.0")
    assert "ignores KUBECONFIG" not in done.stdout + done.stderr


def test_an_operator_that_exits_without_finding_the_gateway_gets_a_hint_and_no_lease(cluster, ns):
    flags = ("--operator", "sites", "--kind", "sites", "--shard", "a", "--namespaces", ns)
    done = cluster.shardctl("gateway", *flags, "--", "false")
    assert done.returncode == 1 and "ignores KUBECONFIG" in done.stdout + done.stderr
    assert not lease(cluster, "sites.a.0")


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


def test_after_a_restart_the_credentials_hold_and_nothing_moves_until_the_process_that_watched_has_ended(cluster, ns):
    flags = ("--selector", "team=a", "--namespaces", ns, "--lease-duration", "4", "--leader-lease", "operator")
    web, _ = cluster.apply(site("web", ns, team="a"), site("stays", ns, team="a"))
    gateway = Gateway(cluster, "a", *flags).ready().shows("stays", "web")
    operator = cluster.spawn(watcher(gateway.folder))
    wait_for(lambda: cluster.label(web, edit=unique("e")) and "MODIFIED" in operator.output)
    operator.signal(signal.SIGSTOP)  # kubectl would exit with its watch
    files = {name: (gateway.folder / name).read_text() for name in ("kubeconfig", "token", "ca.crt", "namespace")}
    assert {stat.S_IMODE(path.stat().st_mode) for path in gateway.folder.iterdir()} == {0o600}
    assert cluster.control_plane.token not in "".join(path.read_text() for path in gateway.folder.iterdir())
    gateway.process.kill()
    cluster.label(web, team="b")
    gateway.restart()
    assert files == {name: (gateway.folder / name).read_text() for name in files}
    assert gateway.names(sites_in()) == gateway.status("PUT", f"{LEASES}/operator", leading()) == 503
    wait_for(lambda: f"process {operator.pid}" in cluster.shardctl("status", "-o", "json").stdout)
    assert cluster.owner(web, "sites") == "a.0"
    operator.kill()
    gateway.shows("stays")
    wait_for(lambda: not cluster.owner(web, "sites"))


def test_a_first_request_for_the_leader_lease_waits_for_the_share_unless_it_has_a_timeout(cluster, ns):
    [web] = cluster.apply(site("web", ns))
    cluster.patch(web, {"spec": {"region": "eu"}})  # the claim of an edited object waits one Lease duration
    gateway = Gateway(cluster, "a", "--namespaces", ns, "--leader-lease=operator", "--lease-duration=7").ready()
    assert gateway.request("GET", f"{LEASES}/operator?timeout=5s")[1]["spec"]["holderIdentity"] == "shardctl/standby"
    assert gateway.status("GET", f"{LEASES}/operator") == 404


def test_the_operator_leads_exactly_while_a_partition_is_held_and_a_standby_has_its_share_first(cluster, ns):
    relay, through = cluster.relay()
    flags = ("--namespaces", ns, "--leader-lease", "operator", "--lease-duration", "6")
    cluster.apply(site("web", ns))
    first = Gateway(cluster, "a", *flags, kubeconfig=through).ready().shows("web")
    standby = Gateway(cluster, "a", *flags).ready()
    assert first.status("GET", f"{LEASES}/operator") == 404
    assert first.status("POST", LEASES, leading()) == 201
    assert first.request("GET", f"{LEASES}/operator")[1]["spec"] == leading()["spec"]
    first.process.wait_for_line("longer than the gateway's", "--lease-duration 15")
    seen = standby.request("GET", f"{LEASES}/operator")[1]["spec"]
    assert seen["holderIdentity"] not in ("", "me") and seen["acquireTime"]
    assert standby.status("PUT", f"{LEASES}/operator", leading()) == 409
    assert not cluster.get(*LEASE, "operator", "kube-system")

    watch, waiting, held_by = first.watch(sites_in()), standby.watch(sites_in()), holder(cluster, "sites.a.0")
    relay.cut()
    wait_for(lambda: first.status("PUT", f"{LEASES}/operator", leading()) == 503)
    assert holder(cluster, "sites.a.0") == held_by
    waiting.wait("ERROR 410")
    assert standby.names(sites_in()) == ["web"]
    assert standby.status("PUT", f"{LEASES}/operator", leading()) == 409  # it has not watched again yet
    standby.watch(sites_in())
    wait_for(lambda: standby.status("PUT", f"{LEASES}/operator", leading()) == 200)
    assert watch.seen == []


def test_an_operator_that_waits_on_a_lock_which_was_not_named_is_told_the_remedy(cluster, ns):
    annotations = {"control-plane.alpha.kubernetes.io/leader": '{"holderIdentity": "other"}'}
    lock = manifest(CONFIG_MAP, "old-lock", ns)
    cluster.apply(lock | {"metadata": lock["metadata"] | {"annotations": annotations}}, manifest(LEASE, "other", ns))
    gateway = Gateway(cluster, "a", "--namespaces", ns).ready()
    for _ in range(5):
        assert gateway.status("GET", f"/apis/coordination.k8s.io/v1/namespaces/{ns}/leases/other") == 200

    def reported():
        gateway.status("GET", f"{LEASES}/vendor-lock"), gateway.status("GET", f"{maps_in(ns)}/old-lock")
        return "--leader-lease vendor-lock" in problems(cluster, "sites.a.0") and "old-lock" in problems(
            cluster, "sites.a.0"
        )

    wait_for(reported)
    status = cluster.shardctl("status", "-o", "json")
    assert status.returncode == 1 and "--leader-lease vendor-lock" in status.stdout
    assert "--leader-lease other" not in status.stdout + gateway.process.output
