"""Real clients other than client-go, and the ways in which they ask."""

import asyncio
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from shardctl.testing import wait_for
from tests.gateways import Gateway, gateway_user, maps_in, sites_in
from tests.kit import CONFIG_MAP, SITE_RULES, crd, manifest, problems, rule, site

CLIENTS = Path(__file__).parent / "clients"
KOPF = "import sys; sys.modules.update(dict.fromkeys(sys.argv.pop(1).split())); from kopf.cli import main; main()"
IN_CLUSTER = """
import os, sys
from kubernetes import client, config
from kubernetes.config.incluster_config import InClusterConfigLoader
folder = os.path.dirname(os.environ["KUBECONFIG"])
InClusterConfigLoader(f"{folder}/token", f"{folder}/ca.crt").load_and_set()
found = client.CustomObjectsApi().list_cluster_custom_object("demo.shardctl.io", "v1", "sites")
print("found", *(each["metadata"]["name"] for each in found["items"]))
"""


def serves(cluster, obj, name):
    wait_for(lambda: cluster.owner(obj, "sites"), 180)  # an object that is edited before its claim has to wait for it
    edit = os.urandom(4).hex()
    cluster.patch(obj, {"spec": {"edit": edit}})
    wait_for(lambda: cluster.fresh(obj)["status"] == {"servedBy": name, "edit": edit}, 180, f"{name} to serve it")


def kopf(*flags, without=""):
    return lambda _: [sys.executable, "-c", KOPF, without, "run", "-A", *flags, CLIENTS / "on_kopf.py"]


@pytest.mark.parametrize(("without", "streaming"), [("", ""), ("kubernetes", "yes")], ids=["kubernetes", "no library"])
def test_kopf_is_served_and_moved_and_its_timer_stops(cluster, ns, without, streaming):
    web, stays = cluster.apply(*(site(name, ns, {"edit": "0"}, team="a") for name in ("web", "stays")))
    a, b = (
        Gateway(
            cluster,
            name,
            *("--selector", f"team={name}", "--namespaces", ns),
            command=kopf("--standalone", without=without),
            env={"NAME": name, "STREAMING": streaming},
        )
        for name in "ab"
    )
    serves(cluster, web, "a")
    a.process.wait_for_line("tick web")
    cluster.label(web, team="b")
    serves(cluster, web, "b"), serves(cluster, stays, "a")
    b.process.wait_for_line("tick web")
    wait_for(lambda: a.process.output.rpartition("operator started")[2].count("tick stays") > 2)
    assert "tick web" not in a.process.output.rpartition("operator started")[2]
    assert "event DELETED" not in a.process.output and a.starts == 2


def test_two_kopfs_that_would_pause_each_other_are_reported(cluster, ns):
    cluster.apply(crd("ClusterKopfPeering", group="kopf.dev", scope="Cluster", status=False))
    cluster.apply(manifest(("kopf.dev/v1", "ClusterKopfPeering"), ns))
    for name, *flags in (("a", "--cluster-duties"), ("b",)):  # without the duties, a kopf never enters the peering
        Gateway(cluster, name, "-l", f"team={name}", *flags, command=kopf("--peering", ns), env={"NAME": name})
    wait_for(lambda: "Run kopf with --standalone" in problems(cluster, "sites.a.0") + problems(cluster, "sites.b.0"))


def test_the_kubernetes_package_logs_in_as_it_does_in_a_pod(cluster, ns):
    cluster.apply(site("web", ns))
    gateway = Gateway(cluster, "a", "--namespaces", ns, command=lambda _: [sys.executable, "-c", IN_CLUSTER])
    gateway.process.wait_for_line("found web")


@pytest.fixture
def java(tmp_path):
    if not shutil.which("mvn") or not shutil.which("javac"):
        pytest.skip("This client needs Maven and a JDK, of version 17 or later.")
    shutil.copy(CLIENTS / "pom.xml", tmp_path)
    listing = ["org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath", "-Dmdep.outputFile=classpath"]
    subprocess.run(["mvn", "--batch-mode", "--quiet", *listing], cwd=tmp_path, check=True)
    classpath = f"{tmp_path}{os.pathsep}{(tmp_path / 'classpath').read_text()}"
    subprocess.run(["javac", "-proc:none", "-cp", classpath, "-d", tmp_path, CLIENTS / "Sites.java"], check=True)
    return lambda _: ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classpath, "Sites"]


@pytest.mark.timeout(900)  # Maven may have to download the client
@pytest.mark.extended
def test_an_operator_on_fabric8_is_served_and_moved_and_its_standby_takes_over(cluster, ns, java):
    user = gateway_user(cluster, [ns], SITE_RULES, ns)  # it has no permission on the operator's own Lease

    def replica(team, name):
        flags = ("--selector", f"team={team}", "--namespaces", ns, "--leader-lease", "sites-leader")
        return Gateway(cluster, team, *flags, command=java, env={"NAME": name}, kubeconfig=user.kubeconfig)

    web, stays = cluster.apply(*(site(name, ns, {"edit": "0"}, team="a") for name in ("web", "stays")))
    cluster.patch(
        web, {"spec": {"edit": "1"}}
    )  # it is claimed only after a Lease duration, longer than a list may take
    first, _ = replica("a", "first"), replica("b", "b")
    serves(cluster, web, "first")
    cluster.label(web, team="b")
    serves(cluster, web, "b"), serves(cluster, stays, "first")
    replica("a", "standby").process.wait_for_line("electing", timeout=180)
    first.process.stop()
    serves(cluster, stays, "standby")


def test_a_watch_over_websocket_gets_its_events_and_has_its_pings_answered(cluster, ns, split):
    gateway = split.gateway

    async def watch(path):
        tls, token = (
            ssl.create_default_context(cafile=gateway.folder / "ca.crt"),
            (gateway.folder / "token").read_text(),
        )
        url, headers = f"https://127.0.0.1:{gateway.port}{path}?watch=true", {"Authorization": f"Bearer {token}"}
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(url, ssl=tls, headers=headers, autoping=False) as socket,
        ):
            event = await socket.receive_json()
            await socket.ping()
            return event["type"], event["object"]["metadata"]["name"], (await socket.receive()).type

    cluster.apply(manifest(CONFIG_MAP, "page", ns))
    assert asyncio.run(watch(sites_in(ns))) == ("ADDED", "mine", aiohttp.WSMsgType.PONG)
    assert asyncio.run(watch(maps_in(ns))) == ("ADDED", "page", aiohttp.WSMsgType.PONG)


@pytest.mark.parametrize(("path", "first"), [(sites_in(), ["also", "mine"]), (maps_in(), [])])
def test_a_streaming_list_ends_with_a_bookmark_from_which_a_watch_resumes(cluster, ns, split, path, first):
    query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    watch = split.gateway.watch(path, "", query)
    watch.wait("BOOKMARK None")
    *added, bookmark = watch.events
    assert sorted(each["object"]["metadata"]["name"] for each in added) == first
    assert bookmark["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}
    assert bookmark["object"]["kind"] in ("Site", "ConfigMap")
    cluster.apply(site("new", ns, team="a"), manifest(CONFIG_MAP, "new", ns))
    watch.wait("ADDED new")
    split.gateway.watch(path, bookmark["object"]["metadata"]["resourceVersion"]).wait("ADDED new")


def test_a_watch_starts_from_the_version_of_a_get_or_a_write(cluster, ns, split):
    gateway = split.gateway
    _, read = gateway.request("GET", f"{sites_in(ns)}/mine")
    _, written = gateway.request("POST", maps_in(ns), manifest(CONFIG_MAP, "page", ns))
    cluster.label(read, edit="1"), cluster.label(written, edit="1")
    for path, obj in ((sites_in(), read), (sites_in(ns), read), (maps_in(), written)):
        gateway.watch(path, obj["metadata"]["resourceVersion"]).wait(f"MODIFIED {obj['metadata']['name']}")


def test_the_operator_may_use_its_leader_lease_whatever_rbac_says(cluster, ns):
    user = gateway_user(cluster, [ns], [*SITE_RULES, rule("", "secrets")], ns)
    gateway = Gateway(cluster, "a", "--namespaces", ns, "--leader-lease", "lock", kubeconfig=user.kubeconfig).ready()
    assert [gateway.kubectl("auth", "can-i", "update", f"lease/{name}").stdout for name in ("lock", "other")] == [
        "yes\n",
        "no\n",
    ]
    listed = gateway.kubectl("auth", "can-i", "--list").stdout
    assert "[lock]" in listed and "secrets" in listed
