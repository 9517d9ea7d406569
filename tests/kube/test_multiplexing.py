"""Many requests share a connection, and none of them suffers for it."""

import asyncio
import contextlib
import json

import psutil
import pytest

from shardctl.kube import http2
from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.exchange import read_body
from shardctl.kube.transport import Request
from shardctl.kube.writes import InFlightWrites
from shardctl.model.errors import ApiError
from shardctl.tasks import each
from shardctl.testing import ControlPlane
from tests import kit
from tests.kube.watching import CONFIG_MAPS, SECRETS, until
from tests.webhook import Hold, webhook


def sockets_to(port):
    return {each.laddr for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port}


def watch(client, ns, kind=CONFIG_MAPS):
    return client.transport.stream(Query(kind).request("watch", ns, watch="true", resourceVersion="0"), 120)


async def events(response, count):
    received = b""
    chunks = aiter(response.chunks())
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
        assert slow.arrivals.qsize() <= 40  # of the 55 frames that the event takes at least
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
    monkeypatch.setattr(http2, "_TICK_SECONDS", 3600)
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
                await read_body(response)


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
        assert await events(response, 1) and not isinstance(response, http2.Stream)


async def test_writes_share_one_socket_even_if_each_is_larger_than_the_servers_window(cluster, client, ns):
    before = sockets_to(cluster.control_plane.port)
    sizes = [0] * 60 + [900_000] * 4
    stored = await asyncio.gather(
        *(client.create(CONFIG_MAPS, config_map(f"map-{number}", ns, size)) for number, size in enumerate(sizes))
    )
    assert [len(obj.to_dict()["data"]["text"]) for obj in stored] == sizes
    assert len(sockets_to(cluster.control_plane.port) - before) == 1


async def test_a_write_that_is_refused_before_its_body_is_read_leaves_the_connection_usable(cluster, ns):
    user = cluster.user()
    cluster.grant(user, [kit.rule("", "configmaps")], ns)
    async with connect(Source(str(user.kubeconfig))) as client:
        await client.create(CONFIG_MAPS, config_map("first", ns))
        before = sockets_to(cluster.control_plane.port)
        for _ in range(110):  # more than the server allows at once
            with pytest.raises(ApiError, match="Grant that permission"):
                await client.create(CONFIG_MAPS, config_map("large", "default", 400_000))
        await client.create(CONFIG_MAPS, config_map("last", ns, 900_000))
        assert sockets_to(cluster.control_plane.port) <= before


async def test_a_header_that_the_server_rejects_fails_only_its_own_request(client, ns):
    request = Query(CONFIG_MAPS).request("watch", ns, watch="true")
    request.agent = "caf\udce9\n"
    async with watch(client, ns) as kept:
        with pytest.raises(ApiError, match="reset the stream"):
            await client.transport.stream(request, 60).__aenter__()
        await client.create(CONFIG_MAPS, config_map("seen", ns))
        assert await events(kept, 1)


async def test_writes_that_are_broken_off_are_dropped_and_the_others_on_their_connection_go_on(cluster, client, ns):
    cluster.apply(config_map("lost", ns), config_map("kept", ns))
    holds = {name: Hold(lambda new, old: True) for name in ("lost", "kept")}
    leases = {name: InFlightWrites(lambda: None, 3600) for name in holds}
    with webhook(cluster, ns, "configmaps", lambda new, old: holds[new["metadata"]["name"]](new, old)):
        with holds["lost"], holds["kept"]:
            patch = {"data": {"text": "written"}}
            lost, kept = (
                asyncio.create_task(client.patch(CONFIG_MAPS, (ns, name), patch, leases[name])) for name in holds
            )
            for hold in holds.values():
                await asyncio.to_thread(hold.wait)
            leases["lost"].abort()
            await asyncio.wait([lost])
            await until(lambda: any(entry.name == "lost" and entry.status >= 500 for entry in cluster.audit()))
        await kept
    assert [obj["data"]["text"] for obj in cluster.list(*kit.CONFIG_MAP, ns)] == ["written", ""]
    assert [writes.may_be_persisted for writes in leases.values()] == [True, False]


async def test_the_request_after_one_that_timed_out_gets_a_new_connection(cluster, ns):
    """Otherwise one dead connection would take every renewal of a Lease."""
    relay, kubeconfig = cluster.relay()
    async with connect(Source(str(kubeconfig))) as client:
        await client.create(CONFIG_MAPS, config_map("first", ns))
        before, sent = sockets_to(relay.port), asyncio.Event()
        relay.freeze()
        hanging = asyncio.create_task(client.create(CONFIG_MAPS, config_map("second", ns), sent.set))
        await sent.wait()
        hanging.cancel()  # as a timeout does
        await asyncio.wait([hanging])
        relay.mend()
        await client.create(CONFIG_MAPS, config_map("third", ns))
        assert sockets_to(relay.port).isdisjoint(before)


async def test_no_write_is_left_in_doubt_or_repeated_by_a_server_that_keeps_sending_goaway():
    """A create that was sent twice would fail with AlreadyExists."""
    writes, connections = InFlightWrites(lambda: None, 3600), set()

    async def create(number):
        body = json.dumps(config_map(f"map-{number}", "default")).encode()
        request = Request("POST", "/api/v1/namespaces/default/configmaps", "create", "configmaps", body=body)
        request.guard = writes
        assert (await client.transport.exchange(request)).status == 201
        connections.update(sockets_to(plane.port) if number % 50 == 0 else ())

    with ControlPlane(audit=False, flags=["--goaway-chance=0.02"]) as plane:
        async with connect(Source(str(plane.kubeconfig))) as client:
            await each(range(1500), create)
    assert not writes.unseen and len(connections) > 3
