"""A control plane with a real garbage collector, for tests of deletion, and functions that observe the collector."""

import contextlib

from shardctl.testing import Cluster, ControlPlane, wait_for
from tests.drivers.apps import APP
from tests.kit import CONFIG_MAP, CRDS, crd, manifest, unique


@contextlib.contextmanager
def collecting_plane():
    with ControlPlane() as plane:
        with Cluster(plane) as cluster:
            cluster.apply(*CRDS, crd(APP[1], group=APP[0].partition("/")[0]))
        plane.start_controller_manager()
        yield plane


def reference_to(obj, **more):
    named = {"name": obj["metadata"]["name"], "uid": obj["metadata"]["uid"]}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **named, **more}


def owners(obj):
    return [each["name"] for each in obj["metadata"].get("ownerReferences", ())]


def delete(cluster, obj, cascade="background"):
    metadata = obj["metadata"]
    place = ["-n", metadata["namespace"]] if "namespace" in metadata else []
    cluster.kubectl("delete", obj["kind"], metadata["name"], *place, f"--cascade={cascade}", "--wait=false")


def collected(cluster, parent):
    """Wait until the parent has gone, and the garbage collector has processed its dependents."""
    wait_for(lambda: not cluster.fresh(parent), what=f"{parent['metadata']['name']} to go")
    sentinel = manifest(CONFIG_MAP, unique("witness"), parent["metadata"].get("namespace", "default"))
    sentinel["metadata"]["ownerReferences"] = [reference_to(parent)]
    cluster.apply(sentinel)
    wait_for(lambda: not cluster.fresh(sentinel), what="the garbage collector")


def alive(cluster, *objects):
    """For each, whether it exists and is not being deleted."""
    found = map(cluster.fresh, objects)
    return [bool(obj) and "deletionTimestamp" not in obj["metadata"] for obj in found]


def copy_of(obj, name, namespace=None, *, kind=CONFIG_MAP, references=()):
    """A manifest with the labels and annotations of `obj`, as another controller would copy them."""
    copy = manifest(kind, name, namespace or obj["metadata"]["namespace"], obj["metadata"]["labels"])
    copy["metadata"]["annotations"] = obj["metadata"].get("annotations", {})
    copy["metadata"]["ownerReferences"] = list(references)
    return copy
