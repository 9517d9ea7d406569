"""A release's stored manifest outlives the API versions that it names."""

import pytest

from shardctl import Context
from shardctl.testing import wait_for
from tests.drivers.apps import app, becomes
from tests.drivers.releases import both_helms, revisions, write_chart
from tests.kit import CONFIG_MAP, crd, manifest, unique

pytestmark = pytest.mark.usefixtures("helm")

CHART = """
{{- $version := ternary "GROUP/v2" "GROUP/v1" (.Capabilities.APIVersions.Has "GROUP/v2") }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, data: {{ .Values.data | toJson }}}
{{- if not .Values.plain }}
---
{apiVersion: {{ $version }}, kind: Widget, metadata: {name: {{ .Release.Name }}}, spec: {size: {{ .Values.size }}}}
---
apiVersion: {{ $version }}
kind: Widget
metadata: {name: {{ .Release.Name }}-farewell, annotations: {helm.sh/hook: pre-delete, helm.sh/resource-policy: keep}}
{{- end }}
"""


class Widgets:
    """A cluster-scoped kind, which no garbage collector would clear away, and a chart that makes one."""

    def __init__(self, cluster, folder):
        self.cluster, self.group = cluster, f"{unique('g')}.shardctl.io"
        self.definition = crd("Widget", group=self.group, scope="Cluster")
        self.chart = write_chart(folder / "chart", CHART.replace("GROUP", self.group))
        cluster.apply(self.definition)

    def move_to_v2(self, **changes):
        [old] = self.definition["spec"]["versions"]
        self.definition["spec"]["versions"] = [
            old | {"name": "v2"} | changes,
            old | {"served": False, "storage": False},
        ]
        self.cluster.apply(self.definition)
        wait_for(lambda: self.versions() == [f"{self.group}/v2"])

    def remove(self):
        self.cluster.delete(self.definition)
        wait_for(lambda: not self.versions())

    def versions(self):
        return [each for each in self.cluster.kubectl("api-versions").split() if each.startswith(self.group)]

    def sizes(self, version="v2"):
        found = self.cluster.list(f"{self.group}/{version}", "Widget")
        return {each["metadata"]["name"]: each.get("spec", {}).get("size") for each in found}


@pytest.fixture
def widgets(cluster, tmp_path):
    return Widgets(cluster, tmp_path)


def deploy(cluster, ns, operator, *names):
    objects = cluster.apply(*(app(ns, name, size=1, data={"a": "b"}) for name in names))
    cluster.serve(operator, "a", namespaces=[ns])
    for obj in objects:
        becomes(cluster, obj, "Deployed")
    return objects


@both_helms
def test_a_release_is_upgraded_and_uninstalled_after_a_version_is_retired(cluster, ns, load, widgets):
    grown, shrunk, deleted = deploy(cluster, ns, load(chart=widgets.chart), "grown", "shrunk", "deleted")
    uid = cluster.get(f"{widgets.group}/v1", "Widget", "grown")["metadata"]["uid"]
    widgets.move_to_v2()
    cluster.patch(grown, {"spec": {"size": 2}})
    cluster.patch(shrunk, {"spec": {"plain": True}})
    cluster.delete(deleted)
    wait_for(lambda: not cluster.fresh(deleted))
    for obj in (grown, shrunk):
        becomes(cluster, obj, "Deployed")
    assert widgets.sizes() == {"grown": 2, "deleted-farewell": None}
    assert cluster.get(f"{widgets.group}/v2", "Widget", "grown")["metadata"]["uid"] == uid


def test_drift_is_corrected_and_a_failed_upgrade_undone_after_a_version_is_retired(cluster, ns, load, widgets):
    [web] = deploy(cluster, ns, load(chart=widgets.chart, reconcilePeriod="1s"), "web")
    widgets.move_to_v2()
    widget = cluster.patch(manifest((f"{widgets.group}/v2", "Widget"), "web"), {"spec": {"size": 9}})
    wait_for(lambda: widgets.sizes() == {"web": 1})
    cluster.delete(widget)
    wait_for(lambda: widgets.sizes() == {"web": 1})
    assert revisions(cluster, ns) == {1: "deployed"}
    cluster.patch(web, {"spec": {"size": 3, "data": {"not a key": ""}}})
    assert "not a key" in becomes(cluster, web, "ReleaseFailed")["message"]
    cluster.patch(web, {"spec": {"size": 1, "data": {"not a key": None}}})
    becomes(cluster, web, "Deployed")
    assert widgets.sizes() == {"web": 1}


@pytest.mark.parametrize("deleted", ["before the read", "just after the read"])
def test_an_object_is_not_created_again_at_a_version_that_lacks_its_fields(
    cluster, ns, load, widgets, deleted, monkeypatch
):
    [web] = deploy(cluster, ns, load(chart=widgets.chart, reconcilePeriod="1s"), "web")

    async def get_too_early(ctx, api_version, kind, *names, get=Context.get, **options):
        return await get(ctx, api_version, kind, *names, **options) or ({} if kind == "Widget" else None)

    if deleted == "just after the read":
        monkeypatch.setattr(Context, "get", get_too_early)
    spec = {"type": "object", "properties": {"width": {"type": "integer"}}}
    widgets.move_to_v2(schema={"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}})
    cluster.delete(manifest((f"{widgets.group}/v2", "Widget"), "web"))
    wait_for(lambda: "size" in becomes(cluster, web, "Irreconcilable")["message"])
    assert widgets.sizes() == {}


def test_a_removed_kind_blocks_nothing_and_its_objects_are_recreated_if_it_returns(cluster, ns, load, widgets):
    operator = load(chart=widgets.chart, reconcilePeriod="1s")
    plain, deleted, stays = deploy(cluster, ns, operator, "plain", "deleted", "stays")
    widgets.remove()
    cluster.patch(plain, {"spec": {"plain": True, "data": {"a": "c"}}})
    cluster.patch(stays, {"spec": {"size": 2}})
    cluster.delete(deleted)
    wait_for(lambda: not cluster.fresh(deleted))
    becomes(cluster, plain, "Deployed")
    becomes(cluster, stays, "ReleaseFailed")
    assert [each["data"]["a"] for each in cluster.list(*CONFIG_MAP, ns)] == ["c", "b"]
    cluster.patch(stays, {"spec": {"size": 1}})
    becomes(cluster, stays, "Irreconcilable")
    cluster.apply(widgets.definition)
    becomes(cluster, stays, "Irreconcilable", "False")
    assert widgets.sizes("v1") == {"stays": 1}
