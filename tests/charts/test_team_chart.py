import re
import shutil
import subprocess
import sys

import pytest

from shardctl.commands.shard_edits import ShardSource
from shardctl.model.objects import Meta
from shardctl.model.shard import Shard
from tests.charts.helm import IMAGE, SITES, TEAM, HelmError, container, only, team_values

ZONES = {"group": "demo.shardctl.io", "kind": "Zone", "plural": "zones", "clusterScoped": True}
TEAM_A = {"matchLabels": {"team": "a"}}
LISTED = {"namespaces": ["a-dev", "a-prod"]}


def permissions(manifests):
    """Each (namespace, resource, verb) that the release's roles grant. "*" is the whole cluster."""
    return {
        (role["metadata"].get("namespace", "*"), resource, verb)
        for role in manifests
        if role["kind"] in ("Role", "ClusterRole")
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def places(manifests, resource):
    return {namespace for namespace, each, _ in permissions(manifests) if each == resource}


def reading(resource):
    return [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]


@pytest.mark.parametrize(
    ("shard", "summary"),
    [
        ({"namespaces": ["b", "a", "b"]}, "in a,b"),
        ({"namespaces": ["123", "no", "y"]}, "in 123,no,y"),
        ({"namespaceSelector": TEAM_A}, "namespaces with team=a"),
        ({"selector": {"matchLabels": {"on": "true", "size": "1e3"}}, "percent": 5}, "5% of on=true,size=1e3"),
        ({"selector": {"matchExpressions": [{"key": "old", "operator": "DoesNotExist"}]}}, "!old"),
        ({"fieldSelector": 'spec.region={{ .Release.Name }}: "#'}, 'spec.region={{ .Release.Name }}: "#'),
        ({"allNamespaces": True}, "everything"),
        ({"allNamespaces": True, "percent": 5, "hashBy": "Namespace"}, "5% of everything, by namespace"),
        ({"allNamespaces": True, "selector": TEAM_A}, "team=a"),
    ],
)
def test_the_shard_has_the_scope_of_the_values(helm, shard, summary):
    assert Shard.from_manifest(only(helm.render(TEAM, team_values(shard)), "Shard")).summary == summary


def test_the_shard_takes_its_name_tuning_and_the_kinds_own_selector(each_helm):
    tuned = LISTED | {"name": "blue", "priority": -2_000_000_000, "partitions": 3}
    manifests = each_helm.render(TEAM, team_values(tuned, kinds=[SITES | {"selector": TEAM_A}]))
    shard = Shard.from_manifest(only(manifests, "Shard"))
    assert (shard.object_name, shard.priority, shard.partitions) == ("sites.blue", -2_000_000_000, 3)
    assert shard.summary == "in a-dev,a-prod; Site team=a"
    assert "--shard=blue" in container(only(manifests, "Deployment"))["args"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (team_values({}), "has no scope. Give shard.namespaces"),
        (team_values({"selector": None}), "has no scope"),
        (team_values({"selector": {}}), "shard.selector is empty"),
        (team_values(LISTED | {"selector": {"matchLabels": {}}}), "shard.selector is empty"),
        (team_values({"namespaces": [], "selector": TEAM_A}), "shard.namespaces is empty"),
        (team_values({"fieldSelector": ""}), "shard.fieldSelector is empty"),
        (team_values({"namespaces": ["a", ""]}), "/shard/namespaces/1"),
        (team_values({"namespaces": "a,b"}), "got string, want"),
        (team_values({"selector": "team=a"}), "got string, want"),
        (team_values({"selector": {"team": "a"}}), "'team' not allowed"),
        (team_values({"namespace": ["a"]}), "'namespace' not allowed"),
        (team_values(LISTED, replica=2), "'replica' not allowed"),
        (team_values(LISTED | {"allNamespaces": True}), "Keep one of them"),
        (team_values(LISTED | {"name": 'a" || true'}), "cannot name a shard"),
        (team_values(LISTED | {"percent": 101}), "/shard/percent"),
        (team_values(LISTED, operator='a" || true'), "/operator"),
        (team_values(LISTED, kinds=[]), "shardctl rbac TARGET"),
        (team_values(LISTED, kinds=[SITES, SITES]), "lists Site twice"),
        (team_values(LISTED, kinds=[SITES | {"selector": {}}]), "The selector of Site in kinds is empty"),
        (team_values(LISTED, image={}), "image.repository is not set"),
        (team_values(LISTED, image={"repository": "sites"}), "Neither image.tag nor image.digest"),
        (team_values(LISTED, image=IMAGE | {"tag": 1.1}), "got number, want string"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_wrong_values_are_refused_with_the_cause(helm, values, message):
    with pytest.raises(HelmError, match=re.escape(message)):
        helm.render(TEAM, values)


def test_listed_namespaces_give_no_cluster_wide_right_but_reading_shards(helm):
    rbac = {"rules": reading("configmaps"), "homeRules": reading("secrets")}
    manifests = helm.render(TEAM, team_values(LISTED, rbac=rbac))
    everywhere = {permission[1:] for permission in permissions(manifests) if permission[0] == "*"}
    assert everywhere == {("shards", "get"), ("shards", "list"), ("shards", "watch")}
    for resource in ("sites", "sites/status", "sites/finalizers", "events", "configmaps"):
        assert places(manifests, resource) == {"a-dev", "a-prod"}
    assert places(manifests, "secrets") == {"home"}


def test_leases_are_granted_by_name(helm):
    manifests = helm.render(TEAM, team_values(LISTED | {"partitions": 2}))
    (rule,) = (rule for role in manifests for rule in role.get("rules", ()) if "leases" in rule["resources"])
    assert rule["resourceNames"] == ["sites.team-a.0", "sites.team-a.1"]
    assert places(manifests, "leases") == {"shardctl-system"}


def test_another_scope_gives_cluster_wide_permissions(helm):
    rbac = {"rules": reading("configmaps"), "clusterRules": reading("nodes")}
    manifests = helm.render(TEAM, team_values({"selector": TEAM_A}, rbac=rbac))
    assert places(manifests, "sites") == places(manifests, "configmaps") == places(manifests, "nodes") == {"*"}


@pytest.mark.parametrize(("shard", "writes"), [(LISTED, False), (LISTED | {"selector": TEAM_A}, True)])
def test_a_cluster_scoped_kind_is_writable_only_by_a_shard_that_can_take_it(helm, shard, writes):
    granted = permissions(helm.render(TEAM, team_values(shard, kinds=[ZONES])))
    assert (("*", "zones", "patch") in granted) == (("default", "events", "create") in granted) == writes


def test_releases_share_no_object(helm):
    def identities(release, namespace):
        values = team_values(LISTED | {"name": namespace + release}, fence={"enabled": True})
        manifests = helm.render(TEAM, values, release, namespace)
        return [(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]) for each in manifests]

    everything = [*identities("a", "b-c"), *identities("a-b", "c"), *identities("a", "c"), *identities("c-a", "b")]
    assert len(everything) == len(set(everything))
    assert not {"CustomResourceDefinition", "Namespace"} & {kind for kind, _, _ in everything}


def test_a_change_of_scope_restarts_no_pod(helm):
    before, after = (helm.render(TEAM, team_values(each)) for each in (LISTED, {"selector": TEAM_A, "partitions": 4}))
    assert only(before, "Deployment") == only(after, "Deployment")


def test_with_create_off_there_are_permissions_and_no_shard(helm):
    manifests = helm.render(TEAM, team_values(LISTED | {"create": False}))
    assert "Shard" not in {each["kind"] for each in manifests}
    assert places(manifests, "sites") == {"a-dev", "a-prod"}


@pytest.mark.parametrize(("other", "status"), [(["b-dev"], 0), (["b-dev", "a-prod"], 1)])
def test_check_reads_what_helm_renders(helm, other, status):
    rendered = "".join(
        helm("template", release, TEAM, values=team_values(shard))
        for release, shard in (("team-a", LISTED), ("team-b", {"namespaces": other}))
    )
    command = [sys.executable, "-m", "shardctl", "check", "-f", "-"]
    done = subprocess.run(command, input=rendered, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert ("a-prod" in done.stdout) == bool(status)


def test_no_helm_command_is_printed_for_a_release_that_has_the_chart_as_a_subchart(helm, tmp_path):
    def commands(chart, values):
        metadata = only(helm.render(chart, values), "Shard")["metadata"]
        installed = {"meta.helm.sh/release-name": "team-a", "meta.helm.sh/release-namespace": "home"}
        source = ShardSource(Meta(labels=metadata["labels"], annotations=metadata["annotations"] | installed))
        steps = [source.setting("Why", "priority", 1), *source.after_deletion()]
        return [command.split()[1] for step in steps for command in step.commands]

    shutil.copytree(TEAM, tmp_path / "umbrella/charts/shardctl-shard")
    (tmp_path / "umbrella/Chart.yaml").write_text("{apiVersion: v2, name: umbrella, version: 1.0.0}")
    assert commands(TEAM, team_values(LISTED)) == ["upgrade", "uninstall"]
    assert commands(tmp_path / "umbrella", {"shardctl-shard": team_values(LISTED)}) == []
