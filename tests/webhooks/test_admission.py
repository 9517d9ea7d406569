import base64
import http.client
import json
import ssl
import sys

import pytest

from shardctl import ApiError, Invalid, Operator
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.objects import Kind
from shardctl.sdk.redaction import SecretRedactor
from shardctl.testing import wait_for
from shardctl.webhooks.admission import Admission
from shardctl.webhooks.names import KEPT_FIELDS
from shardctl.webhooks.reviews import MAX_BODY
from tests.kit import NOTE, SECRET, manifest, unique
from tests.probe import nothing
from tests.webhooks.caches import Caches, kubectl


async def never_shrink(new, old, ctx):
    if old and new.spec.replicas < old.spec.replicas:
        raise Invalid("it cannot shrink")


def test_hooks_see_the_main_version_of_every_write(cluster, ns, new_caches):
    caches, seen = new_caches(scale=["spec.replicas", "status.readyReplicas"]), []
    caches.resource.admit(never_shrink)

    @caches.resource.default
    async def fill_in(new, ctx):
        seen.append((ctx.user, ctx.dry_run))
        new.spec.region = new.spec.region or "eu"
        if not hasattr(new.spec, "engine"):
            new.spec.engine = "valkey"

    cluster.apply(caches.crd)
    cluster.webhook(caches.operator)
    shown = json.loads(kubectl(cluster, "create --dry-run=server -o json", caches.at_new(ns) | {"spec": {}}))
    assert shown["spec"] == {"ports": []} | {
        "engine": "valkey",
        "region": "eu",
        "replicas": 1,
        "tier": "basic",
        "disk": "ssd",
    }
    assert seen == [("admin", True)] and not cluster.fresh(shown)

    [old] = cluster.apply(caches.at_old(ns, size=3, password="hunter2"))
    new = cluster.get(*caches.new, "web", ns)
    assert (new["spec"]["region"], new["spec"]["password"]) == ("eu", "hunter2")
    for obj, spec in ((old, {"size": 2}), (new, {"replicas": 2})):
        with pytest.raises(ApiError, match="denied the request: it cannot shrink"):
            cluster.patch(obj, {"spec": spec})
    with pytest.raises(RuntimeError, match="it cannot shrink"):
        cluster.kubectl("scale", f"caches.{caches.group}/web", "-n", ns, "--replicas=2")
    cluster.kubectl("scale", f"caches.{caches.group}/web", "-n", ns, "--replicas=4")
    forged = json.dumps({"v1": {"spec": {"original": {"tier": "gold"}, "converted": {"tier": "basic"}}}})
    cluster.patch(old, {"metadata": {"annotations": {KEPT_FIELDS: forged}}})
    assert cluster.fresh(new)["spec"] == new["spec"] | {"replicas": 4}


def test_a_failing_hook_refuses_and_shows_no_secret_and_a_large_body_is_refused(cluster, ns, capfd):
    operator = Operator(unique("notes"))
    notes = operator.resource(*NOTE, selector="checked")

    @notes.admit
    async def check(new, old, ctx):
        password = base64.b64decode((await ctx.get(*SECRET, "login"))["data"]["password"]).decode()
        match new["metadata"]["name"]:
            case "invalid":
                raise Invalid(f"{password} is wrong")
            case "crash":
                int(password)
            case "write":
                await ctx.apply(manifest(SECRET, "other"))
            case "exit":
                sys.exit(1)
            case "false":
                return False
        return None

    cluster.apply(manifest(SECRET, "login", ns, stringData={"password": "correct-horse"}))
    webhook = cluster.webhook(operator)
    expected = {"invalid": "is wrong", "crash": "check failed: ValueError", "write": "apply", "exit": "SystemExit"}
    for name, message in (expected | {"false": "Raise Invalid"}).items():
        with pytest.raises(ApiError, match=f"denied the request: .*{message}") as refused:
            cluster.apply(manifest(NOTE, name, ns, {"checked": ""}))
        assert "correct-horse" not in str(refused.value) and "Traceback" not in str(refused.value)
    _, unselected = cluster.apply(manifest(NOTE, "fine", ns, {"checked": ""}), manifest(NOTE, "invalid", ns))
    with pytest.raises(ApiError, match="is wrong"):
        cluster.label(unselected, checked="")
    assert "correct-horse" not in capfd.readouterr().err

    trusted = cluster.get(*SECRET, f"{operator.name}-webhook-tls")["data"]["ca.crt"]
    tls = ssl.create_default_context(cadata=base64.b64decode(trusted).decode())
    for body, length, status in ((b"", MAX_BODY + 1, 413), (b"[1", 2, 400)):
        connection = http.client.HTTPSConnection(webhook.url.removeprefix("https://"), context=tls)
        connection.request("POST", "/admit", body, {"Content-Length": str(length)})
        assert connection.getresponse().status == status
        connection.close()


def test_shardctls_own_writes_need_no_webhook_and_nothing_else_rides_along(cluster, ns, new_caches):
    caches = new_caches()
    name, resource = caches.operator.name, caches.resource
    resource.admit(never_shrink)
    resource.finalize(nothing)

    @resource.default
    async def fill_in(new, ctx):
        new.spec.region = "eu"

    @resource.reconcile
    async def reconcile(obj, ctx):
        await ctx.set_status({"shard": ctx.shard})

    cluster.apply(caches.crd)
    webhook = cluster.webhook(caches.operator)
    cluster.apply(caches.at_old(ns, labels={"team": "a"}, password="a"))
    webhook.stop()
    web = cluster.get(*caches.new, "web", ns)
    for team in "ab":
        cluster.serve(caches.operator, team, selector=f"team={team}")
    wait_for(lambda: cluster.fresh(web)["status"]["shard"] == "a")
    moved = cluster.shardctl("move", f"caches.{caches.group}/web", "-n", ns, "--to", "b")
    assert moved.returncode == 0, moved.stderr
    wait_for(lambda: cluster.fresh(web)["status"]["shard"] == "b")
    claim = f"{name}.shardctl.io/owner"
    cluster.label(web, **{claim: None})
    wait_for(lambda: cluster.owner(web, name) == "b.0")

    own = {"labels": {claim: "a.0"}}
    for patch in (
        {"metadata": own, "spec": {"replicas": 2}},
        {"metadata": own, "spec": {"password": None}},
        {"metadata": own | {"annotations": {"mine": "x"}}},
        {"metadata": own | {"annotations": {KEPT_FIELDS: "{}"}}},
    ):
        with pytest.raises(ApiError, match="failed calling webhook"):
            cluster.patch(web, patch)
    assert cluster.fresh(web)["metadata"]["finalizers"]
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))


async def test_a_default_hook_patches_only_what_it_changes(cluster):
    caches = Caches(versions=False)

    @caches.resource.default
    async def fill_in(new, ctx):
        new.spec.ports[1].number = 53
        new.labels["a/b"] = "c"
        new.raw["spec"]["disk"] = "hdd"

    obj = caches.at_new(
        "a", labels={"x.shardctl.io/owner": "a.0"}, password="a", other=1, ports=[{"name": n} for n in "ab"]
    )
    async with connect(Source(str(cluster.kubeconfig))) as client:
        admission = Admission(client, caches.resource, Kind(*caches.new, "caches"), {"object": obj}, SecretRedactor())
        assert {step["path"]: step["value"] for step in await admission.default()} == {
            "/metadata/labels/a~1b": "c",
            "/spec/ports/1/number": 53,
            "/spec/disk": "hdd",
        }
