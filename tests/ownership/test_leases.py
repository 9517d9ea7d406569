import asyncio
import socket

import pytest

from shardctl.kube.cache import CacheGroup
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.lease import NON_INSTANCE_PREFIX, UNKNOWN_HOLDER, Timing, holder_pod
from shardctl.ownership.leases import new_identity, open_leases
from shardctl.tasks import background, wait
from shardctl.telemetry.logs import log
from tests.kit import LEASE, manifest

NAME = "sites.a.0"


async def test_a_late_response_to_our_request_does_not_hide_that_the_lease_was_passed_on(cluster, monkeypatch):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 3600}
    [held] = cluster.apply(manifest(LEASE, NAME, "shardctl-system", spec=spec))
    async with (
        connect(Source(str(cluster.kubeconfig))) as client,
        open_leases(client, "me", Timing()) as leases,
        background() as tasks,
    ):
        await leases.follow(CacheGroup(client, tasks, log), NAME).settle()
        send = client.patch

        async def overtaken(*arguments):
            response = await send(*arguments)
            with leases.notifying(asyncio.Event()) as changed:
                cluster.patch(held, {"spec": {"holderIdentity": "me"}})
                while leases.observed_leases[NAME].lease.holder != "me":
                    await wait(changed, None)
            return response

        monkeypatch.setattr(client, "patch", overtaken)
        await leases.ask(leases.observed_leases[NAME].lease)
        assert leases.observed_leases[NAME].lease.holder == "me"


@pytest.mark.parametrize("prefix", ["", NON_INSTANCE_PREFIX])
@pytest.mark.parametrize(("given", "pod"), [("team-a-7d9f.x\n", "team-a-7d9f.x"), ("", socket.gethostname())])
def test_an_identity_names_its_pod(monkeypatch, prefix, given, pod):
    monkeypatch.setenv("POD_NAME", given)
    assert holder_pod(new_identity(prefix)) == pod


@pytest.mark.parametrize("holder", ["", UNKNOWN_HOLDER, "someone"])
def test_an_identity_in_another_format_names_no_pod(holder):
    assert holder_pod(holder) is None
