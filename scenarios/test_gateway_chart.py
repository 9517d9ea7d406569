"""A vendor's image knows only in-cluster configuration. In the team chart's pod, that must lead to the gateway."""

import signal
import stat
import tempfile
from pathlib import Path

import pytest

from shardctl.model.objects import Kind
from shardctl.testing import binary, wait_for
from shardctl.testing.control_plane import free_ports
from tests import kit
from tests.charts.helm import IMAGE, PLATFORM, TEAM, Helm, HelmError, attempt
from tests.charts.sandbox import GatewayPod, require_mounts
from tests.gateways import POD, REPLICA_SET, deployment
from tests.released import VERSION_0_2, Released

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
KINDS = [{"group": "apps", "kind": "Deployment", "plural": "deployments"}]
STAYING = {"key": "leaving", "operator": "DoesNotExist"}
# The operator's own election outlasts a restart of the sidecar, however slow the machine is.
ELECTION = ["--leader-elect-lease-duration=200s", "--leader-elect-renew-deadline=180s"]


def values():
    return {
        "operator": "apps",
        "image": IMAGE,
        "kinds": KINDS,
        "shard": {"namespaces": ["a-dev", "a-prod"], "selector": {"matchExpressions": [STAYING]}},
        "rbac": {"clusterRoles": ["system:controller:deployment-controller"]},
        "fence": {"enabled": True},
        "leaseDuration": 9,
        "ports": {"gateway": free_ports(1)[0]},
        "gateway": {
            "image": {"repository": "registry.example.com/kube-controller-manager", "tag": "1.34"},
            "command": [str(binary("kube-controller-manager"))],
            "args": ["--controllers=deployment-controller", "--secure-port=0", *ELECTION],
            "leaderLeases": ["kube-controller-manager"],
        },
    }


def test_the_operator_is_served_with_a_read_only_root_and_its_pod_is_replaced_when_it_must_restart(empty, tmp_path):
    require_mounts()
    cluster, helm = empty, Helm("helm4", tmp_path, empty.kubeconfig)
    platform = {"image": IMAGE, "kinds": KINDS}
    helm("install", "shardctl", PLATFORM, "--namespace=shardctl-system", "--create-namespace", values=platform)
    cluster.kubectl("wait", "--for=condition=Established", "crd/shards.shardctl.io")
    for name in ("a-ops", "a-dev", "a-prod"):
        cluster.namespace(name)
    helm("install", "team-a", TEAM, "--namespace=a-ops", values=values())
    cluster.apply(deployment("other", "default"))

    def new_pod():
        pod = GatewayPod(cluster, "team-a", "a-ops", Path(tempfile.mkdtemp(dir=tmp_path)))
        pod.start()
        return pod, pod.run(pod.operator)

    def replace_when_deleted():
        """Do what the kubelet and the ReplicaSet would."""
        wait_for(lambda: "deletionTimestamp" in cluster.get(*POD, pod.name, "a-ops")["metadata"], what="its deletion")
        operator.kill()
        assert pod.signal_sidecar(signal.SIGTERM) == 0
        return new_pod()

    pod, operator = new_pod()

    def scale(replicas):
        """Scale what is there, and add one in each namespace."""
        wanted = [deployment(f"web-{n}", ns, replicas) for ns in ("a-dev", "a-prod") for n in range(replicas)]
        cluster.apply(*wanted)

        def scaled():
            assert operator.running, operator.output
            return [each["spec"]["replicas"] for each in cluster.list(*REPLICA_SET)] == [replicas] * len(wanted)

        wait_for(scaled, 150, f"ReplicaSets of {replicas}")

    scale(1)
    checks = f"! touch /var/tmp/probe && ! touch {ACCOUNT}/probe && touch /tmp/probe && cat {ACCOUNT}/token"
    shell = pod.run(pod.operator, ["sh", "-c", checks])
    assert shell.wait() == 0 and shell.output.count("Read-only file system") == 2, shell.output
    assert pod.user.token not in shell.output
    # Both run as one user here, but a vendor's image has its own.
    shared = [pod.volumes["shardctl-credentials"] / name for name in ("token", "ca.crt", "namespace")]
    assert all(path.stat().st_mode & stat.S_IROTH for path in shared)

    leaving = cluster.label(deployment("web-0", "a-dev"), leaving="yes")
    first, (pod, operator) = pod, replace_when_deleted()
    wait_for(lambda: cluster.owner(leaving, "apps") is None, what="a handover behind the fence")
    # An object that returns before the operator has listed needs no restart, so first see the operator at work.
    cluster.apply(deployment("web-0", "a-prod", 5))
    wait_for(lambda: cluster.list(*REPLICA_SET, "a-prod")[0]["spec"]["replicas"] == 5, 150, "the new operator")
    cluster.label(leaving, leaving=None)
    pod, operator = replace_when_deleted()
    scale(2)
    pod.signal_sidecar(signal.SIGKILL)
    pod.start()
    pod, operator = replace_when_deleted()
    scale(3)

    requests = cluster.audit(pod.user)
    changes = [each.verb for each in requests if each.resource == "replicasets" and each.status < 300]
    assert (changes.count("create"), changes.count("delete")) == (6, 0)
    assert [each for each in requests if each.status == 403] == []
    assert not cluster.get(*kit.LEASE, "kube-controller-manager", "kube-system")
    other = Kind(*POD, "pods"), ("a-ops", first.name)
    assert "may delete only itself" in attempt(pod.user, lambda client: client.delete(*other))


@pytest.mark.extended
def test_a_helm_release_of_0_2_0_is_upgraded_with_its_values_reused(cluster, ns, tmp_path):
    helm, old = Helm("helm4", tmp_path, cluster.kubeconfig), Released.unpack(tmp_path, VERSION_0_2, "manifests").folder
    plain = values() | {"shard": {"namespaces": [ns]}, "fence": {"enabled": False}}
    del plain["gateway"]["command"]
    removed = {"allowOwnerlessDeletes": True, "drainMetrics": "http://127.0.0.1:8080/metrics"}
    for name, given in (("plain", plain), ("removed", plain | {"gateway": plain["gateway"] | removed})):
        helm("install", name, old / "manifests/charts/shardctl-shard", "-n", ns, values=given)
    with pytest.raises(HelmError, match=r"gateway\.allowOwnerlessDeletes has been removed"):
        helm("upgrade", "removed", TEAM, "-n", ns, "--reuse-values")
    for name, flags in (("plain", []), ("removed", [f"--set=gateway.{key}=false" for key in removed])):
        helm("upgrade", name, TEAM, "-n", ns, "--reuse-values", *flags)
        spec = cluster.get("apps/v1", "Deployment", name, ns)["spec"]["template"]["spec"]
        arguments, [operator] = " ".join(spec["initContainers"][0]["args"]), spec["containers"]
        assert "--restart-pod" in arguments and "ownerless" not in arguments and "drain-metrics" not in arguments
        assert operator["args"] == plain["gateway"]["args"] and "command" not in operator
        helm("uninstall", name, "-n", ns)
