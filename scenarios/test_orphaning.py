"""An operator removes its ownerReference so that keys and backups outlive their parent, and then loses them."""

import pytest

from shardctl.testing import wait_for
from tests.collecting import alive, collected, owners, reference_to
from tests.drivers.apps import app, becomes, operator_of, playbook
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, SECRET, manifest, site, unique
from tests.probe import Probe
from tests.programs import APPLY, JSON_PATCH, MERGE, STRATEGIC, send

ORPHANED = "sites.shardctl.io/let-go"
NO_OWNERS = {"metadata": {"ownerReferences": None}}


@pytest.fixture
def cluster(collecting):
    return collecting


def ways(live, parent, other):
    """Each way to take our reference off `live`, which has that and then `other`."""
    metadata = live["metadata"]
    bare = manifest(CONFIG_MAP, metadata["name"])

    def with_metadata(obj, **more):
        return obj | {"metadata": obj.get("metadata", {}) | more}

    ours = f"/metadata/ownerReferences/{owners(live).index('web')}"
    return {
        "merge": ("PATCH", MERGE, NO_OWNERS),
        "merge-one": ("PATCH", MERGE, with_metadata({}, ownerReferences=[other])),
        "merge-no-labels": ("PATCH", MERGE, with_metadata({}, ownerReferences=None, labels=None)),
        "strategic": ("PATCH", STRATEGIC, NO_OWNERS),
        "strategic-empty": ("PATCH", STRATEGIC, with_metadata({}, ownerReferences=[])),
        "strategic-one": ("PATCH", STRATEGIC, with_metadata({}, ownerReferences=[{"$patch": "delete", "uid": parent}])),
        "json": ("PATCH", JSON_PATCH, [{"op": "remove", "path": "/metadata/ownerReferences"}]),
        "json-one": ("PATCH", JSON_PATCH, [{"op": "remove", "path": ours}]),
        "json-whole": ("PATCH", JSON_PATCH, [{"op": "replace", "path": "/metadata", "value": bare["metadata"]}]),
        "put": ("PUT", None, live | {"metadata": {k: v for k, v in metadata.items() if k != "ownerReferences"}}),
        "put-one": ("PUT", None, with_metadata(live, ownerReferences=[other])),
        "replace": ("PUT", None, with_metadata(bare, resourceVersion=metadata["resourceVersion"])),
        "apply": ("PATCH", APPLY, with_metadata(bare, ownerReferences=[])),
    }


def test_what_a_program_orphans_in_any_way_stays_on_later_runs_after_a_move_and_at_the_end(cluster, ns):
    maps, roles = f"/api/v1/namespaces/{ns}/configmaps", "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    far, role = manifest(CONFIG_MAP, "far", cluster.namespace()), manifest(CLUSTER_ROLE, unique("role"))
    distant = [(f"/api/v1/namespaces/{far['metadata']['namespace']}/configmaps", far), (roles, role)]
    [bystander] = cluster.apply(manifest(SECRET, "other", ns))
    other, names = reference_to(bystander), []

    async def first_run(obj, proxy):
        uid = obj["metadata"]["uid"]
        held = await send(proxy, "POST", maps, manifest(CONFIG_MAP, "held"))
        for name in ways(held, uid, other):
            live = await send(proxy, "POST", maps, {"metadata": {"name": name, "ownerReferences": [other]}})
            method, patch, body = ways(live, uid, other)[name]
            response = await send(proxy, method, f"{maps}/{name}?fieldManager=program", body, patch=patch)
            assert "web" not in owners(response), name
            names.append(name)
        applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "new", "ownerReferences": []}}
        await send(proxy, "PATCH", f"{maps}/new?fieldManager=program", applied, patch=APPLY)
        names.append("new")
        for path, child in distant:
            await send(proxy, "POST", path, child)
            await send(proxy, "PATCH", f"{path}/{child['metadata']['name']}", NO_OWNERS, patch=STRATEGIC)
        await send(proxy, "POST", maps, manifest(CONFIG_MAP, "taken-back"))
        await send(proxy, "PATCH", f"{maps}/taken-back", NO_OWNERS)
        await send(proxy, "PATCH", f"{maps}/taken-back", {"metadata": {"ownerReferences": [reference_to(obj)]}})

    async def reconcile(obj, ctx):
        async with ctx.proxy() as proxy:
            if ctx.shard == "a":
                if not names:  # a write that strips a child's labels enqueues the parent again
                    await first_run(obj, proxy)
                return
            for name in [*names, "held"]:
                await send(proxy, "GET", f"{maps}/{name}")
                await send(proxy, "PUT", f"{maps}/{name}", manifest(CONFIG_MAP, name, data={"still": "updated"}))
        for name in ("held", "taken-back"):
            await ctx.ensure(manifest(CONFIG_MAP, name))
        await ctx.prune()

    probe = Probe(reconcile, owns=[], owns_any=True)
    [web] = cluster.apply(site("web", ns, team="a"))
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    wait_for(lambda: probe.seen() or probe.seen(phase="failed"))
    assert not probe.seen(phase="failed")
    cluster.label(web, team="b")
    probe.wait(shard="b")
    cluster.delete(web)
    collected(cluster, web)
    wait_for(lambda: not cluster.list(*CONFIG_MAP, ns, f"!{ORPHANED}"))
    left = cluster.list(*CONFIG_MAP, ns)
    assert [(each["metadata"]["name"], owners(each)) for each in left] == [(name, []) for name in sorted(names)]
    assert all(each["data"] == {"still": "updated"} for each in left)
    assert alive(cluster, far, role) == [True, True]


def test_orphaning_is_recorded_in_the_write_that_does_it(cluster, ns):
    maps, writes = f"/api/v1/namespaces/{ns}/configmaps", {}
    other = reference_to(cluster.apply(manifest(SECRET, "other", ns))[0])
    names = ["merge", "merge-one", "strategic", "strategic-one", "json", "json-one", "put", "put-one", "replace"]

    async def reconcile(obj, ctx):
        async with ctx.proxy() as proxy:
            for name in names:
                live = await send(proxy, "POST", maps, {"metadata": {"name": name, "ownerReferences": [other]}})
                method, patch, body = ways(live, obj["metadata"]["uid"], other)[name]
                writes[name] = await send(proxy, method, f"{maps}/{name}", body, patch=patch)

    probe = Probe(reconcile, owns=[], owns_any=True)
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    assert all(ORPHANED in response["metadata"]["labels"] for response in writes.values())
    edits = [each.name for each in cluster.audit() if each.verb in ("patch", "update") and each.name in names]
    assert edits == names


def test_what_a_hook_orphans_it_may_still_apply_and_may_take_back(cluster, ns):
    near, back = (manifest(CONFIG_MAP, name, ns) for name in ("near", "back"))
    far, role = manifest(CONFIG_MAP, "far", cluster.namespace()), manifest(CLUSTER_ROLE, unique("role"))
    far_back = manifest(CLUSTER_ROLE, unique("back"))

    async def patch(ctx, child, body):
        metadata = child["metadata"]
        await ctx.patch(child["apiVersion"], child["kind"], metadata["name"], body, metadata.get("namespace"))

    async def reconcile(obj, ctx):
        step = obj["spec"]["step"]
        for child in (near, far, role, back, far_back) if step < 3 else ():
            await ctx.apply(child | {"metadata": child["metadata"] | {"labels": {"step": str(step)}}})
            if step == 1:
                await patch(ctx, child, NO_OWNERS)
        if step == 4:
            for child in (back, far_back):
                await patch(ctx, child, {"metadata": {"ownerReferences": [reference_to(obj)]}})
        else:
            await ctx.prune()
        await ctx.set_status({"step": step})

    probe = Probe(reconcile, owns=[CONFIG_MAP, CLUSTER_ROLE])
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    for step, team in enumerate("abab", 1):
        [web] = cluster.apply(site("web", ns, {"step": step}, team=team))
        wait_for(lambda web=web, step=step: cluster.fresh(web)["status"]["step"] == step)
        assert owners(cluster.fresh(near)) == []
    assert cluster.fresh(near)["metadata"]["labels"]["step"] == "2"
    assert (owners(cluster.fresh(back)), owners(cluster.fresh(far_back))) == (["web"], [])
    cluster.delete(web)
    collected(cluster, web)
    wait_for(lambda: alive(cluster, back, far_back) == [False, False])
    assert alive(cluster, near, far, role) == [True] * 3


def test_a_reference_that_somebody_else_removes_is_put_back(cluster, ns):
    probe = Probe()
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    page = cluster.patch(manifest(CONFIG_MAP, "web", ns), NO_OWNERS)
    wait_for(lambda: owners(cluster.fresh(page)) == ["web"])
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(page))


def test_a_namespace_that_holds_an_orphaned_child_stays(cluster, ns):
    space = manifest(("v1", "Namespace"), unique("vault"))
    key = manifest(SECRET, "key", space["metadata"]["name"])

    async def reconcile(obj, ctx):
        await ctx.apply(space)
        await ctx.apply(key)
        await ctx.patch(*SECRET, "key", NO_OWNERS, space["metadata"]["name"])

    probe = Probe(reconcile, owns=[SECRET, ("v1", "Namespace")])
    [web] = cluster.apply(site("web", ns, team="a"))
    cluster.serve(probe.operator, "a", selector="team=a")
    probe.wait()
    cluster.delete(web)
    collected(cluster, web)
    assert alive(cluster, space, key) == [True, True]


def test_a_playbook_keeps_its_secret_and_its_volume_and_sees_the_policy(cluster, ns, tmp_path):
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kept = [manifest(SECRET, "key", ns), manifest(("v1", "PersistentVolumeClaim"), "backup", ns, spec=storage)]
    freed = [each | {"metadata": each["metadata"] | {"ownerReferences": None}} for each in kept]
    page = manifest(CONFIG_MAP, "page", ns)
    policy = {"policy": "{{ ansible_operator_meta.propagation_policy }}"}
    last_words = manifest(CONFIG_MAP, "last-words", ns, data=policy)
    last_words_freed = last_words["metadata"] | {"ownerReferences": None}
    play = playbook(
        tmp_path,
        {"kubernetes.core.k8s": {"definition": [page, *kept, *freed]}},
        {
            "kubernetes.core.k8s": {"definition": [last_words, last_words | {"metadata": last_words_freed}]},
            "when": "last is defined",
        },
    )
    operator = operator_of(tmp_path, playbook=play, finalizer={"name": "a.io/b", "vars": {"last": True}})
    [web] = cluster.apply(app(ns))
    cluster.serve(operator, "a", namespaces=[ns])
    becomes(cluster, web, "Successful")
    cluster.delete(web)
    collected(cluster, web)
    wait_for(lambda: not cluster.fresh(page))
    assert alive(cluster, *kept) == [True, True]
    assert cluster.fresh(last_words)["data"] == {"policy": "Background"}
