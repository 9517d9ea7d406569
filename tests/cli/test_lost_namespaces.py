"""A namespace that is deleted, or leaves a shard, loses its RoleBindings. That is not reported as Forbidden."""

import json

from shardctl.testing import ControlPlane, wait_for
from tests import kit
from tests.forking import ForkingCluster
from tests.probe import Latch, Probe


def finish_deleting(cluster, namespace):
    """Remove the namespace's finalizer, which is the namespace controller's last step."""
    name = namespace["metadata"]["name"]
    emptied = json.dumps(cluster.fresh(namespace) | {"spec": {"finalizers": []}})
    cluster.kubectl("replace", "--raw", f"/api/v1/namespaces/{name}/finalize", "-f-", input=emptied)
    wait_for(lambda: not cluster.fresh(namespace))


def causes(cli, *arguments, **options):
    [operator] = cli.json("status", *arguments, status=None, **options)["operators"]
    return [each["cause"] for each in operator["problems"]]


def conditions(cluster):
    return {each["type"]: each["status"] for each in cluster.get(*kit.SHARD, "sites.a")["status"]["conditions"]}


def test_a_listed_namespace_that_is_deleted_is_missing_and_not_forbidden(cli, cluster, ns):
    doomed, user = cluster.namespace(), kit.team_user(cluster, "a", [ns])
    cluster.apply(kit.shard("a", namespaces=[ns, doomed]))
    cluster.serve(Probe(owns=[]).operator, "a", kubeconfig=user.kubeconfig)
    wait_for(lambda: doomed in kit.problems(cluster, "sites.a.0"))
    assert causes(cli) == ["Forbidden"]

    cluster.delete(namespace := cluster.get("v1", "Namespace", doomed))
    assert causes(cli) == ["MissingNamespace"]
    assert causes(cli, "-n", doomed) == ["MissingNamespace", "Forbidden"]  # the 403 may be why a deletion hangs
    finish_deleting(cluster, namespace)
    assert causes(cli) == causes(cli, "-n", doomed) == ["MissingNamespace"] and causes(cli, "-n", ns) == []

    coordinator = kit.start_coordinator(cluster)
    wait_for(lambda: conditions(cluster) == {"Ready": "True", "MissingNamespace": "True", "Problems": "True"})
    assert kit.metric(coordinator, "shardctl_problems", problem="Forbidden") is None
    assert causes(cli, kubeconfig=user.kubeconfig) == ["MissingNamespace"]


def test_refusals_in_a_namespace_that_the_instance_is_still_leaving_are_not_forbidden(cli, cluster, ns):
    moved, user, latch = cluster.namespace(), kit.team_user(cluster, "a", [ns]), Latch()
    binding = cluster.grant(user, kit.SITE_RULES, moved)
    cluster.apply(kit.shard("a", namespaces=[ns, moved]), kit.site("slow", moved))
    probe, (relay, kubeconfig) = Probe(lambda obj, ctx: latch.passed()), cluster.relay(user)
    cluster.serve(probe.operator, "a", kubeconfig=kubeconfig)
    probe.wait(phase="start")
    cluster.apply(kit.shard("a", namespaces=[ns]))
    cluster.delete(binding)
    wait_for(lambda: not cluster.allows(user, "watch", "demo.shardctl.io", "sites", moved))
    relay.cut(), relay.mend()
    wait_for(lambda: moved in kit.problems(cluster, "sites.a.0"))
    assert "Forbidden" not in causes(cli)


def test_the_remedy_for_a_deleted_shardctl_system_is_to_create_it_again(cli):
    with ControlPlane(audit=False) as plane, ForkingCluster(plane) as own:
        own.apply(kit.crd("Site"))
        own.serve(Probe().operator, "a", namespaces=["default"])
        wait_for(lambda: kit.holder(own, "sites.a.0"))
        own.delete(system := own.get("v1", "Namespace", "shardctl-system"))

        def says(words):
            own.delete(kit.manifest(kit.LEASE, "sites.a.0", "shardctl-system"))
            return words in cli("status", kubeconfig=own.kubeconfig, status=None).words

        wait_for(lambda: says("as the namespace shardctl-system is being deleted"))
        finish_deleting(own, system)
        assert says("as the namespace shardctl-system does not exist")


def test_objects_that_cannot_be_released_after_their_namespace_has_moved_make_one_log_line(cli, cluster, ns):
    moved, user = cluster.namespace(), kit.team_user(cluster, "a", [ns])
    binding = cluster.grant(user, kit.SITE_RULES, moved)
    _, *sites = cluster.apply(kit.shard("a", namespaces=[ns, moved]), *(kit.site(f"s{n}", moved) for n in range(20)))
    instance = cluster.start("run", "shardctl.demo.sites", "--shard", "a", kubeconfig=user.kubeconfig)
    wait_for(lambda: instance.output.count("outcome=success") >= len(sites))
    cluster.delete(binding)
    wait_for(lambda: not cluster.allows(user, "patch", "demo.shardctl.io", "sites", moved))
    cluster.apply(kit.shard("a", namespaces=[ns]))
    wait_for(lambda: moved not in kit.lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/reach"])
    assert kit.problems(cluster, "sites.a.0") == "" and "Grant that permission" not in instance.output
    assert instance.output.count("the coordinator frees its objects") == 1
    found = cli.json("explain", "site/s0", "-n", moved, status=1)
    assert [each["cause"] for each in found["problems"]] == ["Handover", "NoCoordinator"]
