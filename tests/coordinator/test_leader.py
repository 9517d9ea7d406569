import signal
from datetime import UTC, datetime, timedelta

from shardctl.testing import wait_for
from tests.kit import CLAIM, SHARD, SITE, condition, holder, lease, metric, shard, site, start_coordinator
from tests.webhook import Hold, webhook

SWEPT_AT_ONCE = 8


def leads(process):
    return metric(process, "leader_election_master_status") == 1


def test_a_standby_takes_over_from_a_killed_leader(cluster):
    first = start_coordinator(cluster, 3)
    wait_for(lambda: leads(first))
    second = start_coordinator(cluster, 3)
    second.wait_for_line("started")
    first.kill()
    cluster.apply(shard("a"))
    wait_for(lambda: condition(cluster.get(*SHARD, "sites.a"), "Ready"))
    assert second.stop() == 0
    assert not holder(cluster, "coordinator")


def test_a_leader_that_is_cut_off_stays_up_and_leads_again(cluster):
    relay, through = cluster.relay()
    cluster.apply(shard("a"))
    coordinator = start_coordinator(cluster, 3, kubeconfig=through)
    wait_for(lambda: metric(coordinator, "shardctl_problems"))
    relay.cut()
    wait_for(lambda: not leads(coordinator))
    assert metric(coordinator, "shardctl_problems") is None
    relay.mend()
    wait_for(lambda: metric(coordinator, "shardctl_problems"))


def test_a_missing_permission_at_the_start_is_one_message(cluster):
    done = cluster.shardctl("coordinator", kubeconfig=cluster.user().kubeconfig)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Cannot list shards.shardctl.io") and done.stderr.count("\n") == 1


def test_a_leader_that_is_frozen_in_a_sweep_stops_competes_again_and_obeys_sigterm(cluster, ns):
    def claimed():
        return len(cluster.list(*SITE, ns, f"{CLAIM}=a.0"))

    cluster.apply(shard("a", labels={"team": "a"}), *(site(f"s{n}", ns, **{CLAIM: "a.0"}) for n in range(600)))
    held = []
    hold = Hold(lambda new, _: held.append(new) or True)
    with webhook(cluster, ns, "sites", hold), hold:
        frozen = start_coordinator(cluster, 4)
        # With all its writes inside the API server, the freeze cannot fall between a check of the Lease and a send.
        wait_for(lambda: len(held) == SWEPT_AT_ONCE)
        frozen.signal(signal.SIGSTOP)
        hold.release()
        wait_for(lambda: claimed() == 600 - SWEPT_AT_ONCE)
    # A rival takes over and does nothing, so any later write must come from the frozen leader.
    wait_for(
        lambda: (
            datetime.now(UTC) - datetime.fromisoformat(lease(cluster, "coordinator")["spec"]["renewTime"])
            > timedelta(seconds=5)
        )
    )
    rival = {"holderIdentity": "shardctl/rival", "leaseDurationSeconds": 3600, "leaseTransitions": 9}
    taken = cluster.patch(lease(cluster, "coordinator"), {"spec": rival})
    cluster.clear_audit()

    frozen.signal(signal.SIGCONT)
    frozen.wait_for_line("no longer leading")
    wait_for(lambda: not leads(frozen))
    assert claimed() == 600 - SWEPT_AT_ONCE
    assert not [each for each in cluster.audit() if each.is_write and each.resource != "leases"]

    cluster.patch(taken, {"spec": {"holderIdentity": None}})
    wait_for(lambda: not claimed())
    assert frozen.stop() == 0
    assert not holder(cluster, "coordinator")
    cluster.kubectl("delete", "--raw", f"/apis/{SITE[0]}/namespaces/{ns}/sites")
