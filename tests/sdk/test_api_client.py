"""`ctx.api_client()`. That a handover waits for its writes is tested with the other late writes."""

import asyncio
import base64
import subprocess
import sys

import kopf
import pytest
from kubernetes.aio import client, dynamic, stream, watch

from shardctl.model.errors import ShardctlError
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SECRET, lease, manifest, site
from tests.kubelet import Kubelet
from tests.probe import Latch, Probe, once


async def kopf_handler(body, spec, name, namespace, api_client, **_):
    """A handler as it is written for kopf."""
    page = {"metadata": {"name": name}, "data": {"title": spec.get("title", "")}}
    kopf.append_owner_reference(page, owner=body)
    async with api_client as api:
        core = client.CoreV1Api(api)
        try:
            await core.create_namespaced_config_map(namespace, page)
        except client.ApiException as error:
            if error.status != 409:
                raise
            await core.patch_namespaced_config_map(name, namespace, {"data": page["data"]})
    async with api_client as api:
        pages = await client.CoreV1Api(api).list_namespaced_config_map(namespace)
        status = [{"op": "add", "path": "/status", "value": {"servedBy": pages.items[0].data["title"]}}]
        await client.CustomObjectsApi(api).patch_namespaced_custom_object_status(
            "demo.shardctl.io", "v1", namespace, "sites", name, status, _content_type="application/json-patch+json"
        )


@pytest.mark.parametrize("owns", [[], [CONFIG_MAP]], ids=["undeclared", "owned"])
def test_a_kopf_handler_runs_unchanged(cluster, ns, owns):
    async def reconcile(obj, ctx):
        await kopf_handler(body=obj, spec=obj["spec"], api_client=ctx.api_client(), **obj["metadata"])
        await ctx.prune()

    [web] = cluster.apply(site("web", ns, {"title": "one"}))
    cluster.serve(Probe(reconcile, owns=owns).operator, "a", namespaces=[ns])
    wait_for(lambda: cluster.fresh(web)["status"]["servedBy"] == "one")
    cluster.patch(web, {"spec": {"title": "two"}})
    wait_for(lambda: cluster.fresh(web)["status"]["servedBy"] == "two")
    metadata = cluster.get(*CONFIG_MAP, "web", ns)["metadata"]
    assert metadata["ownerReferences"][0]["uid"] == web["metadata"]["uid"] and "labels" not in metadata


def test_the_client_has_the_scope_of_ctx_and_can_watch(cluster, ns, tmp_path):
    outside = cluster.namespace()
    cluster.apply(manifest(CONFIG_MAP, "plain", ns))

    async def attempt(ctx):
        api = ctx.api_client()
        assert isinstance(api, client.ApiClient) and api is ctx.api_client()
        core = client.CoreV1Api(api)
        for call in (
            core.list_namespaced_secret(outside),
            core.list_namespaced_secret(ctx.home),
            core.list_secret_for_all_namespaces(),
            core.create_namespaced_secret(outside, manifest(SECRET, "new")),
            core.delete_namespace(outside),
        ):
            with pytest.raises(client.ApiException, match="the shard a covers") as refused:
                await call
            assert refused.value.status == 403
        kinds = (await dynamic.DynamicClient(api, cache_file=str(tmp_path / "kinds"))).resources
        assert (await (await kinds.get(api_version="v1", kind="ConfigMap")).get("plain", ns)).metadata.name == "plain"
        async with watch.Watch() as watching:
            async for event in watching.stream(core.list_namespaced_config_map, ns, resource_version="0"):
                return event["object"].metadata.name
        return None

    assert once(cluster, ns, attempt) == "plain"


def test_a_command_can_be_run_in_a_pod(cluster, ns):
    async def run(ctx):
        async with stream.WsApiClient(ctx.api_client().configuration) as api:
            # The API server translates only this version to SPDY, which is all that the stand-in kubelet speaks.
            api.set_default_header("sec-websocket-protocol", "v5.channel.k8s.io")
            core = client.CoreV1Api(api)
            return await core.connect_get_namespaced_pod_exec(
                "db", ns, command=["echo", "hello"], stdout=True, stderr=True
            )

    with Kubelet(cluster) as kubelet:
        kubelet.pod("db", ns)
        assert once(cluster, ns, run) == "hello\n"


def test_each_run_has_its_own_client_and_its_reads_trigger_the_next(cluster, ns):
    clients, errors = [], []

    async def reconcile(obj, ctx):
        for earlier in clients:
            call = client.CoreV1Api(earlier).create_namespaced_secret(ns, manifest(SECRET, "late"))
            errors.extend(await asyncio.gather(call, return_exceptions=True))
        clients.append(ctx.api_client())
        await client.CoreV1Api(clients[-1]).list_namespaced_secret(ns)

    probe = Probe(reconcile, reads=[SECRET])
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.apply(manifest(SECRET, "key", ns))
    probe.wait(times=2)
    assert [(type(each), "has ended" in str(each)) for each in errors] == [(ShardctlError, True)]
    assert clients[0].rest_client.pool_manager.closed and not cluster.get(*SECRET, "late", ns)


def test_a_write_after_the_lease_is_lost_is_refused(cluster, ns):
    never, refused = Latch(), []

    async def reconcile(obj, ctx):
        core = client.CoreV1Api(ctx.api_client())
        try:
            await never.passed()
        finally:
            call = core.create_namespaced_secret(ns, manifest(SECRET, "late"))
            refused.extend(await asyncio.gather(call, return_exceptions=True))

    probe = Probe(reconcile)
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns], lease_duration=3)
    probe.wait(phase="start")
    cluster.patch(lease(cluster, "sites.a.0"), {"spec": {"holderIdentity": "another", "leaseDurationSeconds": 600}})
    assert wait_for(lambda: refused)[0].status == 403 and not cluster.get(*SECRET, "late", ns)


def test_a_secret_that_the_client_read_is_redacted(cluster, ns):
    async def reconcile(obj, ctx):
        secret = await client.CoreV1Api(ctx.api_client()).read_namespaced_secret("key", ns)
        raise RuntimeError(f"cannot use {base64.b64decode(secret.data['a']).decode()}")

    cluster.apply(manifest(SECRET, "key", ns, stringData={"a": "hunter2"}), site("web", ns))
    cluster.serve(Probe(reconcile).operator, "a", namespaces=[ns])
    [said] = wait_for(lambda: [each["message"] for each in cluster.list("v1", "Event", ns) if "use" in each["message"]])
    assert "cannot use <withheld>" in said


def test_an_operator_that_does_not_use_the_package_does_not_import_it():
    code = (
        "import sys, pydantic, shardctl.hooks.serving, shardctl.sdk.proxying; from shardctl import Operator, Quantity;"
        "Operator('a').resource('a.io/v1', 'A', spec=pydantic.create_model('Spec', size=Quantity)); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "shardctl.sdk.context" in modules and "kubernetes" not in modules
