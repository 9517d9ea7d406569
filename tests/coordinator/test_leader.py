from shardctl.testing import wait_for
from tests.kit import SHARD, condition, holder, metric, shard, start_coordinator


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


def test_a_missing_right_at_the_start_is_one_message(cluster):
    done = cluster.shardctl("coordinator", kubeconfig=cluster.user().kubeconfig)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Cannot list shards.shardctl.io") and done.stderr.count("\n") == 1
