"""The team chart's releases that serve no shard, and its permissions outside the scope."""

import re
import subprocess
import sys

import pytest

from tests.charts.helm import TEAM, HelmError, only
from tests.charts.test_gateway_values import CERTIFICATE, CONTAINER, pod, values
from tests.charts.test_team_chart import permissions, places
from tests.vendor import rule

SELECTOR = {"app.kubernetes.io/name": "vendor", "app.kubernetes.io/instance": "vendor"}
RBAC = {"rules": [rule("", "secrets pods/exec", "*"), rule("apps", "deployments", "create"), rule("", "*", "get")]}
PERMISSIONS = {"ServiceAccount", "ClusterRole", "ClusterRoleBinding"}


def flags(container):
    return {each.partition("=")[0] for each in container["args"]}


def test_a_webhook_release_takes_the_services_labels_and_has_no_shard(each_helm):
    gateway = {"webhookOnly": True, "serviceSelector": SELECTOR, "clusterDuties": True, "leaderLeases": ["one"]}
    manifests = each_helm.render(TEAM, values(gateway, rbac=RBAC, readNamespaces=["shared"]))
    assert {each["kind"] for each in manifests} == {*PERMISSIONS, "Deployment"}
    assert places(manifests, "secrets") == {"*"} and not places(manifests, "shards") | places(manifests, "leases")
    assert places(manifests, "apiservices") == {"*"}
    spec = only(manifests, "Deployment")["spec"]
    selected = spec["selector"]["matchLabels"]
    assert spec["template"]["metadata"]["labels"].items() >= (SELECTOR | selected).items()
    assert not selected.keys() & SELECTOR.keys()
    assert flags(spec["template"]["spec"]["initContainers"][0]) == {
        *(
            "gateway",
            "--operator",
            "--webhook-only",
            "--leader-lease",
            "--credentials-dir",
            "--listen",
            "--also-listen",
        ),
        *("--lease-duration", "--metrics-address", "--health-address", "--log-level", "--log-format"),
    }


@pytest.mark.parametrize(
    ("shard", "expected"),
    [
        ({"allNamespaces": True, "priority": -100}, {"--all", "--priority=-100", "--hash-by=name"}),
        ({"namespaces": ["a", "b"], "fieldSelector": "spec.x=y"}, {"--namespaces=a,b", "--field-selector=spec.x=y"}),
        (
            {
                "namespaceSelector": {"matchLabels": {"team": "a"}},
                "selector": {
                    "matchExpressions": [
                        {"key": "a", "operator": "NotIn", "values": ["x", "y"]},
                        {"key": "b", "operator": "DoesNotExist"},
                    ]
                },
            },
            {"--namespace-selector=team=a", "--selector=a notin (x,y),!b"},
        ),
    ],
)
def test_a_dry_run_is_a_job_with_its_scope_as_flags(each_helm, shard, expected):
    manifests = each_helm.render(TEAM, values(CONTAINER | {"dryRun": True}, shard))
    assert {each["kind"] for each in manifests} - {"Role", "RoleBinding"} == {*PERMISSIONS, "Job"}
    assert not places(manifests, "leases") | places(manifests, "pods")
    assert places(manifests, "apiservices") == places(manifests, "shards") == {"*"}
    assert bool(places(manifests, "namespaces")) == ("namespaceSelector" in shard)
    job = only(manifests, "Job")["spec"]
    spec = job["template"]["spec"]
    (gateway, operator), (report,) = spec["initContainers"], spec["containers"]
    assert set(gateway["args"]) >= {"--dry-run", "--timeout=120", *expected} and "--restart-pod" not in gateway["args"]
    assert ("--all" in gateway["args"]) == ("--all" in expected)
    assert (operator["args"], operator["restartPolicy"]) == (CONTAINER["args"], "Always")
    assert f"--report-dir={report['volumeMounts'][0]['mountPath']}" in gateway["args"]
    assert report["volumeMounts"][0] in gateway["volumeMounts"]
    assert 120 < spec["activeDeadlineSeconds"] < job["activeDeadlineSeconds"]


@pytest.mark.parametrize(
    ("files", "status", "shown"), [({"report": "é\n", "status": "1\n"}, 1, "é\n"), ({}, 2, "no report")]
)
def test_the_jobs_container_prints_the_report_or_gives_up(tmp_path, files, status, shown):
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    done = subprocess.run([sys.executable, TEAM / "files/print-report.py", tmp_path, "0"], capture_output=True)
    assert done.returncode == status and shown in done.stdout.decode()


def test_a_read_namespace_gets_only_verbs_that_read(helm):
    given = values({"clusterDuties": True}, rbac=RBAC, readNamespaces=["shared"])
    granted = {each[1:] for each in permissions(helm.render(TEAM, given)) if each[0] == "shared"}
    assert granted == {("secrets", "get"), ("secrets", "list"), ("secrets", "watch")}
    assert {"--read-namespace=shared", "--cluster-duties"} < set(pod(helm, given)[1]["args"])


def test_config_maps_and_certificates_are_replaced_by_the_releases_own(each_helm):
    gateway = {
        "configMaps": [{"name": "conf", "data": {"a": "{{ b }}\n"}}],
        "placeholderCertificates": ["webhook"],
        "envFrom": [{"configMapRef": {"name": "conf"}}, {"configMapRef": {"name": "other"}}],
        "volumes": [*CERTIFICATE["volumes"], {"name": "conf", "configMap": {"name": "conf"}}],
    }
    manifests = each_helm.render(TEAM, values(gateway))
    config, secret = only(manifests, "ConfigMap"), only(manifests, "Secret")
    spec = only(manifests, "Deployment")["spec"]["template"]["spec"]
    assert config["data"] == {"a": "{{ b }}\n"} and secret["data"].keys() > {"tls.crt", "tls.key"}
    assert spec["volumes"][-2:] == [
        {"name": "cert", "secret": {"secretName": secret["metadata"]["name"]}},
        {"name": "conf", "configMap": {"name": config["metadata"]["name"]}},
    ]
    assert [each["configMapRef"]["name"] for each in spec["containers"][0]["envFrom"]] == ["team-a.conf", "other"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (values({"webhookOnly": True, "dryRun": True}), "Keep one of them"),
        (values({"serviceSelector": SELECTOR}), "Only a webhook release may take over a Service"),
        (values({"webhookOnly": True, "placeholderCertificates": ["a"]}), "would not trust"),
        (values({"image": {}, "dryRun": True}), "gateway.dryRun is set, but gateway.image.repository is not"),
        (values(rbac={"clusterRoles": ["vendor"]}, readNamespaces=["a"]), 'cannot read the ClusterRole "vendor"'),
        (values(rbac={"otherNamespaces": [{"namespace": "a"}] * 2}), "lists a twice"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_wrong_values_are_refused_with_the_cause(helm, given, message):
    with pytest.raises(HelmError, match=re.escape(message)):
        helm.render(TEAM, given)
