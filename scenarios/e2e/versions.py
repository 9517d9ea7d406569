"""The tutorial's operator goes from v1alpha1 to v1, with its webhook as a release of the team chart."""

import contextlib
import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import yaml

from scenarios.e2e.installation import CHARTS, HERE, OBJECTS, OPERATORS
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SECRET, condition, manifest

TUTORIAL = HERE.parents[1] / "docs/tutorial"
CRD, OLD, NEW = "databases.example.com", "databases.v1alpha1.example.com", "databases.v1.example.com"
WEBHOOK, SHARDS = "databases-webhook", {"a": "databases-a", "b": "databases-b"}
CONFIGURATIONS = "mutatingwebhookconfiguration,validatingwebhookconfiguration", "databases.shardctl.io"
TIMEOUT_SECONDS = 300


class VersionChange:
    """Each step builds on the one before it, so the first that fails ends the run."""

    def __init__(self, installation, folder):
        self.cluster, self.folder = installation, Path(folder)
        self.legacy = yaml.safe_load((TUTORIAL / "legacy.yaml").read_text())
        self.storage, self.orders = yaml.safe_load_all((TUTORIAL / "orders.yaml").read_text())

    def run(self):
        cluster = self.cluster
        storage = "storageclass", self.storage["metadata"]["name"]
        if any(cluster.kubectl("get", *each, "--ignore-not-found") for each in (("crd", CRD), storage, CONFIGURATIONS)):
            return ["This cluster has the tutorial's objects already. Give one that is for this test alone."]
        steps = {
            "an object is stored at the old version": self._store_at_the_old_version,
            "the webhook, the CRD and the shards are upgraded": self._upgrade,
            "one write is refused, and one is defaulted": self._refuse_and_default,
            "a round trip loses no field": self._round_trip,
            "a rollout of the webhook fails no request": self._roll_out_webhook,
            "a handover needs no webhook": self._hand_over_without_webhook,
            "the objects are migrated": self._migrate,
            "the old version is retired": self._retire,
            "the webhook is uninstalled": self._uninstall,
        }
        try:
            for name, step in steps.items():
                began = time.monotonic()
                try:
                    step()
                except Exception:
                    click.echo(f"  failed  {name}\n{self._pods_and_logs()}")
                    raise
                click.echo(f"{time.monotonic() - began:8.1f}  {name}")
        finally:
            self._helm_uninstall(WEBHOOK, *SHARDS.values())
            with contextlib.suppress(RuntimeError):  # there is no CRD, or its objects cannot be converted
                self._shardctl("uninstall", "--operator=databases", f"--kind={CRD}", "--yes")
            cluster.kubectl("delete", "crd", CRD, "--ignore-not-found", "--wait=false")
            cluster.kubectl("delete", *storage, "--ignore-not-found")
            cluster.kubectl("delete", "clusterroles", "-l", "databases.shardctl.io/parent")
        return []

    def _store_at_the_old_version(self):
        source = (TUTORIAL / "databases.py").read_text()
        retired, removed = re.subn(r"(?m)^databases\.version\(.*\n", "", source)
        assert removed == 1
        files = {
            "earlier.py": (HERE / "earlier_databases.py").read_text(),
            "databases.py": source,
            "retired.py": retired,
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.cluster.apply(
            manifest(CONFIG_MAP, "databases", OPERATORS, data=files),
            manifest(SECRET, "licence", OPERATORS),
            self.storage,
        )
        self._apply_crd("earlier.py", "v1alpha1")
        self._install_shards("earlier.py")
        self._send("apply", self.legacy | {"metadata": {"name": "legacy", "labels": {"team": "a"}}})
        self._wait(lambda: self._get("legacy", OLD)["status"]["shard"] == "a", "the first reconcile")
        self._password = self._get("legacy", "secret")
        assert self._password["metadata"]["ownerReferences"][0]["apiVersion"] == "example.com/v1alpha1"
        assert self._stored_versions() == ["v1alpha1"]

    def _upgrade(self):
        self._shardctl("migrate", self.folder / "databases.py", "--dry-run")
        self._install_webhook("databases.py")
        self._await_admission()
        self._apply_crd("databases.py", "v1")
        assert self._get("legacy")["spec"]["storageClass"] == "fast"
        self._install_shards("databases.py")
        self._await_reconciled("legacy", "a")
        assert self._stored_versions() == ["v1alpha1", "v1"]

    def _refuse_and_default(self):
        self._patch("legacy", NEW, replicas=3)
        self._assert_cannot_shrink()
        self._send("apply", self.orders | {"metadata": {"name": "orders"}})
        assert self._get("orders")["metadata"]["labels"]["team"] == "a"
        self._await_reconciled("orders", "a")

    def _round_trip(self):
        def edit():
            old = self._get("legacy", OLD)
            assert old["spec"] == {"disk": "fast"}, old["spec"]
            return self._send("replace", old | {"spec": {"disk": "slow"}})

        self._wait(edit, "an edit that no write of the shard conflicts with")
        assert self._get("legacy")["spec"] == {"storageClass": "slow", "replicas": 3}
        self._patch("legacy", OLD, disk="fast")
        assert self._get("legacy")["spec"] == {"storageClass": "fast", "replicas": 3}
        self._await_reconciled("legacy", "a")

    def _roll_out_webhook(self):
        # Each of these goes through both admission webhooks and conversion, and kubectl retries none.
        batch = [self.legacy | {"metadata": {"name": f"trial-{number}"}} for number in range(20)]
        before, done = self._webhook_pods(), threading.Event()

        def send_until_done():
            sent = 0
            while not done.is_set():
                self._send("create", {"apiVersion": "v1", "kind": "List", "items": batch}, "--dry-run=server")
                sent += len(batch)
            return sent

        with ThreadPoolExecutor() as pool:
            sending = pool.submit(send_until_done)
            try:
                self._install_webhook("databases.py", podAnnotations={"rollout": "2"})
                self._wait(lambda: not before & self._webhook_pods(), "the old pods to exit")
            finally:
                done.set()
            click.echo(f"{sending.result():8}  requests during the rollout")
        assert len(before) == len(self._webhook_pods()) == 2 and sending.result()
        self._assert_cannot_shrink()

    def _hand_over_without_webhook(self):
        self.cluster.kubectl("scale", "deployment", WEBHOOK, "-n", OPERATORS, "--replicas=0")
        self._wait(lambda: not self._webhook_pods(), "the webhook's pods to exit")
        assert "failed calling webhook" in self._refusal(lambda: self._patch("orders", NEW, replicas=3))
        for name in ("orders", "legacy"):
            self.cluster.kubectl("label", NEW, name, "-n", OBJECTS, "team=b", "--overwrite")
            self._await_reconciled(name, "b")
        self.cluster.kubectl("scale", "deployment", WEBHOOK, "-n", OPERATORS, "--replicas=2")
        self.cluster.kubectl("rollout", "status", "deployment", WEBHOOK, "-n", OPERATORS, "--timeout=5m")
        self._await_admission()

    def _migrate(self):
        for _ in range(2):  # it is safe to run again
            assert "2 objects stored as v1" in self._shardctl("migrate", self.folder / "databases.py")
        assert self._stored_versions() == ["v1"]
        assert self._get("legacy", "secret")["metadata"]["ownerReferences"][0]["apiVersion"] == "example.com/v1"

    def _retire(self):
        self._apply_crd("retired.py", "v1")
        self._install_webhook("retired.py")
        self._install_shards("retired.py")
        assert "NotFound" in self._refusal(lambda: self._list_raw("v1alpha1"))
        self._assert_cannot_shrink()
        self._patch("legacy", NEW, replicas=5)
        self._await_reconciled("legacy", "b")

    def _uninstall(self):
        self._helm_uninstall(WEBHOOK)
        self._wait(lambda: not self._webhook_pods(), "the webhook's pods to exit")
        assert not self.cluster.kubectl("get", *CONFIGURATIONS, "--ignore-not-found")
        self._patch("legacy", NEW, replicas=1)
        self._await_reconciled("legacy", "b")
        password = self._get("legacy", "secret")
        assert password["metadata"]["uid"] == self._password["metadata"]["uid"]
        assert password["data"] == self._password["data"]
        self.cluster.kubectl("delete", NEW, "legacy", "orders", "-n", OBJECTS, "--timeout=5m")

    def _apply_crd(self, file, version):
        self.cluster.kubectl("apply", "-f", "-", input=self._shardctl("crd", self.folder / file).encode())
        self._wait(lambda: self._list_raw(version), f"{version} to be served")
        self._wait(lambda: f"example.com/{version} " in self.cluster.kubectl("api-resources"), "discovery")

    def _install_shards(self, file):
        self._permissions = yaml.safe_load(self._shardctl("rbac", self.folder / file))
        for team, release in SHARDS.items():
            self._install(release, file, shard={"name": team, "selector": {"matchLabels": {"team": team}}})

    def _install_webhook(self, file, **more):
        self._install(WEBHOOK, file, webhook={"enabled": True}, **more)

    def _install(self, release, file, **more):
        values = {
            "operator": "databases",
            "target": f"/code/{file}",
            "image": self.cluster.image,
            "extraVolumes": [{"name": "code", "configMap": {"name": "databases"}}],
            "extraVolumeMounts": [{"name": "code", "mountPath": "/code"}],
        }
        command = "upgrade", "--install", release, CHARTS / "shardctl-shard", "-n", OPERATORS, "--wait"
        self.cluster.helm(*command, values=values | self._permissions | more)
        self.cluster.kubectl("rollout", "status", "deployment", release, "-n", OPERATORS, "--timeout=5m")

    def _helm_uninstall(self, *releases):
        for release in releases:
            self.cluster.helm(
                "uninstall", release, "-n", OPERATORS, "--ignore-not-found", "--wait", "--cascade=foreground"
            )

    def _await_admission(self):
        trial = self.legacy | {"metadata": {"name": "trial"}}
        self._wait(lambda: "team: a" in self._send("create", trial, "--dry-run=server", "-o=yaml"), "admission")

    def _await_reconciled(self, name, shard):
        def is_reconciled():
            db = self._get(name)
            return (
                (db["status"]["shard"], db["metadata"]["labels"]["databases.shardctl.io/owner"])
                == (shard, f"{shard}.0")
                and condition(db, "Ready")["reason"] == "Starting"  # Pod Security refuses the database's own pods
                and self._get(name, "statefulset")["spec"]["replicas"] == db["spec"].get("replicas", 1)
            )

        self._wait(is_reconciled, f"the shard {shard} to reconcile {name}")

    def _assert_cannot_shrink(self):
        refusal = self._refusal(lambda: self._patch("legacy", NEW, replicas=1))
        assert "A database cannot shrink." in refusal, refusal
        assert self._get("legacy")["spec"]["replicas"] == 3

    def _refusal(self, request):
        try:
            request()
        except RuntimeError as error:
            return str(error)
        raise AssertionError("The request was not refused.")

    def _wait(self, check, what):
        def passes():
            try:
                return check()
            except RuntimeError as error:
                raise LookupError(str(error)) from None  # wait_for retries this, and shows the last one

        wait_for(passes, TIMEOUT_SECONDS, what)

    def _get(self, name, resource=NEW):
        return self.cluster.get(resource, name, "-n", OBJECTS)

    def _list_raw(self, version):
        return self.cluster.kubectl("get", "--raw", f"/apis/example.com/{version}/databases")

    def _send(self, verb, obj, *flags):
        return self.cluster.kubectl(verb, "-n", OBJECTS, "-f", "-", *flags, input=json.dumps(obj).encode())

    def _patch(self, name, resource, **spec):
        self.cluster.kubectl("patch", resource, name, "-n", OBJECTS, "--type=merge", "-p", json.dumps({"spec": spec}))

    def _stored_versions(self):
        return self.cluster.get("crd", CRD)["status"]["storedVersions"]

    def _webhook_pods(self):
        return {pod["metadata"]["name"] for pod in self.cluster.pods(WEBHOOK)}

    def _pods_and_logs(self):
        shown = self.cluster.kubectl("get", "pods", "-n", OPERATORS)
        with contextlib.suppress(RuntimeError):  # a container has not started
            selector = "app.kubernetes.io/name=shardctl-shard"
            shown += self.cluster.kubectl("logs", "-n", OPERATORS, "-l", selector, "--prefix", "--tail=20")
        return shown

    def _shardctl(self, command, *arguments):
        connection = [] if command == "crd" else [f"--kubeconfig={self.cluster.kubeconfig}"]
        done = subprocess.run(
            [sys.executable, "-m", "shardctl", command, *arguments, *connection], capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"shardctl {command} failed: {done.stdout}{done.stderr}")
        return done.stdout
