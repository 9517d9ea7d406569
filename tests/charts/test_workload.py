"""What the two charts have in common."""

import json

import pytest

from tests.charts.helm import IMAGE, PLATFORM, SITES, TEAM, container, only, team_values

DIGEST = "sha256:" + "ab" * 32
VALUES = {PLATFORM: {"image": IMAGE, "kinds": [SITES]}, TEAM: team_values({"namespaces": ["a-dev"]})}
SCHEDULING = {
    "imagePullSecrets": [{"name": "pull"}],
    "priorityClassName": "high",
    "nodeSelector": {"pool": "true"},
    "tolerations": [{"key": "dedicated", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
    "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
}
EXTRAS = {
    "replicas": 3,
    "extraArgs": ["--context={{ .Release.Name }}: 'a' #b"],
    "extraEnv": [{"name": "HOME", "value": "/data"}],
    "extraVolumes": [{"name": "data", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "data", "mountPath": "/data"}],
    "resources": {"limits": {"memory": "1Gi"}},
    "podLabels": {"cost": "42"},
    "startupProbe": None,
}
each_chart = pytest.mark.parametrize("chart", VALUES, ids=lambda chart: chart.name)


@each_chart
def test_lint_passes(each_helm, chart):
    assert "0 chart(s) failed" in each_helm("lint", "--strict", chart)
    assert "0 chart(s) failed" in each_helm("lint", "--strict", chart, values=VALUES[chart] | SCHEDULING | EXTRAS)


@each_chart
def test_a_packaged_chart_stands_alone(each_helm, chart, tmp_path):
    each_helm("package", chart, f"--destination={tmp_path}")
    (package,) = tmp_path.glob("*.tgz")
    assert each_helm.render(package, VALUES[chart]) == each_helm.render(chart, VALUES[chart])


@each_chart
def test_the_usual_values_reach_the_pod(helm, chart):
    deployment = only(helm.render(chart, VALUES[chart] | SCHEDULING | EXTRAS), "Deployment")
    pod, main = deployment["spec"]["template"], container(deployment)
    assert deployment["spec"]["replicas"] == 3
    assert {key: pod["spec"][key] for key in SCHEDULING} == SCHEDULING
    assert pod["metadata"]["labels"]["cost"] == "42"
    assert (main["args"][-1:], main["env"][-1:]) == (EXTRAS["extraArgs"], EXTRAS["extraEnv"])
    assert [each["name"] for each in main["env"]] == ["POD_NAME", "POD_NAMESPACE", "HOME"]
    assert (pod["spec"]["volumes"][1:], main["volumeMounts"][1:]) == (
        EXTRAS["extraVolumes"],
        EXTRAS["extraVolumeMounts"],
    )
    assert main["resources"]["limits"] == {"memory": "1Gi"}
    assert "startupProbe" not in main


@each_chart
def test_everything_has_the_standard_labels_and_the_pod_monitor_finds_the_pod(helm, chart):
    manifests = helm.render(chart, VALUES[chart] | {"podMonitor": {"enabled": True}})
    standard = {f"app.kubernetes.io/{name}" for name in ("name", "instance", "version", "managed-by")}
    assert all(standard <= each["metadata"]["labels"].keys() for each in manifests)
    monitor, deployment = only(manifests, "PodMonitor")["spec"], only(manifests, "Deployment")
    assert monitor["selector"] == deployment["spec"]["selector"]
    assert monitor["podMetricsEndpoints"][0]["port"] in {port["name"] for port in container(deployment)["ports"]}


@pytest.mark.parametrize(
    ("chart", "image", "reference"),
    [
        (PLATFORM, {}, "host:5000/x:0.3.0"),
        (PLATFORM, {"digest": DIGEST}, f"host:5000/x@{DIGEST}"),
        (TEAM, {"tag": "1.10", "digest": DIGEST}, f"host:5000/x:1.10@{DIGEST}"),
    ],
)
def test_the_image_is_named_by_tag_or_digest(helm, chart, image, reference):
    manifests = helm.render(chart, VALUES[chart] | {"image": {"repository": "host:5000/x"} | image})
    assert container(only(manifests, "Deployment"))["image"] == reference


@each_chart
def test_the_pod_is_admitted_at_the_restricted_level(helm, chart, cluster):
    namespace = cluster.namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})

    def admit(values):
        spec = only(helm.render(chart, VALUES[chart] | values), "Deployment")["spec"]["template"]["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod", "namespace": namespace}, "spec": spec}
        return cluster.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))

    assert "created" in admit({})
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        admit({"securityContext": None})
