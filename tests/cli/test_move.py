import json
import shlex
import signal

import pytest

from shardctl.children.parentage import parent_label_of
from shardctl.model.objects import GroupKind
from shardctl.testing import wait_for
from tests import kit
from tests.gateways import owned_by
from tests.probe import Latch, Probe


@pytest.fixture
def latch():
    latch = Latch()
    latch.open()
    return latch


@pytest.fixture
def probe(cli, cluster, latch):
    probe = Probe(lambda obj, ctx: latch.passed())
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    wait_for(lambda: all(kit.holder(cluster, f"sites.{name}.0") for name in "ab"))
    return probe


def sites_of_a(cluster, probe, ns, number):
    sites = cluster.apply(*(kit.site(f"s{n}", ns, team="a", app="shop") for n in range(number)))
    probe.wait(phase="start", times=number)
    return sites


def teams(cluster, sites):
    return "".join(cluster.fresh(site)["metadata"]["labels"]["team"] for site in sites)


def outcomes(result):
    return [each["outcome"] for each in result["objects"]]


def test_returns_when_the_new_owner_has_it_and_changes_one_label(cli, cluster, ns, probe):
    (site,) = sites_of_a(cluster, probe, ns, 1)
    assert "would move from a.0 (team=b)" in cli("move", "site/s0", "-n", ns, "--to", "b", "--dry-run").stdout
    assert teams(cluster, [site]) == "a"
    result = cli("move", "site", "s0", "-n", ns, "--to", "sites.b")
    assert cluster.fresh(site)["metadata"]["labels"] == {"team": "b", "app": "shop", kit.CLAIM: "b.0"}
    assert "1 moved" in result.stdout and "1/1" in result.stderr and "1/1" not in result.stdout
    assert outcomes(cli.json("move", "site/s0", "-n", ns, "--to", "b")) == ["unchanged"]


def test_selects_by_label_shard_and_namespace(cli, cluster, ns, probe):
    here, there = sites_of_a(cluster, probe, ns, 2), cluster.apply(kit.site("far", cluster.namespace(), team="a"))
    cluster.label(here[0], tier="web")
    assert "Give -n or -A" in cli("move", "sites", "--from", "a", "--to", "b").words
    cli("move", "sites", "-l", "tier=web", "-A", "--to", "b")
    assert teams(cluster, here + there) == "baa"
    cli("move", "sites", "--all", "-n", ns, "--to", "b")
    assert teams(cluster, here + there) == "bba"
    assert outcomes(cli.json("move", "sites", "--from", "a", "-A", "--to", "b")) == ["moved"]


def test_at_once_limits_the_handovers_in_progress_and_a_timeout_says_why(cli, cluster, ns, probe, latch):
    latch.shut()
    sites = sites_of_a(cluster, probe, ns, 5)
    command = "move", "sites", "--from", "a", "-n", ns, "--to", "b", "--at-once", "2"
    result = cli.json(*command, "--timeout", "1s", status=1)
    assert outcomes(result) == ["failed"] * 2 + ["skipped"] * 3
    assert "a.0 has not released it" in result["objects"][0]["reason"]
    assert teams(cluster, sites) == "bbaaa"
    latch.open()
    cli(*command)
    wait_for(lambda: {cluster.owner(site, "sites") for site in sites} == {"b.0"})


def test_an_interrupted_move_can_be_run_again(cli, cluster, ns, probe, latch):
    latch.shut()
    sites = sites_of_a(cluster, probe, ns, 3)
    command = "move", "sites", "--from", "a", "-n", ns, "--to", "b"
    moving = cluster.start(*command, "--at-once", "1")
    wait_for(lambda: teams(cluster, sites) == "baa")
    moving.signal(signal.SIGINT)
    assert moving.wait() == 1 and "Run this again" in moving.output and "Traceback" not in moving.output
    again = cli.start(*command)
    wait_for(lambda: teams(cluster, sites) == "bbb")
    latch.open()
    assert outcomes(again.result()) == ["moved"] * 3
    assert [each["labels"] for each in again.result()["objects"]] == [{}, {"team": "b"}, {"team": "b"}]


def test_notices_an_object_that_is_changed_back_or_deleted(cli, cluster, ns, probe, latch):
    latch.shut()
    sites = sites_of_a(cluster, probe, ns, 2)
    moving = cli.start("move", "site/s0", "site/s1", "-n", ns, "--to", "b", status=1)
    wait_for(lambda: teams(cluster, sites) == "bb")
    cluster.label(sites[0], team="a")
    cluster.delete(sites[1])
    assert outcomes(moving.result()) == ["failed", "deleted"]
    assert "GitOps" in moving.result()["objects"][0]["reason"]


def test_one_refusal_changes_nothing(cli, cluster, ns, probe):
    cluster.apply(kit.shard("eu", labels={"team": "eu"}, fieldSelector="spec.region=eu"))
    sites = cluster.apply(*(kit.site(region, ns, {"region": region}, team="a") for region in ("eu", "us")))
    command = "move", "sites", "--all", "-n", ns, "--to", "eu"
    assert "eu.0 has no live instance" in cli(*command, status=1).words
    cluster.serve(probe.operator, "eu")
    wait_for(lambda: kit.holder(cluster, "sites.eu.0"))
    result = cli.json(*command, status=1)
    assert outcomes(result) == ["skipped", "refused"]
    assert "needs the field spec.region=eu, and the object has 'us'" in result["objects"][1]["reason"]
    assert teams(cluster, sites) == "aa"


def test_names_what_an_object_owns_and_takes_it_along_when_asked(cli, cluster, ns, probe):
    [parent] = cluster.apply(kit.site("parent", ns, team="a"))
    [between] = cluster.apply(owned_by(kit.manifest(kit.CONFIG_MAP, "between", ns), parent))
    [child] = cluster.apply(owned_by(kit.site("child", ns, team="a"), between))
    tracking = {"sites.shardctl.io/parent": parent_label_of(GroupKind.of(*kit.SITE), (ns, "child"))}
    far, copy = (kit.site(name, cluster.namespace(), team="a", **tracking) for name in ("far", "copy"))
    cluster.kubectl("apply", "--server-side", "--field-manager=sites.shardctl.io", "-f-", input=json.dumps(far))
    cluster.apply(copy)
    sites, command = [parent, child, far, copy], ("move", "site/parent", "-n", ns, "--to", "b")
    wait_for(lambda: all(cluster.owner(site, "sites") for site in sites))

    words = cli(*command).words
    assert f"add --with-owned. Site {ns}/child (a.0), which Site {ns}/parent owns" in words
    assert f"/far (a.0), which Site {ns}/child owns" in words and teams(cluster, sites) == "baaa"
    result = cli.json(*command, "--with-owned")
    assert outcomes(result) == ["unchanged", "moved", "moved"] and result["leftBehind"] == []
    assert [cluster.owner(site, "sites") for site in sites] == ["b.0", "b.0", "b.0", "a.0"]

    # Move back, as if an earlier run had been interrupted after it moved the owner.
    cli("move", "site/parent", "-n", ns, "--to", "a")
    cli("move", "site/parent", "-n", ns, "--from", "b", "--to", "a", "--with-owned")
    assert teams(cluster, sites) == "aaaa"


def test_the_steps_for_shards_that_instances_made_name_their_flags(cli, cluster, ns):
    operator, other = Probe().operator, cluster.namespace()
    cluster.serve(operator, "a", namespaces=[ns])
    cluster.serve(operator, "b", namespaces=[other])
    [site] = cluster.apply(kit.site("web", ns))
    wait_for(lambda: cluster.owner(site, "sites") and kit.holder(cluster, "sites.b.0"))
    command = "move", "site/web", "-n", ns, "--to", "b"
    for printed in (cli(*command, status=1), cli("remove", "a", "--dry-run")):
        assert f"Give its instances --namespaces={','.join(sorted([ns, other]))}" in printed.words
    steps = cli.json(*command, status=1)["advice"]["steps"]
    patch, remove = (shlex.split(line)[1:] for step in steps for line in step["commands"])
    cluster.kubectl(*patch)
    assert "Stop its instances" in cli(*remove).words
    cli(*command)
    assert cluster.owner(site, "sites") == "b.0"


def test_a_missing_permission_is_named(cli, cluster, ns, probe):
    sites_of_a(cluster, probe, ns, 1)
    user = kit.team_user(cluster, "a", [ns], rules=[kit.rule("demo.shardctl.io", "sites", "get list")])
    result = cli("move", "site/s0", "-n", ns, "--to", "b", kubeconfig=user.kubeconfig, status=1)
    assert f"Cannot patch sites.demo.shardctl.io in namespace {ns}" in result.words


def test_a_misspelt_shard_gets_a_suggestion(cli, cluster):
    cluster.apply(kit.shard("team-blue"))
    assert "Did you mean team-blue?" in cli("move", "site/web", "--to", "team-bleu", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sites"], "Give a name, -l, --from or --all"),
        (["sites", "-l", " "], "-l is empty"),
        (["sites", "-l", "a: b"], "does not parse"),
        (["site/web", "--all"], "Keep one of them"),
        (["site/web", "zone/eu"], "of one kind"),
        (["site/web", "--timeout", "soon"], "not a length of time"),
    ],
)
def test_a_wrong_call_reaches_no_cluster(offline, arguments, message):
    assert message in offline("move", *arguments, "--to", "b", status=2).stderr
