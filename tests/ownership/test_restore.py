"""etcd is restored to a snapshot, so quickly that no Lease runs out."""

import asyncio
import shutil
import signal

import pytest

from shardctl.testing import ControlPlane
from tests.forking import ForkingCluster
from tests.kit import CONFIG_MAP, manifest, site, unique, wait_for_renewals
from tests.probe import Probe


class Restored(ControlPlane):
    """A second control plane, from a copy of the first one's data. It is running before the relay switches to it."""

    def __init__(self, original):
        super().__init__(audit=False)
        self._original, self.token = original, original.token

    def _start(self):
        etcd = self._original._processes["etcd"]
        etcd.signal(signal.SIGSTOP)
        try:
            for part in ("etcd", "certs"):
                shutil.copytree(
                    self._original.folder / part, self.folder / part, ignore=shutil.ignore_patterns("*.tmp")
                )
        finally:
            etcd.signal(signal.SIGCONT)
        super()._start()

    def take_over(self, relay):
        relay.cut()
        relay._upstream_port = self.port
        relay.mend()


def run_ahead(cluster, ns, of):
    """Write until this cluster's resourceVersion is well past the other's."""

    def version(where):
        return int(where.apply(manifest(CONFIG_MAP, unique("tick"), ns))[0]["metadata"]["resourceVersion"])

    goal = version(of) + 200
    while version(cluster) < goal:
        pass


@pytest.mark.parametrize("busy", [False, True], ids=["watches are ahead", "the versions have caught up"])
def test_a_lease_that_went_back_in_time_is_lost_and_everything_is_listed_again(cluster, ns, busy, capsys):
    async def hold_on(obj, ctx):
        if obj["spec"].get("slow") or ctx.shard == "b":
            await asyncio.Event().wait()

    probe = Probe(hold_on)
    relay, through = cluster.relay()
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}", kubeconfig=through, lease_duration=6)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    wait_for_renewals(cluster, "sites.a.0", 1)  # etcd has put it all on disk by then
    with Restored(cluster.control_plane) as plane, ForkingCluster(plane, install=False) as restored:
        cluster.label(web, team="b")
        probe.wait(phase="start", shard="b")
        run_ahead(restored, ns, cluster) if busy else run_ahead(cluster, ns, restored)
        plane.take_over(relay)
        assert restored.owner(web, "sites") == "a.0"
        restored.patch(web, {"spec": {"slow": True}})
        probe.wait(phase="start", shard="a", times=2)
        assert "gone back in time" in capsys.readouterr().err
        assert probe.story("web")[2:] == ["b reconcile start", "b reconcile cancelled", "a reconcile start"]
        restored.apply(site("later", ns, team="b"))
        probe.wait(phase="start", shard="b", name="later")
