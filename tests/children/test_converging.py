"""Children that a forced apply alone does not bring in line, names that are taken, and the claim in a copy."""

import copy
import json
import re
import shlex

import pytest

from shardctl import ApiError, NotOurs
from shardctl.testing import wait_for
from tests.collecting import owners, reference_to
from tests.kit import CLAIM, CONFIG_MAP, SECRET, SITE, events, manifest, site
from tests.probe import Probe, once
from tests.programs import APPLY, JSON_PATCH, kubectl, opened, send

SERVICE, DEPLOYMENT, STATEFUL_SET = ("v1", "Service"), ("apps/v1", "Deployment"), ("apps/v1", "StatefulSet")
KINDS = [SERVICE, DEPLOYMENT, STATEFUL_SET]
CONTAINER = "/spec/template/spec/containers/0"


def workload(kind=DEPLOYMENT, labels=None, **spec):
    labels = labels or {"app": "web"}
    container = {
        "name": "web",
        "image": "web:1",
        "ports": [{"name": "web", "containerPort": 80}],
        "env": [{"name": "A", "value": "a"}],
        "livenessProbe": {"httpGet": {"port": 80}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "data", "configMap": {"name": "data"}}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return manifest(kind, "web", spec={"selector": {"matchLabels": labels}, "template": template, **spec})


def service(*ports):
    return manifest(SERVICE, "web", spec={"ports": list(ports)})


def edit(cluster, ns, child, **changes):
    """Set each path to its value, or remove it for None, as `kubectl edit` does."""
    steps = [
        {"op": "remove", "path": path} if value is None else {"op": "add", "path": path, "value": value}
        for path, value in changes.items()
    ]
    cluster.kubectl("patch", child["kind"], "web", "-n", ns, "--type=json", "-p", json.dumps(steps))


def serve_applying(cluster, ns, child):
    """An object whose spec is the manifest of its child."""

    async def reconcile(obj, ctx):
        await ctx.apply(json.loads(obj["spec"]["child"]))

    probe = Probe(reconcile, owns=KINDS)
    [web] = cluster.apply(site("web", ns, {"child": json.dumps(child)}))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    return probe, web, cluster.get(child["apiVersion"], child["kind"], "web", ns)


FROM_NAME = {"fieldRef": {"fieldPath": "metadata.name"}}
EDITS = {
    "named port": (service({"name": "web", "port": 80}), [{"/spec/ports/0/port": 81}]),
    "lone port": (
        service({"port": 80}),
        [{"/spec/ports/0/port": 81}, {"/spec/ports/0/protocol": "UDP"}],
    ),
    "port and target": (
        service({"name": "a", "port": 80, "targetPort": 80}, {"name": "b", "port": 90}),
        [{"/spec/ports/0/port": 81, "/spec/ports/0/targetPort": 81}],
    ),
    "pod": (
        workload(),
        [
            {f"{CONTAINER}/ports/0/containerPort": 81},
            {f"{CONTAINER}/name": "renamed"},
            {f"{CONTAINER}/env/0/name": "B"},
            {f"{CONTAINER}/volumeMounts/0/mountPath": "/elsewhere"},
            {f"{CONTAINER}/env/0/value": None, f"{CONTAINER}/env/0/valueFrom": FROM_NAME},
            {f"{CONTAINER}/livenessProbe/httpGet": None, f"{CONTAINER}/livenessProbe/exec": {"command": ["true"]}},
            {"/spec/template/spec/volumes/0/configMap": None, "/spec/template/spec/volumes/0/emptyDir": {}},
        ],
    ),
    "strategy": (workload(strategy={"type": "Recreate"}), [{"/spec/strategy/type": "RollingUpdate"}]),
}


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_to_a_list_key_or_to_one_of_several_choices_is_put_back(cluster, ns, case):
    child, edits = EDITS[case]
    _, _, before = serve_applying(cluster, ns, child)
    for changes in edits:
        edit(cluster, ns, child, **changes)
        wait_for(lambda: cluster.fresh(before)["spec"] == before["spec"], 20, str(changes))
    assert cluster.fresh(before)["metadata"]["uid"] == before["metadata"]["uid"]


def test_what_others_add_to_a_list_stays_while_an_edit_is_put_back(cluster, ns):
    child = service({"name": "web", "port": 80})
    _, _, live = serve_applying(cluster, ns, child)
    edit(cluster, ns, child, **{"/spec/ports/-": {"name": "mesh", "port": 15000}, "/spec/ports/0/port": 81})
    wait_for(lambda: sorted(each["port"] for each in cluster.fresh(live)["spec"]["ports"]) == [80, 15000])


@pytest.mark.parametrize(
    ("kind", "field", "type"), [(DEPLOYMENT, "strategy", "Recreate"), (STATEFUL_SET, "updateStrategy", "OnDelete")]
)
def test_a_value_that_rules_out_a_default_converges(cluster, ns, kind, field, type):
    probe, web, live = serve_applying(cluster, ns, workload(kind))
    cluster.patch(web, {"spec": {"child": json.dumps(workload(kind, **{field: {"type": type}}))}})
    probe.wait(times=2)
    after = cluster.fresh(live)
    assert (after["spec"][field], after["metadata"]["uid"]) == ({"type": type}, live["metadata"]["uid"])
    assert not probe.seen(phase="failed")


@pytest.mark.parametrize(
    ("before", "after", "field"),
    [
        (workload(), workload(labels={"app": "other"}), "spec.selector"),
        (workload(STATEFUL_SET, serviceName="a"), workload(STATEFUL_SET, serviceName="b"), "spec.serviceName"),
    ],
)
def test_a_change_to_an_immutable_field_names_it_and_deletes_nothing(cluster, ns, before, after, field):
    async def change(ctx):
        made = await ctx.apply(before)
        with pytest.raises(ApiError) as caught:
            await ctx.apply(after)
        return made, caught.value

    made, error = once(cluster, ns, change, owns=KINDS)
    assert error.status == 422 and f"does not take the manifest's {field}. " in str(error)
    assert cluster.fresh(made) == made
    [told] = events(cluster, cluster.get(*SITE, "web", ns), "ChildRefused")
    assert field in told and "put the old value back" in told and "delete" not in told.lower()


def test_the_remedy_for_an_immutable_field_keeps_the_old_child_through_a_prune(cluster, ns):
    async def rename(ctx):
        await ctx.apply(workload(STATEFUL_SET, serviceName="b") | {"metadata": {"name": "renamed"}})
        await ctx.prune()
        return "pruned"

    async def change(ctx):
        await ctx.apply(workload(STATEFUL_SET, serviceName="a"))
        await ctx.apply(workload(STATEFUL_SET, serviceName="b"))

    [annotation] = re.findall(r"annotate this one (\S+),", str(once(cluster, ns, change, owns=KINDS)))
    cluster.kubectl("annotate", "statefulset/web", "-n", ns, annotation)
    assert once(cluster, ns, rename, owns=KINDS) == "pruned"
    assert [each["metadata"]["name"] for each in cluster.list(*STATEFUL_SET, ns)] == ["renamed", "web"]


def restored(obj, namespace):
    """As a backup with labels, and no uids or ownerReferences, brings it back."""
    metadata = {part: obj["metadata"][part] for part in ("name", "labels", "annotations")}
    return obj | {"metadata": metadata | {"namespace": namespace}}


def test_a_child_that_is_restored_into_another_shards_namespace_is_adopted(cluster, ns):
    async def reconcile(obj, ctx):
        await ctx.apply(manifest(CONFIG_MAP, "page", data={"shard": ctx.shard}))
        await ctx.ensure(manifest(SECRET, "key", stringData={"made-by": ctx.shard}))

    probe, new = Probe(reconcile, owns=[CONFIG_MAP, SECRET]), cluster.namespace()
    cluster.apply(site("web", ns))
    cluster.serve(probe.operator, "a", namespaces=[ns])
    probe.wait()
    backup = [cluster.get(*CONFIG_MAP, "page", ns), cluster.get(*SECRET, "key", ns)]
    page, key = cluster.apply(*(restored(each, new) for each in backup))
    cluster.apply(site("web", new))
    cluster.serve(probe.operator, "b", namespaces=[new])
    probe.wait(shard="b")
    assert [owners(cluster.fresh(each)) for each in (page, key)] == [["web"]] * 2
    assert (cluster.fresh(page)["data"], cluster.fresh(key)["data"]) == ({"shard": "b"}, backup[1]["data"])
    assert [cluster.fresh(each) for each in backup] == backup


@pytest.mark.parametrize("taken_by", ["nobody", "a tracking label", "another operator", "an owner"])
def test_the_kubectl_line_in_not_ours_resolves_it(cluster, ns, taken_by):
    labels = {
        "a tracking label": {"sites.shardctl.io/parent": "x"},
        "another operator": {"mail.shardctl.io/parent": "x"},
    }
    theirs = manifest(CONFIG_MAP, "web", ns, labels.get(taken_by))
    if taken_by == "an owner":
        [owner] = cluster.apply(manifest(SECRET, "owner", ns))
        theirs["metadata"]["ownerReferences"] = [reference_to(owner, controller=True)]
    errors = []

    async def reconcile(obj, ctx):
        try:
            await ctx.apply(manifest(CONFIG_MAP, "web", data={"by": "us"}))
        except NotOurs as error:
            errors.append(str(error))  # so nothing but the line itself can enqueue the object

    cluster.apply(theirs, site("web", ns))
    cluster.serve(Probe(reconcile).operator, "a", namespaces=[ns])
    cluster.kubectl(*shlex.split(wait_for(lambda: errors[0]).partition("kubectl ")[2]))
    wait_for(lambda: cluster.fresh(theirs)["data"] == {"by": "us"})
    assert owners(cluster.fresh(theirs)) == ["web"]


def test_copying_the_claim_warns_once_and_ctx_labels_is_safe_to_copy(cluster, ns):
    async def body(ctx):
        safe = copy.deepcopy(workload(labels=ctx.labels))
        safe["metadata"]["name"] = "safe"
        pinned = workload(labels=(await ctx.get(*SITE, "web"))["metadata"]["labels"])
        return [(await ctx.apply(each))["spec"]["selector"]["matchLabels"] for each in (safe, pinned, pinned)]

    safe, pinned, _ = once(cluster, ns, body, owns=KINDS)
    assert (safe, pinned) == ({"tier": "gold"}, {"tier": "gold", CLAIM: "a.0"})
    [event] = cluster.list("v1", "Event", ns)
    assert (event["type"], event["reason"], event["count"]) == ("Warning", "ClaimCopied", 1)
    assert "spec.selector.matchLabels, spec.template.metadata.labels" in event["message"]


def test_a_program_never_sees_the_claim_and_cannot_strip_it(cluster, ns):
    sites = f"/apis/{SITE[0]}/namespaces/{ns}/sites"

    async def body(ctx):
        async with ctx.proxy() as proxy:
            web = await send(proxy, "GET", f"{sites}/web")
            seen = [web, await send(proxy, "GET", sites), await kubectl(proxy, "get", "sites", "--show-labels")]
            async with opened(proxy, "GET", f"{sites}?watch=true&resourceVersion=0") as watch:
                seen.append(json.loads(await watch.content.readline()))
            seen.append(await send(proxy, "PUT", f"{sites}/web", web | {"spec": {"title": "put"}}))
            seen.append(await send(proxy, "PATCH", f"{sites}/web/status", {"status": {"a": "b"}}))
            relabel = [{"op": "replace", "path": "/metadata/labels", "value": {"tier": "gold"}}]
            seen.append(await send(proxy, "PATCH", f"{sites}/web", relabel, patch=JSON_PATCH))
            applied = manifest(SITE, "web", spec={"title": "applied"})
            seen.append(await send(proxy, "PATCH", f"{sites}/web?fieldManager=p&force=true", applied, patch=APPLY))
            return seen

    for response in map(json.dumps, once(cluster, ns, body, owns=[], owns_any=True)):
        assert "gold" in response and "sites.shardctl.io/" not in response
    web = cluster.get(*SITE, "web", ns)
    assert (web["metadata"]["labels"][CLAIM], web["spec"]) == ("a.0", {"title": "applied"})
