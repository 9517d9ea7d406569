"""From an empty cluster to a coordinator and two teams by Helm alone, and back."""

import pytest
import yaml

from shardctl.kube.client import Query
from shardctl.model.lease import LEASE
from shardctl.model.shard import SHARD
from shardctl.testing import wait_for
from tests import kit
from tests.charts.helm import (
    IMAGE,
    PLATFORM,
    SITES,
    TEAM,
    Helm,
    HelmError,
    Pod,
    attempt,
    await_served,
    free_ports,
    team_values,
)
from tests.kube import watching

CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
SYSTEM = "--namespace=shardctl-system"


def test_two_teams_come_and_go(empty, tmp_path):
    cluster, helm = empty, Helm("helm4", tmp_path, empty.kubeconfig)
    platform = {"image": IMAGE, "kinds": [SITES], "ports": free_ports()}
    printed = yaml.safe_load(cluster.shardctl("rbac", "shardctl.demo.sites").stdout)

    def install_team(team, *namespaces):
        shard = {"namespaces": namespaces, "selector": {"matchLabels": {"team": team}}}
        values = team_values(shard, fence={"enabled": True}, ports=free_ports(), leaseDuration=6, **printed)
        notes = helm("install", f"team-{team}", TEAM, f"--namespace={team}-ops", "--create-namespace", values=values)
        assert f"It has Roles in: {', '.join(namespaces)}." in notes
        return Pod(cluster, f"team-{team}", f"{team}-ops")

    # The platform comes first, and a wrong order or namespace says so.
    with pytest.raises(HelmError, match="Install the chart shardctl first"):
        helm("install", "team-a", TEAM, values=team_values({"allNamespaces": True}))
    with pytest.raises(HelmError, match="--namespace shardctl-system --create-namespace"):
        helm("install", "shardctl", PLATFORM, values=platform)
    helm("install", "shardctl", PLATFORM, SYSTEM, "--create-namespace", values=platform)
    cluster.kubectl("wait", "--for=condition=Established", "crd/shards.shardctl.io")
    coordinator = Pod(cluster, "shardctl-coordinator", "shardctl-system")

    with pytest.raises(HelmError, match="The namespace a-dev does not exist"):
        install_team("a", "a-dev")
    for name in ("a-dev", "a-prod", "b-prod", "shared"):
        cluster.namespace(name)
    a, b = install_team("a", "a-dev", "a-prod", "shared"), install_team("b", "b-prod", "shared")
    for pod in (coordinator, a, b):
        pod.await_ready()
        assert pod.passes("startupProbe") and pod.passes("livenessProbe")
    dev, prod, moving, theirs = sites = cluster.apply(
        *(kit.site("web", name, team="a") for name in ("a-dev", "a-prod", "shared")),
        kit.site("web", "b-prod", team="b"),
    )
    for site in sites:
        await_served(cluster, site, f"team-{site['metadata']['labels']['team']}")

    # A relabel moves an object across teams, through both fences, and its child stays.
    child = cluster.get(*kit.CONFIG_MAP, "web", "shared")
    cluster.label(moving, team="b")
    await_served(cluster, moving, "team-b")
    assert cluster.fresh(child)["metadata"]["uid"] == child["metadata"]["uid"]
    wait_for(lambda: kit.condition(cluster.get(*kit.SHARD, "sites.team-b"), "Ready")["status"] == "True")
    wait_for(lambda: 'leader_election_master_status{name="coordinator"} 1.0' in coordinator.metrics())
    for pod in (coordinator, a, b):
        requests = cluster.audit(pod.user)
        assert requests and [each for each in requests if each.status == 403] == []

    # Team A can access nothing of team B's.
    for request in (
        lambda client: client.snapshot(Query(watching.SITES), "b-prod"),
        lambda client: client.snapshot(Query(watching.SITES)),
        lambda client: client.get(watching.CONFIG_MAPS, ("b-prod", "web")),
        lambda client: client.patch(SHARD, ("", "sites.team-a"), {"spec": {"namespaces": ["b-prod"]}}),
        lambda client: client.patch(LEASE, ("shardctl-system", "sites.team-b.0"), {"spec": {"holderIdentity": "a"}}),
    ):
        assert "is forbidden" in attempt(a.user, request)

    # In the namespace that they share, RBAC would allow a late write by team A. The fence does not.
    def writing(patch, **options):
        return lambda client: client.patch(watching.SITES, ("shared", "web"), patch, **options)

    refusal = "the shard team-a may not write an object with the claim team-b.0"
    wait_for(lambda: refusal in attempt(a.user, writing({})), what="the fence to be in force")
    assert refusal in attempt(a.user, writing({"status": {"servedBy": "team-a"}}, status=True))
    assert refusal in attempt(a.user, writing({"metadata": {"labels": {kit.CLAIM: None}}}))

    # An upgrade takes a namespace from team A, and its permissions there in the same moment.
    helm("upgrade", "team-a", TEAM, "--namespace=a-ops", "--reuse-values", "--set=shard.namespaces={a-prod,shared}")
    wait_for(lambda: cluster.owner(dev, "sites") is None)
    wait_for(lambda: not cluster.allows(a.user, "list", "demo.shardctl.io", "sites", "a-dev"))
    wait_for(lambda: 'problem="Unowned",shard=""} 1.0' in coordinator.metrics())
    cluster.patch(prod, {"spec": {"title": "still served"}})
    wait_for(lambda: cluster.get(*kit.CONFIG_MAP, "web", "a-prod")["data"]["index.html"] == "still served")

    # Team A goes with no chance to tidy up, and the coordinator frees its objects.
    a.process.kill()
    helm("uninstall", "team-a", "--namespace=a-ops")
    wait_for(lambda: cluster.owner(prod, "sites") is None)
    assert cluster.owner(theirs, "sites") == cluster.owner(moving, "sites") == "team-b.0"
    assert [each for each in cluster.audit(coordinator.user) if each.status == 403] == []

    # The platform goes, and takes no CRD, Shard or object with it. It can come back.
    assert coordinator.process.stop() == 0
    helm("uninstall", "shardctl", SYSTEM)
    assert "deletionTimestamp" not in cluster.get(*CRD, "shards.shardctl.io")["metadata"]
    assert cluster.get(*kit.SHARD, "sites.team-b") and all(map(cluster.fresh, [*sites, child]))
    helm("install", "shardctl", PLATFORM, SYSTEM, values=platform)


def test_one_cluster_wide_instance_gives_way_to_a_shard(empty, tmp_path):
    cluster, helm = empty, Helm("helm4", tmp_path, empty.kubeconfig)
    printed = yaml.safe_load(cluster.shardctl("rbac", "shardctl.demo.sites").stdout)
    ours, other = cluster.apply(*(kit.site("web", cluster.namespace(name)) for name in ("a-prod", "other")))

    # The CRD is there from before the chart.
    assert cluster.shardctl("install").returncode == 0
    helm("install", "shardctl", PLATFORM, SYSTEM, "--take-ownership", values={"image": IMAGE, "kinds": [SITES]})

    def install(name, shard):
        helm("install", name, TEAM, values=team_values(shard, ports=free_ports(), leaseDuration=6, **printed))
        return Pod(cluster, name, "default")

    rest = install("rest", {"allNamespaces": True, "priority": -100})
    team = install("team-a", {"namespaces": ["a-prod"], "percent": 0})
    await_served(cluster, ours, "rest")
    await_served(cluster, other, "rest")
    team.await_ready()
    child = cluster.get(*kit.CONFIG_MAP, "web", "a-prod")

    # The same processes follow the upgrade, which also grants the Lease of the new partition.
    helm("upgrade", "team-a", TEAM, "--reuse-values", "--set=shard.percent=100,shard.partitions=2")
    await_served(cluster, ours, "team-a")
    wait_for(lambda: kit.holder(cluster, "sites.team-a.1"))
    assert cluster.owner(other, "sites") == "rest.0"
    assert cluster.fresh(child)["metadata"]["uid"] == child["metadata"]["uid"]

    # Removing it all leaves the objects as their users wrote them.
    assert rest.process.stop() == team.process.stop() == 0
    helm("uninstall", "rest", "team-a")
    assert cluster.shardctl("uninstall", "--operator=sites", "--kind=Site", "--yes").returncode == 0
    helm("uninstall", "shardctl", SYSTEM)
    assert [cluster.fresh(site)["metadata"].get("labels", {}) for site in (ours, other)] == [{}, {}]
    assert cluster.list("rbac.authorization.k8s.io/v1", "ClusterRole", labels="app.kubernetes.io/part-of") == []
