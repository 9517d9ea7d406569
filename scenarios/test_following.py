"""A primary object that another controls is served where its owner is, whatever its own labels and hash."""

import asyncio
import json
import random
from collections import Counter

import pytest

from shardctl import Requeue
from shardctl.testing import wait_for
from tests.claims import ClaimHistory
from tests.gateways import Gateway, owned_by, watcher
from tests.kit import CLAIM, FINALIZER, SHARD, SITE, condition, handed_over, shard, site, start_coordinator
from tests.probe import Latch, Probe, nothing
from tests.released import VERSION_0_2

FAMILY = ("root", "child", "grandchild")


def family(cluster, ns, team="a"):
    """The child's own labels select the other team, and the grandchild's select none."""
    [root] = cluster.apply(site("root", ns, team=team))
    [child] = cluster.apply(owned_by(site("child", ns, team="b"), root))
    return root, child, *cluster.apply(owned_by(site("grandchild", ns), child))


def teams(cluster, probe, ns):
    return [cluster.serve(probe.operator, team, selector=f"team={team}", namespaces=[ns]) for team in "ab"]


def all_in(claim):
    return dict.fromkeys(FAMILY, claim)


def test_followers_go_wherever_their_owner_goes_and_are_never_apart_from_it(cluster, ns):
    probe, history = Probe(), ClaimHistory(cluster, ns)
    teams(cluster, probe, ns)
    root, child, _ = family(cluster, ns)
    history.wait(**all_in("a.0"))
    probe.wait(name="grandchild", shard="a")
    assert not probe.seen(shard="b")
    for team in "babab":
        cluster.label(root, team=team)
        history.wait(**all_in(f"{team}.0"))
    for team in "ababab":  # too quick for any handover to finish
        cluster.label(root, team=team)
    cluster.label(child, team="a")
    cluster.label(root, team="a")
    history.wait(**all_in("a.0"))
    assert not history.were_ever_apart(*FAMILY)

    explained = json.loads(cluster.shardctl("explain", "site/grandchild", "-n", ns, "-o", "json").stdout)
    assert [explained[key]["name"] for key in ("follows", "root")] == ["child", "root"] and not explained["problems"]
    assert "site.demo.shardctl.io root" in explained["shards"][1]["command"]
    refused = cluster.shardctl("move", "site/child", "-n", ns, "--to", "b")
    assert refused.returncode == 1 and f"It follows Site {ns}/root" in " ".join(refused.stdout.split())
    moved = json.loads(cluster.shardctl("move", "site/root", "-n", ns, "--to", "b", "-o", "json").stdout)
    assert [(each["labels"], each["outcome"]) for each in moved["objects"][1:]] == [({}, "moved")] * 2
    assert cluster.shardctl("status").returncode == 0


def test_an_owner_is_not_released_while_a_hook_runs_on_its_follower(cluster, ns):
    latch = Latch()

    async def reconcile(obj, ctx):
        if obj["metadata"]["name"] == "grandchild":
            await latch.passed()

    probe = Probe(reconcile, handover=nothing)
    teams(cluster, probe, ns)
    root, _, _ = family(cluster, ns)
    probe.wait(phase="start", name="grandchild"), probe.wait(name="root")
    cluster.label(root, team="b")
    probe.wait("handover", name="root")
    probe.flush(cluster, ns, team="a"), probe.flush(cluster, ns, team="b")
    assert cluster.owner(root, "sites") == "a.0"
    latch.open()
    probe.wait(name="grandchild", shard="b")
    shards = [call.shard for call in probe.calls if call.name in FAMILY]
    assert shards == sorted(shards)


def test_followers_are_in_the_partition_of_their_owner(cluster, ns):
    cluster.apply(shard("a", namespaces=[ns], partitions=4))
    probe = Probe()
    cluster.serve(probe.operator, "a")
    owners = cluster.apply(*(site(f"owner-{n}", ns) for n in range(8)))
    followers = cluster.apply(*(owned_by(site(f"follower-{n}", ns), owner) for n, owner in enumerate(owners)))
    wait_for(lambda: len({call.name for call in probe.seen()}) == 16)
    claims = [cluster.owner(each, "sites") for each in owners]
    assert [cluster.owner(each, "sites") for each in followers] == claims and len(set(claims)) > 1


def test_a_follower_keeps_its_claim_and_is_finalized_when_its_owner_is_gone(cluster, ns):
    probe = Probe(finalize=nothing)
    instance, _ = teams(cluster, probe, ns)
    root, child, grandchild = family(cluster, ns)
    probe.wait(name="grandchild")
    cluster.delete(root)
    wait_for(lambda: not cluster.fresh(root))
    instance.stop()
    cluster.delete(child), cluster.delete(grandchild)
    assert FINALIZER in cluster.fresh(grandchild)["metadata"]["finalizers"]
    cluster.serve(probe.operator, "a")
    wait_for(lambda: not cluster.fresh(child) and not cluster.fresh(grandchild))
    assert {call.name for call in probe.seen("finalize", shard="a")} == set(FAMILY) and not probe.seen(shard="b")


def test_an_object_with_no_living_owner_or_in_a_cycle_goes_by_its_own_labels(cluster, ns):
    gone, one = cluster.apply(site("gone", ns, team="a"), handed_over(site("one", ns, team="a")))
    cluster.delete(gone)
    _, two = cluster.apply(owned_by(site("orphan", ns, team="b"), gone), owned_by(site("two", ns, team="b"), one))
    cluster.patch(one, {"metadata": {"ownerReferences": owned_by(one, two)["metadata"]["ownerReferences"]}})
    probe = Probe()
    teams(cluster, probe, ns)
    assert [probe.wait(name=name).shard for name in ("orphan", "one", "two")] == ["b", "a", "b"]


def test_an_object_that_is_adopted_joins_its_owner(cluster, ns):
    probe = Probe()
    teams(cluster, probe, ns)
    root, child = cluster.apply(site("root", ns, team="a"), site("child", ns, team="b"))
    probe.wait(name="root"), probe.wait(name="child", shard="b")
    cluster.patch(child, {"metadata": {"ownerReferences": owned_by(child, root)["metadata"]["ownerReferences"]}})
    probe.wait(name="child", shard="a")
    cluster.patch(child, {"metadata": {"ownerReferences": None}})
    wait_for(lambda: cluster.owner(child, "sites") == "b.0")


def split_pair(cluster, ns):
    """As an earlier version left them: each is claimed by its own labels."""
    cluster.apply(*(shard(team, labels={"team": team}, namespaces=[ns]) for team in "ab"))
    [root] = cluster.apply(site("root", ns, **{"team": "a", CLAIM: "a.0"}))
    return root, *cluster.apply(owned_by(site("child", ns, **{"team": "b", CLAIM: "b.0"}), root))


def planned_moves(cluster):
    [plan] = json.loads(cluster.shardctl("plan", "-o", "json").stdout)["operators"]
    return [(each["object"]["name"], each["from"], each["to"], each["follows"]["name"]) for each in plan["changes"]]


def test_a_pair_that_is_apart_is_shown_by_plan_and_reunited_before_any_hook_runs_on_the_follower(cluster, ns):
    split_pair(cluster, ns)
    assert planned_moves(cluster) == [("child", "b.0", "a.0", "root")]
    probe = Probe()
    for team in "ba":
        cluster.serve(probe.operator, team)
    probe.wait(name="child", shard="a")
    assert not probe.seen(phase="start", shard="b") and planned_moves(cluster) == []


@pytest.mark.parametrize("released", [VERSION_0_2], indirect=True)
def test_a_rolling_upgrade_reunites_a_pair_that_the_last_version_split(cluster, ns, released):
    def run(start, team):
        return start("run", "shardctl.demo.sites:operator", f"--shard={team}", f"--selector=team={team}")

    old = {team: run(lambda *flags: released.start(cluster, *flags), team) for team in "ab"}
    [root] = cluster.apply(site("root", ns, team="a"))
    [child] = cluster.apply(owned_by(site("child", ns, team="b"), root))
    wait_for(lambda: [cluster.owner(each, "sites") for each in (root, child)] == ["a.0", "b.0"])
    assert planned_moves(cluster) == [("child", "b.0", "a.0", "root")]
    for team in "ab":
        run(cluster.start, team), old[team].stop()
    wait_for(lambda: cluster.fresh(child)["status"]["servedBy"] == "a")


def test_the_coordinator_frees_the_followers_of_a_dead_shard_and_claims_them_for_an_external_one(cluster, ns):
    history, probe = ClaimHistory(cluster, ns), Probe()
    instance = cluster.serve(probe.operator, "a", selector="team=a", namespaces=[ns])
    root, _, _ = family(cluster, ns)
    history.wait(**all_in("a.0"))
    instance.stop()
    cluster.apply(shard("b", labels={"team": "b"}, namespaces=[ns], external={"drainSeconds": 0}))
    start_coordinator(cluster)
    wait_for(lambda: condition(cluster.get(*SHARD, "sites.a"), "NoLiveInstance"))
    assert not condition(cluster.get(*SHARD, "sites.a"), "HandoverStuck")
    cluster.label(root, team="b")
    history.wait(**all_in("b.0"))
    assert not history.were_ever_apart(*FAMILY)
    cluster.label(root, team="typo")
    wait_for(lambda: f"it follows Site {ns}/root" in condition(cluster.get(*SHARD, "sites.b"), "Unowned")["message"])


def test_a_family_costs_each_gateway_one_restart_and_is_shown_whole(cluster, ns):
    history = ClaimHistory(cluster, ns)
    a, b = (Gateway(cluster, team, f"--selector=team={team}", "--namespaces", ns, command=watcher) for team in "ab")
    a.ready().shows(), b.ready().shows()
    root, _, _ = family(cluster, ns)
    a.shows(*FAMILY)
    assert a.starts == 1
    cluster.label(root, team="b")
    b.shows(*FAMILY), a.shows()
    history.wait(**all_in("b.0"))
    assert (a.starts, b.starts) == (2, 2) and not history.were_ever_apart(*FAMILY)
    assert "ADDED" not in b.process.output.split("operator started")[1]


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(2))
def test_families_stay_together_through_relabels_crashes_and_edits_to_shards(cluster, ns, seed):
    rng, history, working, overlaps = random.Random(seed), ClaimHistory(cluster, ns), Counter(), []

    async def reconcile(obj, ctx):
        key = obj["metadata"]["name"].partition("-")[0], ctx.shard
        overlaps.extend(other for other in +working if other[0] == key[0] and other != key)
        working[key] += 1
        try:
            await asyncio.sleep(0.03)
        finally:
            working[key] -= 1
        return Requeue(after=0.2)

    def declare(team):
        cluster.apply(shard(team, labels={"team": team}, namespaces=[ns], partitions=rng.randint(1, 3)))

    def settled():
        claims = {
            each["metadata"]["name"]: each["metadata"]["labels"].get(CLAIM, "") for each in cluster.list(*SITE, ns)
        }
        teams = [cluster.fresh(root)["metadata"]["labels"]["team"] for root in roots]
        return all(
            claims[name] == claims[names[0]] and claims[name].startswith(team)
            for team, names in zip(teams, families, strict=True)
            for name in names
        )

    operator, families = Probe(reconcile).operator, [[f"f{n}-0"] for n in range(4)]
    start_coordinator(cluster)
    roots = cluster.apply(*(site(names[0], ns, team="a") for names in families))
    for team in "ab":
        declare(team)
    instances = [(team, cluster.serve(operator, team)) for team in "aab"]
    for step in range(1, 121):
        names = rng.choice(families)
        cluster.label(site(names[0], ns), team=rng.choice("ab"))
        if step % 5 == 0:
            owner = cluster.get(*SITE, rng.choice(names), ns)
            names.append(f"{names[0][:2]}-{len(names)}")
            cluster.apply(owned_by(site(names[-1], ns, team=rng.choice("abc")), owner))
        if step % 17 == 0:
            declare(rng.choice("ab"))
        if step % 47 == 0:
            team, instance = instances.pop(0)
            instance.kill()
            instances.append((team, cluster.serve(operator, team)))
        if rng.random() < 0.3:
            wait_for(settled)
    wait_for(settled)
    assert not overlaps and not any(history.were_ever_apart(*names) for names in families)
