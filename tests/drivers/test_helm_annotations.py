import pytest

from shardctl.testing import wait_for
from tests.drivers.apps import CHART, PARTITION, app, becomes
from tests.drivers.releases import DEPLOYMENT, both_helms, revisions, write_chart
from tests.kit import CONFIG_MAP, condition

pytestmark = pytest.mark.usefixtures("helm")

SDK = "helm.sdk.operatorframework.io"
ADDED = {"data": {"added": "by hand"}}  # a patch keeps it, and a replacement does not
# A Job can be patched, but not replaced: the server has added to its template.
WITH_A_JOB = """
apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data: {{ .Values.data | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: web}
spec:
  backoffLimit: {{ .Values.limit }}
  template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}
"""


def annotate(cluster, obj, name, value, **spec):
    cluster.patch(obj, {"metadata": {"annotations": {f"{SDK}/{name}": value}}, "spec": spec})


@both_helms
def test_upgrade_force_replaces_objects(cluster, ns, load):
    [web] = cluster.apply(app(ns))
    cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    settings = cluster.patch(cluster.get(*CONFIG_MAP, "web", ns), ADDED)
    for value, replaced in (("maybe", False), ("True", True)):
        annotate(cluster, web, "upgrade-force", value, greeting=value)
        becomes(cluster, web, "Deployed")
        live = cluster.fresh(settings)
        assert (live["data"]["greeting"], "added" not in live["data"]) == (value, replaced)
    assert live["metadata"]["ownerReferences"] == settings["metadata"]["ownerReferences"]
    assert live["metadata"]["labels"][PARTITION] == "a.0"


@both_helms
def test_a_rollback_replaces_objects_only_if_rollback_force_is_true(cluster, ns, load):
    [web] = cluster.apply(app(ns))
    cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    settings = cluster.patch(cluster.get(*CONFIG_MAP, "web", ns), ADDED)
    for value, replaced in ((None, False), ("true", True)):
        annotate(cluster, web, "rollback-force", value, replicas=-1)
        becomes(cluster, web, "ReleaseFailed")
        cluster.patch(web, {"spec": {"replicas": None}})
        becomes(cluster, web, "Deployed")
        assert ("added" not in cluster.fresh(settings)["data"]) == replaced


def test_a_rollback_patches_what_cannot_be_replaced(cluster, ns, load, tmp_path):
    [web] = cluster.apply(app(ns, data={"a": "1"}, limit=1))
    cluster.serve(load(chart=write_chart(tmp_path / "chart", WITH_A_JOB)), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    annotate(cluster, web, "rollback-force", "true", data={"b": "2"}, limit=-1)
    becomes(cluster, web, "ReleaseFailed")
    cluster.patch(web, {"spec": {"data": {"b": None}, "limit": 1}})
    becomes(cluster, web, "Deployed")
    assert cluster.get(*CONFIG_MAP, "web", ns)["data"] == {"a": "1"}


@both_helms
def test_uninstall_wait_holds_the_object_until_its_release_is_gone_even_across_a_restart(cluster, ns, load, collector):
    waiting, hasty = cluster.apply(app(ns, far=True), app(ns, "hasty"))
    annotate(cluster, waiting, "uninstall-wait", "true")
    first = cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    for obj in (waiting, hasty):
        becomes(cluster, obj, "Deployed")
        cluster.patch(cluster.get(*DEPLOYMENT, obj["metadata"]["name"], ns), {"metadata": {"finalizers": ["a.io/b"]}})
        cluster.delete(obj)
    wait_for(lambda: not cluster.fresh(hasty))
    assert becomes(cluster, waiting, "Deployed", "False")["message"].endswith("1 left, such as Deployment web.")
    first.stop()

    cluster.patch(waiting, {"status": {"conditions": None}}, status=True)
    cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    wait_for(lambda: "Deployment web" in condition(cluster.fresh(waiting), "Deployed")["message"])
    cluster.patch(cluster.get(*DEPLOYMENT, "web", ns), {"metadata": {"finalizers": None}})
    wait_for(lambda: not cluster.fresh(waiting))
    assert revisions(cluster, ns) == {}
    assert cluster.get("v1", "ServiceAccount", "kept", ns)
