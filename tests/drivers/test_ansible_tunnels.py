"""Real k8s_exec and k8s_cp tasks, through the proxy and the API server to a stand-in for the kubelet."""

import random
import socket

import pytest

from shardctl.testing import binary, wait_for
from shardctl.testing.control_plane import free_ports
from tests.drivers.apps import app, becomes, playbook
from tests.kubelet import Kubelet


@pytest.fixture
def kubelet(cluster, ns):
    with Kubelet(cluster) as kubelet:
        kubelet.pod("db", ns)
        yield kubelet


def on_pod(module, namespace, pod="db", **arguments):
    return {f"kubernetes.core.{module}": {"namespace": namespace, "pod": pod, **arguments}}


def test_tasks_run_commands_in_a_pod_and_copy_files_both_ways(cluster, ns, load, kubelet, tmp_path):
    dump = random.Random(0).randbytes(300_000)
    (tmp_path / "dump").write_bytes(dump)
    long = "x" * 20_000  # a command travels in the URL
    kubectl = f"{binary('kubectl')} exec -i db -- tr a-z A-Z"
    results = "{{ [ran.stdout | length, ran.stderr, ran.rc, kubectl.stdout] | join(' ') }}"
    tasks = [
        on_pod("k8s_exec", ns, command=f"sh -c 'printf {long}; printf oh >&2; exit 3'")
        | {"register": "ran", "failed_when": False},
        on_pod("k8s_cp", ns, local_path=f"{tmp_path}/fetched", remote_path=f"{tmp_path}/dump", state="from_pod"),
        on_pod("k8s_cp", ns, content="from the play", remote_path=f"{tmp_path}/sent"),
        {"command": {"cmd": kubectl, "stdin": "typed"}, "register": "kubectl"},
        {"copy": {"content": results, "dest": f"{tmp_path}/results"}},
    ]
    [web] = cluster.apply(app(ns))
    cluster.serve(load(playbook=playbook(tmp_path, *tasks)), "a", namespaces=[ns])
    becomes(cluster, web, "Successful")
    assert (tmp_path / "results").read_text() == "20000 oh 3 TYPED"
    assert (tmp_path / "fetched").read_bytes() == dump
    wait_for(lambda: not any(session.open for session in kubelet.sessions))
    assert (tmp_path / "sent").read_text() == "from the play"


def test_a_refused_tunnel_says_why_in_the_failure(cluster, ns, load, kubelet, tmp_path):
    elsewhere = cluster.namespace()
    kubelet.pod("db", elsewhere)
    task = on_pod("k8s_exec", "{{ where }}", "{{ pod }}", container="main", command="true")
    outside, missing = cluster.apply(app(ns, "a", where=elsewhere, pod="db"), app(ns, "b", where=ns, pod="gone"))
    cluster.serve(load(playbook=playbook(tmp_path, task)), "a", namespaces=[ns])
    message = becomes(cluster, outside, "Failure")["message"]
    assert elsewhere in message and "the shard a covers" in message
    assert becomes(cluster, missing, "Failure")["message"].endswith('pods "gone" not found')
    assert not kubelet.sessions


def test_a_tunnel_is_closed_when_its_object_leaves_the_shard(cluster, ns, load, kubelet, tmp_path):
    [web] = cluster.apply(app(ns, labels={"team": "a"}))
    operator = load(playbook=playbook(tmp_path, on_pod("k8s_exec", ns, command="sleep 300")))
    cluster.serve(operator, "a", selector="team=a", namespaces=[ns])
    [session] = wait_for(lambda: kubelet.sessions)
    assert session.open
    cluster.label(web, **{"team": "b", "apps.shardctl.io/owner": "b.0"})
    wait_for(lambda: not session.open)


def test_a_forwarded_port_works_until_the_run_ends(cluster, ns, load, kubelet, tmp_path):
    [web], [port] = cluster.apply(app(ns)), free_ports(1)
    forward = f"{binary('kubectl')} port-forward db {port}:80 --address=127.0.0.1"
    tasks = [{"shell": f"nohup {forward} >{tmp_path}/said 2>&1 &"}]
    tasks.append({"wait_for": {"path": f"{tmp_path}/go"}})
    cluster.serve(load(playbook=playbook(tmp_path, *tasks)), "a", namespaces=[ns])
    [session] = wait_for(lambda: kubelet.sessions)
    wait_for(lambda: "Forwarding from" in (tmp_path / "said").read_text())
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(b"?")
        assert connection.recv(1) == b"?"
        (tmp_path / "go").touch()
        becomes(cluster, web, "Successful")
        assert connection.recv(1) == b""
    wait_for(lambda: not session.open)
