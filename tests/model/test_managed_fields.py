"""The API server computes `managedFields`, so these tests run against a real one."""

import json

import pytest

from shardctl.model.managed_fields import still_applied, written_by
from tests import kit

MANAGER = "test"  # the one that `cluster.apply` uses
MAIN = "/spec/template/spec/containers/0"


def deployment(namespace):
    main = {
        "name": "main",
        "image": "web",
        "args": ["--port", "80"],
        "env": [{"name": "A", "value": "1"}, {"name": "EMPTY", "value": ""}],
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
        "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}},
    }
    pod = {
        "containers": [main],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
        "initContainers": [],
        "tolerations": [],
        "nodeSelector": {"pool": "web"},
        "securityContext": {},
        "hostNetwork": False,
    }
    template = {"metadata": {"labels": {"app": "web"}, "annotations": {}, "creationTimestamp": None}, "spec": pod}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    return kit.manifest(("apps/v1", "Deployment"), "web", namespace, {"app": "web"}, spec=spec)


def service(namespace):
    return kit.manifest(("v1", "Service"), "web", namespace, spec={"clusterIP": "None", "ports": [{"port": 80}]})


def config_map(namespace):
    manifest = kit.manifest(kit.CONFIG_MAP, "web", namespace, data={"a": "1", "b": ""})
    manifest["metadata"]["finalizers"] = ["example.com/keep"]
    return manifest


def site(namespace):
    return kit.site("web", namespace, {"title": "Web", "free": {"form": {"a": 1}, "list": [1, 2], "none": {}}})


def policy(namespace):
    """An empty selector means something: every pod."""
    spec = {"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]}
    return kit.manifest(("networking.k8s.io/v1", "NetworkPolicy"), "web", namespace, spec=spec)


def downward(namespace):
    """The server defaults fields inside a map that is owned as one value."""
    env = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    manifest = deployment(namespace)
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = env
    return manifest


@pytest.mark.parametrize(
    ("make", "op", "path", "value", "intact"),
    [
        (deployment, "add", "/metadata/labels/more", "x", True),
        (deployment, "add", f"{MAIN}/env/-", {"name": "INJECTED"}, True),
        (deployment, "add", "/spec/template/spec/containers/-", {"name": "sidecar", "image": "proxy"}, True),
        (deployment, "replace", "/spec/revisionHistoryLimit", 1, True),
        (deployment, "replace", "/spec/replicas", 3, False),
        (deployment, "replace", f"{MAIN}/image", "other", False),
        (deployment, "add", f"{MAIN}/args/-", "--more", False),
        (deployment, "replace", f"{MAIN}/env/0/value", "2", False),
        (deployment, "add", f"{MAIN}/env/1/value", "filled", False),
        (deployment, "remove", f"{MAIN}/env/0", None, False),
        (deployment, "remove", f"{MAIN}/env", None, False),
        (deployment, "remove", f"{MAIN}/ports/0", None, False),
        (deployment, "remove", f"{MAIN}/ports/1", None, False),
        (deployment, "remove", f"{MAIN}/resources/requests", None, False),
        (deployment, "add", "/spec/template/spec/nodeSelector/more", "x", False),
        (deployment, "add", "/spec/template/spec/tolerations", [{"operator": "Exists"}], False),
        (deployment, "add", "/spec/template/spec/initContainers", [{"name": "init", "image": "proxy"}], True),
        (deployment, "add", "/spec/template/metadata/annotations", {"restartedAt": "now"}, True),
        (deployment, "remove", "/metadata/labels", None, False),
        (downward, "add", "/metadata/labels/more", "x", True),
        (service, "add", "/metadata/labels", {"more": "x"}, True),
        (service, "replace", "/spec/ports/0/port", 81, False),
        (config_map, "add", "/data/c", "3", True),
        (config_map, "remove", "/data/b", None, False),
        (config_map, "remove", "/data", None, False),
        (config_map, "remove", "/metadata/finalizers", None, False),
        (site, "add", "/spec/free/form/b", 2, True),
        (site, "replace", "/spec/free/form/a", 2, False),
        (site, "remove", "/spec/free/form/a", None, False),
        (site, "add", "/spec/free/list/-", 3, False),
        (site, "remove", "/spec/free", None, False),
        (policy, "add", "/metadata/labels", {"more": "x"}, True),
        (policy, "replace", "/spec/podSelector", {"matchLabels": {"only": "some"}}, False),
        (policy, "remove", "/spec/ingress", None, False),
    ],
    ids=lambda each: each if isinstance(each, str) else getattr(each, "__name__", ""),
)
def test_only_a_change_to_an_applied_field_shows(cluster, ns, make, op, path, value, intact):
    manifest = make(ns)
    (live,) = cluster.apply(manifest)
    assert still_applied(manifest, live, MANAGER)
    patch = json.dumps([{"op": op, "path": path, "value": value}])
    cluster.kubectl("patch", manifest["kind"], "web", f"--namespace={ns}", "--type=json", f"--patch={patch}")
    assert still_applied(manifest, cluster.fresh(live), MANAGER) == intact


def test_a_status_write_changes_nothing_and_another_manager_has_applied_nothing(cluster, ns):
    live = cluster.patch(*cluster.apply(site(ns)), {"status": {"phase": "Ready"}}, status=True)
    assert still_applied(site(ns), live, MANAGER) and written_by(live, MANAGER)
    assert not still_applied(site(ns), live, "other") and not written_by(live, "other")
