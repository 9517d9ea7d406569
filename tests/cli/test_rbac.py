import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from shardctl.testing import binary, wait_for
from tests import kit
from tests.charts.helm import SITES, TEAM, Helm, Pod, free_ports, only, team_values
from tests.drivers.apps import becomes
from tests.drivers.releases import write_chart

READ = ["get", "list", "watch"]
OWN = [*READ, "create", "patch", "delete"]
PRIORITY_CLASS = ("scheduling.k8s.io/v1", "PriorityClass")
CRD_RULE = kit.rule("apiextensions.k8s.io", "customresourcedefinitions", "get list watch create")

# One kind is computed, and the cluster has the other only once Helm has installed the chart's crds/.
PAGE = """
apiVersion: v1
kind: {{ .Values.kind }}
metadata: {name: page}
data: {title: "{{ .Values.title }}"}
---
apiVersion: GROUP/v1
kind: Banner
metadata: {name: page}
"""

# An operator that makes every sort of declaration, and uses all that it declares.
BUSY = """
from shardctl import Operator, Watch

operator = Operator("sites")
sites = operator.resource(
    "demo.shardctl.io/v1", "Site",
    owns=[("v1", "ConfigMap"), ("scheduling.k8s.io/v1", "PriorityClass")],
    reads=[("storage.k8s.io/v1", "StorageClass"), Watch("v1", "Secret", fields="metadata.name=licence")],
)
zones = operator.resource("demo.shardctl.io/v1", "Zone", selector="team=a")
notes = operator.resource("demo.shardctl.io/v1", "Note", singleton="cluster")

@sites.reconcile
async def site(obj, ctx):
    await ctx.get("storage.k8s.io/v1", "StorageClass", "fast")
    await ctx.get("v1", "Secret", "licence")
    await ctx.get("v1", "Secret", "licence", ctx.home)
    name = obj["metadata"]["namespace"] + obj["spec"]["title"]
    for api_version, kind in ("v1", "ConfigMap"), ("scheduling.k8s.io/v1", "PriorityClass"):
        await ctx.get(api_version, kind, name)
        child = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}
        await ctx.apply(child)
        await ctx.apply(child | {"metadata": {"name": name, "labels": {"changed": "yes"}}})
    await ctx.prune()
    await other(obj, ctx)

@zones.reconcile
@notes.reconcile
async def other(obj, ctx):
    await ctx.event("Served", "Once more.")
    await ctx.event("Served", "Once more.")
    await ctx.set_status({"title": obj["spec"]["title"]})
"""


@pytest.fixture
def target(tmp_path):
    def write(source):
        (tmp_path / "sites.py").write_text(source)
        return str(tmp_path / "sites.py")

    return write


@pytest.fixture
def deploy(cluster, ns, tmp_path):
    """Install the team chart with what `rbac` prints for a target. Return that, and the running pod."""
    operator_ns, helm = cluster.namespace(), Helm("helm4", tmp_path, cluster.kubeconfig)

    def deploy(target):
        printed = yaml.safe_load(cluster.shardctl("rbac", target, "--operator=sites").stdout)
        values = team_values({"namespaces": [ns]}, target=target, ports=free_ports(), **printed)
        helm("install", "team-a", TEAM, f"--namespace={operator_ns}", values=values)
        return printed, Pod(cluster, "team-a", operator_ns)

    yield deploy
    helm("uninstall", "team-a", f"--namespace={operator_ns}", "--ignore-not-found")


def declaring(arguments):
    return f"""
from shardctl import Operator, Watch
operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", {arguments})
@sites.reconcile
async def reconcile(obj, ctx): ...
"""


def test_it_prints_the_least_permissions_and_needs_none_itself(cluster, target):
    done = cluster.shardctl("rbac", target(BUSY), "-o", "json", kubeconfig=cluster.user().kubeconfig)
    assert (done.returncode, done.stderr) == (0, "")
    licence = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["licence"], "verbs": READ}
    zones = {"kind": "Zone", "plural": "zones", "clusterScoped": True, "selector": {"matchLabels": {"team": "a"}}}
    assert json.loads(done.stdout) == {
        "kinds": [SITES, SITES | zones, SITES | {"kind": "Note", "plural": "notes"}],
        "rbac": {
            "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": OWN}, licence],
            "homeRules": [licence],
            "clusterRules": [
                {"apiGroups": ["demo.shardctl.io"], "resources": ["notes"], "verbs": ["list", "watch"]},
                {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": OWN},
                {"apiGroups": ["storage.k8s.io"], "resources": ["storageclasses"], "verbs": READ},
            ],
        },
    }


def test_the_printed_permissions_are_enough_and_each_is_used(cluster, ns, target, deploy):
    printed, pod = deploy(target(BUSY))
    spec = {"title": "one"}
    site, *_ = objects = cluster.apply(
        kit.site("web", ns, spec),
        kit.manifest(kit.ZONE, ns, labels={"team": "a"}, spec=spec),
        kit.manifest(kit.NOTE, "only", ns, spec=spec),
    )
    wait_for(lambda: all(cluster.fresh(obj)["status"]["title"] == "one" for obj in objects))
    cluster.patch(site, {"spec": {"title": "two"}})
    wait_for(lambda: cluster.fresh(site)["status"]["title"] == "two")
    cluster.delete(site)
    wait_for(lambda: not cluster.fresh(site))
    assert not cluster.get(*PRIORITY_CLASS, f"{ns}two")
    assert pod.process.stop() == 0

    requests = cluster.audit(pod.user)
    assert [each for each in requests if each.status == 403] == []
    # An apply that creates is logged as a patch, and needs both verbs.
    used = {(each.namespace, each.resource, "create" if each.status == 201 else each.verb) for each in requests}
    granted = {
        (namespace, rule["resources"][0], verb)
        for key, namespace in (("rules", ns), ("homeRules", pod.user.namespace), ("clusterRules", None))
        for rule in printed["rbac"][key]
        for verb in rule["verbs"]
    }
    assert granted - used == set()


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_the_printed_permissions_are_enough_for_a_chart_with_crds(cluster, ns, deploy, tmp_path, monkeypatch, helm):
    monkeypatch.setenv("PATH", str(binary(helm).parent), prepend=os.pathsep)
    group = f"{ns}.example.com"
    files = {"values.yaml": "kind: ConfigMap", "crds/banner.yaml": yaml.safe_dump(kit.crd("Banner", group=group))}
    write_chart(tmp_path / "page", PAGE.replace("GROUP", group), files)
    (tmp_path / "watches.yaml").write_text("[{group: demo.shardctl.io, version: v1, kind: Site, chart: page}]")
    printed, pod = deploy(str(tmp_path / "watches.yaml"))
    assert [rule["resources"] for rule in printed["rbac"]["rules"]] == [["configmaps"], ["secrets"], ["banners"]]
    assert printed["rbac"]["clusterRules"] == [CRD_RULE]

    for title in ("one", "two"):
        (site,) = cluster.apply(kit.site("web", ns, {"title": title}))
        becomes(cluster, site, "Deployed")
        assert cluster.get(*kit.CONFIG_MAP, "page", ns)["data"] == {"title": title}
    cluster.control_plane.start_controller_manager()
    try:
        cluster.delete(site)
        wait_for(lambda: not cluster.fresh(site))
    finally:
        cluster.control_plane.stop_controller_manager()
    assert not cluster.get(*kit.CONFIG_MAP, "page", ns) and not cluster.list(f"{group}/v1", "Banner")
    crd = cluster.get("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"banners.{group}")
    assert not {"ownerReferences", "deletionTimestamp", "labels"} & crd["metadata"].keys()
    assert [each for each in cluster.audit(pod.user) if each.status == 403] == []


def test_a_packed_subchart_is_read_with_no_helm_and_each_warning_comes_once(cluster, tmp_path):
    role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role"
    write_chart(tmp_path / "inner", role, {"crds/banner.yml": yaml.safe_dump(kit.crd("Banner"))})
    write_chart(tmp_path / "outer", "")
    archive = shutil.make_archive(tmp_path / "outer/charts/inner", "gztar", tmp_path, "inner")
    os.rename(archive, tmp_path / "outer/charts/inner-1.0.0.tgz")
    entries = [{"group": SITES["group"], "version": "v1", "kind": kind, "chart": "outer"} for kind in ("Site", "Note")]
    (tmp_path / "watches.yaml").write_text(json.dumps(entries))
    done = cluster.shardctl("rbac", tmp_path / "watches.yaml", "--operator=sites", env={"PATH": ""})
    rbac = yaml.safe_load(done.stdout)["rbac"]
    assert [rule["resources"] for rule in rbac["rules"]] == [["secrets"], ["roles"]]
    assert rbac["clusterRules"] == [CRD_RULE]
    for warning in ("only known at run time", "owns roles or bindings", "outer could not be rendered"):
        assert (done.stdout + done.stderr).count(warning) == 1


def test_a_kind_that_is_read_and_owned_gets_one_rule_and_a_primary_kind_none(cluster, target):
    reads = "[Watch('v1', 'Secret', fields='metadata.name=licence'), ('demo.shardctl.io/v1', 'Site')]"
    done = cluster.shardctl("rbac", target(declaring(f"owns=[('v1', 'Secret')], reads={reads}")))
    rbac = yaml.safe_load(done.stdout)["rbac"]
    assert rbac["rules"] == [{"apiGroups": [""], "resources": ["secrets"], "verbs": OWN}]
    assert [rule["resourceNames"] for rule in rbac["homeRules"]] == [["licence"]]


def test_helm_reads_every_label_value_as_text(cluster, target, tmp_path):
    labels = {"a": "y", "b": "1e3", "c": "true", "d": "010", "n": "", "e": "null"}
    printed = cluster.shardctl("rbac", target(declaring(f"selector={labels}"))).stdout
    rest = {key: value for key, value in team_values({"allNamespaces": True}).items() if key != "kinds"}
    shard = only(Helm("helm4", tmp_path).render(TEAM, f"{printed}\n{yaml.safe_dump(rest)}"), "Shard")
    assert shard["spec"]["kinds"][0]["selector"] == {"matchLabels": labels}


def test_it_says_which_permissions_it_cannot_know(cluster, target):
    source = declaring("owns=[('rbac.authorization.k8s.io/v1', 'Role')], owns_any=True")
    done = cluster.shardctl("rbac", target(source))
    assert done.returncode == 0
    assert yaml.safe_load(done.stdout)["rbac"]["rules"][0]["resources"] == ["roles"]
    for gap in ("Site's children are only known at run time", "owns roles or bindings"):
        assert gap in done.stderr


def test_a_kind_that_the_cluster_lacks_is_one_message(cluster, target):
    done = cluster.shardctl("rbac", target(declaring("owns=[('v1', 'Configmap')]")))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "Error: The cluster has no kind Configmap in v1. Did you mean ConfigMap?\n"


def test_help_has_an_example_and_imports_no_client():
    command = [sys.executable, "-X", "importtime", "-m", "shardctl", "rbac", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "shardctl rbac sites.py" in done.stdout
    assert "aiohttp" not in done.stderr and "kubernetes" not in done.stderr
