"""The API server accepts the releases that `shardctl import` prints the commands for. No pod runs here."""

import json
import shlex

from tests.charts.helm import Helm
from tests.vendor import GROUP, HOME, LABELS, as_text, install


def install_all(cluster, folder, manifests, *flags):
    """Import, and run each printed command that needs no pod. The releases of dry runs are removed again."""
    cluster.kubectl("apply", "--server-side", "--filename", manifests)
    arguments = ["--operator=queues", "--image=registry.example.com/shardctl:1", "--team=team-a", "-o", "json", *flags]
    done = cluster.shardctl("import", "-f", manifests, "--output-dir", folder / "out", *arguments)
    assert done.returncode == 0, done.stderr
    helm = Helm("helm4", folder, cluster.kubeconfig)
    for step in json.loads(done.stdout)["steps"]:
        for program, *words in map(shlex.split, step["commands"]):
            if program == "helm":
                helm(*(word for word in words if word != "--wait"))
            elif words[0] == "scale" or "--for=delete" in words:
                cluster.kubectl(*words)
            elif words[0] == "wait" and words[1].startswith("job/"):
                failed = {"conditions": [{"type": "FailureTarget", "status": "True"}]}
                cluster.patch(cluster.get("batch/v1", "Job", words[1][4:], words[3]), {"status": failed}, status=True)
                cluster.kubectl(*words)
    return helm


def test_the_printed_releases_install_with_the_permissions_that_each_needs(empty, tmp_path):
    def may(verb, resource, namespace, user="team-a:queues-team-a", name=""):
        group, resource = resource.rpartition("/")[::2]
        attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name}
        spec = {"user": f"system:serviceaccount:{user}", "resourceAttributes": attributes}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        return json.loads(empty.kubectl("create", "-f", "-", "-o", "json", input=json.dumps(review)))["status"][
            "allowed"
        ]

    (tmp_path / "vendor.yaml").write_text(as_text(install()))
    helm = install_all(empty, tmp_path, tmp_path / "vendor.yaml")

    shards = empty.list("shardctl.io/v1alpha1", "Shard")
    assert [each["metadata"]["name"] for each in shards] == ["queues.rest", "queues.team-a"]
    deployments = [each for namespace in (HOME, "team-a") for each in empty.list("apps/v1", "Deployment", namespace)]
    selected = [
        each for each in deployments if each["spec"]["template"]["metadata"]["labels"].items() >= LABELS.items()
    ]
    assert [(each["metadata"]["name"], each["spec"]["replicas"]) for each in selected] == [
        ("queue-operator", 0),
        ("queues-webhook-only", 2),
    ]
    assert (
        may("update", "secrets", "team-a") and may("list", "secrets", HOME) and may("list", f"{GROUP}/clusterpools", "")
    )
    assert not may("update", "secrets", HOME) and not may("list", "secrets", "default")
    assert may("get", "configmaps", "kube-system", name="extension-apiserver-authentication")
    webhooks = "admissionregistration.k8s.io/validatingwebhookconfigurations"
    assert may("update", webhooks, "", f"{HOME}:queues-rest") and not may("update", webhooks, "")
    assert may("update", f"{GROUP}/brokers", "default", f"{HOME}:queues-webhook-only")

    # With a ClusterRole in place of rules, a read namespace gets that role's read verbs. The certificate is kept.
    placeholder = empty.get("v1", "Secret", "queues-team-a.tls", "team-a")["data"]
    changed = {"rbac": {"rules": [], "clusterRoles": ["queues"]}, "readNamespaces": ["default"]}
    helm(
        "upgrade",
        "queues-team-a",
        tmp_path / "out/charts/shardctl-shard",
        "-n",
        "team-a",
        "--reuse-values",
        values=changed,
    )
    assert may("list", "secrets", "default") and not may("update", "secrets", "default")
    assert empty.get("v1", "Secret", "queues-team-a.tls", "team-a")["data"] == placeholder
