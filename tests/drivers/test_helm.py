import json
import shutil
import subprocess

import psutil
import pytest

from shardctl.testing import binary, wait_for
from tests.drivers.apps import CHART, PARTITION, alive, app, becomes, recorded
from tests.drivers.releases import DEPLOYMENT, JOB, both_helms, revisions
from tests.kit import CLUSTER_ROLE, CONFIG_MAP, SECRET, condition, manifest

pytestmark = pytest.mark.usefixtures("helm")


def data(cluster, ns):
    return cluster.get(*CONFIG_MAP, "web", ns)["data"]


def by_hand(helm, cluster, ns, *arguments):
    command = [helm, f"--kubeconfig={cluster.kubeconfig}", f"--namespace={ns}", *arguments]
    subprocess.run(command, check=True, capture_output=True)


@both_helms
def test_a_release_is_installed_corrected_upgraded_and_uninstalled(cluster, ns, load, monkeypatch, collector):
    monkeypatch.setenv("TAG", "2")
    operator = load(chart=CHART, overrideValues={"image.tag": "v$TAG", "debug": False, "hosts": "a,b=c"})
    ended = recorded(operator)
    odd = {"greeting": "--set x=$(id) {{ 6 }} \U0001f600", "words": ["y", "1e3", "0o7"], "far": True}
    [web] = cluster.apply(app(ns, image={"tag": "mine"}, **odd))
    cluster.serve(operator, "a", namespaces=[ns])
    assert becomes(cluster, web, "Deployed")["reason"] == "InstallSuccessful"
    assert cluster.fresh(web)["status"]["deployedRelease"] == {"name": "web"}
    overridden = {"image": {"tag": "v2"}, "debug": False, "hosts": "a,b=c", "replicas": 1}
    assert json.loads(data(cluster, ns)["values"]) == odd | overridden
    assert data(cluster, ns)["greeting"] == odd["greeting"]
    made = [obj for kind in (CONFIG_MAP, SECRET, DEPLOYMENT) for obj in cluster.list(*kind, ns)]
    owners = [[each["uid"] for each in obj["metadata"].get("ownerReferences", ())] for obj in made]
    assert sorted(owners) == [[], *[[web["metadata"]["uid"]]] * 3]  # the release's Secret has none
    role, kept = cluster.get(*CLUSTER_ROLE, ns), cluster.get("v1", "ServiceAccount", "kept", ns)
    assert {obj["metadata"]["labels"][PARTITION] for obj in [*made, role, kept]} == {"a.0"}
    assert "ownerReferences" not in kept["metadata"]

    secret, deployment = cluster.get(*SECRET, "web", ns), cluster.get(*DEPLOYMENT, "web", ns)
    cluster.patch(deployment, {"status": {"replicas": 1}}, status=True)
    cluster.delete(secret)
    assert wait_for(lambda: cluster.fresh(secret))["data"] == secret["data"]
    cluster.patch(deployment, {"spec": {"replicas": 7}})
    wait_for(lambda: cluster.fresh(deployment)["spec"]["replicas"] == 1 and len(ended) >= 3)
    assert [(each.kind, each.change) for each in ended[1:]] == [("Secret", "deleted"), ("Deployment", "modified")]
    assert revisions(cluster, ns) == {1: "deployed"}

    cluster.patch(web, {"spec": {"replicas": 2, "greeting": None}})
    assert becomes(cluster, web, "Deployed")["reason"] == "UpgradeSuccessful"
    assert (cluster.fresh(deployment)["spec"]["replicas"], data(cluster, ns)["greeting"]) == (2, "hello")
    assert revisions(cluster, ns) == {1: "superseded", 2: "deployed"}

    cluster.delete(web)
    wait_for(lambda: not cluster.fresh(web))
    assert [obj for obj in [*made, role] if cluster.fresh(obj)] == []
    assert revisions(cluster, ns) == {}
    assert cluster.fresh(kept)


def test_a_restart_and_a_resync_write_nothing_but_a_new_chart_is_deployed(cluster, ns, load, tmp_path):
    [web] = cluster.apply(app(ns))
    first = cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    first.stop()
    cluster.clear_audit()
    operator = load(chart=CHART, reconcilePeriod="50ms")
    ended = recorded(operator)
    second = cluster.serve(operator, "a", namespaces=[ns])
    wait_for(lambda: len(ended) >= 3)
    second.stop()
    assert [each.change for each in ended[:3]] == ["listed", "resync", "resync"]
    assert {each.resource for each in cluster.audit() if each.is_write} == {"leases"}

    shutil.copytree(CHART, tmp_path / "next")
    (tmp_path / "next/values.yaml").write_text("{greeting: next, replicas: 1, image: {tag: x}}")
    cluster.serve(load(chart="next"), "a", namespaces=[ns])
    wait_for(lambda: data(cluster, ns)["greeting"] == "next")


@both_helms
def test_a_failed_upgrade_is_retried_and_rolled_back_once_the_spec_is_reverted(cluster, ns, load):
    operator = load(chart=CHART)
    ended = recorded(operator)
    [web] = cluster.apply(app(ns))
    cluster.serve(operator, "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    cluster.patch(web, {"spec": {"replicas": -1, "extra": "half done"}})
    failed = becomes(cluster, web, "ReleaseFailed")
    assert failed["reason"] == "UpgradeError"
    assert "spec.replicas" in failed["message"]
    wait_for(lambda: len(ended) >= 3)
    assert [each.change for each in ended[1:3]] == ["modified", "retry"]  # Helm's own writes trigger nothing
    assert data(cluster, ns)["extra"] == "half done"

    cluster.patch(web, {"spec": {"replicas": None, "extra": None}})
    becomes(cluster, web, "Deployed")
    assert condition(cluster.fresh(web), "ReleaseFailed")["status"] == "False"
    assert "extra" not in data(cluster, ns)


@pytest.mark.parametrize(
    ("helm", "pending"),
    [("helm3", "pending-upgrade"), ("helm4", "pending-upgrade"), ("helm4", "pending-install")],
    indirect=["helm"],
)
def test_losing_the_lease_ends_helm_and_the_next_owner_recovers_the_release(cluster, ns, load, pending):
    relay, kubeconfig = cluster.relay()
    [web] = cluster.apply(app(ns, hook=pending == "pending-install"))
    cluster.serve(load(chart=CHART), "a", namespaces=[ns], kubeconfig=kubeconfig, lease_duration=4)
    if pending == "pending-upgrade":
        becomes(cluster, web, "Deployed")
        cluster.patch(web, {"spec": {"hook": True}})
    wait_for(lambda: cluster.get(*JOB, "hook", ns))
    [process] = [each for each in psutil.Process().children() if each.name() == "helm"]
    relay.freeze()
    assert pending in revisions(cluster, ns).values()
    cluster.patch(web, {"spec": {"hook": False, "greeting": "recovered"}})

    successor, helm_was_alive = load(chart=CHART), []
    hooks = successor.resources[0].hooks
    reconcile = hooks["reconcile"]
    hooks["reconcile"] = lambda obj, ctx: helm_was_alive.append(alive(process)) or reconcile(obj, ctx)
    cluster.serve(successor, "a", namespaces=[ns], lease_duration=4)
    becomes(cluster, web, "Deployed")
    assert helm_was_alive[0] is False
    assert data(cluster, ns)["greeting"] == "recovered"
    assert pending not in revisions(cluster, ns).values()


@both_helms
def test_a_release_of_the_operator_sdk_is_taken_over_in_place(cluster, ns, load):
    by_hand(binary("helm3"), cluster, ns, "install", "web", CHART, "--set=greeting=hi")
    old = app(ns, greeting="hi")
    old["metadata"]["finalizers"] = ["helm.sdk.operatorframework.io/uninstall-release"]
    [web] = cluster.apply(old)
    cluster.patch(web, {"status": {"deployedRelease": {"name": "web", "manifest": "password: x"}}}, status=True)
    owner = {"apiVersion": web["apiVersion"], "kind": "App", "name": "web", "uid": web["metadata"]["uid"]}
    made = [obj for kind in (CONFIG_MAP, SECRET, DEPLOYMENT) for obj in cluster.list(*kind, ns)]
    for obj in made:
        cluster.patch(obj, {"metadata": {"ownerReferences": [owner | {"controller": True}]}})

    cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    becomes(cluster, web, "Deployed")
    assert revisions(cluster, ns) == {1: "deployed"}
    for before in made:
        after = cluster.fresh(before)
        assert after["metadata"]["labels"][PARTITION] == "a.0"
        assert after.get("data") == before.get("data")
        assert after["metadata"].get("generation") == before["metadata"].get("generation")
    assert cluster.fresh(web)["metadata"]["finalizers"] == ["apps.shardctl.io/finalizer"]
    assert cluster.fresh(web)["status"]["deployedRelease"] == {"name": "web"}


def test_a_release_of_another_chart_is_neither_upgraded_nor_uninstalled(cluster, ns, load, helm, tmp_path, collector):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/Chart.yaml").write_text("{apiVersion: v2, name: other, version: 1.0.0}")
    by_hand(helm, cluster, ns, "install", "web", tmp_path / "other")
    before = cluster.list(*SECRET, ns)
    web, long = cluster.apply(app(ns), app(ns, "x" * 70))
    cluster.serve(load(chart=CHART), "a", namespaces=[ns])
    assert "but its chart is other" in becomes(cluster, web, "ReleaseFailed")["message"]
    assert "at most 53 characters" in becomes(cluster, long, "ReleaseFailed")["message"]
    cluster.delete(web)
    cluster.delete(long)
    wait_for(lambda: not cluster.fresh(web) and not cluster.fresh(long))
    assert cluster.list(*SECRET, ns) == before


def test_helms_error_shows_no_secret(cluster, ns, load, monkeypatch):
    monkeypatch.setenv("TOKEN", "from-the-environment")
    cluster.apply(manifest(SECRET, "licence", ns, stringData={"key": "from-a-secret"}))
    [web] = cluster.apply(app(ns, leak=True))
    cluster.serve(load(chart=CHART, overrideValues={"token": "$TOKEN"}), "a", namespaces=[ns])
    failed = becomes(cluster, web, "ReleaseFailed")
    assert failed["reason"] == "InstallError"
    assert failed["message"].endswith("<withheld> and <withheld>")
