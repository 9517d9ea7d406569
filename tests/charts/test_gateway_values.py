"""The team chart with a vendor's image."""

import json
import re

import pytest

from tests.charts.helm import TEAM, HelmError, only, team_values

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
VENDOR = {"repository": "registry.example.com/vendor", "tag": "2.10"}
LISTED = {"namespaces": ["a-dev", "home"]}
TEXT = ["{{ .Release.Name }}", "a: 'b' #c", 'x"\n---\nkind: Secret', " $(HOME) ", "yes", "1e3", "", "<é>&"]
CONTAINER = {
    "command": ["/manager"],
    "args": TEXT,
    "envFrom": [{"secretRef": {"name": "licence"}}],
    "ports": [{"name": "metrics", "containerPort": 8080}, {"name": "webhook", "containerPort": 9443}],
    "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8081}},
    "resources": {"limits": {"memory": 2_000_000_000}},
}
CERTIFICATE = {
    "volumes": [{"name": "cert", "secret": {"secretName": "webhook"}}],
    "volumeMounts": [{"name": "cert", "mountPath": "/certs"}],
}


def values(gateway=None, shard=LISTED, **more):
    return team_values(shard, target="", gateway={"image": VENDOR} | (gateway or {})) | more


def pod(helm, given):
    spec = only(helm.render(TEAM, given), "Deployment")["spec"]["template"]["spec"]
    (sidecar,), (operator,) = spec["initContainers"], spec["containers"]
    return spec, sidecar, operator


def test_the_vendors_container_is_as_it_was_given(each_helm):
    env = [{"name": f"V{number}", "value": text} for number, text in enumerate(TEXT)]
    spec, _, operator = pod(each_helm, values(CONTAINER | CERTIFICATE | {"env": env}))
    assert {key: operator[key] for key in CONTAINER} == CONTAINER
    assert (operator["image"], operator["env"][2:]) == ("registry.example.com/vendor:2.10", env)
    assert (spec["volumes"][-1:], operator["volumeMounts"][-1:]) == tuple(CERTIFICATE.values())


def test_only_the_sidecar_has_the_token_and_only_the_operator_is_sent_to_the_gateway(helm):
    spec, sidecar, operator = pod(helm, values())
    sidecar_mounts, operator_mounts = (
        {each["mountPath"]: each["name"] for each in container["volumeMounts"]} for container in (sidecar, operator)
    )
    (token,) = (each["name"] for each in spec["volumes"] if "projected" in each)
    assert spec["automountServiceAccountToken"] is False
    assert sidecar_mounts[ACCOUNT] == token and token not in operator_mounts.values()
    assert operator_mounts[ACCOUNT] == sidecar_mounts["/var/run/shardctl"]
    assert [each["value"] for each in operator["env"]] == ["127.0.0.1", "18443"]
    assert not [each for each in sidecar["env"] if each["name"].startswith("KUBERNETES")]
    assert (sidecar["restartPolicy"], sidecar["startupProbe"]["httpGet"]["path"]) == ("Always", "/readyz")


def test_the_sidecar_gets_its_flags_and_keeps_clear_of_the_usual_ports(helm):
    reused = {"drainMetrics": "", "allowOwnerlessDeletes": False}  # as --reuse-values brings them
    given = values(reused | {"leaderLeases": ["one", "two.example"]}, podMonitor={"enabled": True})
    _, sidecar, _ = pod(helm, given)
    assert sidecar["args"][0] == "gateway" and set(sidecar["args"]) >= {
        "--kind=sites.demo.shardctl.io",
        "--leader-lease=one",
        "--leader-lease=two.example",
        "--restart-pod",
        "--listen=127.0.0.1:18443",
        "--metrics-address=:18080",
        "--health-address=:18081",
    }
    (endpoint,) = only(helm.render(TEAM, given), "PodMonitor")["spec"]["podMetricsEndpoints"]
    assert {"name": endpoint["port"], "containerPort": 18080} in sidecar["ports"]


@pytest.mark.parametrize(
    ("gateway", "served"),
    [({}, True), ({"serveClusterName": False}, False), ({"ports": [{"containerPort": 443}]}, False)],
)
def test_the_clusters_dns_name_leads_to_the_gateway_unless_the_operator_needs_the_port(helm, gateway, served):
    spec, sidecar, _ = pod(helm, values(gateway))
    assert spec["securityContext"]["runAsNonRoot"]
    signs = (
        "hostAliases" in spec,
        "sysctls" in spec["securityContext"],
        "--also-listen=127.0.0.1:443" in sidecar["args"],
    )
    assert signs == (served,) * 3


@pytest.mark.parametrize(("verbs", "pinned"), [(["get"], True), (["delete"], False), (["*"], False)])
def test_a_pod_may_delete_only_itself_unless_the_operator_deletes_pods(helm, verbs, pinned):
    manifests = helm.render(TEAM, values(rbac={"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]}))
    assert any(each["metadata"]["name"].endswith(".restart.shardctl.io") for each in manifests) == pinned


@pytest.mark.parametrize(("shard", "places"), [(LISTED, ["a-dev", "home"]), ({"allNamespaces": True}, [None])])
def test_a_vendors_roles_are_bound_in_the_scope_and_in_the_operators_namespace(helm, shard, places):
    manifests = helm.render(TEAM, values(shard=shard, rbac={"clusterRoles": ["vendor:manager", "vendor:manager"]}))
    bindings = [each for each in manifests if each.get("roleRef", {}).get("name") == "vendor:manager"]
    assert [each["metadata"].get("namespace") for each in bindings] == places
    assert {each["roleRef"]["kind"] for each in bindings} == {"ClusterRole"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (values(target="sites.py"), "Both target and gateway.image are set"),
        (values({"image": {}, "args": ["-v"]}), "gateway.args is set, but gateway.image.repository is not"),
        (values({"image": {"repository": "vendor"}}), "Neither gateway.image.tag nor gateway.image.digest"),
        (values(image={}), "Name shardctl's own image"),
        (values(kinds=[]), "each kind that the operator reconciles"),
        (values({"env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "x"}]}), "must lead to the gateway"),
        (values({"ports": [{"containerPort": 18443}]}), "both listen on port 18443. Set ports.gateway"),
        (values(CONTAINER, ports={"metrics": 8080}), "both listen on port 8080. Set ports.metrics"),
        (values(ports={"gateway": 18081}), "a port of its own"),
        (values({"volumeMounts": [{"name": "shardctl-token", "mountPath": "/t"}]}), "is not in gateway.volumes"),
        (values(CERTIFICATE | {"volumeMounts": [{"name": "cert", "mountPath": ACCOUNT}]}), "gateway's credentials"),
        (values({"volumes": [{"name": "shardctl-token"}]}), 'a volume "shardctl-token" already'),
        (values(startupProbe=None), "before its gateway serves"),
        (values({"allowOwnerlessDeletes": True}), "add: --set gateway.allowOwnerlessDeletes=false"),
        (values({"drainMetrics": "http://127.0.0.1:8080/metrics"}), "gateway.drainMetrics has been removed"),
        (values({"args": [5]}), "got number, want string"),
        (values({"leaderLease": "one"}), "'leaderLease' not allowed"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_wrong_values_are_refused_with_the_cause(helm, given, message):
    with pytest.raises(HelmError, match=re.escape(message)):
        helm.render(TEAM, given)


def test_the_pod_is_admitted_at_the_restricted_level(helm, cluster):
    namespace = cluster.namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})
    spec, _, _ = pod(helm, values(CONTAINER | CERTIFICATE))
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", "namespace": namespace}, "spec": spec}
    options = ["--dry-run=server", "--warnings-as-errors", "--filename=-"]
    assert "created" in cluster.kubectl("create", *options, input=json.dumps(manifest))
