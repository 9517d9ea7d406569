"""An object that may belong to another shard is never deleted. The gateway reports success for such a delete."""

import contextlib
import json

from shardctl.testing import wait_for
from tests.gateways import POD, Gateway, gateway_user, maps_in, owned_by, sites_in
from tests.kit import CLAIM, CLUSTER_ROLE, CONFIG_MAP, SITE_RULES, manifest, metric, rule, site, unique

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


def config_map(name, namespace, **labels):
    return manifest(CONFIG_MAP, name, namespace, labels)


def survivors(cluster, gateway, *objects):
    """Delete each through the gateway, which must say that it has."""
    for each in cluster.apply(*objects):
        collection = maps_in(each["metadata"]["namespace"]) if each["kind"] == "ConfigMap" else ROLES
        status, response = gateway.request("DELETE", f"{collection}/{each['metadata']['name']}")
        assert (status, response["status"]) == (200, "Success")
    return [each["metadata"]["name"] for each in objects if cluster.fresh(each)]


def withheld(cluster):
    report = json.loads(cluster.shardctl("status", "-o", "json").stdout)
    problems = (each for operator in report["operators"] for each in operator["problems"])
    return [each["remedy"] for each in problems if each["cause"] == "DeleteWithheld"]


def test_an_ownerless_object_goes_by_what_it_names_and_a_possible_leak_is_reported(cluster, ns, split):
    gateway = split.gateway
    cluster.apply(site("nobodys", ns))
    targets = [config_map(name, ns) for name in ("mine-key", "theirs-key", "nobodys-key", "unnamed")]
    targets += [config_map("labelled", ns, parent="theirs"), config_map("alone", split.second)]
    targets += [manifest(CLUSTER_ROLE, f"{ns}-{name}") for name in ("mine", "theirs")]
    assert survivors(cluster, gateway, *targets) == ["theirs-key", "nobodys-key", "unnamed", "labelled", f"{ns}-theirs"]
    assert gateway.status("DELETE", f"{maps_in(ns)}/missing") == 404
    assert gateway.status("DELETE", f"{maps_in(ns)}/theirs-key") == 200
    assert metric(gateway.process, "shardctl_gateway_withheld_deletes_total") == 6
    assert gateway.process.output.count("delete withheld") == 5

    [remedy] = wait_for(lambda: withheld(cluster))
    assert remedy.endswith(f"kubectl delete configmaps unnamed -n {ns}")
    cluster.kubectl(*remedy.rpartition("kubectl ")[2].split())
    wait_for(lambda: not withheld(cluster))


def test_the_children_of_an_object_that_was_really_deleted_are_cleaned_up(cluster, ns, split):
    cluster.delete(split.mine)
    split.gateway.shows("also")
    assert survivors(cluster, split.gateway, config_map("mine-key", ns)) == []


def test_anothers_object_pod_namespace_and_crd_stay(cluster, ns, split):
    gateway, empty = split.gateway, cluster.namespace(unique("also"))
    pod = manifest(POD, "theirs-0", ns, spec={"containers": [{"name": "main", "image": "none"}]})
    [pod] = cluster.apply(owned_by(pod, split.theirs))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "theirs-0"}}
    assert gateway.status("POST", f"/api/v1/namespaces/{ns}/pods/theirs-0/eviction", eviction) == 201
    crd = cluster.get("apiextensions.k8s.io/v1", "CustomResourceDefinition", "sites.demo.shardctl.io")
    cluster.label(manifest(("v1", "Namespace"), ns), parent="mine")
    cluster.label(manifest(("v1", "Namespace"), empty), parent="mine", home=ns)
    for path in (f"{sites_in(ns)}/theirs", f"/api/v1/namespaces/{ns}", f"/api/v1/namespaces/{empty}"):
        assert gateway.status("DELETE", path) == 200
    assert (
        gateway.status("DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/sites.demo.shardctl.io")
        == 200
    )
    assert [cluster.fresh(each) for each in (pod, split.theirs, crd)] == [pod, split.theirs, crd]
    phases = [cluster.get("v1", "Namespace", name).get("status", {}).get("phase") for name in (ns, empty)]
    assert phases[0] == "Active" != phases[1]


def test_of_a_collection_only_what_may_be_deleted_is(cluster, ns, split):
    gateway = split.gateway
    mine = (owned_by(config_map(name, ns, of=name), split.mine) for name in ("one", "two"))
    cluster.apply(*mine, owned_by(config_map("their-child", ns), split.theirs))
    assert gateway.status("DELETE", maps_in(ns) + "?labelSelector=of%3Done&propagationPolicy=Wrong") == 422
    assert gateway.status("DELETE", maps_in(ns) + "?labelSelector=of%3Done&gracePeriodSeconds=0") == 200
    assert gateway.names(maps_in(ns)) == ["their-child", "two"]
    assert gateway.status("DELETE", maps_in(ns)) == 200
    assert gateway.names(maps_in(ns)) == ["their-child"]
    status, response = gateway.request("DELETE", sites_in(ns))
    assert status == 200 and CLAIM not in json.dumps(response)
    assert not cluster.fresh(split.mine) and cluster.fresh(split.theirs)


def test_a_repeated_selector_deletes_only_what_the_first_one_selects(cluster, ns, split):
    cluster.apply(
        owned_by(config_map("one", ns, of="one"), split.mine), owned_by(config_map("theirs", ns), split.theirs)
    )
    assert split.gateway.status("DELETE", maps_in(ns) + "?labelSelector=of%3Done&labelSelector=") == 200
    assert split.gateway.names(maps_in(ns)) == ["theirs"]


def test_with_permissions_in_its_own_namespaces_alone_no_request_is_forbidden(cluster, ns):
    operator_ns = cluster.namespace()
    user = gateway_user(cluster, [ns], SITE_RULES, operator_ns)
    cluster.grant(user, [rule("rbac.authorization.k8s.io", "clusterroles", "get delete")])
    cluster.apply(site("mine", ns))
    gateway = Gateway(cluster, "a", "--namespaces", ns, kubeconfig=user.kubeconfig).ready().shows("mine")
    role = unique("role")
    targets = [config_map("in-scope", ns), config_map("at-home", operator_ns), config_map(f"{ns}-mine", operator_ns)]
    targets += [manifest(CLUSTER_ROLE, role), manifest(CLUSTER_ROLE, f"{ns}-mine")]
    assert survivors(cluster, gateway, *targets) == ["at-home", role]
    assert [each for each in cluster.audit(user) if each.status == 403] == []


def test_a_delete_hits_only_the_object_that_was_judged(cluster, ns):
    relay, through = cluster.relay()
    cluster.apply(site("mine", ns))
    gateway = (
        Gateway(cluster, "a", "--namespaces", ns, "--lease-duration=600", kubeconfig=through).ready().shows("mine")
    )
    [first] = cluster.apply(config_map("mine-key", ns))
    cluster.clear_audit()
    relay.delay = 1
    with contextlib.closing(gateway.open("DELETE", f"{maps_in(ns)}/mine-key")) as deletion:
        wait_for(lambda: any((each.verb, each.name) == ("get", "mine-key") for each in cluster.audit()))
        cluster.delete(first)
        [second] = cluster.apply(config_map("mine-key", ns))
        relay.delay = 0
        assert deletion.getresponse().status == 409
    assert cluster.fresh(second)


def test_an_eviction_of_our_own_pod_passes(cluster, ns, split):
    pod = manifest(POD, "mine-0", ns, spec={"containers": [{"name": "main", "image": "none"}]})
    [pod] = cluster.apply(owned_by(pod, split.mine))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "mine-0"}}
    assert split.gateway.status("POST", f"/api/v1/namespaces/{ns}/pods/mine-0/eviction", eviction) == 201
    assert not cluster.fresh(pod)
