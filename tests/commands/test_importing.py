"""What `shardctl import` makes of a vendor's objects."""

import copy
import json
import re
import shlex

import msgspec
import pytest

from shardctl.commands.importing.conversion import Request, convert
from shardctl.commands.importing.permissions import as_values, sort_rules
from shardctl.commands.importing.values import Values
from shardctl.commands.importing.vendor import Rule, Vendor
from shardctl.model.errors import BadInput
from shardctl.model.go_yaml import from_yaml
from tests.vendor import (
    CRDS,
    GROUP,
    HOME,
    KIND_RULES,
    LABELS,
    NAME,
    OWN_NAMESPACE,
    binding,
    crd,
    granted,
    install,
    obj,
    rule,
    workload,
)

TEXT = [
    "a: 'b' #c",
    'x"\n---\nkind: Secret',
    " $(HOME) ",
    "yes",
    "y",
    "1e3",
    "",
    "é\u2028a: b",
    "\x1b[2J",
    "a\r\nb\r\n",
]
BLOCKS = ["a\n\n  b\n", "a\nb", " a\nb\n", "a\nb\n\n", "\na", "a\n  \nb \n", "a\n---\n# b\n", "a\n\tb", "a\n  "]


def vendor_of(manifests):
    vendor = Vendor()
    vendor.add(copy.deepcopy(manifests), "stdin")
    return vendor


class Imported:
    def __init__(self, manifests, **flags):
        request = Request("queues", "./out", {"team-a": ["a-dev"]}, "registry.example.com/shardctl:1", **flags)
        self.result = convert(vendor_of(manifests), request, "stdin")
        self.files = {name.removesuffix(".yaml"): next(from_yaml(text)) for name, text in self.result.files.items()}
        self.shared, self.rest = self.files["operator"], self.files["rest"]
        self.gateway, self.warnings = self.shared["gateway"], "\n".join(self.result.warnings)
        self.forward, self.back = (
            [line for step in steps for line in step.commands] for steps in (self.result.steps, self.result.steps_back)
        )


def without(manifests, kind):
    return [each for each in manifests if each["kind"] != kind]


@pytest.mark.parametrize(
    ("rules", "flags", "kinds", "unsplit"),
    [
        (KIND_RULES, {}, "Broker Queue", "clusterpools topics"),
        (KIND_RULES[:2], {}, "Broker Queue Topic", "clusterpools"),
        ([rule(GROUP, "*", "*")], {}, "Broker Queue Topic", "clusterpools"),
        (KIND_RULES, {"kinds": ["topic", f"clusterpools.{GROUP}"]}, "Topic ClusterPool", "brokers queues"),
        ([rule(GROUP, "clusterpools clusterpools/status", "*")], {}, "ClusterPool", ""),
        ([rule(GROUP, "brokers brokers/status brokers/finalizers topics/finalizers", "*")], {}, "Broker", ""),
        (
            [*KIND_RULES, rule("gateway.example.com", "routes routes/finalizers", "*")],
            {},
            "Broker Queue",
            "clusterpools topics",
        ),
    ],
)
def test_the_kinds_to_split_and_those_that_are_warned_of(rules, flags, kinds, unsplit):
    found = Imported(install(kind_rules=rules), **flags)
    assert [each["kind"] for each in found.shared["kinds"]] == kinds.split()
    assert found.files["platform"]["kinds"] == found.shared["kinds"]
    assert sorted(re.findall(rf"(\w+)\.{GROUP}", found.warnings)) == unsplit.split()
    assert found.shared.get("shard") == ({"hashBy": "Namespace"} if " " in kinds else None)


def test_teams_of_cluster_scoped_kinds_go_by_label():
    found = Imported(install(), kinds=["clusterpools"])
    assert any("shard.selector.matchLabels.team=team-a" in line for line in found.forward)


@pytest.mark.parametrize(
    ("given", "namespaced", "cluster_wide"),
    [
        (rule("", "pods nodes/proxy", "get"), [rule("", "pods", "get")], [rule("", "nodes/proxy", "get")]),
        (rule(GROUP, "signers", "approve", "a/*"), [], [rule(GROUP, "signers", "approve", "a/*")]),
        (
            rule("x.io", "routes routeclasses", "get"),
            [rule("x.io", "routes", "get")],
            [rule("x.io", "routeclasses", "get")],
        ),
        (
            rule("node.k8s.io", "*", "get"),
            [rule("node.k8s.io", "*", "get")],
            [rule("node.k8s.io", "runtimeclasses", "get")],
        ),
        (
            rule(GROUP, "*", "*"),
            [rule(GROUP, "*", "*")],
            [rule(GROUP, "clusterpools clusterpools/status clusterpools/finalizers", "*")],
        ),
        (rule("*", "namespaces", "get"), [rule("*", "namespaces", "get")], [rule("", "namespaces", "get")]),
        (
            {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
            [],
            [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}],
        ),
    ],
)
def test_rules_are_sorted_by_the_scope_of_their_resources(given, namespaced, cluster_wide):
    found = sort_rules([msgspec.convert(given, Rule)], vendor_of(CRDS).kinds)
    assert (as_values(found.namespaced), as_values(found.cluster)) == (namespaced, cluster_wide)


def test_only_the_catch_all_writes_webhook_configurations_and_other_namespaces():
    found = Imported([*install(), *granted("dns", [rule("", "services", "get update")], "dns"), binding("view")])
    reader = {"namespace": "kube-system", "roles": ["extension-apiserver-authentication-reader"]}
    for rbac, verbs in ((found.shared["rbac"], "get"), (found.rest["rbac"], "get update")):
        assert rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", verbs) in rbac["clusterRules"]
        assert rbac["otherNamespaces"] == [{"namespace": "dns", "rules": [rule("", "services", verbs)]}, reader]
    assert found.shared["rbac"]["clusterRoles"] == ["view"] and "ClusterRole view is not in" in found.warnings


def test_an_aggregated_role_has_the_rules_of_its_parts():
    part, _ = granted("part", KIND_RULES)
    part["metadata"]["labels"] = {"part": "true"}
    whole, bound = granted("whole", None)
    whole["aggregationRule"] = {"clusterRoleSelectors": [{"matchLabels": {"part": "true"}}]}
    assert len(Imported([*install(kind_rules=[]), part, whole, bound]).shared["kinds"]) == 2


@pytest.mark.parametrize(
    ("args", "team_args", "read", "scope", "warning"),
    [
        (["--shared-namespace=$(NS)"], [f"--shared-namespace={HOME}"], [HOME], None, "lets every team's operator read"),
        (["--shared-namespace", HOME], None, [HOME], None, "lets every team's operator read"),
        (["--operator-namespace=$(NS)"], None, None, None, "--operator-namespace is the pod's own namespace"),
        (["--leader-election-namespace=kube-system"], ["--leader-election-namespace=$(NS)"], None, None, ""),
        (["--namespaces", "a,b", "--watch-namespace=$(NS)", "-v"], ["-v"], None, ["a", "b", HOME], ""),
        (["--service=kube-system/kubelet"], None, None, None, "--service names the namespace kube-system"),
        (["--all-namespaces=true", "--image=default/app"], None, None, None, ""),
    ],
)
def test_arguments_that_name_a_namespace(args, team_args, read, scope, warning):
    found = Imported(install(workload(args=args, env=[{"name": "NS", **OWN_NAMESPACE}])))
    assert (found.gateway["args"], found.shared.get("readNamespaces")) == (team_args or args, read)
    assert found.rest["shard"].get("namespaces") == scope and ("allNamespaces" in found.rest["shard"]) != bool(scope)
    assert warning in found.warnings and ("\n--" in f"\n{found.warnings}") == bool(warning)
    if team_args or "operator.yaml. The catch-all" in found.warnings:
        assert found.rest["gateway"]["args"] == args


def test_a_vendor_with_roles_alone_gets_a_catch_all_for_their_namespace():
    found = Imported([*install(kind_rules=[]), *granted("local", KIND_RULES, HOME)])
    assert found.rest["shard"]["namespaces"] == [HOME] and KIND_RULES[0] in found.shared["rbac"]["rules"]


@pytest.mark.parametrize(
    ("changes", "flags", "leases", "warning"),
    [
        ({}, {}, ["queue-leader"], None),
        ({"config": "leaderElection:\n  resourceName: abc.io\n"}, {}, ["abc.io"], None),
        ({"lease_rules": [rule("coordination.k8s.io", "leases", "*")]}, {}, [], "Set gateway.leaderLeases"),
        ({"lease_rules": []}, {"leader_leases": ["given"]}, ["given"], None),
        ({"lease_rules": []}, {}, [], "its controllers must be turned off"),
        ({"operator": workload(args=["--leader-elect=false"])}, {}, [], "its controllers must be turned off"),
    ],
)
def test_the_leader_lease(changes, flags, leases, warning):
    found = Imported(install(**changes), **flags)
    assert found.gateway["leaderLeases"] == leases
    assert warning in found.warnings if warning else "leader" not in found.warnings
    assert leases or "args" in found.files["webhook"]["gateway"]


@pytest.mark.parametrize(
    ("config", "for_teams"),
    [
        ("a: 1\nenable-webhook: true\n", "a: 1\nenable-webhook: false\n"),
        (
            "internalCertManagement:\n  enable: true\nb:\n  enable: true",
            "internalCertManagement:\n  enable: false\nb:\n  enable: true",
        ),
        ("a: 1\n", None),
    ],
)
def test_a_team_neither_needs_nor_renews_the_webhooks_certificate(config, for_teams):
    found = Imported(install(config=config))
    assert found.gateway["configMaps"] == [{"name": "config", "data": {"config.yaml": for_teams or config}}]
    assert found.gateway["placeholderCertificates"] == ["tls"]
    assert ("Turn the operator's certificate management" in found.warnings) == (for_teams is None)
    for name in ("rest", "webhook"):
        assert found.files[name]["gateway"].items() >= {"configMaps": [], "placeholderCertificates": []}.items()
    webhook = found.files["webhook"]["gateway"]
    assert (webhook["serviceSelector"], webhook["startupProbe"]["tcpSocket"]) == (LABELS, {"port": 9443})


def test_a_webhook_that_another_workload_serves_is_left_alone():
    manifests = install()
    next(each for each in manifests if each["kind"] == "Service")["spec"]["selector"] = {"app": "dashboard"}
    found = Imported(manifests)
    assert "webhook" not in found.files and "the Secret tls" in found.warnings
    assert not [line for line in found.forward if "webhook.yaml" in line or "service/" in line]


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"runAsUser": 1000, "fsGroup": 5}, {"runAsUser": 1000}),
        ({"runAsNonRoot": True}, {"runAsNonRoot": True}),
        ({"runAsUser": 0}, {"runAsUser": 0, "runAsNonRoot": False}),
        ({}, {"runAsNonRoot": False}),
    ],
)
def test_the_pods_user_applies_to_the_operator_alone(pod, expected):
    found = Imported(install(workload(pod={"securityContext": pod})))
    assert found.gateway["securityContext"] == expected | {"readOnlyRootFilesystem": False}
    assert found.shared.get("podSecurityContext") == ({"fsGroup": 5} if "fsGroup" in pod else None)


def test_the_sidecar_keeps_clear_of_the_operators_ports():
    assert Imported(install(workload(args=["--metrics=:18080", "--x=28080"]))).shared["ports"] == {"metrics": 28081}


def test_the_vendor_and_the_catch_all_never_overlap_and_the_webhook_outlasts_both():
    def order(lines, *words):
        return [next(number for number, line in enumerate(lines) if word in line) for word in words]

    found = Imported(install(workload(kind="StatefulSet")))
    stop, start = (f"scale statefulset/{NAME} -n {HOME} --replicas={number}" for number in (0, 1))
    forward = order(
        found.forward, "dryRun", "webhook.yaml", stop, "--for=delete", "install queues-rest", "install queues-team-a"
    )
    back = order(
        found.back,
        "queues-team-a",
        "queues-rest",
        "--for=delete",
        "shardctl uninstall",
        start,
        "readyReplicas",
        "webhook",
    )
    assert (forward, back) == (sorted(forward), sorted(back))


def test_the_vendors_pods_leave_the_webhooks_service_before_they_stop():
    found = Imported(install())
    (step,) = (each for each in found.result.steps if "Stop the vendor's" in each.text)
    narrow, pause, stop, _, restore = map(shlex.split, step.commands)
    assert (pause[0], stop[-1]) == ("sleep", "--replicas=0")
    for words, value in ((narrow, "queues-webhook-only"), (restore, None)):
        assert words[:5] == ["kubectl", "patch", "service/webhook", "-n", HOME]
        assert json.loads(words[-1]) == {"spec": {"selector": {"shardctl.io/webhook": value}}}
    assert step.commands[-1] in found.back


@pytest.mark.parametrize("probe", [None, "livenessProbe", "readinessProbe", "startupProbe"])
def test_on_the_way_back_the_vendors_pod_is_not_ready_before_its_webhook_listens(probe):
    operator = workload(**{probe: {"httpGet": {"port": 8081}}} if probe else {})
    operator["spec"]["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy"})
    back = Imported(install(operator)).back
    before_start = back[next(number for number, line in enumerate(back) if " scale " in line) - 1]
    if probe in ("readinessProbe", "startupProbe"):
        assert not [line for line in back if "readinessProbe" in line]
    else:
        assert json.loads(shlex.split(before_start)[-1]) == [
            {"op": "test", "path": "/spec/template/spec/containers/1/name", "value": "manager"},
            {
                "op": "add",
                "path": "/spec/template/spec/containers/1/readinessProbe",
                "value": {"tcpSocket": {"port": 9443}},
            },
        ]


def test_an_olm_bundle_is_stopped_through_its_cluster_service_version():
    deployment = {"name": NAME, "spec": workload(volumeMounts=[])["spec"]}
    strategy = {"deployments": [deployment], "permissions": [{"serviceAccountName": NAME, "rules": KIND_RULES}]}
    spec = {
        "install": {"strategy": "deployment", "spec": strategy},
        "installModes": [{"type": "AllNamespaces", "supported": True}],
        "webhookdefinitions": [{"deploymentName": NAME, "containerPort": 443, "targetPort": 9443}],
    }
    bundle = obj("operators.coreos.com/v1alpha1", "ClusterServiceVersion", "queues.v2", "placeholder", spec=spec)
    found = Imported([*CRDS, bundle], namespace="operators")
    assert found.rest["shard"]["allNamespaces"] and found.files["webhook"]["gateway"]["serviceSelector"] == LABELS
    assert {each["secret"]["secretName"] for each in found.gateway["volumes"]} == {f"{NAME}-service-cert"}
    assert any("patch clusterserviceversion/queues.v2 -n operators" in line for line in found.forward)
    assert not [line for line in found.forward + found.back if " scale " in line]
    assert "/spec/install/spec/deployments/0/spec/template/spec/containers/0/readinessProbe" in "".join(found.back)


def test_the_namespace_comes_from_a_binding_if_the_manifests_name_none():
    manifests = install()
    for each in manifests:
        if each["metadata"].get("namespace") == HOME:
            del each["metadata"]["namespace"]
    assert Imported(without(manifests, "Namespace")).files == Imported(install()).files


@pytest.mark.parametrize("text", TEXT + BLOCKS)
def test_text_stays_text(text):
    values = Values(text)
    values.set("gateway.args", [text], text)
    values.set("gateway.configMaps", [{"name": "a", "data": {"b": text, "n": "", "c" * 200: text}}], f"{text} a: b")
    values.set("podAnnotations", {"key": text})
    assert list(from_yaml(values.text())) == [values.data]


@pytest.mark.parametrize(
    ("manifests", "flags", "message"),
    [
        (CRDS, {}, "There is no operator in stdin"),
        (without(install(), "ClusterRoleBinding"), {}, "The input has no operator"),
        (without(install(), "CustomResourceDefinition"), {}, f"no CRD for brokers.{GROUP}"),
        (
            [*install(), binding("queues", account="dashboard")],
            {},
            "or deployment/dashboard. Choose one with --workload",
        ),
        (install(), {"workload": "other"}, "no workload 'other'"),
        (install(), {"container": "other"}, "has the containers manager"),
        (install(), {"kinds": ["brokrs"]}, "Did you mean brokers?"),
        ([*install(), crd("Topic", group="other.io")], {"kinds": ["topics"]}, "or topics.other.io"),
        (install(), {"namespace": "other"}, "and -n says other"),
        (install(workload(image="{{ image }}")), {}, "no valid image"),
        (install(workload(args="-v")), {}, "stdin, document 16: this is not a valid Deployment"),
        ([workload("--all; reboot")], {}, "this is not a valid Deployment"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_input_that_cannot_be_imported_is_refused_with_the_cause(manifests, flags, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        Imported(manifests, **flags)


def test_a_workload_can_be_chosen():
    manifests = [*install(), binding("queues", account="dashboard")]
    assert Imported(manifests, workload="dashboard").result.workload == "deployment/dashboard"
