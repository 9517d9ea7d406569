"""Where each instance runs, and which release it is, beside processes of the released version."""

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


def test_each_release_reads_what_the_other_notes(cli, cluster, ns, released, tmp_path):
    def ready(name):
        return kit.condition(cluster.get(*kit.SHARD, f"sites.{name}"), "Ready")["status"] == "True"

    def failing(name):
        return kit.condition(cluster.get(*kit.SHARD, f"sites.{name}"), "HookFailing")

    def run(name):
        return "run", tmp_path / "sites.py", "--shard", name, "--selector", f"team={name}"

    (tmp_path / "sites.py").write_text(OPERATOR)
    pod = {"POD_NAME": "sites-a-6d5f9", "POD_NAMESPACE": "team-a"}
    new = cluster.start(*run("a"), "--metrics-address", "127.0.0.1:0", env=pod)
    released.start(cluster, *run("b"))
    coordinator = kit.start_coordinator(cluster)
    cluster.apply(kit.site("web", ns, team="a"), kit.site("blog", ns, team="b"))
    wait_for(lambda: failing("a") and ready("a") and ready("b"))
    for process in (new, coordinator):
        assert kit.metric(process, "shardctl_build_info", version=version("shardctl")) == 1

    shown = cli("explain", "site/web", "-n", ns, status=1)
    assert "held by pod team-a/sites-a-6d5f9" in shown.words
    assert "kubectl logs sites-a-6d5f9 -n team-a\n" in shown.stdout
    words = cli("status", status=1).words
    assert f"pod team-a/sites-a-6d5f9 a {version('shardctl')}" in words and " b older" in words
    assert "reports no failing hook" in words and "1 problem seen" in words
    shown = cli("explain", "site/blog", "-n", ns)
    assert "reports no failing hook" in shown.words and "Nothing in shardctl" not in shown.words

    for command in (["status"], ["explain", "site/web", "-n", ns]):
        old = json.loads(released.shardctl(cluster, *command, "-o", "json").stdout)
        for part in old.get("operators", [old]):
            assert (part.pop("problems"), part.pop("unseen")) == ([], [])
        assert keeps(old, cli.json(*command, status=1))

    # The released instance takes over a Lease that says that a hook fails, and leaves that note on it.
    assert new.stop() == 0
    released.start(cluster, *run("a"))
    wait_for(lambda: kit.holder(cluster, "sites.a.0") and ready("a") and not failing("a"))
    assert cli.json("explain", "site/web", "-n", ns)["holder"]["pod"] is None

    assert coordinator.stop() == 0
    last = cluster.start(*run("c"), "--lease-duration", "6", env=pod)
    [wiki] = cluster.apply(kit.site("wiki", ns, team="c"))
    wait_for(lambda: "failing" in kit.lease(cluster, "sites.c.0")["metadata"]["annotations"]["shardctl.io/bulletin"])
    released.start(cluster, "coordinator")
    wait_for(lambda: ready("c") and kit.events(cluster, wiki, "HookFailing"))
    assert cli.json("explain", "site/wiki", "-n", ns, status=1)["failure"]["message"].endswith("ValueError: no title")
    last.kill()
    wait_for(lambda: "NoLiveInstance" in cli("explain", "site/wiki", "-n", ns, status=1).stdout)
    assert "    kubectl logs sites-a-6d5f9 -n team-a\n" in cli("explain", "site/wiki", "-n", ns, status=1).stdout
