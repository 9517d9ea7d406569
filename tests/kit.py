"""The kinds, manifests and permissions that tests and scenarios share."""

import contextlib
import http.client
import re
import secrets
from importlib.resources import files

import msgspec
import yaml
from prometheus_client.parser import text_string_to_metric_families

from shardctl.testing import wait_for

SITE = ("demo.shardctl.io/v1", "Site")  # namespaced, with a status subresource and a selectable spec.region
ZONE = ("demo.shardctl.io/v1", "Zone")  # cluster-scoped
NOTE = ("demo.shardctl.io/v1", "Note")  # namespaced, with no status subresource
SHARD = ("shardctl.io/v1alpha1", "Shard")
LEASE = ("coordination.k8s.io/v1", "Lease")
CONFIG_MAP = ("v1", "ConfigMap")
SECRET = ("v1", "Secret")
CLUSTER_ROLE = ("rbac.authorization.k8s.io/v1", "ClusterRole")
CLAIM = "sites.shardctl.io/owner"
FINALIZER = "sites.shardctl.io/finalizer"


def crd(kind, *, group="demo.shardctl.io", scope="Namespaced", status=True):
    plural = kind.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version | ({"subresources": {"status": {}}} if status else {})],
        },
    }


CRDS = [
    yaml.safe_load(files("shardctl.demo").joinpath("site-crd.yaml").read_bytes()),
    crd("Zone", scope="Cluster"),
    crd("Note", status=False),
]


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def manifest(kind, name, namespace=None, labels=None, **body):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {}) | ({"labels": labels} if labels else {})
    return {"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, **body}


def site(name, namespace, spec=None, **labels):
    return manifest(SITE, name, namespace, labels, spec=spec or {})


def handed_over(obj, operator="sites"):
    """Add the release marker. Without it, an object that is edited before it is claimed waits a Lease duration."""
    annotations = obj["metadata"].get("annotations", {}) | {f"{operator}.shardctl.io/restamp": "unknown"}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def shard(name, *, operator="sites", kinds=(SITE,), labels=None, **spec):
    """A Shard as another tool would make it. `labels` is short for a selector."""
    entries = [{"group": version.rpartition("/")[0], "kind": kind} for version, kind in kinds]
    selector = {"selector": {"matchLabels": labels}} if labels else {}
    return manifest(SHARD, f"{operator}.{name}", spec={"operator": operator, "kinds": entries, **selector, **spec})


def nested(depth, opening=b'{"a":', closing=b"}"):
    """A value for a manifest, too deep to build as a dict."""
    return msgspec.Raw(opening * depth + b"1" + closing * depth)


def condition(obj, type):
    return next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == type), {})


def lease(cluster, name):
    return cluster.get(*LEASE, name, "shardctl-system")


def holder(cluster, name):
    return lease(cluster, name).get("spec", {}).get("holderIdentity")


def rule(group, resources, verbs="*", **more):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split(), **more}


SITE_RULES = [rule("demo.shardctl.io", "sites sites/status"), rule("", "configmaps events")]


def team_user(cluster, shard_name, namespaces, *, operator_ns="default", rules=SITE_RULES):
    """A user with a team's permissions: its namespaces, reading Shards, and its own Lease."""
    user = cluster.user(namespace=operator_ns)
    cluster.grant(user, [rule("shardctl.io", "shards", "get list watch")])
    own = rule("coordination.k8s.io", "leases", "get list watch create patch", resourceNames=[f"sites.{shard_name}.0"])
    cluster.grant(user, [own], "shardctl-system")
    for namespace in namespaces:
        cluster.grant(user, rules, namespace)
    return user


def fetch(process, path):
    """The status and text of an endpoint of a process that was told to listen on 127.0.0.1:0."""
    port = re.search(r"port\D+(\d+)", process.wait_for_line("listening"))[1]
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=10)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def metric(process, name, **labels):
    """The sum of the matching samples, or None if there is none."""
    families = text_string_to_metric_families(fetch(process, "/metrics")[1])
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def start_coordinator(cluster, lease_duration=4, **options):
    flags = ["--lease-duration", str(lease_duration), "--metrics-address", "127.0.0.1:0"]
    return cluster.start("coordinator", *flags, **options)


def events(cluster, obj, reason):
    found = cluster.list("v1", "Event", obj["metadata"].get("namespace", "default"))
    return [
        e["message"] for e in found if (e["involvedObject"]["uid"], e["reason"]) == (obj["metadata"]["uid"], reason)
    ]


def problems(cluster, name):
    """The Lease's problems annotation, in which its holder reports the requests that were refused."""
    return lease(cluster, name).get("metadata", {}).get("annotations", {}).get("shardctl.io/problems", "")


def wait_for_renewals(cluster, name, count):
    """Wait for `count` renewals of a Lease, which measures time by the clock of its holder."""
    seen = set()
    wait_for(lambda: seen.add(lease(cluster, name)["spec"]["renewTime"]) or len(seen) > count, what="renewals")


def clear_away(cluster, *kinds):
    cluster.stop_all()
    for kind in kinds:
        for obj in cluster.list(*kind):
            if obj["metadata"].get("finalizers"):
                cluster.patch(obj, {"metadata": {"finalizers": None}})
            cluster.delete(obj)
