import subprocess
import sys

import pytest

from shardctl.cli.target import load_operator
from shardctl.model.errors import BadInput
from tests.drivers.apps import APP, CHART, ROLE
from tests.kit import SHARD

KIND = "- group: drivers.shardctl.io\n  version: v1\n  kind: App\n"
CLEAN = f"{KIND}  chart: {CHART}\n  reconcilePeriod: 1m30s\n  selector:\n    matchLabels: {{team: a}}\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        f"---\n# Use 'create api' to add to this file.\n---\n{CLEAN}  overrideValues:\n# +kubebuilder:scaffold\n---\n",
        CLEAN.replace("App", '" App "').replace("1m30s", "' 90s '"),
    ],
)
def test_a_bom_crlf_comments_and_padding_do_not_change_the_result(tmp_path, text):
    (tmp_path / "watches.yaml").write_bytes(text.encode())
    [resource] = load_operator(str(tmp_path / "watches.yaml"), "apps").resources
    assert (resource.api_version, resource.kind, str(resource.selector), resource.resync) == (*APP, "team=a", 90)


def test_child_kinds_are_declared_for_a_chart_but_not_for_a_role(load):
    [helm], [ansible] = load(chart=CHART).resources, load(role=ROLE).resources
    kinds = "Secret Deployment Job ServiceMonitor ClusterRole ConfigMap ServiceAccount"
    assert [each.kind for each in helm.owns] == kinds.split()
    assert (helm.owns_any, ansible.owns_any, ansible.owns) == (True, True, ())
    assert (list(helm.hooks), list(ansible.hooks)) == (["reconcile", "finalize"], ["reconcile"])


@pytest.mark.parametrize(
    ("entry", "watched"),
    [
        ({"role": ROLE}, "Secret Job"),
        ({"role": ROLE, "watchClusterScopedResources": True}, "Secret Job Node"),
        ({"role": ROLE, "blacklist": [{"group": "batch", "version": "v1", "kind": "Job"}]}, "Secret"),
        ({"role": ROLE, "watchDependentResources": False}, ""),
        ({"chart": CHART}, "Secret Job Node"),
        ({"chart": CHART, "watchDependentResources": False}, "Secret"),
    ],
)
def test_an_entry_chooses_what_is_watched(load, entry, watched):
    kinds = [("v1", "Secret", True), ("batch/v1", "Job", True), ("v1", "Node", False)]
    [resource] = load(**entry).resources
    assert [kind[1] for kind in kinds if resource.watch_if(*kind)] == watched.split()


@pytest.mark.parametrize(
    ("role", "folder"),
    [("web", "roles/web"), ("mine/web", "mine/web"), ("acme.ops.web", "galaxy/ansible_collections/acme/ops/roles/web")],
)
def test_a_role_is_found_by_name_path_or_collection(load, tmp_path, monkeypatch, role, folder):
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(tmp_path / "galaxy"))
    with pytest.raises(BadInput, match="there is no role"):
        load(role=role)
    (tmp_path / folder).mkdir(parents=True)
    assert load(role=role).resources


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"chart": CHART, "selecter": {}}, "'selecter' is not a key of an entry with a chart. Did you mean selector?"),
        ({"chart": CHART, "vars": {}}, "'vars' is not a key of an entry with a chart. Remove it."),
        ({"chrat": CHART}, "Did you mean chart?"),
        ({}, "Give a chart, a role or a playbook."),
        ({"chart": "nonesuch"}, "chart: there is no Chart.yaml in "),
        ({"playbook": "nonesuch.yml"}, "playbook: there is no file "),
        ({"role": ROLE, "playbook": "play.yml"}, "it has both role and playbook."),
        ({"role": ROLE, "reconcilePeriod": 30}, "reconcilePeriod: '30' is not a period."),
        ({"role": ROLE, "manageStatus": "maybe"}, "manageStatus: Expected `bool`, got `str`"),
        ({"role": ROLE, "maxConcurrentReconciles": 0}, "maxConcurrentReconciles: Expected `int` >= 1"),
        ({"role": ROLE, "selector": {"team": "a"}}, "selector: Object contains unknown field `team`"),
        ({"role": ROLE, "selector": {"matchLabels": {"team": "a,b"}}}, "selector: 'a,b' is not a label value"),
        ({"role": ROLE, "finalizer": {"role": ROLE}}, "finalizer: Object missing required field `name`"),
        ({"role": ROLE, "finalizer": {"name": "a/b"}}, "finalizer: it would only run the same thing again."),
        ({"role": ROLE, "finalizer": {"name": "a/b", "role": "nonesuch"}}, "finalizer: role: there is no role"),
        ({"chart": CHART, "overrideValues": {"image": {"tag": "1"}}}, "overrideValues: image is not one value."),
        ({"chart": CHART, "overrideValues": {"image..tag": "1"}}, "overrideValues: 'image..tag' is not a path."),
    ],
)
def test_a_wrong_entry_is_refused_with_its_place_and_key(load, entry, message):
    with pytest.raises(BadInput, match=r"watches.yaml, entry 1 \(App\): ") as refusal:
        load(**entry)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (CLEAN, None, "Give --operator NAME"),
        (None, "apps", "Cannot read .*No such file"),
        ("", "apps", "is not a list of entries"),
        ("kind: App", "apps", "is not a list of entries"),
        ("- App", "apps", "entry 1: it is not a mapping"),
        (CLEAN + CLEAN.replace("v1", "v2"), "apps", r"entry 2 \(App\): kind: entry 1 lists App already"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, text, name, message):
    if text is not None:
        (tmp_path / "watches.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_operator(str(tmp_path / "watches.yaml"), name)


def test_loading_a_file_needs_no_client_and_no_program(watches):
    heavy = "{'aiohttp', 'kubernetes', 'ansible', 'ansible_runner'}"
    code = f"from shardctl.cli.target import *; load_operator(sys.argv[1], 'apps'); print({heavy} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code, watches(chart=CHART)], capture_output=True, env={"PATH": ""})
    assert done.stdout == b"set()\n"


def test_a_missing_helm_is_refused_before_anything_is_written(cluster, watches):
    done = cluster.shardctl("run", watches(chart=CHART), "--operator=apps", "--shard=a", "--all", env={"PATH": ""})
    assert done.returncode == 2
    assert done.stderr.endswith("entry 1 (App): chart: there is no helm on PATH. Install Helm 3 or 4.\n")
    assert not cluster.list(*SHARD)


def test_a_missing_ansible_is_refused(cluster, load, monkeypatch):
    monkeypatch.setitem(sys.modules, "ansible_runner", None)
    with pytest.raises(BadInput, match=r"entry 1 \(App\): role: .* extra `ansible`"):
        cluster.serve(load(role=ROLE), "a", selector="team=a")


def test_leaving_out_owner_references_is_refused_for_a_chart(watches):
    with pytest.raises(BadInput, match="--inject-owner-ref=false is for roles and playbooks"):
        load_operator(str(watches(chart=CHART)), "apps", inject_owner_ref=False)
