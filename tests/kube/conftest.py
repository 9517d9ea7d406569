import pytest

from shardctl.kube.client import connect
from shardctl.kube.credentials import Source


@pytest.fixture
async def client(cluster):
    async with connect(Source(str(cluster.kubeconfig))) as client:
        yield client


@pytest.fixture(params=["HTTP/2", "HTTP/1.1"])
def both_protocols(request, monkeypatch):
    monkeypatch.setenv("DISABLE_HTTP2", "1" if request.param == "HTTP/1.1" else "")
