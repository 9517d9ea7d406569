import json

import pytest

from shardctl.testing import wait_for
from tests.drivers.apps import app, becomes, recorded
from tests.drivers.releases import DEPLOYMENT, SERVICE, both_helms, revisions, write_chart
from tests.kit import CONFIG_MAP, SECRET, SITE, condition, events

pytestmark = pytest.mark.usefixtures("helm")

WEBHOOKS = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
# Helm installs this chart, though a server-side apply would refuse its Deployment. The API server normalizes many of
# the other values.
UNTIDY = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, annotations: null, creationTimestamp: null}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {}}
    spec:
      hostNetwork: false
      automountServiceAccountToken: false
      tolerations: []
      nodeSelector:
      imagePullPolicy: Always
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
        - name: app
          image: app:1
          env: [{name: A, value: "1"}, {name: B, value: ""}, {name: A, value: "2"}]
          ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}, {containerPort: 53, name: again}]
          resources: {requests: {cpu: "0.5", memory: 1024Mi}, limits: {cpu: 1}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      clusterIP: ""
      ports: [{name: tcp, port: 53, nodePort: 0}, {name: udp, port: 53, protocol: UDP, targetPort: null}]
  - apiVersion: v1
    kind: Secret
    metadata: {name: web}
    data: {wrapped: "aGVs\\nbG8=", certificate: ""}
    stringData: {password: hunter2}
---
apiVersion: demo.shardctl.io/v1
kind: Site
metadata: {name: web}
spec: {title: mine}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: db, args: [], resources: {limits: {cpu: 0.1}}}]}
  volumeClaimTemplates:
    - metadata: {name: data, annotations: {}}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: web}
spec:
  template:
    spec: {restartPolicy: Never, hostPID: false, containers: [{name: a, image: a, resources: {limits: {cpu: 0.1}}}]}
"""
INJECTED = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ .Release.Namespace }} }
webhooks:
  - name: check.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    rules: []  # so it is never called
    clientConfig: {caBundle: "", service: {name: web, namespace: {{ .Release.Namespace }} } }
"""
SETTINGS = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {a: chart, b: chart}}"


@pytest.fixture
def deploy(cluster, ns, load, tmp_path):
    """Serve a chart, and return its object and a function that waits for a reconcile which starts after the call."""

    def deploy(template, **entry):
        operator = load(chart=write_chart(tmp_path / "chart", template), **entry)
        ended = recorded(operator)
        [web] = cluster.apply(app(ns))
        cluster.serve(operator, "a", namespaces=[ns])
        becomes(cluster, web, "Deployed")
        wait_for(lambda: ended)

        def settle():
            for _ in range(2):  # the first to end may have been running already
                count = len(ended)
                cluster.label(web, poke=str(count))
                wait_for(lambda count=count: len(ended) > count)

        return web, settle

    return deploy


def edit(cluster, obj, *operations):
    """Each operation is a path and a value, or a path alone to remove it."""
    patch = [
        {"op": "add", "path": path, "value": value[0]} if value else {"op": "remove", "path": path}
        for path, *value in operations
    ]
    where = [obj["kind"], obj["metadata"]["name"], f"--namespace={obj['metadata'].get('namespace', '')}"]
    shown = ["--output=json", "--show-managed-fields"]
    return json.loads(cluster.kubectl("patch", *where, "--type=json", "--patch", json.dumps(patch), *shown))


@both_helms
def test_whatever_helm_installs_is_deployed_and_its_drift_is_corrected(cluster, ns, deploy):
    web, settle = deploy(UNTIDY)
    deployment, service, secret, site = (cluster.get(*kind, "web", ns) for kind in (DEPLOYMENT, SERVICE, SECRET, SITE))
    patched = {
        each.resource for each in cluster.audit() if each.is_write and (each.verb, each.name) == ("patch", "web")
    }
    assert patched == {"apps", "apps/status"}
    assert not condition(cluster.fresh(web), "Irreconcilable")
    cluster.clear_audit()
    settle()
    assert {each.resource for each in cluster.audit() if each.verb == "patch"} <= {
        "apps",
        "leases",
    }  # no dry run either

    pod, container = "/spec/template/spec", "/spec/template/spec/containers/0"
    for obj, *operations in [
        (deployment, (f"{container}/image", "app:2"), (f"{container}/resources/requests/cpu", "600m")),
        (deployment, (f"{container}/env/2/value", "3"), (f"{container}/ports/1",)),
        (deployment, (f"{pod}/automountServiceAccountToken",), (f"{pod}/hostNetwork", True), (f"{container}/ports",)),
        (deployment, ("/spec/strategy/type", "RollingUpdate")),
        (deployment, (f"{pod}/volumes/0/emptyDir",), (f"{pod}/volumes/0/secret", {"secretName": "web"})),
        (service, ("/spec/ports/1/port", 54)),
        (service, ("/spec/ports/0/name", "renamed")),
        (secret, ("/data/password", "eA=="), ("/data/wrapped",)),
        (site, ("/spec/title", "theirs")),
    ]:
        part = "data" if obj is secret else "spec"
        assert edit(cluster, obj, *operations)[part] != obj[part]
        wait_for(lambda obj=obj, part=part: cluster.fresh(obj)[part] == obj[part], what=str(operations))

    cluster.delete(deployment)
    again = wait_for(lambda: cluster.fresh(deployment))
    assert again["spec"] == deployment["spec"]
    assert again["metadata"]["ownerReferences"] == deployment["metadata"]["ownerReferences"]
    settle()
    assert not condition(cluster.fresh(web), "Irreconcilable")
    assert revisions(cluster, ns) == {1: "deployed"}


def test_what_others_fill_in_or_add_stays_through_a_repair(cluster, ns, deploy):
    _, settle = deploy(f"{UNTIDY}---{INJECTED}")
    hooks, secret, deployment = (
        cluster.get(*kind, name, ns) for kind, name in ((WEBHOOKS, ns), (SECRET, "web"), (DEPLOYMENT, "web"))
    )
    containers = "/spec/template/spec/containers"
    theirs = [
        edit(cluster, hooks, ("/webhooks/0/clientConfig/caBundle", "eA==")),
        edit(cluster, secret, ("/data/certificate", "eA==")),
        edit(cluster, deployment, ("/spec/replicas", 7), (f"{containers}/0", {"name": "mesh", "image": "mesh"})),
    ]
    settle()
    assert [cluster.fresh(obj) for obj in theirs] == theirs

    edit(cluster, hooks, ("/webhooks/0/timeoutSeconds", 9))
    edit(cluster, secret, ("/data/password", "eA=="))
    edit(cluster, deployment, (f"{containers}/1/image", "app:2"))
    for obj, part in zip(theirs, ("webhooks", "data", "spec"), strict=True):
        wait_for(lambda obj=obj, part=part: cluster.fresh(obj)[part] == obj[part])
    cluster.stop_all()
    cluster.delete(hooks)


def test_a_controller_that_keeps_undoing_a_repair_is_reported_and_not_fought_in_a_loop(cluster, ns, deploy):
    web, settle = deploy(SETTINGS)
    settings = cluster.get(*CONFIG_MAP, "web", ns)
    for _ in range(3):
        cluster.patch(settings, {"data": {"a": "theirs"}})
        wait_for(lambda: cluster.fresh(settings)["data"]["a"] == "chart")
    cluster.patch(settings, {"data": {"a": "theirs"}})
    [warning] = wait_for(lambda: events(cluster, web, "DriftContested"))
    assert warning.startswith("ConfigMap web is changed again and again, at data.a,")
    cluster.patch(settings, {"data": {"b": "theirs"}})
    wait_for(lambda: cluster.fresh(settings)["data"] == settings["data"])
    settle()


def test_drift_that_cannot_be_corrected_is_reported_and_blocks_no_other_object(cluster, ns, deploy):
    web, _ = deploy(f"{SETTINGS}\n---\n{SETTINGS.replace('web', 'second')}")
    first, second = (cluster.get(*CONFIG_MAP, name, ns) for name in ("web", "second"))
    cluster.patch(first, {"data": {"a": "theirs"}, "immutable": True})
    assert "immutable" in becomes(cluster, web, "Irreconcilable")["message"]
    cluster.patch(second, {"data": {"a": "theirs"}})
    wait_for(lambda: cluster.fresh(second)["data"] == second["data"])
    assert condition(cluster.fresh(web), "Deployed")["status"] == "True"
    cluster.delete(first)
    becomes(cluster, web, "Irreconcilable", "False")


def test_a_refused_repair_shows_nothing_from_the_environment(cluster, ns, deploy, monkeypatch):
    monkeypatch.setenv("TOKEN", "from-the-environment")
    mount = "image: app:1\n          volumeMounts: [{name: scratch, mountPath: /{{ .Values.token }} }]"
    web, _ = deploy(UNTIDY.split("---")[0].replace("image: app:1", mount), overrideValues={"token": "$TOKEN"})
    edit(
        cluster,
        cluster.get(*DEPLOYMENT, "web", ns),
        ("/spec/template/spec/volumes/1", {"name": "theirs"}),
        ("/spec/template/spec/containers/0/volumeMounts/0/mountPath", "/moved"),
        ("/spec/template/spec/containers/0/volumeMounts/1", {"name": "theirs", "mountPath": "/from-the-environment"}),
    )
    message = becomes(cluster, web, "Irreconcilable")["message"]
    assert "<withheld>" in message and "from-the-environment" not in message


@both_helms
def test_a_kept_object_outlives_its_parent_and_a_hooks_drift_is_not_corrected(cluster, ns, deploy, collector):
    def settings(name, annotation="x: z"):
        return f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, annotations: {{helm.sh/{annotation}}}}}}}"

    keep = "resource-policy: keep"
    documents = [
        *(settings(name, keep) for name in ("kept", "remade", "edited")),
        *(settings(name, "hook: post-install") for name in ("hook", "collected")),
        f"{{apiVersion: v1, kind: List, items: [{settings('listed', keep)}, {settings('plain')}]}}",
        settings("by-hand"),
    ]
    web, settle = deploy("\n---\n".join(documents), watchDependentResources=False)
    made = {obj["metadata"]["name"]: obj for obj in cluster.list(*CONFIG_MAP, ns)}
    cluster.delete(made["hook"])
    cluster.delete(made["remade"])
    cluster.patch(made["edited"], {"metadata": {"annotations": {"helm.sh/resource-policy": None}}})
    settle()
    assert not cluster.fresh(made["hook"])
    cluster.patch(made["by-hand"], {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})
    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(made["collected"]))
    left = {obj["metadata"]["name"]: obj["metadata"].get("ownerReferences") for obj in cluster.list(*CONFIG_MAP, ns)}
    assert left == dict.fromkeys(["kept", "remade", "edited", "listed", "by-hand"])
