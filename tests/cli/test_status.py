"""`status`, and `check` in a cluster."""

import json
import signal

from shardctl.testing import wait_for
from tests import kit
from tests.probe import Latch, Probe


def problems(report):
    return {each["cause"]: [obj["name"] for obj in each["objects"]] for each in report["operators"][0]["problems"]}


def rows(report):
    return {shard["name"]: shard for shard in report["operators"][0]["shards"]}


def test_an_empty_cluster_says_how_to_begin(cli):
    assert "There are no Shards" in cli("status").stdout
    assert cli.json("check") == {"coordinator": False, "operators": []}


def test_counts_and_problems_with_no_coordinator(cli, cluster, ns):
    probe = Probe()
    cluster.serve(probe.operator, "a", selector="team=a")
    cluster.apply(kit.site("fine", ns, team="a"))
    probe.wait(name="fine")
    assert problems(cli.json("status")) == {}

    cluster.apply(kit.shard("dead", labels={"team": "d"}), kit.shard("web", labels={"tier": "web"}))
    cluster.apply(kit.site("both", ns, team="a", tier="web"), kit.site("idle", ns, team="d"))
    cluster.apply(*(kit.site(f"typo-{n}", ns, team="aa") for n in range(7)))
    probe.wait(name="both")
    report = cli.json("status", status=1)
    assert {name: (len(row["instances"]), row["objects"], row["waiting"]) for name, row in rows(report).items()} == {
        "a": (1, 2, 0),
        "dead": (0, 0, 1),
        "web": (0, 0, 0),
    }
    assert [(each["cause"], each["shards"], len(each["objects"])) for each in report["operators"][0]["problems"]] == [
        ("NoLiveInstance", ["dead"], 1),
        ("NoLiveInstance", ["web"], 0),
        ("Overlap", ["a", "web"], 1),
        ("Unowned", [], 7),
    ]
    status, check = cli("status", status=1).stdout, cli("check", status=1).stdout
    assert f"    kubectl label site.demo.shardctl.io typo-0 -n {ns} team=a --overwrite\n" in status
    assert "typo-6" not in status and "and 2 more" in status
    assert all(f"Site {ns}/{name}" in check for name in ("typo-6", "idle", "both"))
    assert cli.json("status", "-n", "default", status=1)["operators"][0]["objects"] == 0


def test_a_handover_is_a_problem_only_once_it_has_lasted(cli, cluster, ns, monkeypatch):
    latch = Latch()
    probe = Probe(lambda obj, ctx: latch.passed())
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    (site,) = cluster.apply(kit.site("web", ns, team="a"))
    probe.wait(phase="start")
    wait_for(lambda: kit.holder(cluster, "sites.b.0"))
    cluster.label(site, team="b")
    monkeypatch.setattr("shardctl.commands.status_report.PATIENCE_SECONDS", 3600)
    assert rows(cli.json("status"))["b"]["waiting"] == 1
    monkeypatch.setattr("shardctl.commands.status_report.PATIENCE_SECONDS", -1)
    assert problems(cli.json("status", status=1)) == {"HandoverStuck": ["web"]}


def test_a_claim_that_nobody_can_remove_is_a_problem_at_once(cli, cluster, ns):
    cluster.apply(kit.shard("b"), kit.site("restored", ns, **{kit.CLAIM: "gone.0"}))
    assert problems(cli.json("check", status=1))["HandoverStuck"] == ["restored"]


def test_a_team_sees_its_own_shard_and_is_told_what_it_may_not_read(cli, cluster, ns):
    other, probe = cluster.namespace(), Probe()
    user = kit.team_user(cluster, "a", [ns])
    cluster.serve(probe.operator, "a", namespaces=[ns])
    cluster.apply(kit.shard("b", namespaces=[other]), kit.shard("rest", priority=-1))
    cluster.apply(kit.site("ours", ns), kit.site("theirs", other))
    probe.wait(name="ours")
    report = cli.json("status", kubeconfig=user.kubeconfig)
    seen = {name: (row["instances"] and 1, row["objects"], row["complete"]) for name, row in rows(report).items()}
    assert seen == {"a": (1, 1, True), "b": (None, None, False), "rest": (None, 0, False)}
    assert report["coordinator"] is None
    words = cli("status", kubeconfig=user.kubeconfig).words
    assert f"so this covers only {ns}." in words and "You may not read the Leases of b, rest" in words


def test_no_permission_on_shards_is_one_error(cli, cluster):
    result = cli("status", kubeconfig=cluster.user().kubeconfig, status=1)
    assert result.stdout == "" and "Cannot list shards.shardctl.io" in result.stderr


def test_a_shard_that_cannot_work_is_named(cli, cluster):
    cluster.apply(kit.shard("self", labels={kit.CLAIM: "x"}), kit.shard("early", kinds=[("no.example/v1", "Later")]))
    report = cli.json("status", status=1)
    assert "InvalidShard" in problems(report)
    assert report["operators"][0]["unseen"] == ["The cluster has no kind Later.no.example. Install its CRD."]


def test_the_table_fits_80_columns_and_colour_is_only_for_a_terminal(cli, cluster):
    cluster.apply(kit.shard("x" * 59, labels={"example.com/" + "k" * 60: "v" * 63}, partitions=3, priority=-5))
    plain = cli("status", status=1, env={"COLUMNS": "200"}).stdout
    table = plain.split("\n\n")[0].splitlines()
    assert len(table) > 3 and max(map(len, table)) <= 80 and "\x1b" not in plain
    terminal = {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    assert "\x1b[33m" in cli("status", status=1, env=terminal).stdout
    assert "33m" not in cli("status", status=1, env=terminal | {"NO_COLOR": "1"}).stdout


def test_watch_prints_each_change_outlives_an_outage_and_ends_on_ctrl_c(cluster, ns):
    relay, kubeconfig = cluster.relay()
    cluster.apply(kit.shard("a", labels={"team": "a"}))
    watching = cluster.start("status", "--watch", "-o", "json", kubeconfig=kubeconfig)
    watching.wait_for_line("NoLiveInstance")
    relay.cut()
    watching.wait_for_line("No response")
    cluster.apply(kit.site("stray", ns))
    relay.mend()
    assert problems(json.loads(watching.wait_for_line("Unowned")))["Unowned"] == ["stray"]
    watching.signal(signal.SIGINT)
    assert watching.wait() == 0


def test_a_problem_has_exactly_the_documented_json_fields(cli, cluster, ns):
    cluster.apply(kit.shard("a"), kit.site("web", ns))
    [of_status] = cli.json("status", status=1)["operators"][0]["problems"]
    [of_explain] = cli.json("explain", "site/web", "-n", ns, status=1)["problems"]
    assert list(of_status) == ["cause", "shards", "message", "remedy", "objects"]
    assert list(of_explain) == ["cause", "message", "remedy"]
