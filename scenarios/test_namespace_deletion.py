"""Deleting a namespace deletes its RoleBindings too. The instance then cannot finalize, and the namespace hangs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from shardctl.testing import wait_for
from tests import kit
from tests.charts.helm import IMAGE, PLATFORM, SITES, TEAM, Helm, Pod, team_values

RBAC, JOB, SYSTEM = "rbac.authorization.k8s.io/v1", ("batch/v1", "Job"), "--namespace=shardctl-system"
NAMESPACE = ("v1", "Namespace")
PLATFORM_VALUES = {"image": IMAGE, "kinds": [SITES], "leaseDuration": 6}
# `finalize` waits for a file, and then uses a right that the chart's own Role does not give.
OPERATOR = """
import asyncio, os, pathlib
import shardctl

operator = shardctl.Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site")

@sites.reconcile
async def reconcile(site, ctx):
    await ctx.set_status({"phase": site["spec"].get("title", "Ready")})

@sites.finalize
async def finalize(site, ctx):
    while not pathlib.Path(os.environ["GO"]).exists():
        await asyncio.sleep(0.01)
    await ctx.list("v1", "Secret", namespace=site["metadata"]["namespace"])
    print("finalized", site["metadata"]["namespace"], flush=True)
"""


def kept(cluster):
    """The namespace of each Role and RoleBinding that has a finalizer."""
    roles = cluster.list(RBAC, "Role") + cluster.list(RBAC, "RoleBinding")
    return sorted(each["metadata"]["namespace"] for each in roles if each["metadata"].get("finalizers"))


class Teams:
    def __init__(self, cluster, folder, version):
        self.cluster, self.helm, self.go = cluster, Helm(version, folder, cluster.kubeconfig), folder / "go"
        self._target = folder / "sites.py"
        self._target.write_text(OPERATOR)
        vendor = kit.manifest(kit.CLUSTER_ROLE, "vendor", rules=[kit.rule("", "secrets", "list")])
        cluster.apply(kit.manifest(("v1", "Node"), "node"), vendor)
        for name in ("a-ops", "a-dev", "a-prod"):
            cluster.namespace(name)

    def install_platform(self):
        self.helm("install", "shardctl", PLATFORM, SYSTEM, "--create-namespace", values=PLATFORM_VALUES)
        self.cluster.kubectl("wait", "--for=condition=Established", "crd/shards.shardctl.io")
        self.coordinator = Pod(self.cluster, "shardctl-coordinator", "shardctl-system")

    def install_team(self):
        values = team_values(
            {"namespaces": ["a-ops", "a-dev", "a-prod"]},
            target=str(self._target),
            rbac={"clusterRoles": ["vendor"]},
            extraEnv=[{"name": "GO", "value": str(self.go)}],
            leaseDuration=6,
        )
        self.helm("install", "team-a", TEAM, "--namespace=a-ops", values=values)
        self.await_kept("a-dev", "a-prod")

    def await_kept(self, *namespaces):
        wait_for(lambda: kept(self.cluster) == sorted(namespaces * 3), what=f"permissions to be kept in {namespaces}")

    def with_hook(self, *arguments):
        """Run Helm, and meanwhile its Job, as a kubelet and the Job controller would."""
        cluster, name = self.cluster, "shardctl-let-go"
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(self.helm, *arguments, SYSTEM, "--timeout=60s")
            job = wait_for(lambda: cluster.get(*JOB, name, "shardctl-system") or done.done(), what="the hook")
            assert not done.done(), done.result()
            pod = Pod(cluster, name, "shardctl-system", kind=JOB)
            assert pod.process.wait() == 0, pod.process.output
            now = job["metadata"]["creationTimestamp"]
            conditions = [{"type": type, "status": "True"} for type in ("SuccessCriteriaMet", "Complete")]
            status = {"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions}
            cluster.patch(job, {"status": status}, status=True)
            done.result()


def test_a_teams_namespace_ends_by_itself_with_finalize_run(empty, tmp_path):
    cluster, teams = empty, Teams(empty, tmp_path, "helm4")
    teams.install_platform()
    cluster.control_plane.start_controller_manager()
    teams.install_team()
    team = Pod(cluster, "team-a", "a-ops")
    dev, prod = cluster.apply(kit.site("web", "a-dev"), kit.site("web", "a-prod"))
    wait_for(lambda: cluster.fresh(dev)["status"] and cluster.fresh(prod)["status"])

    cluster.delete(cluster.get(*NAMESPACE, "a-dev"))
    doomed = lambda: cluster.list(RBAC, "Role", "a-dev") + cluster.list(RBAC, "RoleBinding", "a-dev")  # noqa: E731
    wait_for(lambda: all("deletionTimestamp" in each["metadata"] for each in [*doomed(), cluster.fresh(dev)]))

    # Elsewhere a binding that is deleted goes at once. By then the coordinator has seen those in a-dev as well.
    revoked = cluster.get(RBAC, "RoleBinding", "shardctl:a-ops:team-a:role:vendor", "a-prod")
    cluster.delete(revoked)
    wait_for(lambda: not cluster.fresh(revoked))
    assert len(doomed()) == 3

    teams.go.touch()
    wait_for(lambda: not cluster.get(*NAMESPACE, "a-dev"), 120, "the namespace to go")
    assert "finalized a-dev" in team.process.output and "finalized a-prod" not in team.process.output
    cluster.patch(prod, {"spec": {"title": "undisturbed"}})
    wait_for(lambda: cluster.fresh(prod)["status"]["phase"] == "undisturbed")
    assert not cluster.allows(team.user, "patch", "demo.shardctl.io", "sites")
    assert [
        each for each in cluster.audit(teams.coordinator.user) if each.status == 403 and "role" in each.resource
    ] == []

    # With no coordinator, and no pause after Helm: the pod has lost its permissions, and its Lease is still held.
    teams.coordinator.process.kill()
    teams.helm("uninstall", "team-a", "--namespace=a-ops")
    assert kept(cluster) == ["a-prod"] * 2
    done = cluster.shardctl("uninstall", "--operator=sites", "--yes")
    assert done.returncode == 0 and "2 Roles and RoleBindings" in done.stderr, done.stderr
    assert cluster.list(RBAC, "Role", "a-prod") == cluster.list(RBAC, "RoleBinding", "a-prod") == []


@pytest.mark.parametrize("version", ["helm3", "helm4"])
def test_no_way_out_leaves_a_finalizer(empty, tmp_path, version):
    cluster, teams = empty, Teams(empty, tmp_path, version)
    teams.install_platform()
    teams.install_team()

    # The team goes first.
    teams.helm("uninstall", "team-a", "--namespace=a-ops")
    wait_for(lambda: not cluster.list(RBAC, "Role", "a-dev") + cluster.list(RBAC, "RoleBinding", "a-dev"))
    teams.await_kept()
    teams.install_team()

    # The value is turned off, and on again.
    teams.with_hook("upgrade", "shardctl", PLATFORM, "--reuse-values", "--set=keepRights=false")
    assert kept(cluster) == []
    assert not cluster.allows(teams.coordinator.user, "patch", "rbac.authorization.k8s.io", "roles")
    teams.helm("upgrade", "shardctl", PLATFORM, SYSTEM, "--reuse-values", "--set=keepRights=true")
    teams.await_kept("a-dev", "a-prod")

    # The platform goes first, while its pod still runs.
    teams.with_hook("uninstall", "shardctl")
    assert kept(cluster) == []
    teams.helm("uninstall", "team-a", "--namespace=a-ops")
    for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"):
        assert cluster.list(RBAC, kind, labels="app.kubernetes.io/part-of=shardctl") == []
