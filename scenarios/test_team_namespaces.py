"""Each team has permissions in its own namespaces alone, and still reads cluster-scoped kinds and its own licence."""

from shardctl import Watch
from shardctl.testing import wait_for
from tests.kit import SECRET, SITE, manifest, rule, shard, site, team_user, unique
from tests.probe import Probe, page

STORAGE_CLASS = ("storage.k8s.io/v1", "StorageClass")
NAMESPACED = ("sites", "configmaps", "secrets", "leases")


def test_no_request_is_forbidden_and_no_list_or_watch_spans_the_cluster(cluster):
    dev, prod, operator_ns, theirs = (cluster.namespace() for _ in range(4))
    storage = manifest(STORAGE_CLASS, unique("fast"), provisioner="example.com/disk")
    cluster.apply(storage, shard("a", namespaces=[dev, prod]), shard("b", namespaces=[theirs]))
    user = team_user(cluster, "a", [dev, prod], operator_ns=operator_ns)
    cluster.grant(user, [rule("storage.k8s.io", "storageclasses", "get list watch")])
    for namespace in (dev, prod, operator_ns):
        cluster.grant(user, [rule("", "secrets", "get list watch")], namespace)

    async def reconcile(obj, ctx):
        found = await ctx.get(*STORAGE_CLASS, storage["metadata"]["name"])
        licence = await ctx.get(*SECRET, "licence", ctx.home)
        peers = await ctx.list(*SITE)
        await page(obj, ctx)
        await ctx.event("Served", "The page is built.")
        await ctx.set_status({"disk": found["provisioner"], "licensed": bool(licence), "peers": len(peers)})

    probe, jobs = Probe(reconcile, reads=[STORAGE_CLASS, Watch(*SECRET, fields="metadata.name=licence")]), []

    @probe.operator.lifespan
    async def background_job(reader):
        jobs.append(sorted(each["metadata"]["name"] for each in await reader.list(*SITE)))
        yield

    web, api, other = cluster.apply(site("web", dev), site("api", prod), site("other", theirs))
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig)
    probe.wait(times=2)
    assert cluster.fresh(web)["status"] == {"servedBy": "a", "disk": "example.com/disk", "licensed": False, "peers": 2}
    cluster.apply(manifest(SECRET, "licence", operator_ns, stringData={"key": "1234"}))
    wait_for(lambda: all(cluster.fresh(each)["status"]["licensed"] for each in (web, api)))
    assert str(probe.wait(name="web", times=2).trigger) == f"Secret {operator_ns}/licence added"
    assert jobs == [["api", "web"]] and cluster.owner(other, "sites") is None

    requests = cluster.audit(user)
    assert {each.resource for each in requests} >= {*NAMESPACED, "storageclasses"}
    assert not [each for each in requests if each.status == 403]
    assert not [each for each in requests if each.resource in NAMESPACED and not each.namespace]
    cluster.delete(storage)
