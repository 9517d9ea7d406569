"""A write that the network delays can arrive after its sender has lost the Lease. The fence refuses it."""

import sys

import pytest
import yaml

from shardctl.model.lease import holder_pod
from shardctl.testing import wait_for
from tests import kit
from tests.charts.helm import IMAGE, PLATFORM, SITES, TEAM, Helm, Pod, attempt, await_served, team_values
from tests.kube import watching
from tests.released import VERSION_0_2

LEASE = "sites.team-a.0"
# Each hook waits for a file, and then writes. Half write the status, and half a child. Then the process freezes, as
# one that ran on would hang up on those writes when its Lease ended.
OPERATOR = """
import asyncio, os, pathlib, signal
import shardctl

operator = shardctl.Operator("sites")
writing = []

async def freeze_when_all_are_sent():
    for _ in range(1000):  # iterations of the event loop. A write on an open connection takes a few
        await asyncio.sleep(0)
    os.kill(os.getpid(), signal.SIGSTOP)

@operator.resource("demo.shardctl.io/v1", "Site", owns=[("v1", "ConfigMap")]).reconcile
async def reconcile(site, ctx):
    if "GO" not in os.environ:
        return
    name = site["metadata"]["name"]
    # A frozen link opens no connection, so leave some open.
    await asyncio.gather(*(ctx.list("v1", "ConfigMap", namespace="default") for _ in range(12)))
    print("waiting", name, flush=True)
    while not pathlib.Path(os.environ["GO"]).exists():
        await asyncio.sleep(0.01)
    writing.append(name)
    if len(writing) == 10:
        writing.append(asyncio.create_task(freeze_when_all_are_sent()))
    if int(name[-1]) % 2:
        await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
    else:
        await ctx.set_status({"servedBy": "late"})
"""


@pytest.fixture
def helm(empty, tmp_path):
    helm = Helm("helm4", tmp_path, empty.kubeconfig)
    platform = {"image": IMAGE, "kinds": [SITES]}
    helm("install", "shardctl", PLATFORM, "--namespace=shardctl-system", "--create-namespace", values=platform)
    empty.kubectl("wait", "--for=condition=Established", "crd/shards.shardctl.io")
    return helm


def values(cluster, **more):
    printed = yaml.safe_load(cluster.shardctl("rbac", "shardctl.demo.sites").stdout)
    return team_values({"namespaces": ["default"]}, leaseDuration=6, **printed) | more


def holding(cluster, lease=LEASE):
    return holder_pod(kit.holder(cluster, lease) or "")


def await_fence(cluster, site):
    account, key = cluster.user("team-a"), ("default", site["metadata"]["name"])
    wait_for(lambda: "came from no pod" in attempt(account, lambda client: client.patch(watching.SITES, key, {})))


@pytest.mark.parametrize(("fence", "persisted"), [(True, 0), (False, 10)])
def test_the_fence_refuses_all_ten_writes_that_are_held_past_the_lease(empty, helm, tmp_path, fence, persisted):
    cluster, target, go = empty, tmp_path / "late.py", tmp_path / "go"
    target.write_text(OPERATOR)
    given = values(cluster, target=str(target), leaseDuration=12)
    helm("install", "team-a", TEAM, *([] if fence else ["--set=fence.enabled=false"]), values=given)
    sites = cluster.apply(*(kit.site(f"web-{number}", "default") for number in range(10)))
    old, new = (Pod(cluster, "team-a", "default", start=False) for _ in range(2))
    link, kubeconfig = cluster.relay(old.user)
    old.start(kubeconfig, env={"GO": str(go)})
    wait_for(lambda: old.process.output.count("waiting web") == 10)
    if fence:
        await_fence(cluster, sites[0])
    new.start()
    new.await_ready()

    link.freeze()
    go.touch()
    wait_for(lambda: holding(cluster) == new.name)
    if fence:  # the API server's cache of Leases has caught up
        key = "default", "web-0"
        wait_for(lambda: not attempt(new.user, lambda client: client.patch(watching.SITES, key, {})))
    cluster.clear_audit()
    link.mend()

    def late():
        written = ("sites/status", "configmaps")
        return [each.status for each in cluster.audit(old.user) if each.is_write and each.resource in written]

    wait_for(lambda: len(late()) == 10, what="the ten writes to arrive")
    assert late().count(403) == 10 - persisted
    statuses = [site for site in sites if cluster.fresh(site).get("status")]
    assert len(statuses) + len(cluster.list(*kit.CONFIG_MAP, "default")) == persisted


def test_an_upgrade_turns_the_fence_on_unless_it_reuses_the_old_defaults(empty, helm, released):
    def fenced():
        return bool(empty.list("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"))

    helm("install", "team-a", released.folder / "manifests/charts/shardctl-shard", values=values(empty))
    assert "turn it on with --set fence.enabled=true" in helm("upgrade", "team-a", TEAM, "--reuse-values")
    assert not fenced()
    helm("upgrade", "team-a", TEAM, "--reset-then-reuse-values")
    assert fenced()


@pytest.mark.parametrize("released", [VERSION_0_2], indirect=True)
def test_a_rolling_upgrade_from_the_released_version_passes_the_fence(empty, helm, released):
    cluster = empty
    given = values(cluster, fence={"enabled": True})
    helm("install", "team-a", released.folder / "manifests/charts/shardctl-shard", values=given)
    sites = cluster.apply(*(kit.site(f"web-{number}", "default") for number in range(8)))
    old = Pod(cluster, "team-a", "default", start=False)
    # The released version knows its pod by the host name alone.
    in_pod = f"import socket; socket.gethostname = lambda: {old.name!r}; from shardctl.cli import main; main()"
    old.start(command=[sys.executable, "-P", "-c", in_pod], env={"PYTHONPATH": str(released.folder)})

    def retitle(title):
        for site in sites:
            cluster.patch(site, {"spec": {"title": title}})
        pages = lambda: [each["data"]["index.html"] for each in cluster.list(*kit.CONFIG_MAP, "default")]  # noqa: E731
        wait_for(lambda: pages() == [title] * len(sites), what=title)
        return {each["metadata"]["uid"] for each in cluster.list(*kit.CONFIG_MAP, "default")}

    children = retitle("released")
    helm("upgrade", "team-a", TEAM, "--reuse-values")
    await_fence(cluster, sites[0])
    assert retitle("released, behind the new fence") == children

    # With a second partition, the two versions hand objects to each other, and relabel their children.
    new = Pod(cluster, "team-a", "default")
    new.await_ready()
    helm("upgrade", "team-a", TEAM, "--reuse-values", "--set=shard.partitions=2")
    wait_for(lambda: {holding(cluster), holding(cluster, "sites.team-a.1")} == {old.name, new.name})
    wait_for(lambda: cluster.list(*kit.CONFIG_MAP, "default", "sites.shardctl.io/partition=team-a.1"))
    assert retitle("both") == children
    assert old.process.stop() == 0
    assert retitle("upgraded") == children

    # A child that nobody relabeled, such as one that was kept from an earlier parent, is taken over too.
    site = sites[0]
    child = cluster.get(*kit.CONFIG_MAP, "web-0")
    cluster.patch(
        child, {"metadata": {"labels": {"sites.shardctl.io/partition": "gone.0"}}, "data": {"index.html": ""}}
    )
    assert retitle("taken over") == children
    await_served(cluster, site, "team-a")
