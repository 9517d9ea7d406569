"""The pod and the version of each instance, and what the commands make of a Lease that 0.1.0 left behind."""

import json
from importlib.metadata import version

from shardctl.testing import wait_for
from tests import kit

OPERATOR = """
from shardctl import Operator

operator = Operator("sites")


@operator.resource("demo.shardctl.io/v1", "Site").reconcile
async def reconcile(site, ctx):
    raise ValueError("no title")
"""


def keeps(old, new):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(key in new and keeps(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(keeps, old, new))
    return old == new


def run(tmp_path, name, operator=OPERATOR):
    (tmp_path / "sites.py").write_text(operator)
    return "run", tmp_path / "sites.py", "--shard", name, "--selector", f"team={name}", "--lease-duration", "6"


def test_an_instance_is_shown_with_its_pod_and_version_and_its_log_is_named_after_it_dies(cli, cluster, ns, tmp_path):
    pod = {"POD_NAME": "sites-a-6d5f9", "POD_NAMESPACE": "team-a"}
    versioned = OPERATOR.replace('Operator("sites")', 'Operator("sites", version="1.4.0-rc1")')
    instance = cluster.start(*run(tmp_path, "a", versioned), "--metrics-address", "127.0.0.1:0", env=pod)
    coordinator = kit.start_coordinator(cluster)
    cluster.apply(kit.site("web", ns, team="a"))
    wait_for(lambda: kit.condition(cluster.get(*kit.SHARD, "sites.a"), "HookFailing"))
    for process in (instance, coordinator):
        assert kit.metric(process, "shardctl_build_info", version=version("shardctl")) == 1

    assert kit.metric(instance, "shardctl_operator_info", operator="sites", shard="a", version="1.4.0-rc1") == 1

    shown = cli("explain", "site/web", "-n", ns, status=1)
    assert "held by pod team-a/sites-a-6d5f9" in shown.words
    assert "kubectl logs sites-a-6d5f9 -n team-a\n" in shown.stdout
    assert f"pod team-a/sites-a-6d5f9 a 1.4.0-rc1 (shardctl {version('shardctl')})" in cli("status", status=1).words
    failure = wait_for(lambda: cli.json("explain", "site/web", "-n", ns, status=1)["failure"])
    assert failure["message"].endswith("ValueError: no title")

    instance.kill()
    wait_for(lambda: "NoLiveInstance" in cli("explain", "site/web", "-n", ns, status=1).stdout)
    assert "    kubectl logs sites-a-6d5f9 -n team-a\n" in cli("explain", "site/web", "-n", ns, status=1).stdout


def test_a_lease_of_0_1_0_is_read_and_the_json_keeps_the_fields_of_0_1_0(cli, cluster, ns, released, tmp_path):
    def causes():
        return [each["cause"] for each in cli.json("explain", "site/web", "-n", ns, status=1)["problems"]]

    stopped = released.start(cluster, *run(tmp_path, "a"))
    [web] = cluster.apply(kit.site("web", ns, team="a"))
    wait_for(lambda: cluster.owner(web, "sites"))
    holder = kit.holder(cluster, "sites.a.0")
    stopped.kill()
    wait_for(lambda: f"Read the log of {holder}" in cli("status", status=None).words)
    assert causes() == ["NoLiveInstance"]

    cluster.start(*run(tmp_path, "a"))
    wait_for(lambda: "HookFailing" in cli("status", status=None).words)
    for command in (["status"], ["explain", "site/web", "-n", ns]):
        old = json.loads(released.shardctl(cluster, *command, "-o", "json").stdout)
        for part in old.get("operators", [old]):
            assert (part.pop("problems"), part.pop("unseen")) == ([], [])
        assert keeps(old, cli.json(*command, status=1))
