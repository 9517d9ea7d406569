import pytest

from shardctl.kube.client import connect
from shardctl.kube.credentials import Source


@pytest.fixture
async def client(cluster):
    async with connect(Source(str(cluster.kubeconfig))) as client:
        yield client
