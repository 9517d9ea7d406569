"""What a workload with no step that relabels children, such as the gateway, sees of a stripped claim."""

import asyncio
import contextlib

import pytest

from shardctl.instance.competing import competing
from shardctl.instance.instance import Settings, open_instance
from shardctl.instance.registration import ShardRequest
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.labels import Selector
from shardctl.model.lease import Timing
from shardctl.model.phases import Phase
from shardctl.model.shard import Scope
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.testing import wait_for
from shardctl.testing.loop import LoopThread
from tests.kit import CLAIM, SITE, site
from tests.probe import Latch
from tests.webhook import Hold, webhook


class Recorder:
    def __init__(self):
        self.owned, self.changes, self.stopped = {}, [], []
        self.finished = Latch()

    def review(self, namespaces):
        pass

    def delays(self):
        return [], None

    def admits(self, candidate):
        return True

    def finalizers(self, candidate):
        return None

    def annotations(self, candidate):
        return {}

    def serve(self, owned, trigger, change):
        self.changes.append(change)
        self.owned[owned.key.name] = owned

    async def finish(self, owned):
        await self.finished.passed()

    async def stop(self, owned, trigger, deadline):
        self.stopped.append(owned.phase)
        return CHILDREN_UNKNOWN

    def close(self):
        pass


@pytest.fixture
def workload(cluster):
    recorder = Recorder()

    async def serve():
        request, settings = ShardRequest("a", Scope(Selector.parse("team=a"))), Settings(Timing(3600), 20, 8)
        async with connect(Source(str(cluster.kubeconfig))) as client:
            kinds = {await client.discovery.kind(*SITE): Selector()}
            async with (
                open_instance(client, "sites", kinds, request, settings) as it,
                competing(it, lambda _: recorder),
            ):
                await asyncio.Event().wait()

    with contextlib.closing(LoopThread()) as thread:
        thread.submit(serve())
        yield recorder


@pytest.mark.parametrize("phase", [Phase.SERVING, Phase.STOPPING], ids=lambda phase: phase.name)
def test_an_object_keeps_its_phase_and_its_last_version_until_the_claim_is_back(cluster, ns, workload, phase):
    [web] = cluster.apply(site("web", ns, team="a"))
    owned = wait_for(lambda: workload.owned["web"])
    if phase is Phase.STOPPING:
        cluster.label(web, team="b")
        wait_for(lambda: owned.phase is phase)
    before, cleanup = owned.obj, Hold(lambda new, old: CLAIM not in old["metadata"]["labels"])
    with webhook(cluster, ns, "sites", cleanup), cleanup:
        cluster.label(web, **{CLAIM: None, "team": "c"})
        cleanup.wait()
        workload.finished.open()
        cluster.apply(site("later", cluster.namespace(), team="a"))
        wait_for(lambda: workload.owned["later"])
        assert (owned.phase, owned.obj, workload.stopped) == (phase, before, [])
    wait_for(lambda: owned.phase is Phase.GONE)
    back = workload.changes[-1]
    assert (back.old, back.new.meta.labels) == (before, {CLAIM: "a.0", "team": "c"})
    assert workload.stopped == [Phase.STOPPING]
    assert cluster.fresh(web)["metadata"]["annotations"] == {"sites.shardctl.io/restamp": CHILDREN_UNKNOWN}
