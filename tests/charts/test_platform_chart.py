import re

import pytest

from shardctl.health.problems import Cause
from shardctl.ownership.shards import installation
from shardctl.telemetry import metrics
from tests.charts.helm import IMAGE, PLATFORM, SITES, HelmError, container, only

VALUES = {"image": IMAGE, "kinds": [SITES]}


def render(helm, **values):
    return helm.render(PLATFORM, VALUES | values, "shardctl", "shardctl-system")


def test_the_crd_is_the_packages_own_and_is_kept(each_helm):
    crd = only(render(each_helm), "CustomResourceDefinition")
    assert crd["spec"] == installation()[0]["spec"]
    assert crd["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


def test_the_crd_can_be_left_out(helm):
    assert "CustomResourceDefinition" not in {each["kind"] for each in render(helm, installCRDs=False)}


def test_two_coordinators_run_under_a_disruption_budget(helm):
    manifests = render(helm)
    deployment, budget = only(manifests, "Deployment"), only(manifests, "PodDisruptionBudget")
    assert (deployment["spec"]["replicas"], budget["spec"]["maxUnavailable"]) == (2, 1)
    assert budget["spec"]["selector"] == deployment["spec"]["selector"]
    assert container(deployment)["args"][0] == "coordinator"


def test_the_coordinator_can_delete_nothing_and_has_no_right_on_children(helm):
    manifests = render(helm, keepRights=False)
    assert "--no-keep-rights" in container(only(manifests, "Deployment"))["args"]
    rules = only(manifests, "ClusterRole")["rules"] + only(manifests, "Role")["rules"]
    resources = {resource for rule in rules for resource in rule["resources"]}
    assert resources == {"shards", "shards/status", "leases", "namespaces", "events", "sites"}
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch", "create", "patch"}


def test_every_problem_has_an_alert_on_a_metric_that_exists(helm):
    (group,) = only(render(helm, alerts={"enabled": True}), "PrometheusRule")["spec"]["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    assert set(re.findall(r'problem="(\w+)"', expressions)) == set(Cause)
    exported = {family.name for gauge in (metrics.problems, metrics.leader) for family in gauge.describe()}
    assert set(re.findall(r"(\w+)\{", expressions)) == exported
    assert all(rule["annotations"]["summary"] and rule["labels"]["severity"] for rule in group["rules"])


def test_no_default_names_an_image(helm):
    with pytest.raises(HelmError, match="no image is published"):
        helm.render(PLATFORM, {})


def test_a_misspelt_key_is_refused(each_helm):
    with pytest.raises(HelmError, match="installCrds"):
        render(each_helm, installCrds=False)
