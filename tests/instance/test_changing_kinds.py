"""A kind that changes, goes or comes back is discovered again, and blocks nothing."""

import json

import pytest

from shardctl.testing import Cluster, wait_for
from tests.kit import crd, manifest, problems, site, unique
from tests.probe import Probe, nothing


class Widgets:
    """A kind of one test's own."""

    def __init__(self, cluster):
        self.cluster, self.group = cluster, unique("test") + ".shardctl.io"
        self.kind = f"{self.group}/v1", "Widget"
        self.definition = crd("Widget", group=self.group)

    def define(self, *, status=True, scope="Namespaced", plural="widgets"):
        self.definition = crd("Widget", group=self.group, status=status, scope=scope)
        self.definition["metadata"]["name"] = f"{plural}.{self.group}"
        self.definition["spec"]["names"]["plural"] = plural
        self.cluster.apply(self.definition)
        wait_for(lambda: self._served() == {plural, *([f"{plural}/status"] if status else [])})

    def remove(self):
        self.cluster.delete(self.definition)
        wait_for(lambda: not self.cluster.fresh(self.definition) and not self._served())

    def create(self, name, namespace, **labels):
        with Cluster(self.cluster.control_plane, install=False) as unaware:  # of what the kind was like before
            return unaware.apply(manifest(self.kind, name, namespace, labels, spec={}))[0]

    def _served(self):
        try:
            served = json.loads(self.cluster.kubectl("get", "--raw", f"/apis/{self.kind[0]}"))
        except RuntimeError:
            return set()
        return {each["name"] for each in served["resources"]}


@pytest.fixture
def widgets(cluster):
    widgets = Widgets(cluster)
    yield widgets
    cluster.delete(widgets.definition)


async def echo(obj, ctx):
    await ctx.set_status({"title": obj["spec"].get("title", "")})
    await ctx.set_condition("Ready", True, obj["spec"].get("title", "First"))


@pytest.mark.parametrize("at_first", [False, True], ids=["added", "taken away"])
def test_status_writes_are_persisted_after_the_subresource_is(cluster, ns, widgets, at_first):
    widgets.define(status=at_first)
    probe = Probe(echo, widgets.kind)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    widget = widgets.create("one", ns)
    probe.wait()
    widgets.define(status=not at_first)
    cluster.patch(widget, {"spec": {"title": "Second"}})
    wait_for(lambda: [call for call in probe.seen() if call.obj["spec"]])
    status = cluster.fresh(widget)["status"]
    assert (status["title"], status["conditions"][0]["reason"]) == ("Second", "Second")


@pytest.mark.parametrize("change", [{}, {"plural": "widgetries"}, {"scope": "Cluster"}], ids=str)
def test_a_primary_kind_that_goes_stops_no_other_and_is_served_when_it_comes_back(cluster, ns, widgets, change):
    widgets.define()
    probe = Probe()
    probe.add(echo, widgets.kind, finalize=nothing, owns=[])
    cluster.serve(probe.operator, "a", selector="team=a", lease_duration=6)
    widgets.create("before", ns, team="a")
    probe.wait(name="before")
    widgets.remove()
    assert probe.seen("finalize", name="before")
    wait_for(lambda: "widgets" in problems(cluster, "sites.a.0"))
    probe.flush(cluster, ns, team="a")
    widgets.define(**change)
    widgets.create("after", None if "scope" in change else ns, team="a")
    probe.wait(name="after")
    wait_for(lambda: not problems(cluster, "sites.a.0"))


def test_a_primary_kind_that_comes_back_with_namespaces_is_served(cluster, ns, widgets):
    widgets.define(scope="Cluster")
    probe = Probe(echo, widgets.kind, owns=[])
    cluster.serve(probe.operator, "a", selector="team=a", lease_duration=6)
    widgets.create("before", None, team="a")
    probe.wait(name="before")
    widgets.remove()
    widgets.define()
    widgets.create("after", ns, team="a")
    probe.wait(name="after")


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_a_kind_of_child_that_goes_blocks_no_handover_or_deletion_and_is_watched_again(cluster, ns, widgets, scope):
    async def make(obj, ctx):
        if obj["spec"].get("child"):
            await ctx.apply(manifest(widgets.kind, obj["metadata"]["name"], spec={}))

    widgets.define(scope=scope)
    probe = Probe(make, owns=[widgets.kind], finalize=nothing)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    moves, goes = cluster.apply(*(site(name, ns, {"child": True}, team="a") for name in ("moves", "goes")))
    probe.wait(name="moves"), probe.wait(name="goes")
    cluster.patch(moves, {"spec": {"child": False}})
    wait_for(lambda: not probe.seen(name="moves")[-1].obj["spec"]["child"])
    widgets.remove()
    cluster.label(moves, team="b")
    cluster.delete(goes)
    probe.wait(shard="b", name="moves")
    wait_for(lambda: not cluster.fresh(goes))

    widgets.define(scope=scope)
    cluster.patch(moves, {"spec": {"child": True}})
    child = wait_for(lambda: cluster.get(*widgets.kind, "moves", ns))
    wait_for(lambda: cluster.label(child, poke=unique("x")) and probe.seen(shard="b")[-1].trigger.kind == "Widget")


def test_a_kind_that_is_read_and_goes_blocks_nothing_and_enqueues_its_readers_when_it_is_back(cluster, ns, widgets):
    found = []

    async def read(obj, ctx):
        found.append(bool(await ctx.get(*widgets.kind, "settings")))

    widgets.define()
    widgets.create("settings", ns)
    probe = Probe(read, reads=[widgets.kind], finalize=read)
    cluster.serve(probe.operator, "a", selector="team=a")
    _, goes = cluster.apply(site("stays", ns, team="a"), site("goes", ns, team="a"))
    probe.wait(times=2)
    widgets.remove()
    probe.wait(name="stays", times=2)
    cluster.delete(goes)
    wait_for(lambda: not cluster.fresh(goes))
    assert not found[-1]
    widgets.define(plural="widgetries")
    widgets.create("settings", ns)
    wait_for(lambda: found[-1])
