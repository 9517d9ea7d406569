"""Run Helm on the charts, and run a release's Deployment as its pod would run."""

import asyncio
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ApiError
from shardctl.testing import User, binary, control_plane, wait_for
from tests.kit import manifest, unique

ROOT = Path(__file__).parents[2]
PLATFORM = ROOT / "manifests/charts/shardctl"
TEAM = ROOT / "manifests/charts/shardctl-shard"
IMAGE = {"repository": "registry.example.com/sites", "tag": "1.0"}
SITES = {"group": "demo.shardctl.io", "kind": "Site", "plural": "sites"}
DEPLOYMENT = ("apps/v1", "Deployment")


def team_values(shard, **more):
    return {
        "operator": "sites",
        "target": "shardctl.demo.sites",
        "image": IMAGE,
        "kinds": [SITES],
        "shard": shard,
    } | more


class HelmError(Exception):
    pass


class Helm:
    """`values` is the text of a values file, or a dict."""

    def __init__(self, version, home, kubeconfig=os.devnull):
        self._binary = binary(version)
        self._env = {"HOME": str(home), "KUBECONFIG": str(kubeconfig)}

    def __call__(self, *arguments, values=None):
        if values is not None:
            arguments = (*arguments, "--values=-")
        text = values if isinstance(values, str) else json.dumps(values)
        done = subprocess.run([self._binary, *arguments], env=self._env, input=text, capture_output=True, text=True)
        if done.returncode:
            raise HelmError(done.stdout + done.stderr)
        return done.stdout

    def render(self, chart, values, release="team-a", namespace="home"):
        text = self("template", release, chart, f"--namespace={namespace}", values=values)
        return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


def only(manifests, kind):
    (found,) = (each for each in manifests if each["kind"] == kind)
    return found


def container(deployment):
    (found,) = deployment["spec"]["template"]["spec"]["containers"]
    return found


def free_ports():
    """The value of `ports` for a pod that shares this machine with others."""
    return dict(zip(("metrics", "health"), control_plane.free_ports(2), strict=True))


class Pod:
    """A Deployment's own command and environment, with its ServiceAccount's token, bound to a Pod that never runs."""

    def __init__(self, cluster, name, namespace, *, kind=DEPLOYMENT, start=True):
        self._cluster = cluster
        self.spec = cluster.get(*kind, name, namespace)["spec"]["template"]["spec"]
        self.name, self.namespace = unique(name), namespace
        (self._container,) = self.spec.get("initContainers", self.spec["containers"])
        self._take_ports()
        cluster.apply(manifest(("v1", "Pod"), self.name, namespace, spec=self.spec))
        account = self.spec["serviceAccountName"]
        bound = ["--bound-object-kind=Pod", f"--bound-object-name={self.name}"]
        token = cluster.kubectl("create", "token", account, f"--namespace={namespace}", *bound).strip()
        kubeconfig = cluster.control_plane.write_kubeconfig({"token": token}, namespace)
        self.user = User(f"system:serviceaccount:{namespace}:{account}", namespace, token, kubeconfig)
        if start:
            self.start()

    def start(self, kubeconfig=None, command=None, env=None):
        """`command` takes the place of the container's, and is given its arguments."""
        command = [*(command or self._container["command"]), *self._container["args"]]
        env = self.environment(self._container) | (env or {})
        self.process = self._cluster.spawn(command, kubeconfig=kubeconfig or self.user.kubeconfig, env=env)

    def _take_ports(self):
        """Replicas share this machine's ports, so each gets free ones in place of those that its container declares."""
        declared = self._container.get("ports", ())
        for port, free in zip(declared, control_plane.free_ports(len(declared)), strict=True):
            was, port["containerPort"] = port["containerPort"], free
            self._container["args"] = [
                each.replace(f"=:{was}", f"=127.0.0.1:{free}") for each in self._container["args"]
            ]
            for probe in (value for key, value in self._container.items() if key.endswith("Probe")):
                if probe["httpGet"]["port"] == was:
                    probe["httpGet"]["port"] = free

    def environment(self, container):
        fields = {"metadata.name": self.name, "metadata.namespace": self.namespace}
        return {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | {
            each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]] if "valueFrom" in each else each["value"]
            for each in container.get("env", ())
        }

    def passes(self, probe):
        assert self.process.running, self.process.output
        asked = self._container[probe]["httpGet"]
        return self._fetch(asked["path"], asked["port"]) is not None

    def await_ready(self):
        wait_for(lambda: self.passes("readinessProbe"), what="the pod to be ready")

    def metrics(self):
        (port,) = (each["containerPort"] for each in self._container["ports"] if each["name"] == "metrics")
        return self._fetch("/metrics", port) or ""

    def _fetch(self, path, port):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}{path}", timeout=30
            ) as response:
                return response.read().decode()
        except urllib.error.URLError:
            return None


def attempt(user, request):
    """Send a request with a pod's token, and return the refusal, if there is one."""

    async def send():
        async with connect(Source(str(user.kubeconfig))) as client:
            await request(client)

    try:
        asyncio.run(send())
    except ApiError as error:
        assert error.status == 403
        return str(error)
    return ""


def await_served(cluster, site, shard):
    wait_for(lambda: cluster.fresh(site)["status"] == {"servedBy": shard, "phase": "Ready"}, what=shard)
