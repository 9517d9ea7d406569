"""Kinds of children that are only known at run time, and programs that make them through `ctx.proxy()`."""

import json

import pytest

from shardctl.model.errors import BadInput
from shardctl.proxy.redaction import Redactor
from shardctl.testing import wait_for
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, SECRET, SHARD, SITE, manifest, rule, site, unique
from tests.probe import Latch, Probe, once
from tests.programs import call, kubectl, opened, send

PARTITION, KINDS = "sites.shardctl.io/partition", "sites.shardctl.io/kinds"
OPEN = {"owns": [], "owns_any": True}


def test_a_kind_is_watched_from_its_first_child_and_the_next_owner_knows_it(cluster, ns):
    role, kept = unique("role"), manifest(CLUSTER_ROLE, unique("kept"))
    kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}

    async def reconcile(obj, ctx):
        if ctx.shard == "a":
            for child in (manifest(CONFIG_MAP, "page", data={"a": "b"}), manifest(CLUSTER_ROLE, role), kept):
                await ctx.apply(child)

    probe = Probe(reconcile, owns=[SECRET, ("nonesuch.shardctl.io/v1", "Foreseen")], owns_any=True)
    [web] = cluster.apply(site("web", ns, team="a"))
    for shard in "ab":
        cluster.serve(probe.operator, shard, selector=f"team={shard}")
    probe.wait()
    assert cluster.fresh(web)["metadata"]["annotations"] == {
        KINDS: "rbac.authorization.k8s.io/v1/ClusterRole,v1/ConfigMap"
    }
    probe.flush(cluster, cluster.namespace(), team="b")
    assert len(probe.seen(name="web")) == 1
    assert "secrets" not in {each.resource for each in cluster.audit() if each.agent == "shardctl"}

    cluster.label(web, team="b")
    probe.wait(shard="b", name="web")
    page = cluster.get(*CONFIG_MAP, "page", ns)
    assert page["metadata"]["labels"][PARTITION] == "b.0"
    cluster.patch(page, {"data": {"a": "edited"}})
    assert probe.wait(times=2, shard="b", name="web").trigger.kind == "ConfigMap"
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert not cluster.get(*CLUSTER_ROLE, role)
    assert cluster.fresh(kept)


def test_a_kind_that_is_not_watched_is_still_labeled_and_deleted(cluster, ns):
    role = manifest(CLUSTER_ROLE, unique("role"))

    async def reconcile(obj, ctx):
        await ctx.apply(role)

    probe = Probe(reconcile, **OPEN, watch_if=lambda api_version, kind, namespaced: namespaced)
    [web] = cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    assert cluster.fresh(role)["metadata"]["labels"][PARTITION] == "a.0"
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert not cluster.fresh(role)
    assert ("watch", "clusterroles") not in {(each.verb, each.resource) for each in cluster.audit()}


def test_what_a_program_creates_is_labeled_and_what_it_only_edits_is_not(cluster, ns):
    [theirs] = cluster.apply(manifest(CONFIG_MAP, "theirs", ns))
    maps, made = f"/api/v1/namespaces/{ns}/configmaps", unique("made")

    async def body(ctx):
        async with ctx.proxy() as proxy:
            await call(proxy, "POST", maps, manifest(CONFIG_MAP, "replaced"))
            await call(proxy, "PUT", f"{maps}/replaced", manifest(CONFIG_MAP, "replaced", data={"a": "b"}))
            await call(proxy, "POST", f"{maps}?dryRun=All", manifest(CONFIG_MAP, "dry"))
            await call(proxy, "PATCH", f"{maps}/theirs", {"data": {"a": "b"}})
            await call(proxy, "POST", "/api/v1/namespaces", manifest(("v1", "Namespace"), made))
            await kubectl(proxy, "create", "configmap", "typed")
            applied = json.dumps(manifest(CONFIG_MAP, "applied"))
            await kubectl(proxy, "apply", "--server-side", "--validate=false", "-f-", input=applied)
            return await kubectl(proxy, "get", "configmap", "typed")

    assert "typed" in once(cluster, ns, body, **OPEN)
    children = cluster.list(*CONFIG_MAP, ns, f"{PARTITION}=a.0")
    assert [each["metadata"]["name"] for each in children] == ["applied", "replaced", "typed"]
    assert {each["metadata"]["ownerReferences"][0]["name"] for each in children} == {"web"}
    assert cluster.fresh(theirs)["data"] == {"a": "b"}
    assert PARTITION not in cluster.get("v1", "Namespace", made)["metadata"]["labels"]


def test_a_programs_own_writes_enqueue_nothing_and_an_earlier_operators_child_is_adopted(cluster, ns):
    maps = f"/api/v1/namespaces/{ns}/configmaps"
    [web] = cluster.apply(site("web", ns))
    old = manifest(CONFIG_MAP, "old", ns)
    owner = {"apiVersion": SITE[0], "kind": SITE[1], "name": "web", "uid": web["metadata"]["uid"]}
    old["metadata"]["ownerReferences"] = [owner]
    cluster.apply(old)

    async def reconcile(obj, ctx):
        async with ctx.proxy() as proxy:
            await call(proxy, "GET", f"{maps}/old")
            _, scratch = await call(proxy, "POST", maps, {"metadata": {"generateName": "scratch-"}})
            path = f"{maps}/{scratch['metadata']['name']}"
            await call(proxy, "PATCH", path, {"data": {"a": "b"}})
            await call(proxy, "DELETE", path)

    probe = Probe(reconcile, **OPEN)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.patch(old, {"data": {"a": "edited"}})
    assert str(probe.wait(times=2).trigger) == f"ConfigMap {ns}/old modified"


def test_the_proxy_keeps_to_its_token_and_the_scope_and_ends_with_the_block(cluster, ns):
    other = cluster.namespace()

    async def body(ctx):
        async with ctx.proxy() as proxy:
            responses = [
                await call(proxy, "GET", f"/api/v1/namespaces/{ns}/secrets", token="another run's"),
                await call(proxy, "GET", f"/api/v1/namespaces/{other}/secrets"),
                await call(proxy, "POST", f"/api/v1/namespaces/{other}/configmaps", manifest(CONFIG_MAP, "x")),
                await call(proxy, "GET", "/api/v1/secrets"),
                await call(proxy, "DELETE", f"/api/v1/namespaces/{other}"),
                await call(proxy, "GET", f"/api/v1/namespaces/{ns}/secrets/nonesuch"),
                await call(proxy, "GET", "/apis/storage.k8s.io/v1/storageclasses"),
            ]
        return responses, proxy.kubeconfig

    responses, kubeconfig = once(cluster, ns, body, **OPEN)
    assert [status for status, _ in responses] == [401, 403, 403, 403, 403, 404, 200]
    assert f"the shard a covers {ns}" in responses[1][1]["message"]
    assert not kubeconfig.parent.exists()


def test_a_program_reads_in_the_operators_namespace_and_writes_nothing_there(cluster, ns):
    operator_ns = cluster.namespace()
    user, operator_ns_path = cluster.user(namespace=operator_ns), f"/api/v1/namespaces/{operator_ns}"
    cluster.grant(user, [rule("*", "*")])
    cluster.apply(
        *(manifest(SECRET, name, operator_ns, stringData={"key": f"in-{name}"}) for name in ("read", "watched"))
    )

    async def body(ctx):
        async with ctx.proxy() as proxy:
            responses = [
                await call(proxy, "GET", f"{operator_ns_path}/secrets/read"),
                await call(proxy, "GET", f"{operator_ns_path}/configmaps"),
                await call(proxy, "DELETE", f"{operator_ns_path}/secrets/read"),
                await call(proxy, "GET", f"{operator_ns_path}/pods/operator/proxy/reload"),
                await call(proxy, "GET", f"/apis/{SITE[0]}/namespaces/{operator_ns}/sites"),
            ]
            query = "watch=1&resourceVersion=0&fieldSelector=metadata.name=watched"
            async with opened(proxy, "GET", f"{operator_ns_path}/secrets?{query}") as watch:
                assert b"ADDED" in await watch.content.readline()
        return responses, proxy.redact("in-read in-watched")

    responses, said = once(cluster, ns, body, kubeconfig=user.kubeconfig, **OPEN)
    assert [status for status, _ in responses] == [200, 200, 403, 403, 403]
    assert "Add the namespace to the Shard" in responses[2][1]["message"]
    assert said == "<withheld> <withheld>"


@pytest.mark.parametrize(("query", "options"), [("?dryRun=All", None), ("", {"dryRun": ["All"]})])
def test_a_child_is_still_watched_after_a_dry_run_of_its_deletion(cluster, ns, query, options):
    page = manifest(CONFIG_MAP, "page", ns)

    async def reconcile(obj, ctx):
        await ctx.ensure(page)
        async with ctx.proxy() as proxy:
            await send(proxy, "DELETE", f"/api/v1/namespaces/{ns}/configmaps/page{query}", options)

    probe = Probe(reconcile, **OPEN)
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    cluster.patch(page, {"data": {"a": "edited"}})
    assert str(probe.wait(times=2).trigger) == f"ConfigMap {ns}/page modified"


def test_the_proxy_refuses_to_impersonate(cluster, ns):
    async def body(ctx):
        async with ctx.proxy() as proxy:
            path, headers = f"/api/v1/namespaces/{ns}/configmaps", {"Impersonate-User": "tenant"}
            return await call(proxy, "POST", path, manifest(CONFIG_MAP, "x"), headers=headers)

    status, refusal = once(cluster, ns, body, **OPEN)
    assert status == 403 and "impersonation off" in refusal["message"]
    assert not cluster.get(*CONFIG_MAP, "x", ns)


def test_the_proxy_sends_nothing_once_the_object_has_left(cluster, ns):
    responses = []

    async def reconcile(obj, ctx):
        async with ctx.proxy() as proxy:
            responses.append("ready")
            try:
                await Latch().passed()
            finally:
                responses.append(
                    await call(proxy, "POST", f"/api/v1/namespaces/{ns}/configmaps", manifest(CONFIG_MAP, "x"))
                )

    [web] = cluster.apply(site("web", ns, team="a"))
    cluster.serve(Probe(reconcile, **OPEN).operator, "a", selector="team=a")
    wait_for(lambda: responses)
    cluster.label(web, **{"team": "b", "sites.shardctl.io/owner": "b.0"})
    status, refusal = wait_for(lambda: responses[1])
    assert status == 403
    assert "has left this instance" in refusal["message"]
    assert not cluster.get(*CONFIG_MAP, "x", ns)


def test_a_proxy_needs_owns_any(cluster, ns):
    async def body(ctx):
        return ctx.proxy()

    assert "owns_any=True" in str(once(cluster, ns, body))


def test_a_preflight_hook_refuses_before_anything_is_written(cluster):
    operator = Probe().operator

    @operator.preflight
    def refuse():
        raise BadInput("Install it.")

    with pytest.raises(BadInput, match="Install it"):
        cluster.serve(operator, "a", selector="team=a")
    assert not cluster.list(*SHARD)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"data": {"k": "aHVudGVyMg=="}}, "hunter2"),
        ({"items": [{"data": {"k": "aHVudGVyMg=="}}]}, "aHVudGVyMg=="),
        ({"stringData": {"k": "hunter2"}}, "aHVudGVyMg=="),
        ({"stringData": {"k": "first\nsecond"}}, "first\\nsecond"),
        ({"stringData": {"k": "first\nsecond"}}, "second"),
    ],
)
def test_a_secrets_value_is_withheld_however_it_is_written(body, said):
    redactor = Redactor([])
    redactor.learn(json.dumps(body).encode())
    assert redactor.redact(f"it is {said}!") == "it is <withheld>!"
