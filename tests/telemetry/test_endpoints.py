import socket

import aiohttp
import pytest

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.telemetry.endpoints import Address, serve_endpoints
from tests.charts.helm import free_ports


async def get(address, path):
    async with aiohttp.ClientSession() as session, session.get(f"http://127.0.0.1:{address.port}{path}") as response:
        return response.status, await response.text()


async def statuses(address):
    return [(await get(address, path))[0] for path in ("/metrics", "/healthz", "/readyz")]


@pytest.fixture
def addresses():
    return [Address("127.0.0.1", port) for port in free_ports().values()]


@pytest.mark.parametrize(
    ("text", "address"),
    [(":8080", (None, 8080)), ("8080", (None, 8080)), (" localhost:0 ", ("localhost", 0)), ("[::1]:80", ("::1", 80))],
)
def test_an_address(text, address):
    assert Address.parse(text) == address


@pytest.mark.parametrize("text", ["", "localhost", ":http", ":-1", ":65536", ":8080/metrics"])
def test_a_wrong_address_shows_the_form(text):
    with pytest.raises(BadInput, match="Write HOST:PORT"):
        Address.parse(text)


async def test_each_address_serves_its_own_paths_until_the_block_ends(addresses):
    metrics, health = addresses
    async with serve_endpoints(metrics, health, lambda: True):
        assert (await statuses(metrics), await statuses(health)) == ([200, 404, 404], [404, 200, 200])
        assert "# TYPE python_info gauge" in (await get(metrics, "/metrics"))[1]
    with pytest.raises(aiohttp.ClientConnectorError):
        await get(health, "/healthz")


async def test_one_address_can_serve_both_and_is_alive_before_it_is_ready(addresses):
    both, ready = addresses[0], False
    async with serve_endpoints(both, both, lambda: ready):
        assert await statuses(both) == [200, 200, 503]
        ready = True
        assert await statuses(both) == [200, 200, 200]


async def test_a_port_in_use_is_one_message():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = Address(*taken.getsockname())
        with pytest.raises(ShardctlError, match=f"Cannot listen on 127.0.0.1:{address.port}: .*in use"):
            async with serve_endpoints(address, None, lambda: True):
                pass
