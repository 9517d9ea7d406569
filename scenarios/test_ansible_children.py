"""Roles count on the Operator SDK to leave their shared ClusterRoles and their volumes when an object is deleted."""

import asyncio
from datetime import UTC, datetime

import pytest

from shardctl.testing import wait_for
from tests.collecting import alive, collected, delete, owners
from tests.drivers.apps import PARTITION, app, becomes, operator_of, playbook
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, manifest, site, unique
from tests.probe import Latch, Probe
from tests.programs import APPLY, kubectl, send


@pytest.fixture
def cluster(collecting):
    return collecting


class Role:
    """A playbook that makes one child that the Operator SDK deletes, and several that it leaves."""

    def __init__(self, cluster, ns, folder):
        self.near = manifest(CONFIG_MAP, "near", ns)
        far = [manifest(CONFIG_MAP, "far", cluster.namespace()), manifest(CLUSTER_ROLE, unique("shared"))]
        applied = [manifest(CONFIG_MAP, "applied", ns, data={"a": "b"}), manifest(CONFIG_MAP, "bare", ns)]
        self.left = [*far, *applied]
        apply = {"definition": applied, "apply": True, "server_side_apply": {"field_manager": "ansible"}}
        tasks = ({"definition": [self.near, *far]}, apply)
        self.play = playbook(folder, *({"kubernetes.core.k8s": each, "when": "first"} for each in tasks))


@pytest.mark.parametrize("entry", [{}, {"deleteAllChildren": True}], ids=["default", "opted-in"])
def test_far_and_applied_children_stay_unless_the_entry_opts_in(cluster, ns, tmp_path, entry):
    role = Role(cluster, ns, tmp_path)
    [web] = cluster.apply(app(ns, labels={"team": "a"}, first=True))
    cluster.serve(operator_of(tmp_path, playbook=role.play, **entry), "a", selector="team=a")
    becomes(cluster, web, "Successful")
    assert {cluster.fresh(each)["metadata"]["labels"][PARTITION] for each in role.left} == {"a.0"}  # so it is watched
    assert ("finalizers" in cluster.fresh(web)["metadata"]) == bool(entry)
    cluster.delete(web)
    collected(cluster, web)
    wait_for(lambda: not cluster.fresh(role.near))
    wait_for(lambda: alive(cluster, *role.left) == [not entry] * 4)


def test_those_made_earlier_stay_even_if_no_task_touches_them_again(cluster, ns, tmp_path, released):
    role = Role(cluster, ns, tmp_path)
    [web] = cluster.apply(app(ns, labels={"team": "a"}, first=True))
    operator = operator_of(tmp_path, playbook=role.play)
    old = released.start(cluster, "run", tmp_path / "watches.yaml", "--operator=apps", "--shard=a", "--all")
    becomes(cluster, web, "Successful")
    old.stop()
    assert owners(cluster.fresh(role.left[-1])) == ["web"]
    cluster.patch(web, {"spec": {"first": False}})
    cluster.serve(operator, "a")
    becomes(cluster, web, "Successful")
    delete(cluster, web, "foreground")
    collected(cluster, web)
    assert alive(cluster, role.near, *role.left) == [False, True, True, True, True]


def test_an_object_that_is_deleted_before_its_next_run_leaves_them_too(cluster, ns):
    applied, posted = (manifest(CONFIG_MAP, name, ns) for name in ("applied", "posted"))
    role, maps = manifest(CLUSTER_ROLE, unique("shared")), f"/api/v1/namespaces/{ns}/configmaps"

    async def reconcile(obj, ctx):
        async with ctx.proxy() as proxy:
            await send(proxy, "PATCH", f"{maps}/applied?fieldManager=program", applied, patch=APPLY)
            await send(proxy, "POST", maps, posted)
            await send(proxy, "POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)

    earlier = Probe(reconcile, owns=[], owns_any=True)
    [web] = cluster.apply(site("web", ns))
    instance = cluster.serve(earlier.operator, "a", namespaces=[ns])
    earlier.wait()
    instance.stop()
    cluster.delete(web)
    cluster.serve(Probe(reconcile, owns=[], owns_any=True, sdk_ownership=True).operator, "a")
    collected(cluster, web)
    wait_for(lambda: alive(cluster, applied, role, posted) == [True, True, False])


@pytest.mark.parametrize("case", ["paused", "moved", "no worker is free"])
def test_an_earlier_reference_goes_as_soon_as_the_object_is_served(cluster, ns, case):
    applied = manifest(CONFIG_MAP, "applied", ns, data={"a": "b"})

    async def reconcile(obj, ctx):
        async with ctx.proxy() as proxy:
            path = f"/api/v1/namespaces/{ns}/configmaps/applied?fieldManager=program"
            await send(proxy, "PATCH", path, applied, patch=APPLY)

    earlier = Probe(reconcile, owns=[], owns_any=True)
    later = Probe(lambda obj, ctx: Latch().passed(), owns=[], owns_any=True, sdk_ownership=True)
    [web] = cluster.apply(site("web", ns, team="a"))
    instance = cluster.serve(earlier.operator, "a", selector="team=a")
    earlier.wait()
    assert owners(cluster.fresh(applied)) == ["web"]
    if case != "no worker is free":
        cluster.patch(web, {"metadata": {"annotations": {"shardctl.io/paused": "true"}}})
    if case == "paused":
        instance.stop()
        cluster.serve(later.operator, "a")
    else:
        cluster.apply(site("busy", ns, team="b"))
        cluster.serve(later.operator, "b", selector="team=b", workers=2 if case == "moved" else 1, drain_timeout=0)
        later.wait(phase="start")
        cluster.label(web, team="b")
    wait_for(lambda: not owners(cluster.fresh(applied)))
    cluster.delete(web)
    collected(cluster, web)
    assert alive(cluster, applied) == [True] and not later.seen(phase="start", name="web")


def test_only_a_create_gives_a_reference_and_one_that_is_removed_by_hand_stays_away(cluster, ns):
    maps = f"/api/v1/namespaces/{ns}/configmaps"
    posted, typed, freed, last, own = (
        manifest(CONFIG_MAP, name, ns) for name in ("posted", "typed", "freed", "last", "own")
    )

    async def reconcile(obj, ctx):
        await ctx.apply(own)
        async with ctx.proxy() as proxy:
            if not obj["spec"]:
                for child in (posted, freed):
                    await send(proxy, "POST", maps, child)
                await kubectl(proxy, "create", "configmap", "typed")  # in protobuf
            for child in (posted, typed, freed):
                path = f"{maps}/{child['metadata']['name']}?fieldManager=program"
                await send(proxy, "PATCH", path, child | {"data": obj["spec"]}, patch=APPLY)

    async def finalize(obj, ctx):
        while f"{datetime.now(UTC):%FT%TZ}" <= obj["metadata"]["deletionTimestamp"]:  # those count whole seconds
            await asyncio.sleep(0.05)
        async with ctx.proxy() as proxy:
            await send(proxy, "POST", maps, last)

    probe = Probe(reconcile, owns=[], owns_any=True, sdk_ownership=True, finalize=finalize)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.patch(web, {"spec": {"run": "second"}})
    cluster.patch(freed, {"metadata": {"ownerReferences": None}})
    cluster.patch(web, {"spec": {"run": "third"}})
    wait_for(lambda: cluster.fresh(freed)["data"] == {"run": "third"})
    delete(cluster, web, "foreground")
    collected(cluster, web)
    assert probe.seen("finalize") and alive(cluster, posted, typed, last, own, freed) == [False] * 4 + [True]
