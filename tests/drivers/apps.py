"""The kind that the drivers' tests serve, and functions that observe a driver."""

from pathlib import Path

import psutil
import yaml

from shardctl.cli.target import load_operator
from shardctl.testing import wait_for
from tests.kit import condition, manifest

APP = ("drivers.shardctl.io/v1", "App")
CHART = str(Path(__file__).with_name("chart"))
ROLE = str(Path(__file__).with_name("roles") / "greeter")
PARTITION = "apps.shardctl.io/partition"


def app(namespace, name="web", labels=None, **spec):
    return manifest(APP, name, namespace, labels, spec=spec)


def playbook(folder, *tasks):
    (folder / "play.yml").write_text(yaml.safe_dump([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    return "play.yml"


def becomes(cluster, obj, type, status="True"):
    """Wait for a condition whose observedGeneration is the object's current generation."""

    def reached():
        live = cluster.fresh(obj)
        found = condition(live, type)
        return found["status"] == status and found["observedGeneration"] == live["metadata"]["generation"] and found

    try:
        return wait_for(reached, timeout=240)  # on a busy machine, one Ansible task can take 15 s
    except TimeoutError:
        raise AssertionError(f"{type} is not {status}: {cluster.fresh(obj).get('status')}") from None


def recorded(operator):
    """The triggers of the reconciles that have ended, as a list that grows."""
    ended, hooks = [], operator.resources[0].hooks
    reconcile = hooks["reconcile"]

    async def recording(obj, ctx):
        try:
            return await reconcile(obj, ctx)
        finally:
            ended.append(ctx.trigger)

    hooks["reconcile"] = recording
    return ended


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def operator_of(folder, **entry):
    """The operator `apps` of a watches.yaml with one entry, which is written to the folder."""
    group, version = APP[0].split("/")
    (folder / "watches.yaml").write_text(
        yaml.safe_dump([{"group": group, "version": version, "kind": APP[1], **entry}])
    )
    return load_operator(str(folder / "watches.yaml"), "apps")
