"""No label moves a namespace. Edits in the wrong order leave its objects unowned, so the commands print the order."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from shardctl.testing import binary, wait_for
from tests import kit
from tests.charts.helm import IMAGE, PLATFORM, ROOT, SITES, TEAM, Helm, Pod, await_served, team_values

PARENT_LABEL = "sites.shardctl.io/parent"


def test_the_printed_steps_move_a_namespace_and_then_remove_its_shard(empty, tmp_path):
    cluster, helm = empty, Helm("helm4", tmp_path, empty.kubeconfig)
    platform = {"image": IMAGE, "kinds": [SITES], "leaseDuration": 6}
    helm("install", "shardctl", PLATFORM, "--namespace=shardctl-system", "--create-namespace", values=platform)
    cluster.kubectl("wait", "--for=condition=Established", "crd/shards.shardctl.io")
    Pod(cluster, "shardctl-coordinator", "shardctl-system")
    rbac_values = yaml.safe_load(cluster.shardctl("rbac", "shardctl.demo.sites").stdout)
    dev, prod, other = map(cluster.namespace, ("a-dev", "a-prod", "b-prod"))
    scopes = {"a": {"namespaces": [dev, prod]}, "b": {"namespaces": [other], "selector": {"matchLabels": {"b": "yes"}}}}
    for team, scope in scopes.items():
        helm("install", team, TEAM, values=team_values(scope, leaseDuration=6, **rbac_values))
        Pod(cluster, team, "default")
    sites = web, wiki, shop = cluster.apply(kit.site("web", dev), kit.site("wiki", dev), kit.site("shop", prod))
    for site in sites:
        wait_for(lambda site=site: cluster.fresh(site).get("status"))
    wait_for(lambda: kit.holder(cluster, "sites.b.0"))
    children = lambda: [each["metadata"]["uid"] for each in cluster.list(*kit.CONFIG_MAP, labels=PARENT_LABEL)]  # noqa: E731
    made = children()

    folders = [binary("helm4").parent, binary("kubectl").parent, Path(sys.executable).parent]
    env = {"HOME": str(tmp_path), "KUBECONFIG": str(cluster.kubeconfig)}
    env["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])

    def shell(line, status=0):
        done = subprocess.run(line, shell=True, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def follow(printed):
        commands = re.findall(r"^ {7}(\S.*)", printed, re.MULTILINE)
        for command in commands:
            shell(command)
            [operator] = json.loads(cluster.shardctl("status", "-o", "json").stdout)["operators"]
            assert "Unowned" not in [each["cause"] for each in operator["problems"]], command
        return [" ".join(command.split()[:3]) for command in commands]

    move = "shardctl move site/web -n a-dev --to b"
    printed = shell(move, status=1)
    assert "These steps move 2 objects" in printed and "Run this command again" in printed
    assert follow(printed) == ["helm upgrade b", "kubectl label sites.demo.shardctl.io", "helm upgrade a"]
    shell(move)
    await_served(cluster, web, "b"), await_served(cluster, wiki, "b"), await_served(cluster, shop, "a")

    assert follow(shell("shardctl remove a --dry-run")) == [
        *("helm upgrade b", "kubectl label sites.demo.shardctl.io", "shardctl remove sites.a", "helm uninstall a")
    ]
    await_served(cluster, shop, "b")
    assert children() == made and len(made) == 3
    wait_for(lambda: cluster.shardctl("check").returncode == 0)
