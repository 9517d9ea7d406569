"""Many watches share a connection, and none of them suffers for it."""

import asyncio
import contextlib
import json

import psutil
import pytest

from shardctl.kube import multiplexing
from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ApiError
from tests import kit
from tests.kube.watching import CONFIG_MAPS, SECRETS, until


def sockets_to(port):
    return {each.laddr for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port}


def watch(client, ns, kind=CONFIG_MAPS):
    return client.transport.stream(Query(kind).request("watch", ns, watch="true", resourceVersion="0"), 120)


async def events(response, count):
    received = b""
    chunks = aiter(response.content.iter_any())
    while received.count(b"\n") < count:
        received += await anext(chunks)
    found = [json.loads(line) for line in received.splitlines()]
    assert {event["type"] for event in found} == {"ADDED"}
    return found


def config_map(name, ns, size=0):
    return kit.manifest(kit.CONFIG_MAP, name, ns, data={"text": "x" * size})


async def test_more_watches_than_the_servers_limit_on_streams_take_a_few_sockets(cluster, client, ns):
    before = sockets_to(cluster.control_plane.port)
    async with contextlib.AsyncExitStack() as stack:
        watches = await asyncio.gather(*(stack.enter_async_context(watch(client, ns)) for _ in range(250)))
        assert len(sockets_to(cluster.control_plane.port) - before) == 3  # the limit is 100
        await client.create(CONFIG_MAPS, config_map("seen", ns))
        assert all([await events(each, 1) for each in watches])


async def test_a_watch_that_is_not_read_blocks_no_other_and_takes_little_memory(cluster, client, ns):
    async with watch(client, ns) as slow, watch(client, ns) as fast, watch(client, ns, SECRETS) as other:
        await client.create(CONFIG_MAPS, config_map("large", ns, 900_000))
        await events(fast, 1)
        await client.create(SECRETS, kit.manifest(("v1", "Secret"), "small", ns))
        await events(other, 1)
        assert slow.events.qsize() <= 40  # of the 55 frames that the event takes at least
        [event] = await events(slow, 1)
    assert len(event["object"]["data"]["text"]) == 900_000


async def test_a_watch_that_is_ended_leaves_the_others_on_its_connection_alone(client, ns):
    async with watch(client, ns) as kept:
        for _ in range(150):  # more than the server allows at once
            async with watch(client, ns) as brief:
                assert brief._connection is kept._connection
        await client.create(CONFIG_MAPS, config_map("seen", ns))
        assert await events(kept, 1)


async def test_a_dead_connection_is_noticed_and_a_quiet_one_is_kept(cluster, ns, monkeypatch):
    monkeypatch.setattr(multiplexing, "_TICK_SECONDS", 3600)
    relay, kubeconfig = cluster.relay()
    async with connect(Source(str(kubeconfig))) as client:
        with pytest.raises(ApiError, match="ping timed out"):
            async with watch(client, ns) as response:
                connection = response._connection
                for _ in range(20):
                    connection._tick()
                    await until(lambda: connection._silent_ticks <= 3)  # any ping has had its response
                assert not connection.closed
                relay.freeze()
                for _ in range(7):
                    connection._tick()
                await response.read()


async def test_a_watch_with_a_wrong_token_gets_its_401(cluster, ns):
    """The API server sends a GOAWAY too."""
    async with connect(Source(str(cluster.control_plane.write_kubeconfig({"token": "wrong"})))) as client:
        with pytest.raises(ApiError) as raised:
            await watch(client, ns).__aenter__()
    assert raised.value.status == 401


async def test_watches_work_without_http2(cluster, ns, monkeypatch):
    monkeypatch.setenv("DISABLE_HTTP2", "1")
    async with connect(Source(str(cluster.kubeconfig))) as client, watch(client, ns) as response:
        await client.create(CONFIG_MAPS, config_map("seen", ns))
        assert await events(response, 1) and response.version.major == 1
