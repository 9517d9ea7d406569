"""Run both containers of a gateway's pod under bubblewrap, each with the mounts and environment that it declares."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from shardctl.testing import binary, wait_for
from tests.charts.helm import ROOT, Pod

_SAY_PID = ["sh", "-c", 'echo "pid $$" && exec "$@"', "sh"]


def require_mounts():
    if sys.platform != "linux":
        pytest.skip("Only Linux can give a process its own mounts.")
    command = [binary("bwrap"), "--unshare-user", "--ro-bind", "/", "/", "--dev", "/dev", "true"]
    tried = subprocess.run(command, capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"This machine lets no process have its own mounts: {tried.stderr.strip()}")


class GatewayPod(Pod):
    """Each image is this machine's files. Volumes last as long as the pod, and neither container has a kubeconfig."""

    def __init__(self, cluster, name, namespace, folder):
        super().__init__(cluster, name, namespace, start=False)
        # A pod's token is good until the kubelet has stopped it. With no kubelet, a finalizer keeps the pod.
        cluster.patch(
            cluster.get("v1", "Pod", self.name, namespace), {"metadata": {"finalizers": ["example.com/node"]}}
        )
        (self.sidecar,), (self.operator,) = self.spec["initContainers"], self.spec["containers"]
        self.volumes = {volume["name"]: self._fill(folder / volume["name"], volume) for volume in self.spec["volumes"]}

    def start(self):
        """Start the sidecar, or start it again. As a kubelet does, wait for its startup probe."""
        self.process = self.run(self.sidecar)
        wait_for(lambda: self.passes("startupProbe"), 120, "the sidecar's startup probe")

    def signal_sidecar(self, number):
        """bubblewrap passes on no signal."""
        os.kill(int(re.search(r"pid (\d+)", self.process.output)[1]), number)
        return self.process.wait()

    def run(self, container, command=None):
        """`command` takes the place of the container's, as in `kubectl exec`."""
        service = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": self._cluster.control_plane.port}
        env = service | {"PYTHONPATH": ROOT} | self.environment(container)
        security = self.spec["securityContext"] | container["securityContext"]
        assert security["readOnlyRootFilesystem"]
        run = os.path.realpath("/var/run")
        flags = ["--unshare-user", "--uid", security.get("runAsUser", 65532), "--cap-drop", "ALL"]
        flags += ["--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", run, "--chdir", "/", "--clearenv"]
        for mount in container["volumeMounts"]:
            bind = "--ro-bind" if mount.get("readOnly") else "--bind"
            flags += [bind, self.volumes[mount["name"]], os.path.realpath(mount["mountPath"])]
        for programs in (ROOT, sys.prefix, sys.base_prefix, binary("kube-controller-manager").parents[1]):
            if Path(programs).is_relative_to("/tmp") and Path(programs) != Path("/tmp"):  # a volume has hidden them
                flags += ["--ro-bind", programs, programs]
        flags += ["--remount-ro", run, *(word for name, value in env.items() for word in ("--setenv", name, value))]
        command = command or [*container["command"], *container["args"]]
        return self._cluster.spawn([binary("bwrap"), *map(str, flags), *_SAY_PID, *command])

    def _fill(self, folder, volume):
        folder.mkdir()
        folder.chmod(0o1777 if volume.get("emptyDir", {}).get("medium") == "Memory" else 0o777)  # as on a node
        authority = json.loads(self.user.kubeconfig.read_text())["clusters"][0]["cluster"]["certificate-authority"]
        published = {("kube-root-ca.crt", "ca.crt"): Path(authority).read_text()}
        for source in [] if "emptyDir" in volume else volume["projected"]["sources"]:
            if token := source.get("serviceAccountToken"):
                (folder / token["path"]).write_text(self.user.token)
            for item in source.get("configMap", {}).get("items", ()):
                (folder / item["path"]).write_text(published[source["configMap"]["name"], item["key"]])
            for item in source.get("downwardAPI", {}).get("items", ()):
                (folder / item["path"]).write_text(
                    {"metadata.namespace": self.namespace}[item["fieldRef"]["fieldPath"]]
                )
        return folder
