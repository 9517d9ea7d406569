"""Objects and fields that a failed install or upgrade added are removed once the spec no longer asks for them."""

import subprocess

import pytest

from shardctl.drivers.helm.drift import removal_patch
from shardctl.testing import wait_for
from tests.drivers.apps import app, becomes
from tests.drivers.releases import DEPLOYMENT, both_helms, revisions, write_chart
from tests.kit import CONFIG_MAP, events, rule
from tests.webhook import webhook

pytestmark = pytest.mark.usefixtures("helm")

BINDING = ("rbac.authorization.k8s.io/v1", "RoleBinding")
CHART = """
{{- range .Values.maps }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . }}}}
{{- end }}
{{- if .Values.debug }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: debug}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: app
          env: [{name: MODE, value: web}{{ if .Values.debug }}, {name: DEBUG, value: "1"}{{ end }}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: web}
spec:
  schedule: {{ .Values.schedule | default "@daily" | quote }}
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}}
"""


@pytest.fixture
def chart(tmp_path):
    return write_chart(tmp_path / "chart", CHART)


def variables(cluster, ns):
    [container] = cluster.get(*DEPLOYMENT, "web", ns)["spec"]["template"]["spec"]["containers"]
    return [each["name"] for each in container["env"]]


@both_helms
def test_the_edit_that_fixes_a_first_install_removes_only_what_it_drops(cluster, ns, load, chart):
    [web] = cluster.apply(app(ns, debug=True, schedule="never", maps=["data", "kept", "taken"]))
    cluster.serve(load(chart=chart), "a", namespaces=[ns])
    becomes(cluster, web, "ReleaseFailed")
    data, kept, taken = cluster.list(*CONFIG_MAP, ns)
    assert cluster.get(*BINDING, "debug", ns) and variables(cluster, ns) == ["MODE", "DEBUG"]
    cluster.patch(web, {"spec": {"maps": "no list"}})  # it does not render, so Helm records nothing
    wait_for(lambda: "range can't iterate" in becomes(cluster, web, "ReleaseFailed")["message"])
    cluster.patch(kept, {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})
    cluster.patch(taken, {"metadata": {"annotations": {"meta.helm.sh/release-name": "another"}}})

    cluster.patch(web, {"spec": {"debug": False, "schedule": None, "maps": ["data"]}})
    assert becomes(cluster, web, "Deployed")["reason"] == "InstallSuccessful"
    assert not cluster.get(*BINDING, "debug", ns) and variables(cluster, ns) == ["MODE"]
    left = cluster.list(*CONFIG_MAP, ns)
    assert [each["metadata"]["uid"] for each in left] == [each["metadata"]["uid"] for each in (data, kept, taken)]
    assert list(revisions(cluster, ns).values()) == ["deployed"]


def test_a_failed_upgrade_leaves_nothing_even_after_more_failures_than_the_history_holds(cluster, ns, load, chart):
    [web] = cluster.apply(app(ns, maps=["data"]))
    cluster.serve(load(chart=chart), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    cluster.patch(web, {"spec": {"debug": True, "schedule": "never"}})
    becomes(cluster, web, "ReleaseFailed")
    assert variables(cluster, ns) == ["MODE", "DEBUG"]
    cluster.patch(web, {"spec": {"debug": False, "maps": None}})
    becomes(cluster, web, "ReleaseFailed")
    failed = max(revisions(cluster, ns))
    wait_for(lambda: max(revisions(cluster, ns)) >= failed + 2)
    assert cluster.get(*CONFIG_MAP, "data", ns)  # the deployed revision still has it
    cluster.patch(web, {"spec": {"schedule": "@hourly", "maps": ["data"]}})
    assert becomes(cluster, web, "Deployed")["reason"] == "UpgradeSuccessful"
    assert not cluster.get(*BINDING, "debug", ns) and variables(cluster, ns) == ["MODE"]


def test_a_leftover_that_cannot_be_removed_is_reported_and_blocks_nothing(cluster, ns, load, tmp_path):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, immutable: true, data: {{ toJson .Values.a }}}"
    template += "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Values.other }}}}"
    [web] = cluster.apply(app(ns, a={"mode": "web", "debug": "on"}, other="NOT_A_NAME"))
    cluster.serve(load(chart=write_chart(tmp_path / "chart", template)), "a", namespaces=[ns])
    becomes(cluster, web, "ReleaseFailed")
    cluster.patch(web, {"spec": {"a": {"debug": None}, "other": "good"}})
    becomes(cluster, web, "Deployed")
    [output] = events(cluster, web, "LeftoverKept")
    assert "ConfigMap web" in output and "immutable" in output


def test_an_interrupted_removal_is_finished_before_the_next_upgrade(cluster, ns, load, chart):
    def review(new, old):
        if "DEBUG" in str(old["spec"]) and "DEBUG" not in str(new["spec"]):
            new["metadata"] = "broken"  # the API server responds to this with a 500

    [web] = cluster.apply(app(ns, debug=True, schedule="never"))
    instance = cluster.serve(load(chart=chart), "a", namespaces=[ns])
    becomes(cluster, web, "ReleaseFailed")
    with webhook(cluster, ns, "deployments", review):
        cluster.patch(web, {"spec": {"debug": False, "schedule": None}})
        wait_for(lambda: "deployed" in revisions(cluster, ns).values(), 120)
        becomes(cluster, web, "ReleaseFailed")
        instance.stop()
    assert variables(cluster, ns) == ["MODE", "DEBUG"]
    cluster.patch(web, {"spec": {"schedule": "@hourly"}})
    cluster.serve(load(chart=chart), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    assert variables(cluster, ns) == ["MODE"] and "failed" not in revisions(cluster, ns).values()


@pytest.mark.parametrize("upgraded", [False, True], ids=["unchanged", "upgraded-meanwhile"])
def test_a_leftover_is_removed_once_that_is_permitted(cluster, ns, load, chart, upgraded):
    user, rbac = cluster.user(), BINDING[0].partition("/")[0]
    groups = ("", "apps", "batch", "shardctl.io", "drivers.shardctl.io", "coordination.k8s.io", "events.k8s.io")
    cluster.grant(user, [*(rule(group, "*") for group in groups), rule(rbac, "*", "get list watch create patch bind")])
    [web] = cluster.apply(app(ns, debug=True, schedule="never"))
    cluster.serve(load(chart=chart), "a", namespaces=[ns], kubeconfig=user.kubeconfig)
    becomes(cluster, web, "ReleaseFailed")
    cluster.patch(web, {"spec": {"debug": False, "schedule": None}})
    becomes(cluster, web, "Deployed")
    if upgraded:
        cluster.patch(web, {"spec": {"schedule": "@hourly"}})
        becomes(cluster, web, "Deployed")
    assert cluster.get(*BINDING, "debug", ns) and events(cluster, web, "LeftoverKept")
    cluster.grant(user, [rule(rbac, "rolebindings", "delete")], ns)
    cluster.label(web, reconcile="now")
    wait_for(lambda: "failed" not in revisions(cluster, ns).values())
    assert not cluster.get(*BINDING, "debug", ns)


def test_taking_a_release_over_removes_nothing(cluster, ns, load, helm, chart):
    command = [helm, f"--kubeconfig={cluster.kubeconfig}", f"--namespace={ns}", "upgrade", "--install", "web", chart]
    for values, status in (("debug=false", 0), ("debug=true,schedule=never", 1), ("debug=false", 0)):
        assert subprocess.run([*command, f"--set={values}"], capture_output=True).returncode == status
    [web] = cluster.apply(app(ns, debug=False))
    cluster.serve(load(chart=chart), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    assert cluster.get(*BINDING, "debug", ns) and list(revisions(cluster, ns)) == [1, 2, 3]


A, B = {"name": "a"}, {"name": "b"}


@pytest.mark.parametrize(
    ("dropped", "wanted", "live", "patch"),
    [
        ({"x": 1, "y": 2}, {"y": 3}, {"x": 1, "y": 3, "z": 4}, {"x": None}),
        ({"x": 1}, {}, {"x": 2}, None),  # it was never written, or someone has changed it
        ({"x": 1}, {}, {}, None),
        ({"probe": {"path": "/"}}, {}, {"probe": {"path": "/", "period": 10}}, {"probe": None}),
        ({"labels": {"x": "1"}}, {}, {"labels": {"x": "1", "theirs": "2"}}, {"labels": {"x": None}}),
        ({"limits": {"cpu": 0.5}}, {}, {"limits": {"cpu": "500m"}}, {"limits": {"cpu": None}}),
        ({"args": ["-v"]}, {}, {"args": ["-v"]}, {"args": None}),
        ({"args": ["-v"]}, {}, {"args": ["-v", "-theirs"]}, None),
        ({"env": [A]}, {}, {"env": [A, B]}, {"env": [B]}),
        ({"env": [A, B]}, {"env": [B]}, {"env": [A, B]}, {"env": [B]}),
        ({"env": [A | {"value": "1"}]}, {"env": [A]}, {"env": [A | {"value": "1"}, B]}, {"env": [A, B]}),
        ({"rules": [{"verb": "*"}]}, {"rules": [{"verb": "get"}]}, {"rules": [{"verb": "get"}]}, None),
    ],
)
def test_only_what_the_failed_attempt_has_written_is_removed(dropped, wanted, live, patch):
    assert removal_patch({"spec": dropped}, [{"spec": wanted}], {"spec": live}) == ({"spec": patch} if patch else {})
