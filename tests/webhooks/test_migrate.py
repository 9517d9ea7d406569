import asyncio

import pytest

from shardctl import ApiError, Operator
from shardctl.commands import migrate
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ShardctlError
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, manifest
from tests.webhooks.caches import Old, kubectl

DEPLOYMENT = "apps/v1", "Deployment"
POD = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}}


async def reconcile(obj, ctx):
    await ctx.apply(manifest(DEPLOYMENT, obj.name, spec={"selector": {"matchLabels": {"a": "b"}}, "template": POD}))
    await ctx.set_condition("Ready", True, ctx.shard.title())


def test_a_version_is_retired(cluster, ns, new_caches, monkeypatch):
    caches = new_caches(owns=[DEPLOYMENT, CONFIG_MAP])
    caches.resource.reconcile(reconcile)
    earlier = Operator(caches.operator.name)
    earlier.resource(*caches.old, spec=Old, owns=[DEPLOYMENT]).reconcile(reconcile)

    def run(dry_run=False):
        async def connected():
            async with connect(Source(str(cluster.kubeconfig))) as client:
                return await migrate.migrate_all(client, caches.operator, dry_run=dry_run)

        return asyncio.run(connected())[0]

    kubectl(cluster, "apply", caches.first_crd)
    cluster.kubectl("wait", "--for=condition=Established", f"crd/caches.{caches.group}")
    kubectl(cluster, "apply --server-side", caches.at_old(ns, size=3))
    instance = cluster.serve(earlier, "a", namespaces=[ns])
    child = wait_for(lambda: cluster.get(*DEPLOYMENT, "web", ns))
    instance.stop()
    foreign = manifest(CONFIG_MAP, "foreign", ns)
    foreign["metadata"]["ownerReferences"] = child["metadata"]["ownerReferences"]
    cluster.apply(caches.at_old(ns, "bad", flavor="broken"), foreign)
    with pytest.raises(ShardctlError, match="shardctl crd"):
        run()
    [failure] = run(dry_run=True).failures
    assert failure.startswith(f"Cache {ns}/bad: up failed")

    webhook = cluster.webhook(caches.operator)
    kubectl(cluster, "apply", caches.crd)
    wait_for(lambda: '/v1"' in cluster.kubectl("get", "--raw", f"/apis/{caches.group}"))
    failed = run()
    assert f"Cannot convert Cache {ns}/bad from v1alpha1 to v1: up failed: ValueError" in failed.failures[0]
    assert cluster.fresh(caches.crd)["status"]["storedVersions"] == ["v1alpha1", "v1"]
    monkeypatch.setattr("tests.webhooks.caches.UNKNOWN_FLAVORS", ())
    webhook.stop()
    with pytest.raises(ApiError, match="conversion webhook"):
        cluster.label(caches.at_new(ns), team="b")
    webhook = cluster.webhook(caches.operator)

    planned = run(dry_run=True)
    assert (planned.objects, planned.references, planned.stored_versions) == (2, 2, ["v1alpha1", "v1"])
    for references in (2, 0):
        done = run()
        assert (done.objects, done.references, done.stored_versions, done.failures) == (2, references, ["v1"], [])
    for each in (child, foreign):
        assert cluster.fresh(each)["metadata"]["ownerReferences"][0]["apiVersion"] == caches.new[0]
    assert cluster.fresh(child)["metadata"]["generation"] == child["metadata"]["generation"]

    webhook.stop()
    assert len(cluster.list(*caches.new, ns)) == 2
    caches.resource.versions.clear()
    kubectl(cluster, "apply", caches.crd)
    wait_for(lambda: "v1alpha1" not in cluster.kubectl("get", "--raw", f"/apis/{caches.group}"))
    kubectl(cluster, "apply --server-side", caches.at_new(ns, replicas=5))
    web = cluster.get(*caches.new, "web", ns)
    assert (web["spec"]["replicas"], web["spec"]["engine"]) == (5, "redis")
    cluster.serve(caches.operator, "a", namespaces=[ns])
    wait_for(
        lambda: any(
            each.get("observedGeneration") == web["metadata"]["generation"] and each["type"] == "Ready"
            for each in cluster.fresh(web)["status"]["conditions"]
        )
    )
    assert cluster.fresh(child)["metadata"]["generation"] == child["metadata"]["generation"]
