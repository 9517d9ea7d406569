"""`remove` and `uninstall`."""

import os
import pty
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from shardctl.testing import wait_for
from tests import kit
from tests.probe import Latch, Probe, nothing


def free_lease(name, **annotations):
    """A Lease as an instance leaves it when it stops."""
    lease = kit.manifest(kit.LEASE, name, "shardctl-system", spec={"leaseDurationSeconds": 2})
    annotations = {"kinds": "Site.demo.shardctl.io", **annotations}
    lease["metadata"]["annotations"] = {f"shardctl.io/{key}": value for key, value in annotations.items()}
    return lease


def held_lease(name, holder, renewed, seconds):
    spec = {"holderIdentity": holder, "renewTime": f"{renewed:%Y-%m-%dT%H:%M:%S.%fZ}", "leaseDurationSeconds": seconds}
    return free_lease(name) | {"spec": spec}


def claimed(name, ns, claim, **labels):
    return kit.site(name, ns, **{kit.CLAIM: claim}, **labels)


def test_a_live_holder_hands_over_by_itself_after_its_reconcile(cli, cluster, ns):
    latch = Latch()
    probe = Probe(lambda obj, ctx: latch.passed(), finalize=nothing, handover=nothing)
    cluster.serve(probe.operator, "a", selector="team=a")
    cluster.apply(kit.shard("rest", labels={"tier": "web"}, priority=-1))
    cluster.serve(probe.operator, "rest")
    web, db = cluster.apply(kit.site("web", ns, team="a", tier="web"), kit.site("db", ns, team="a"))
    probe.wait(phase="start", times=2)
    removing = cli.start("remove", "a", "--yes")
    wait_for(lambda: not cluster.get(*kit.SHARD, "sites.a"))
    assert cluster.owner(web, "sites") == "a.0" and not removing.done()
    latch.open()
    result = removing.result()
    assert (result["objects"], result["to"], result["unowned"], result["done"]) == (2, {"rest": 1}, 1, True)
    assert cluster.owner(db, "sites") is None and kit.FINALIZER in cluster.fresh(db)["metadata"]["finalizers"]
    probe.wait(shard="rest")
    assert probe.story("web")[:5] == [
        *("a reconcile start", "a reconcile end", "a handover start", "a handover end"),
        "rest reconcile start",
    ]


def test_a_live_holder_that_may_not_release_its_objects_is_asked_for_its_lease(cli, cluster, ns):
    probe, user = Probe(), kit.team_user(cluster, "a", [])
    binding = cluster.grant(user, kit.SITE_RULES, ns)
    _, site = cluster.apply(kit.shard("a", namespaces=[ns]), kit.site("web", ns))
    cluster.serve(probe.operator, "a", kubeconfig=user.kubeconfig, lease_duration=6)
    probe.wait()
    cluster.delete(binding)
    wait_for(lambda: not cluster.allows(user, "patch", "demo.shardctl.io", "sites", ns))
    cli("remove", "a", "--yes", "--timeout", "1m")
    assert cluster.owner(site, "sites") is None


def test_a_dead_holders_claims_go_only_once_its_lease_is_taken(cli, cluster, ns):
    # By its timestamp the Lease expired long ago, but that is another machine's clock.
    lease = held_lease("sites.a.0", "dead", datetime(2020, 1, 1), 3600)
    cluster.apply(kit.shard("a", partitions=2), lease)
    sites = cluster.apply(claimed("zero", ns, "a.0"), claimed("other", ns, "b.0"))
    assert "Run this again" in cli("remove", "a", "-y", "--timeout", "1", status=1).stderr
    assert [cluster.owner(site, "sites") for site in sites] == ["a.0", "b.0"]

    cluster.patch(lease, {"spec": {"leaseDurationSeconds": 2}})
    sites += cluster.apply(claimed("one", ns, "a.1"))  # whose Lease is missing
    assert "The Shard sites.a is gone. This frees its 2 objects" in cli("remove", "sites.a", "-y").words
    assert [cluster.owner(site, "sites") for site in sites] == [None, "b.0", None]
    assert [kit.lease(cluster, f"sites.a.{n}")["spec"]["leaseTransitions"] > 0 for n in (0, 1)] == [True, True]
    assert not kit.holder(cluster, "sites.a.0")


def test_a_shard_of_which_only_claims_are_left_can_be_removed(cli, cluster, ns):
    *_, site = cluster.apply(kit.shard("b"), free_lease("sites.b.0"), claimed("restored", ns, "gone.0"))
    assert "Did you mean gone?" in cli("remove", "gon", "--yes", status=2).stderr
    assert cli.json("remove", "gone", "--yes")["to"] == {"b": 1}
    assert cluster.owner(site, "sites") is None


def test_an_external_shards_objects_drain_with_no_coordinator(cli, cluster, ns):
    cluster.apply(kit.shard("old", external={"drainSeconds": 2}), free_lease("sites.old.0"))
    (site,) = cluster.apply(claimed("web", ns, "old.0"))
    cluster.clear_audit()
    removing = cli.start("remove", "old", "--yes")
    wait_for(lambda: cluster.owner(site, "sites") == "draining" or removing.done())
    assert removing.result()["done"] and cluster.owner(site, "sites") is None
    writes = [entry.resource for entry in cluster.audit() if entry.verb == "patch" and entry.name == "web"]
    assert len(writes) == 2  # one sets the claim to draining, and one removes it
    assert kit.lease(cluster, "coordinator") and not kit.holder(cluster, "coordinator")


def test_both_work_beside_a_coordinator(cli, cluster, ns):
    cluster.apply(*(kit.shard(name, labels={"team": name}, external={"drainSeconds": 1}) for name in "ab"))
    sites = cluster.apply(kit.site("a", ns, team="a"), kit.site("b", ns, team="b"))
    cluster.start("coordinator")
    wait_for(lambda: [cluster.owner(site, "sites") for site in sites] == ["a.0", "b.0"])
    leader = kit.holder(cluster, "coordinator")
    assert cli.json("status")["coordinator"] is True
    cli("remove", "a", "--yes")
    assert [cluster.owner(site, "sites") for site in sites] == [None, "b.0"]
    cli("uninstall", "--operator", "sites", "--yes")
    assert cluster.owner(sites[1], "sites") is None and kit.holder(cluster, "coordinator") == leader


@pytest.mark.parametrize("command", [["remove", "a"], ["uninstall", "--operator", "sites"]], ids=lambda words: words[0])
def test_nothing_changes_without_consent_or_permissions(cli, cluster, ns, command):
    cluster.apply(kit.shard("a"), free_lease("sites.a.0"), claimed("web", ns, "a.0"))
    user = kit.team_user(cluster, "a", [ns])
    cluster.clear_audit()
    assert "Give --yes" in cli(*command, input="y\n", status=2).stderr
    assert "1 object" in cli(*command, "--dry-run").stdout
    assert "as an administrator" in cli(*command, "--yes", kubeconfig=user.kubeconfig, status=1).stderr
    assert [entry for entry in cluster.audit() if entry.name in ("sites.a", "web") and entry.verb != "get"] == []


@pytest.mark.parametrize(("reply", "status"), [(b"n\n", 1), (b"y\n", 0)])
def test_on_a_terminal_it_asks(cluster, reply, status):
    cluster.apply(kit.shard("a"))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, reply)
    command = [sys.executable, "-m", "shardctl", "remove", "a", f"--kubeconfig={cluster.kubeconfig}"]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard), os.close(terminal)
    assert "This deletes the Shard sites.a" in done.stderr and "Go ahead?" in done.stderr
    assert done.returncode == status and bool(cluster.get(*kit.SHARD, "sites.a")) == bool(status)


def test_uninstall_refuses_a_live_instance_then_leaves_objects_and_children_alone(cli, cluster, ns):
    probe = Probe(finalize=nothing)
    instance = cluster.serve(probe.operator, "a", selector="team=a")
    cluster.apply(kit.shard("a", operator="sites2"), free_lease("sites2.a.0"))
    web = kit.site("web", ns, team="a", **{"sites2.shardctl.io/owner": "a.0"})
    web["metadata"]["finalizers"] = ["example.com/other"]
    _, going = cluster.apply(web, kit.site("going", ns, team="a"))
    probe.wait(times=2)
    assert "still has a live instance" in cli("uninstall", "--operator", "sites", "--yes", status=1).stderr
    instance.stop()
    cluster.delete(going)
    (edited,) = cluster.apply(claimed("edited", ns, "by-hand"))

    cluster.clear_audit()
    for consent in ([], ["--yes"]):
        refusal = cli("uninstall", "--operator", "sites", *consent, status=1).words
        assert f"yet to finalize them: Site {ns}/going." in refusal and "--skip-finalize" in refusal
    assert f"- Site {ns}/going" in cli("uninstall", "--operator", "sites", "--dry-run").words
    assert [entry for entry in cluster.audit() if entry.is_write and entry.agent == "shardctl"] == []

    result = cli.json("uninstall", "--operator", "sites", "--yes", "--skip-finalize")
    assert (result["objects"], result["terminating"], result["shards"]) == (3, 1, ["a"])
    left = cluster.fresh(web)["metadata"]
    assert (left["labels"], left["finalizers"]) == (web["metadata"]["labels"], ["example.com/other"])
    assert "annotations" not in left and "labels" not in cluster.fresh(edited)["metadata"]
    assert not cluster.fresh(going) and cluster.get(*kit.CONFIG_MAP, "web", ns) and not probe.seen("finalize")
    names = [obj["metadata"]["name"] for obj in cluster.list(*kit.SHARD) + cluster.list(*kit.LEASE, "shardctl-system")]
    assert names == ["sites2.a", "sites2.a.0"]


def finalized_by_us(name, ns):
    site = claimed(name, ns, "a.0")
    site["metadata"]["finalizers"] = [kit.FINALIZER]
    return site


def test_uninstall_keeps_the_finalizer_of_an_object_that_is_deleted_while_it_runs(cli, cluster, ns):
    lease = held_lease("sites.a.0", "shardctl/another-command", datetime.now(UTC), 3600)
    *_, site = cluster.apply(kit.shard("a"), lease, finalized_by_us("web", ns))
    leaving = cli.start("uninstall", "--operator", "sites", "--yes", status=1)
    wait_for(lambda: not cluster.get(*kit.SHARD, "sites.a"))
    cluster.delete(site)
    cluster.patch(lease, {"spec": {"holderIdentity": None}})
    assert leaving.result() is None and cluster.fresh(site)["metadata"]["finalizers"] == [kit.FINALIZER]

    probe = Probe(finalize=nothing)
    instance = cluster.serve(probe.operator, "a", namespaces=[ns])
    wait_for(lambda: not cluster.fresh(site))
    instance.stop()
    assert probe.seen("finalize") and cli.json("uninstall", "--operator", "sites", "--yes")["done"]


def test_remove_names_a_deletion_that_no_shard_will_finish_and_keeps_its_finalizer(cli, cluster, ns):
    *_, site = cluster.apply(kit.shard("a"), free_lease("sites.a.0"), finalized_by_us("web", ns))
    cluster.delete(site)
    assert f"until some shard finalizes them: - Site {ns}/web" in cli("remove", "a", "--yes").words
    assert cluster.owner(site, "sites") is None and cluster.fresh(site)["metadata"]["finalizers"] == [kit.FINALIZER]


def test_uninstall_sees_a_live_instance_whose_clock_is_behind(cli, cluster):
    lease = held_lease("sites.a.0", "slow-clock", datetime(2020, 1, 1), 3600)
    cluster.apply(kit.shard("a"), lease)
    leaving = cli.start("uninstall", "--operator", "sites", "--yes", status=1)

    def renewed_until_it_ends():
        cluster.patch(lease, {"spec": {"renewTime": f"2020-01-01T{datetime.now(UTC):%H:%M:%S.%fZ}"}})
        return leaving.done()

    wait_for(renewed_until_it_ends)
    assert leaving.result() is None and cluster.get(*kit.SHARD, "sites.a")


def test_uninstall_finds_objects_by_kind_when_no_shard_is_left(cli, cluster, ns):
    site = kit.site("web", ns)
    site["metadata"]["finalizers"] = [kit.FINALIZER]
    cluster.apply(site)
    assert "--kind" in cli("uninstall", "--operator", "sites", "--yes", status=2).stderr
    cli("uninstall", "--operator", "sites", "--kind", "sites", "--yes")
    assert "finalizers" not in cluster.fresh(site)["metadata"]
