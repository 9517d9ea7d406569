"""Objects in one namespace refer to each other, so one replica must have them all.

Hashed one by one they scatter over the partitions.
"""

import json

import pytest

from shardctl.model.assign import partition_of_namespace
from shardctl.model.shard import Shard
from shardctl.ownership.shards import installation
from shardctl.testing import wait_for
from tests import kit

SITES = "shardctl.demo.sites:operator"


def reported(cluster, *command):
    done = cluster.shardctl(*command, "-o", "json")
    return json.loads(done.stdout) | {"exit": done.returncode}


@pytest.mark.parametrize("external", [False, True], ids=["run", "external"])
def test_a_namespace_falls_whole_and_the_commands_agree(cluster, tmp_path, external):
    manifest = kit.shard("a", labels={"team": "a"}, partitions=3, percent=70, priority=1, hashBy="Namespace")
    shard, by_partition = Shard.from_manifest(manifest), {}
    while len(by_partition) < 4:  # three partitions, and outside the sample
        name = kit.unique("ns")
        by_partition.setdefault(partition_of_namespace(shard, name), name)
    wanted = {cluster.namespace(name): assigned and str(assigned) for assigned, name in by_partition.items()}
    sites = cluster.apply(*(kit.site(f"s{n}", name, team="a") for name in wanted for n in range(5)))
    (tmp_path / "a.json").write_text(json.dumps(manifest))
    changes = reported(cluster, "plan", "-f", tmp_path / "a.json")["operators"][0]["changes"]
    assert len(changes) == 15 and all(each["to"] == wanted[each["object"]["namespace"]] for each in changes)

    if external:
        cluster.apply(manifest | {"spec": manifest["spec"] | {"external": {}}})
        kit.start_coordinator(cluster)
    else:
        cluster.start(
            "run", SITES, "--shard=a", "-l", "team=a", "--partitions=3", "--percent=70", "--hash-by=namespace"
        )
    wait_for(lambda: all(cluster.owner(site, "sites") == wanted[site["metadata"]["namespace"]] for site in sites))

    (status,) = reported(cluster, "status")["operators"]
    assert status["shards"][0]["hashBy"] == "Namespace" and [it["cause"] for it in status["problems"]] == ["Unowned"]
    outside = by_partition[None]
    reason = f"takes 70% of the namespaces, and {outside} is not in that sample"
    assert reported(cluster, "explain", "site/s0", "-n", outside)["shards"][0]["reason"] == reason
    assert reason in reported(cluster, "move", "site/s0", "-n", outside, "--to", "a")["objects"][0]["reason"]


def test_a_crd_that_would_drop_the_field_is_named(cluster, released):
    assert released.shardctl(cluster, "install").returncode == 0
    try:
        probe = json.dumps(kit.shard("probe", hashBy="Namespace"))
        dry_run = ("create", "--raw", "/apis/shardctl.io/v1alpha1/shards?dryRun=All", "-f", "-")
        wait_for(lambda: '"hashBy"' not in cluster.kubectl(*dry_run, input=probe))
        done = cluster.shardctl("run", SITES, "--shard=a", "--all", "--hash-by=Namespace")
        assert done.returncode == 1 and "CRD is too old to keep hashBy" in done.stderr
    finally:
        cluster.apply(installation()[0])
        wait_for(lambda: '"hashBy"' in cluster.kubectl(*dry_run, input=probe))
