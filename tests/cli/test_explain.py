import json
import shlex

import pytest

from shardctl import Invalid
from shardctl.testing import wait_for
from tests import kit
from tests.gateways import owned_by
from tests.probe import Latch, Probe, nothing

PARENT_LABEL = "sites.shardctl.io/parent"


def causes(cli, ns, name, **options):
    return [each["cause"] for each in cli.json("explain", "site", name, "-n", ns, status=1, **options)["problems"]]


def test_names_the_owner_what_each_other_shard_lacks_and_a_command_that_works(cli, cluster, ns):
    probe = Probe()
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    cluster.apply(
        kit.shard("eu", fieldSelector="spec.region=eu"),
        kit.shard("far", namespaces=["far"]),
        kit.shard("rest", priority=-1),
    )
    cluster.apply(kit.site("web", ns, {"region": "us"}, team="a"))
    probe.wait(shard="a")
    found = cli.json("explain", "site/web", "-n", ns)
    assert (found["claim"], found["due"], found["instance"]) == ("a.0", "a.0", kit.holder(cluster, "sites.a.0"))
    shards = {shard["name"]: shard for shard in found["shards"]}
    assert {name: shard["reason"] for name, shard in shards.items()} == {
        "a": "wins, with the scope team=a",
        "b": "needs team=b, and the object has team=a",
        "eu": "needs the field spec.region=eu, and the object has 'us'",
        "far": f"serves far, and not the namespace {ns}",
        "rest": "matches, but a has the higher priority (0 over -1)",
    }
    assert shards["far"]["command"] is None and "team-" in shards["rest"]["command"]
    assert f"    {shards['b']['command']}\n" in cli("explain", "site/web", "-n", ns).stdout
    cluster.kubectl(*shlex.split(shards["b"]["command"])[1:])
    probe.wait(shard="b")


def test_says_what_holds_an_object_up(cli, cluster, ns):
    latch = Latch()

    async def validate(obj, ctx):
        if obj["metadata"]["name"] == "refused":
            raise Invalid("[red]no[/] \x1b]0;title\x07\nOwner: forged")

    probe = Probe(lambda obj, ctx: latch.passed(), validate=validate)
    cluster.serve(probe.operator, "a", selector="team=a")
    cluster.apply(kit.shard("dead", labels={"team": "d"}))
    paused, blocked = kit.site("paused", ns, team="a"), kit.site("blocked", ns)
    paused["metadata"]["annotations"] = {"shardctl.io/paused": "true"}
    blocked["metadata"]["finalizers"] = [kit.FINALIZER, "example.com/other"]
    busy, refused = kit.site("busy", ns, team="a"), kit.site("refused", ns, team="a")
    cluster.apply(paused, blocked, busy, refused, kit.site("idle", ns, team="d"), kit.site("stray", ns))
    cluster.delete(blocked)
    probe.wait(phase="start", name="busy")
    cluster.label(busy, team="d")
    wait_for(lambda: kit.condition(cluster.fresh(refused), "Accepted") and cluster.owner(paused, "sites"))
    assert {name: causes(cli, ns, name) for name in ("paused", "blocked", "busy", "refused", "idle", "stray")} == {
        "paused": ["Paused"],
        "blocked": ["DeletionBlocked", "DeletionBlocked"],
        "busy": ["Handover", "NoLiveInstance"],
        "refused": ["NotAccepted"],
        "idle": ["NoLiveInstance"],
        "stray": ["Unowned"],
    }
    shown = cli("explain", "site/refused", "-n", ns, status=1).stdout
    assert "[red]no[/]" in shown and r"\x1b]0;title\x07\nOwner:" in shown and "\x1b" not in shown


def test_shows_a_refusal_only_to_objects_in_that_namespace(cli, cluster, ns):
    barred, probe = cluster.namespace(), Probe()
    cluster.apply(kit.shard("a", namespaces=[ns, barred]), kit.site("web", ns), kit.site("web", barred))
    cluster.serve(probe.operator, "a", kubeconfig=kit.team_user(cluster, "a", [ns]).kubeconfig)
    wait_for(lambda: kit.lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/problems"])
    probe.wait()
    assert "Forbidden" in causes(cli, barred, "web")
    elsewhere = cli.json("explain", "site/web", "-n", ns)
    assert elsewhere["problems"] == [] and [each["cause"] for each in elsewhere["shardProblems"]] == ["Forbidden"]
    words = cli("explain", "site/web", "-n", ns).words
    assert "Its shard has these problems" in words and barred in words and "Nothing in shardctl" not in words


def test_prints_the_objects_own_conditions_and_whether_its_status_is_behind(cli, cluster, ns):
    probe = Probe(nothing)
    cluster.serve(probe.operator, "a", namespaces=[ns])
    [web] = cluster.apply(kit.site("web", ns))
    probe.wait()
    ready = {"type": "Ready", "status": "False", "reason": "NoDisk", "message": "The volume is full."}
    cluster.patch(web, {"status": {"observedGeneration": 1, "conditions": [ready]}}, status=True)
    words = cli("explain", "site/web", "-n", ns).words
    assert "observedGeneration is 1: up to date Ready=False (NoDisk): The volume is full." in words
    cluster.patch(web, {"spec": {"title": "new"}})
    words = cli("explain", "site/web", "-n", ns).words
    assert "observedGeneration is 1: behind generation 2" in words and "Nothing in shardctl" not in words
    assert cli.json("explain", "site/web", "-n", ns)["status"]["behind"] is True


def test_explains_a_child_by_its_parent(cli, cluster, ns):
    other = cluster.namespace()

    async def reconcile(obj, ctx):
        for namespace in (ns, other):
            await ctx.apply(kit.manifest(kit.CONFIG_MAP, "page", namespace))

    probe = Probe(reconcile)
    instance = cluster.serve(probe.operator, "a", namespaces=[ns, other])
    cluster.apply(kit.site("web", ns))
    probe.wait()
    instance.stop()
    near, far = (cluster.get(*kit.CONFIG_MAP, "page", namespace) for namespace in (ns, other))
    cluster.apply(owned_by(kit.manifest(kit.SECRET, "key", ns, data={"key": "aHVudGVyMg=="}), near))
    for resource, namespace, via in [
        ("cm/page", ns, ["page"]),
        ("cm/page", other, ["page"]),
        ("secret/key", ns, ["key", "page"]),
    ]:
        found = cli.json("explain", resource, "-n", namespace, status=1)
        assert found["object"] == {"kind": "Site", "namespace": ns, "name": "web"} and "aHVudGVyMg" not in str(found)
        assert [each["name"] for each in found["via"]] == via and found["problems"][0]["cause"] == "NoLiveInstance"
    words = cli("explain", "secret/key", "-n", ns, status=1).words
    assert words.startswith(f"Secret {ns}/key belongs to ConfigMap {ns}/page, which belongs to Site {ns}/web")

    cluster.apply(kit.manifest(kit.CONFIG_MAP, "plain", ns))
    cluster.apply(kit.manifest(kit.CONFIG_MAP, "copy", other, {PARENT_LABEL: far["metadata"]["labels"][PARENT_LABEL]}))
    assert "has no parent to explain" in cli("explain", "cm/plain", "-n", ns, status=1).words
    assert "but nothing proves" in cli("explain", "cm/copy", "-n", other, status=1).words
    kit.clear_away(cluster, kit.SITE)
    assert "belongs to Site web, which is gone" in cli("explain", "cm/page", "-n", ns, status=1).words


def test_accepts_kinds_written_as_for_kubectl(cli, cluster, ns, tmp_path):
    cluster.apply(kit.shard("a", kinds=[kit.SITE, kit.ZONE]), kit.site("web", ns), kit.manifest(kit.ZONE, "eu"))
    cluster.patch(kit.manifest(kit.ZONE, "eu"), {"status": "of any shape"}, status=True)
    expected = {"kind": "Site", "namespace": ns, "name": "web"}
    for kind in ("site", "sites", "Site", "st", "sites.demo.shardctl.io", "Site.v1.demo.shardctl.io", " sites.demo"):
        assert cli.json("explain", f"{kind}/web", "-n", ns, status=1)["object"] == expected
    assert cli.json("explain", "SITE", "web", "-A", status=1)["object"] == expected
    assert cli.json("explain", "zone/eu", "-n", ns, status=1)["object"]["namespace"] == ""
    config = json.loads(cluster.kubeconfig.read_text())
    config["contexts"].append({"name": "there", "context": {"cluster": "local", "user": "local", "namespace": ns}})
    (path := tmp_path / "config").write_text(json.dumps(config))
    assert cli.json("explain", "st/web", "--context", "there", kubeconfig=path, status=1)["object"] == expected


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("stie/web", 2, "Did you mean site?"),
        ("site/web", 1, "There is one in {ns}"),
        ("site/webb -n {ns}", 1, "Did you mean web?"),
        ("site/a?b=c -n {ns}", 1, "There is no Site 'a?b=c'"),
        ("site/{ns}/web", 2, "give the namespace with -n"),
        ("site", 2, "takes one object"),
        ("site/web -n Not_One", 2, "not a valid namespace name"),
        ("cm/web", 1, "No Shard of other, sites lists the kind ConfigMap"),
        ("site/web --operator site", 2, "Did you mean sites?"),
        ("note/web", 2, "Several operators serve the kind Note: other, sites"),
    ],
)
def test_a_wrong_call_gets_its_remedy(cli, cluster, ns, arguments, status, message):
    cluster.apply(kit.shard("a", kinds=[kit.SITE, kit.NOTE]), kit.shard("a", operator="other", kinds=[kit.NOTE]))
    cluster.apply(kit.site("web", ns))
    result = cli("explain", *arguments.format(ns=ns).split(), status=status)
    assert message.format(ns=ns) in result.stderr and result.stdout == ""


def test_a_secret_as_the_primary_kind_shows_none_of_its_data(cli, cluster, ns):
    cluster.apply(kit.shard("a", kinds=[kit.SECRET], fieldSelector="data.key=x"))
    cluster.apply(kit.manifest(kit.SECRET, "key", ns, data={"key": "aHVudGVyMg=="}))
    for output in ("text", "json"):
        shown = cli("explain", "secret/key", "-n", ns, "-o", output, status=1).output
        assert "data.key=x" in shown and "aHVudGVyMg" not in shown
