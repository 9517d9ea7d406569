"""The team chart's release that runs `shardctl webhook`."""

import base64
import contextlib
import http.client
import json
import re
import signal
import socket
import ssl

import pytest
import yaml

from shardctl.testing import wait_for
from shardctl.webhooks.names import CRD, MUTATING, VALIDATING
from tests import kit
from tests.charts.helm import ROOT, TEAM, Helm, HelmError, Pod, attempt, container, only, team_values
from tests.charts.test_team_chart import LISTED, permissions, places

TUTORIAL = ROOT / "docs/tutorial"
NAME = "databases.shardctl.io"


def values(**more):
    return team_values(LISTED, webhook={"enabled": True}) | more


def test_one_value_turns_a_shards_values_into_two_replicas_behind_a_service(each_helm):
    manifests = each_helm.render(TEAM, values(qps=5, readNamespaces=["shared"]))
    assert {each["kind"] for each in manifests} == {
        *("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
        *("Deployment", "PodDisruptionBudget", "Service", MUTATING.name, VALIDATING.name),
    }
    deployment, service = only(manifests, "Deployment"), only(manifests, "Service")["spec"]
    assert deployment["spec"]["replicas"] == 2
    assert service["selector"] == deployment["spec"]["selector"]["matchLabels"]
    (port,), main = service["ports"], container(deployment)
    assert port["port"] == 443 and {"name": port["targetPort"], "containerPort": 9443} in main["ports"]
    assert "--listen=:9443" in main["args"] and "--qps=5" not in main["args"] and main["lifecycle"]["preStop"]


@pytest.mark.parametrize(
    ("given", "replicas", "has_budget"),
    [
        (values(replicas=0, podDisruptionBudget={"enabled": False}), 0, False),
        (team_values(LISTED), 1, False),
        (team_values(LISTED, podDisruptionBudget={"enabled": True}), 1, True),
    ],
)
def test_only_a_webhook_is_redundant_by_default_and_the_values_decide(helm, given, replicas, has_budget):
    manifests = helm.render(TEAM, given)
    assert only(manifests, "Deployment")["spec"]["replicas"] == replicas
    assert any(each["kind"] == "PodDisruptionBudget" for each in manifests) == has_budget


def test_a_given_certificate_is_mounted_and_a_shards_writes_are_not_granted(helm):
    rbac = {
        "rules": [kit.rule("", "secrets"), kit.rule("", "configmaps", "get")],
        "homeRules": [kit.rule("", "services", "list"), kit.rule("", "pods", "get delete")],
        "clusterRules": [kit.rule("admissionregistration.k8s.io", MUTATING.plural, "get create patch")],
        "clusterRoles": ["admin"],
    }
    manifests = helm.render(TEAM, values(rbac=rbac, webhook={"enabled": True, "certificateSecret": "issued"}))
    assert {each[1:] for each in permissions(manifests) if each[2] not in ("get", "list")} == {
        (kind.plural, "patch") for kind in (CRD, MUTATING, VALIDATING)
    }
    granted = [places(manifests, each) for each in ("sites", "configmaps", "services", "secrets", "pods")]
    assert granted == [{"*"}, {"*"}, {"home"}, set(), set()]
    assert only(manifests, "ClusterRoleBinding")["roleRef"]["name"] != "admin"
    deployment = only(manifests, "Deployment")
    mount = container(deployment)["volumeMounts"][-1]
    assert f"--cert-dir={mount['mountPath']}" in container(deployment)["args"] and "subPath" not in mount
    volume = {"name": mount["name"], "secret": {"secretName": "issued"}}
    assert volume in deployment["spec"]["template"]["spec"]["volumes"]


def test_wrong_values_are_refused_with_the_cause(helm):
    with pytest.raises(HelmError) as refused:
        helm.render(TEAM, values(kinds=[], ports={"health": 9443}), release="1.a")
    for message in ("kinds is empty", "Set ports.health to another port", "cannot name the webhook's Service"):
        assert message in str(refused.value)
    with pytest.raises(HelmError, match=re.escape("set gateway.webhookOnly instead")):
        helm.render(TEAM, values(target="", gateway={"image": {"repository": "vendor", "tag": "1"}}))


def connect_as_the_api_server(pod, client_config):
    """No Service leads to a pod here, so this connects to its port, and checks the certificate for the Service."""
    tls = ssl.create_default_context(cadata=base64.b64decode(client_config["caBundle"]).decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    host = "{name}.{namespace}.svc".format(**client_config["service"])
    port = pod.spec["containers"][0]["ports"][-1]["containerPort"]
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.sock = tls.wrap_socket(socket.create_connection(("127.0.0.1", port), 30), server_hostname=host)
    return contextlib.closing(connection)


def convert(connection):
    legacy = yaml.safe_load((TUTORIAL / "legacy.yaml").read_text())
    request = {"uid": "1", "desiredAPIVersion": "example.com/v1", "objects": [legacy]}
    review = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}
    connection.request("POST", "/convert", json.dumps(review), {"Content-Type": "application/json"})
    response = connection.getresponse()
    assert json.load(response)["response"]["convertedObjects"][0]["spec"]["storageClass"] == "fast"
    return response


@pytest.mark.parametrize("version", ["helm3", "helm4"])
def test_the_registration_outlives_an_upgrade_and_goes_with_an_uninstall(cluster, ns, tmp_path, version):
    helm, target = Helm(version, tmp_path, cluster.kubeconfig), TUTORIAL / "databases.py"

    def registered():
        return [cluster.get(kind.api_version, kind.name, NAME).get("webhooks") for kind in (MUTATING, VALIDATING)]

    [crd] = cluster.apply(yaml.safe_load((TUTORIAL / "database-crd.yaml").read_text()))
    try:
        printed = yaml.safe_load(cluster.shardctl("rbac", target).stdout)
        helm("install", "hooks", TEAM, "-n", ns, values=values(operator="databases", target=str(target), **printed))
        pod, other = (Pod(cluster, "hooks", ns, start=False) for _ in range(2))
        wait_for(lambda: cluster.allows(pod.user, "get", "example.com", "databases"))
        wait_for(lambda: cluster.allows(pod.user, "create", "", "secrets", ns, "databases-webhook-tls"))
        for each in (pod, other):
            each.start()
        for each in (pod, other):
            each.await_ready()
        before, conversion = registered(), cluster.fresh(crd)["spec"]["conversion"]
        client_config = conversion["webhook"]["clientConfig"]
        assert all(before) and cluster.get("v1", "Service", client_config["service"]["name"], ns)
        assert [each for each in cluster.audit(pod.user) if each.status == 403] == []
        assert not cluster.allows(pod.user, "list", "", "secrets", "default")

        # Each replica has the certificate, and one that stops closes a connection only after a response.
        for each in (pod, other):
            with connect_as_the_api_server(each, client_config) as connection:
                assert not convert(connection).will_close
                each.process.signal(signal.SIGTERM)
                wait_for(lambda: convert(connection).will_close)
        assert pod.process.wait() == other.process.wait() == 0

        # No pod is left to register again. The tag is in a label, so Helm has to change the configurations.
        helm("upgrade", "hooks", TEAM, "-n", ns, "--reuse-values", "--set-string=image.tag=2.0")
        assert registered() == before
        helm("rollback", "hooks", "-n", ns)
        assert registered() == before

        # A pod that has yet to lose its permissions cannot bring back what the uninstall has deleted.
        empty = kit.manifest((MUTATING.api_version, MUTATING.name), NAME)
        cluster.delete(empty)
        assert "forbidden" in attempt(pod.user, lambda client: client.apply(MUTATING, empty))
        helm("upgrade", "hooks", TEAM, "-n", ns, "--reuse-values")
        assert cluster.fresh(empty)
        helm("uninstall", "hooks", "-n", ns)
        assert not any(cluster.get(kind.api_version, kind.name, NAME) for kind in (MUTATING, VALIDATING))
        assert cluster.fresh(crd)["spec"]["conversion"] == conversion
    finally:
        helm("uninstall", "hooks", "-n", ns, "--ignore-not-found")
        cluster.kubectl("delete", "crd", crd["metadata"]["name"])
