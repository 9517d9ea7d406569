"""What is installed in the cluster: the chart shardctl, the journal's pod, and a shard for each team."""

import base64
import contextlib
import json
import os
import subprocess
from pathlib import Path

import trustme

from shardctl.testing import binary, wait_for
from tests.kit import CONFIG_MAP, CRDS, SECRET, manifest, rule

HERE = Path(__file__).parent
CHARTS = HERE.parents[1] / "manifests/charts"
SYSTEM, OPERATORS, OBJECTS = "shardctl-system", "e2e-operators", "e2e-objects"
KINDS = [{"group": "demo.shardctl.io", "kind": "Site", "plural": "sites"}]
DATABASES = {"group": "example.com", "kind": "Database", "plural": "databases"}
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# The image has no Go operator, so its container downloads one from the journal's pod and executes it.
FETCH = """import os, urllib.request
urllib.request.urlretrieve(os.environ["JOURNAL"] + "/files/operator", "/tmp/operator")
os.chmod("/tmp/operator", 0o700)
os.execv("/tmp/operator", ["operator"])"""
WEBHOOK = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")


class Installation:
    def __init__(self, kubeconfig, image):
        self.kubeconfig = kubeconfig
        self._reference = image
        repository, _, tag = image.rpartition(":")
        self.image = {"repository": repository, "tag": tag}
        self._authority = trustme.CA()

    def kubectl(self, *arguments, input=b""):
        return self._run("kubectl", *arguments, input=input)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def apply(self, *manifests):
        listed = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("apply", "--server-side", "-f", "-", input=json.dumps(listed).encode())

    def helm(self, *arguments, values=None):
        given = ["--values=-"] if values else []
        return self._run("helm3", *arguments, *given, input=json.dumps(values).encode())

    @contextlib.contextmanager
    def platform(self):
        """Install the chart shardctl. Refuse a cluster that has shardctl or Sites already, as both get removed."""
        names = "sites.demo.shardctl.io", "shards.shardctl.io"
        if self.kubectl("get", "crd", *names, "--ignore-not-found") or self.kubectl(
            "get", "ns", SYSTEM, OPERATORS, OBJECTS, "--ignore-not-found"
        ):
            raise SystemExit(
                f"This cluster has shardctl, Sites or {OBJECTS} already. Give one that is for this test alone."
            )
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        try:
            self.apply(
                CRDS[0], *(manifest(("v1", "Namespace"), name, labels=level) for name in (SYSTEM, OPERATORS, OBJECTS))
            )
            values = {"image": self.image, "kinds": [*KINDS, DATABASES]}
            self.helm("install", "shardctl", CHARTS / "shardctl", "-n", SYSTEM, "--wait", values=values)
            self._start_journal()
            yield self
        finally:
            with contextlib.suppress(RuntimeError):
                self.helm("uninstall", "shardctl", "-n", SYSTEM, "--ignore-not-found")
            self.kubectl("delete", "crd", *names, "--ignore-not-found")
            self.kubectl("delete", "ns", SYSTEM, OPERATORS, OBJECTS, "--ignore-not-found")

    def install_team(self, team, language, **more):
        journal = [{"name": "JOURNAL", "value": f"http://{self._journal}:8000"}]
        values = {
            "operator": "sites",
            "image": self.image,
            "kinds": KINDS,
            "rbac": {"rules": [rule("", "configmaps")]},
            "shard": {"namespaces": [OBJECTS], "selector": {"matchLabels": {"team": team}}} | more.pop("shard", {}),
        }
        if language == "python":
            values |= {
                "target": "/code/sites.py",
                "extraEnv": journal,
                "extraVolumes": [{"name": "code", "configMap": {"name": "code"}}],
                "extraVolumeMounts": [{"name": "code", "mountPath": "/code"}],
            }
        else:
            values["gateway"] = {
                "image": self.image,
                "command": ["python", "-S", "-c", FETCH],
                "env": journal,
                "leaderLeases": ["e2e-operator"],
                "ports": [{"name": "webhook", "containerPort": 9443}],
                "readinessProbe": {"tcpSocket": {"port": 9443}, "periodSeconds": 1},
                "volumes": [{"name": "cert", "secret": {"secretName": "webhook"}}],
                "volumeMounts": [{"name": "cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs"}],
            }
        self.helm(
            "upgrade", "--install", team, CHARTS / "shardctl-shard", "-n", OPERATORS, "--wait", values=values | more
        )

    def upgrade_team(self, team, *flags):
        self.helm("upgrade", team, CHARTS / "shardctl-shard", "-n", OPERATORS, "--reuse-values", *flags)

    def pods(self, team):
        return self.get("pods", "-n", OPERATORS, "-l", f"app.kubernetes.io/instance={team}")["items"]

    def upload_go_operator(self, folder):
        architecture = self.get("nodes")["items"][0]["status"]["nodeInfo"]["architecture"]
        env = os.environ | {"CGO_ENABLED": "0", "GOOS": "linux", "GOARCH": architecture}
        program = Path(folder, "operator")
        subprocess.run(
            ["go", "build", "-ldflags=-s", "-o", program, "./e2e"], cwd=HERE.parent / "go", env=env, check=True
        )
        copy = ["sh", "-c", f"head -c {program.stat().st_size} > /tmp/operator"]
        self.kubectl("exec", "-i", "journal", "-n", OPERATORS, "--", *copy, input=program.read_bytes())

    def take_journal(self):
        return json.loads(self.kubectl("get", "--raw", f"/api/v1/namespaces/{OPERATORS}/pods/journal:8000/proxy/take"))

    @contextlib.contextmanager
    def webhook(self, team):
        """Install a validating webhook that every write to a Site must pass, and that only this team's pods serve."""
        selector = {"app.kubernetes.io/instance": team}
        spec = {"selector": selector, "ports": [{"port": 443, "targetPort": 9443}]}
        hook = {
            "name": "sites.e2e.shardctl.io",
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "rules": [
                {
                    "apiGroups": ["demo.shardctl.io"],
                    "apiVersions": ["*"],
                    "resources": ["sites"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
            "clientConfig": {
                "service": {"name": "webhook", "namespace": OPERATORS, "path": "/validate"},
                "caBundle": base64.b64encode(self._authority.cert_pem.bytes()).decode(),
            },
        }
        self.apply(
            manifest(("v1", "Service"), "webhook", OPERATORS, spec=spec), manifest(WEBHOOK, "e2e", webhooks=[hook])
        )
        try:
            yield
        finally:
            self.kubectl("delete", WEBHOOK[1], "e2e")

    def _start_journal(self):
        issued = self._authority.issue_cert(f"webhook.{OPERATORS}.svc")
        pair = {"tls.crt": issued.cert_chain_pems[0], "tls.key": issued.private_key_pem}
        container = {
            "name": "journal",
            "image": self._reference,
            "imagePullPolicy": "IfNotPresent",
            "command": ["python", "/code/journal.py"],
            "securityContext": RESTRICTED,
            "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
            "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        }
        spec = {"containers": [container], "volumes": [{"name": "code", "configMap": {"name": "code"}}]}
        wait_for(lambda: self.get("serviceaccounts", "-n", OPERATORS)["items"])
        self.apply(
            manifest(
                CONFIG_MAP,
                "code",
                OPERATORS,
                data={name: (HERE / name).read_text() for name in ("sites.py", "journal.py")},
            ),
            manifest(
                SECRET, "webhook", OPERATORS, stringData={name: pem.bytes().decode() for name, pem in pair.items()}
            ),
            manifest(("v1", "Pod"), "journal", OPERATORS, spec=spec),
        )
        self.kubectl("wait", "pod/journal", "-n", OPERATORS, "--for=condition=Ready", "--timeout=3m")
        self._journal = self.get("pod", "journal", "-n", OPERATORS)["status"]["podIP"]

    def _run(self, program, *arguments, input):
        command = [binary(program), f"--kubeconfig={self.kubeconfig}", *arguments]
        done = subprocess.run(command, input=input, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"{program} {' '.join(map(str, arguments))} failed: {done.stderr.decode()}")
        return done.stdout.decode()
