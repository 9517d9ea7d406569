"""Lists and watches against a server that compacts its history all the time, and is restarted."""

import pytest

from shardctl.kube import client as client_module
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError
from shardctl.testing import Cluster, ControlPlane
from tests import kit
from tests.kube.watching import CONFIG_MAPS, SECRETS, until, watching


@pytest.fixture(scope="module")
def forgetful():
    with ControlPlane(flags=["--etcd-compaction-interval=300ms", "--watch-cache-sizes=configmaps#0"]) as plane:
        yield plane


@pytest.fixture
def cluster(forgetful):
    with Cluster(forgetful, install=False) as cluster:
        yield cluster


async def compacted(cluster, path):
    """Wait until the server has compacted the version that a list asks for."""

    def gone():
        try:
            cluster.kubectl("get", "--raw", path)
        except RuntimeError as error:
            return "Expired" in str(error)

    await until(gone)


async def test_a_list_starts_again_when_its_continue_token_expires(cluster, client, ns, monkeypatch):
    first, *_ = cluster.apply(*(kit.manifest(kit.CONFIG_MAP, name, ns) for name in "abcd"))
    send, refusals = client.transport.send, []

    async def dawdle(request):
        if "continue=" in request.path and not refusals:
            cluster.delete(first)
            await compacted(cluster, request.path)
        try:
            return await send(request)
        except ApiError as error:
            refusals.append(error.status)
            raise

    monkeypatch.setattr(client_module, "PAGE", 2)
    monkeypatch.setattr(client.transport, "send", dawdle)
    found, _ = await client.snapshot(Query(CONFIG_MAPS), ns)
    assert set(refusals) == {410}
    assert [obj.meta.name for obj in found] == ["b", "c", "d"]


async def test_a_watch_lists_again_after_a_410(cluster, ns):
    (old,) = cluster.apply(kit.manifest(kit.CONFIG_MAP, "old", ns))
    relay, kubeconfig = cluster.relay()
    async with watching(kubeconfig, ns) as seen:
        relay.cut()
        cluster.delete(old)
        (new,) = cluster.apply(kit.manifest(kit.CONFIG_MAP, "new", ns))
        exactly = f"resourceVersionMatch=Exact&resourceVersion={new['metadata']['resourceVersion']}"
        await compacted(cluster, f"/api/v1/namespaces/{ns}/configmaps?{exactly}")
        relay.mend()
        await until(lambda: seen.lists[-1] == ["new"])
        cluster.delete(new)
        await until(lambda: seen.events or seen.lists[-1] == [])
    assert seen.lists[0] == ["old"]
    assert 410 not in [error.status for error in seen.errors]


async def test_a_watch_survives_a_restart_of_the_server(cluster, ns):
    relay, kubeconfig = cluster.relay()
    async with watching(kubeconfig, ns, Query(SECRETS)) as seen:
        relay.cut()
        (missed,) = cluster.apply(kit.manifest(kit.SECRET, "missed", ns))
        cluster.control_plane.restart_api_server()
        relay.mend()
        await until(lambda: seen.lists[-1] == ["missed"])
        cluster.kubectl("delete", "secret", missed["metadata"]["name"], f"--namespace={ns}")
        await until(lambda: seen.events == [("missed", "deleted")] or seen.lists[-1] == [])
