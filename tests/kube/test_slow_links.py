"""A read times out only on silence, however slow it is. A write has a limit on its total time."""

import asyncio
import contextlib
import math

import pytest

from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ApiError
from tests import kit
from tests.kube.watching import CONFIG_MAPS

pytestmark = pytest.mark.usefixtures("both_protocols")

CHUNK, TIMEOUT = 10_000, 3


@contextlib.asynccontextmanager
async def slow_client(cluster, *, pause=0.0, silent_after=math.inf, cut_after=math.inf):
    """Responses come a chunk at a time. A connection goes silent, or is closed, after so many bytes."""
    plane = cluster.control_plane

    async def requests(reader, upstream):
        with contextlib.closing(upstream), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                upstream.write(data)

    async def responses(reader, writer):
        passed = 0
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while passed < cut_after and (data := await reader.read(CHUNK)):
                if (passed := passed + len(data)) < silent_after:
                    writer.write(data)
                    await asyncio.sleep(pause)

    async def link(reader, writer):
        upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", plane.port)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(requests(reader, upstream), responses(upstream_reader, writer))

    async with await asyncio.start_server(link, "127.0.0.1", 0) as server:
        kubeconfig = plane.write_kubeconfig({"token": plane.token}, port=server.sockets[0].getsockname()[1])
        async with connect(Source(str(kubeconfig)), timeout=TIMEOUT) as client:
            yield client


def large(name, ns, chunks):
    return kit.manifest(kit.CONFIG_MAP, name, ns, data={"text": "x" * chunks * CHUNK})


async def test_a_read_may_outlast_the_timeout_and_a_write_may_not(cluster, ns):
    cluster.apply(large("one", ns, 40))
    async with slow_client(cluster, pause=0.1) as client:
        (listed, _), got, written = await asyncio.gather(
            client.snapshot(Query(CONFIG_MAPS), ns),
            client.get(CONFIG_MAPS, (ns, "one")),
            client.patch(CONFIG_MAPS, (ns, "one"), {"data": {"more": "x"}}),
            return_exceptions=True,
        )
    assert [obj.meta.name for obj in (*listed, got)] == ["one", "one"]
    assert "timed out" in str(written) and written.in_doubt


async def test_a_read_that_goes_silent_part_of_the_way_times_out(cluster, ns):
    cluster.apply(large("one", ns, 20))
    async with slow_client(cluster, silent_after=10 * CHUNK) as client:
        with pytest.raises(ApiError, match="timed out"):
            await client.transport.exchange(Query(CONFIG_MAPS).request("list", ns))


async def test_a_page_that_is_cut_short_is_asked_for_in_smaller_pages(cluster, ns):
    names = [f"map-{n}" for n in range(10)]
    cluster.apply(*(large(name, ns, 4) for name in names))
    async with slow_client(cluster, cut_after=30 * CHUNK) as client:
        listed, _ = await client.snapshot(Query(CONFIG_MAPS), ns)
    assert [obj.meta.name for obj in listed] == names
