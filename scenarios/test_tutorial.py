"""The operator of docs/tutorial.md, run from the very file that the page shows."""

import base64
import re
import shlex
from pathlib import Path

import pytest
import yaml

from shardctl.testing import wait_for
from shardctl.testing.control_plane import free_ports
from tests.kit import CLUSTER_ROLE, SECRET, condition, events, manifest

DOCS = Path(__file__).parents[1] / "docs"
FOLDER = DOCS / "tutorial"
STATEFUL_SET = ("apps/v1", "StatefulSet")


def test_the_page_shows_the_whole_file():
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    assert "\n\n".join(blocks) == (FOLDER / "databases.py").read_text()


def test_a_database_is_built_moved_and_cleaned_up(cluster, ns):
    crd = cluster.shardctl("crd", FOLDER / "databases.py").stdout
    assert crd == (FOLDER / "database-crd.yaml").read_text()
    cluster.apply(yaml.safe_load(crd))
    operator_ns = cluster.namespace()
    kubeconfig = cluster.control_plane.write_kubeconfig({"token": cluster.control_plane.token}, operator_ns)
    a, b = (
        cluster.start("run", FOLDER / "databases.py", "--shard", name, "-l", f"team={name}", kubeconfig=kubeconfig)
        for name in "ab"
    )
    storage, db = yaml.safe_load_all((FOLDER / "orders.yaml").read_text())
    db["metadata"]["namespace"] = ns
    [db] = cluster.apply(db)

    def becomes(reason):
        wait_for(lambda: condition(cluster.fresh(db), "Ready")["reason"] == reason, what=reason)

    becomes("NoLicence")
    cluster.apply(manifest(SECRET, "licence", operator_ns))
    becomes("NoStorageClass")
    cluster.apply(storage)
    becomes("Starting")
    servers = cluster.get(*STATEFUL_SET, "orders", ns)
    cluster.patch(servers, {"status": {"replicas": 1, "readyReplicas": 1}}, status=True)
    becomes("Running")
    wait_for(lambda: cluster.fresh(db)["status"]["compactedAt"])
    password = cluster.get(*SECRET, "orders", ns)["data"]["COUCHDB_PASSWORD"]
    role = cluster.get(*CLUSTER_ROLE, f"database:{ns}:orders")

    cluster.kubectl("label", "database", "orders", "-n", ns, "team=b", "--overwrite")
    wait_for(lambda: len(events(cluster, db, "Connected")) == 2)
    assert "disconnected" in a.output and cluster.fresh(db)["status"]["shard"] == "b"
    assert cluster.get(*SECRET, "orders", ns)["data"]["COUCHDB_PASSWORD"] == password
    moved = cluster.fresh(servers)
    assert (moved["metadata"]["generation"], moved["spec"]) == (1, servers["spec"])
    assert set(moved["metadata"]["labels"]) == {"databases.shardctl.io/parent", "databases.shardctl.io/partition"}

    assert len(cluster.list("batch/v1", "Job", ns)) == 1

    cluster.patch(db, {"spec": {"replicas": 2}})
    wait_for(lambda: "must be odd" in condition(cluster.fresh(db), "Accepted")["message"])
    cluster.delete(db)
    wait_for(lambda: not cluster.fresh(db))
    assert "disconnected" in b.output and not cluster.fresh(role)
    assert not [secret for secret in (password, base64.b64decode(password).decode()) if secret in a.output + b.output]
    assert " error " not in a.output + b.output
    cluster.delete(storage)


def test_an_older_version_is_served_and_a_database_cannot_shrink(cluster, ns):
    target, [port] = FOLDER / "databases.py", free_ports(1)
    cluster.apply(yaml.safe_load((FOLDER / "database-crd.yaml").read_text()))
    webhook = cluster.start("webhook", target, "--listen", f"127.0.0.1:{port}", "--url", f"https://127.0.0.1:{port}")
    try:
        webhook.wait_for_line("started")
        cluster.wait_for_webhooks()
        page = (DOCS / "tutorial.md").read_text().partition("## Run the webhook")[2]
        session = re.search(r"```console\n(.*?)```", page, re.DOTALL)[1]
        steps = re.findall(r"^\$ kubectl (.*)\n([^$]*)", session.replace("docs/", f"{DOCS}/"), re.MULTILINE)
        assert len(steps) == 6
        for command, shown in steps:
            arguments = [*shlex.split(command), "-n", ns]
            if shown.startswith("Error"):
                with pytest.raises(RuntimeError, match=re.escape(shown.partition(": ")[2].strip())):
                    cluster.kubectl(*arguments)
            else:
                assert shown.strip() in cluster.kubectl(*arguments)
        migrated = cluster.shardctl("migrate", target)
        assert migrated.stdout.partition("stored as")[2] == session.partition("stored as")[2], migrated.stderr
        assert webhook.stop() == 0
    finally:
        cluster.kubectl("delete", "crd", "databases.example.com")
        kinds = "mutatingwebhookconfiguration,validatingwebhookconfiguration"
        cluster.kubectl("delete", kinds, "databases.shardctl.io")
