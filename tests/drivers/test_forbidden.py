"""A 403 in a Helm or Ansible run is reported as the shard's `Forbidden` problem, and in an Event on the object."""

import json

import pytest

from shardctl.testing import wait_for
from tests.drivers.apps import CHART, app, becomes, playbook
from tests.kit import CONFIG_MAP, events, lease, manifest, problems, rule

NEEDS = [rule("drivers.shardctl.io", "apps apps/status"), rule("", "events secrets serviceaccounts"), rule("apps", "*")]


@pytest.mark.parametrize("driver", ["helm", "ansible"])
def test_a_missing_permission_is_reported_until_it_is_granted(cluster, ns, load, helm, tmp_path, driver):
    task = {"name": "Publish", "kubernetes.core.k8s": {"definition": manifest(CONFIG_MAP, "web", ns)}}
    operator = load(chart=CHART) if driver == "helm" else load(playbook=playbook(tmp_path, task))
    user = cluster.user()
    cluster.grant(user, [rule("shardctl.io", "shards"), rule("coordination.k8s.io", "leases")])
    cluster.grant(user, [*NEEDS, rule("", "configmaps", "get list watch")], ns)
    [web] = cluster.apply(app(ns))
    cluster.serve(operator, "a", namespaces=[ns], kubeconfig=user.kubeconfig)

    assert f"configmaps in namespace {ns}: the API server forbids it" in wait_for(lambda: problems(cluster, "apps.a.0"))
    [error] = wait_for(lambda: events(cluster, web, "HookFailing"))
    assert "configmaps" in error and "forbidden" in error
    wait_for(lambda: "failing" in lease(cluster, "apps.a.0")["metadata"]["annotations"]["shardctl.io/bulletin"])
    found = json.loads(cluster.shardctl("explain", "app/web", "-n", ns, "-o", "json").stdout)
    assert [each["cause"] for each in found["problems"]][:2] == ["Forbidden", "HookFailing"]

    cluster.grant(user, [rule("", "configmaps")], ns)
    becomes(cluster, web, "Deployed" if driver == "helm" else "Successful")
    wait_for(lambda: not problems(cluster, "apps.a.0") and events(cluster, web, "Mended"))
