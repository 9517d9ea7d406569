"""Hooks that get an `Object`."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from kubernetes.client import V1ConfigMap, V1ObjectMeta, V1Service, V1ServicePort, V1ServiceSpec
from pydantic import BaseModel, Field

from shardctl import Invalid, Operator, PermanentError
from shardctl.model.errors import BadInput
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, NOTE, SITE, ZONE, condition, manifest, unique
from tests.probe import Probe, nothing, once

SERVICE = ("v1", "Service")


class Disk(BaseModel):
    size_gib: int = Field(ge=1)


class Spec(BaseModel):
    replica_count: int = Field(1, ge=1)
    url: str = Field("", alias="baseURL")
    disks: list[Disk] = []


class Status(BaseModel):
    ready_count: int = 0
    last_error: str | None = None


@pytest.mark.parametrize("kind", [ZONE, NOTE])
def test_hooks_get_models_and_a_refused_spec_can_still_be_moved_and_deleted(cluster, ns, kind):
    async def reconcile(obj, ctx):
        await ctx.set_status(Status(ready_count=obj.spec.replica_count))

    probe = Probe(reconcile, kind, spec=Spec, status=Status, handover=nothing, finalize=nothing)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    spec, namespace = {"replicaCount": 3, "baseURL": "x", "disks": [{"sizeGib": 2}]}, ns if kind == NOTE else ""
    [web] = cluster.apply(manifest(kind, "web", namespace, {"team": "a"}, spec=spec))
    obj = probe.wait().obj
    assert (obj.name, obj.namespace, obj.uid) == ("web", namespace, web["metadata"]["uid"])
    assert (obj.labels, obj.annotations, obj.raw["spec"]) == ({"team": "a"}, {}, spec)
    assert (obj.spec, obj.status) == (Spec(replica_count=3, baseURL="x", disks=[Disk(size_gib=2)]), Status())
    assert cluster.fresh(web)["status"]["readyCount"] == 3

    cluster.patch(web, {"spec": {"disks": [{"sizeGib": 0}]}})
    wait_for(lambda: condition(cluster.fresh(web), "Accepted")["status"] == "False")
    assert condition(cluster.fresh(web), "Accepted")["message"] == "spec.disks[0].sizeGib: must be at least 1"
    cluster.label(web, team="b")
    assert probe.wait("handover").obj.spec.disks == [Disk(size_gib=2)]  # as it was last accepted
    wait_for(lambda: cluster.owner(web, "sites") == "b.0")
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    last = probe.wait("finalize", shard="b").obj
    assert (last.spec.disks[0].size_gib, last.status.ready_count, len(probe.seen())) == (0, 3, 1)


@pytest.mark.parametrize("ending", ["status", "nothing", "error"])
def test_a_model_costs_no_write_beside_the_hooks_status_and_every_ending_shows_accepted(cluster, ending):
    async def reconcile(obj, ctx):
        if ending == "error":
            raise PermanentError("no luck")
        if ending == "status":
            await ctx.set_status(Status(ready_count=1))

    probe = Probe(reconcile, ZONE, spec=Spec, status=Status, finalize=nothing)
    cluster.serve(probe.operator, "a", selector="team=a")
    [zone] = cluster.apply(manifest(ZONE, unique("zone"), "", {"team": "a"}, spec={}))
    wait_for(lambda: condition(cluster.fresh(zone), "Accepted").get("status") == "True")
    assert cluster.fresh(zone)["metadata"]["finalizers"]
    assert cluster.fresh(zone)["status"].get("readyCount") == (1 if ending == "status" else None)

    def written():
        return [each.resource for each in cluster.audit() if each.is_write and each.name == zone["metadata"]["name"]]

    wait_for(lambda: "zones/status" in written())
    assert written() == ["zones", "zones", "zones/status"]  # the test's own, the claim, and one status


def test_timers_and_daemons_never_see_a_spec_that_was_refused(cluster, ns):
    async def daemon(obj, ctx):
        await asyncio.Event().wait()

    async def validate(obj, ctx):
        if obj.spec.replica_count == 13:
            raise Invalid("unlucky")

    probe = Probe(nothing, ZONE, spec=Spec, daemon=daemon, validate=validate)
    probe.timer(nothing, 0.01)
    cluster.serve(probe.operator, "a", selector="team=a")
    web, _ = cluster.apply(*(manifest(ZONE, name, "", {"team": "a"}, spec={}) for name in ("web", "clock")))
    given = probe.wait("daemon", "start", name="web").obj
    cluster.patch(web, {"spec": {"replicaCount": 13}})
    wait_for(lambda: condition(cluster.fresh(web), "Accepted")["status"] == "False")
    ticks = len(probe.seen("timer", name="web"))
    probe.wait("timer", name="clock", times=len(probe.seen("timer", name="clock")) + 10)
    assert (given.spec.replica_count, len(probe.seen("timer", name="web"))) == (1, ticks)
    cluster.patch(web, {"spec": {"replicaCount": 2}})
    assert probe.wait("timer", name="web", times=ticks + 1).obj.spec.replica_count == given.spec.replica_count == 2


def test_apply_and_ensure_take_the_kubernetes_packages_models(cluster, ns):
    async def body(ctx):
        ports = [V1ServicePort(port=80, target_port="http")]
        service = V1Service(metadata=V1ObjectMeta(name="web"), spec=V1ServiceSpec(ports=ports, cluster_ip="None"))
        page = V1ConfigMap(api_version="v1", kind="ConfigMap", metadata=V1ObjectMeta(name="web"), data={"a_b": "c"})
        mixed = manifest(CONFIG_MAP, "") | {"metadata": V1ObjectMeta(name="mixed")}
        return await ctx.apply(service), await ctx.ensure(page), await ctx.apply(mixed)

    service, page, mixed = once(cluster, ns, body, owns=[SERVICE, CONFIG_MAP])
    assert (service["spec"]["clusterIP"], service["spec"]["ports"][0]["targetPort"]) == ("None", "http")
    assert (page["data"], mixed["metadata"]["name"]) == ({"a_b": "c"}, "mixed")


def sites(**options):
    return Operator("sites").resource(*SITE, **options)


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (
            lambda: sites(spec=dict),
            "spec=dict on Site is not a model. Give a class that derives from pydantic.BaseModel",
        ),
        (lambda: sites(spec=Spec()), "takes the class, not an instance. Write spec=Spec"),
        (lambda: sites(spec=Spec, status=3), "status=3 on Site is not a model"),
        (lambda: sites().timer(every=0), "is 0. Give a positive number of seconds"),
        (lambda: sites().timer(every=True), "is True. Give a positive number of seconds"),
        (lambda: sites().timer(every="5s"), "Give a positive number of seconds"),
        (lambda: sites().timer(nothing), "has no period"),
        (lambda: sites().timer(every=1)(print), "is not async.*in_thread"),
        (lambda: sites().daemon(), "no brackets"),
        (lambda: sites().daemon(lambda obj, ctx: None), "is not async"),
        (lambda: sites(wake_on="status.phase"), r"takes a list. Write \['status.phase'\]"),
        (lambda: sites(wake_on=["phase"]), "such as 'status.phase'"),
        (lambda: sites(spec=Spec, status=Status, wake_on=["status.ready_count"]), "readyCount"),
        (lambda: sites(spec=Spec, printer_columns={"N": "spec.replicas"}), "there is no field replicas"),
        (lambda: sites(spec=Spec, selectable_fields=["spec.disks"]), "cannot be selectable"),
        (lambda: sites(spec=Spec, scale=["spec.replicaCount"]), "scale on Site is not understood"),
        (lambda: sites(spec=Spec, scope="cluster"), "Give 'Namespaced' or 'Cluster'"),
        (lambda: sites(spec=Spec, plural="Sites"), "Use lower-case"),
        (lambda: sites(spec=Spec, rules=[{"message": "no rule"}]), "rules on Site holds"),
    ],
)
def test_a_mistake_fails_at_the_start_and_says_what_to_change(mistake, says):
    with pytest.raises(BadInput, match=says):
        mistake()


AUTHOR = """
from kubernetes.client import V1ConfigMap
from pydantic import BaseModel

from shardctl import Context, Object, Operator, Quantity, Requeue

class Spec(BaseModel):
    replica_count: int = 1

class Status(BaseModel):
    size: int = 0

def resize(name: str, count: int) -> int:
    return count

operator = Operator("caches")
caches = operator.resource("example.com/v1", "Cache", spec=Spec, status=Status)
plain = operator.resource("example.com/v1", "Plain")

@caches.reconcile
async def reconcile(cache: Object[Spec, Status], ctx: Context) -> Requeue | None:
    size = await ctx.in_thread(resize, cache.name, cache.spec.replica_count)
    await ctx.set_status(Status(size=size + cache.status.size))
    await ctx.apply(V1ConfigMap())
    cache.spec.replicas  # wrong
    cache.status.sizes  # wrong
    await ctx.in_thread(resize, cache.spec.replica_count, 1)  # wrong
    size.upper()  # wrong
    found = await ctx.get(Status, "name")  # stands for a model of the kubernetes package, which is slow to check
    found.size  # wrong
    [each.size for each in await ctx.list(Status, fields={"spec.cache": cache.name})]
    [each.sizes for each in await ctx.list(Status)]  # wrong
    [each["spec"] for each in await ctx.list("v1", "Pod", fields="spec.nodeName=a")]
    await ctx.get(Status, "name", subresource="scale")  # wrong
    assert Quantity("1Gi") * 2 > 1
    return Requeue(after=1)

@caches.timer(every=5)
async def measure(cache: Object[Spec, Status], ctx: Context) -> None: ...

@caches.daemon  # wrong
async def follow(cache: Object[Status, Spec], ctx: Context) -> None: ...

@caches.finalize  # wrong
async def finalize(cache: dict[str, int], ctx: Context) -> None: ...

@plain.reconcile  # wrong
async def typed(cache: Object[Spec], ctx: Context) -> None: ...

operator.resource("example.com/v1", "Other", spec=int)  # wrong
"""


def test_mypy_checks_an_authors_code(tmp_path):
    (tmp_path / "author.py").write_text(AUTHOR)
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", tmp_path / "author.py", "docs/tutorial/databases.py"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert "databases.py" not in done.stdout
    found = {int(line.split(":")[1]) for line in done.stdout.splitlines() if ": error:" in line}
    assert found == {number for number, line in enumerate(AUTHOR.splitlines(), 1) if "# wrong" in line}, done.stdout
    assert (root / "shardctl/py.typed").exists()


def test_an_operator_with_no_types_imports_none_of_their_code():
    code = "import shardctl, sys; shardctl.Operator('a').resource('v1', 'Pod'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "aiohttp", "shardctl.sdk.schema"} & set(modules)
