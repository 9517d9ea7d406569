"""Run a gateway as a process, and send it the requests that its operator would."""

import contextlib
import http.client
import json
import ssl
import subprocess
import threading
import time
from urllib.parse import urlsplit

from shardctl.testing import wait_for
from shardctl.testing.binaries import binary
from tests.kit import manifest, rule, unique

DEPLOYMENT, REPLICA_SET, POD = ("apps/v1", "Deployment"), ("apps/v1", "ReplicaSet"), ("v1", "Pod")


def sites_in(namespace=None):
    return "/apis/demo.shardctl.io/v1" + (f"/namespaces/{namespace}" if namespace else "") + "/sites"


def maps_in(namespace=None):
    return "/api/v1" + (f"/namespaces/{namespace}" if namespace else "") + "/configmaps"


def owned_by(obj, *owners, controller=True):
    references = [
        {key: owner[key] for key in ("apiVersion", "kind")}
        | {key: owner["metadata"][key] for key in ("name", "uid")}
        | {"controller": controller}
        for owner in owners
    ]
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": references}}


def deployment(name, namespace, replicas=1, **labels):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest(DEPLOYMENT, name, namespace, labels, spec=spec)


def gateway_user(cluster, namespaces, rules, operator_ns):
    """A user with `rules` in these namespaces and in the operator's, who may also manage Shards and Leases."""
    user = cluster.user(namespace=operator_ns)
    cluster.grant(user, [rule("shardctl.io", "shards")])
    cluster.grant(user, [rule("coordination.k8s.io", "leases")], "shardctl-system")
    for namespace in {*namespaces, operator_ns}:
        cluster.grant(user, rules, namespace)
    return user


def controller_manager(folder, *controllers):
    """The command for the stock kube-controller-manager, with leader election on."""
    flags = [f"--kubeconfig={folder}/kubeconfig", f"--controllers={','.join(controllers)}", "--secure-port=0"]
    return [binary("kube-controller-manager"), *flags, "--kube-api-qps=200", "--kube-api-burst=200"]


def watcher(folder):
    """The command for a minimal operator: a kubectl that watches Sites and prints each event."""
    flags = [f"--kubeconfig={folder}/kubeconfig", f"--cache-dir={folder}.cache"]
    return [binary("kubectl"), *flags, "get", "sites", "-A", "--watch", "--output-watch-events", "--show-labels"]


class Gateway:
    """`command` is a function of the credentials folder."""

    def __init__(self, cluster, shard, *flags, operator="sites", kinds=("sites",), command=None, **options):
        self.folder = cluster.control_plane.folder / unique("gateway")
        self._arguments = [
            *("gateway", "--operator", operator, "--credentials-dir", self.folder),
            *(("--shard", shard) if shard else ()),
            *(f"--kind={kind}" for kind in kinds),
            *("--metrics-address", "127.0.0.1:0", *flags),
            *(("--", *command(self.folder)) if command else ()),
        ]
        # Timestamps have whole seconds, so a gateway takes an object from the second of its own start for a new one.
        second = int(time.time())
        wait_for(lambda: int(time.time()) > second)
        self._start = lambda: cluster.start(*self._arguments, **options)
        self.process = self._start()

    @property
    def port(self):
        config = json.loads((self.folder / "kubeconfig").read_text())
        return urlsplit(config["clusters"][0]["cluster"]["server"]).port

    def ready(self):
        self.process.wait_for_line("gateway serving")
        return self

    @property
    def starts(self):
        """How many operator processes the gateway has started."""
        return self.process.output.count("operator started")

    def shows(self, *names, path=None):
        """Wait until a list has just these objects."""
        wait_for(lambda: self.names(path or sites_in()) == sorted(names), what=f"a list of {names}")
        return self

    def restart(self):
        self.process = self._start()
        return self.ready()

    def command(self, *arguments):
        return [
            binary("kubectl"),
            f"--kubeconfig={self.folder}/kubeconfig",
            f"--cache-dir={self.folder}.cache",
            *arguments,
        ]

    def kubectl(self, *arguments, input=""):
        return subprocess.run(self.command(*arguments), input=input, capture_output=True, text=True, timeout=120)

    def open(self, method, path, body=None, headers=None):
        """A connection on which the request has been sent."""
        tls = ssl.create_default_context(cafile=self.folder / "ca.crt")
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        sent = {"Authorization": f"Bearer {(self.folder / 'token').read_text()}", "Content-Type": media_type}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=tls, timeout=120)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, data, {k: v for k, v in (sent | (headers or {})).items() if v is not None})
        return connection

    def request(self, method, path, body=None, headers=None):
        """The status code and the decoded body of the response."""
        with contextlib.closing(self.open(method, path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def status(self, method, path, body=None, headers=None):
        return self.request(method, path, body, headers)[0]

    def names(self, path):
        """The sorted names in a list, or the status code if the list fails."""
        try:
            status, listing = self.request("GET", path)
        except http.client.IncompleteRead:  # the gateway's partitions changed during the list
            return 503
        return sorted(item["metadata"]["name"] for item in listing["items"]) if status == 200 else status

    def watch(self, path, version=None, query=""):
        """Start a watch from a new list, unless a version is given."""
        if version is None:
            version = self.request("GET", f"{path}?{query}")[1]["metadata"]["resourceVersion"]
        return Watch(self.open("GET", f"{path}?watch=true&resourceVersion={version}&{query}"), version)


class Watch:
    def __init__(self, connection, version):
        self.events = []
        self.version = version
        self._response = connection.getresponse()
        self.status = self._response.status
        self._thread = threading.Thread(target=self._read, args=[connection], daemon=True)
        self._thread.start()

    @property
    def seen(self):
        """The events so far, such as "ADDED web", or "ERROR 410"."""
        return [f"{e['type']} {e['object'].get('code') or e['object']['metadata'].get('name')}" for e in self.events]

    @property
    def open(self):
        return self._thread.is_alive()

    def wait(self, *events):
        wait_for(lambda: set(events) <= set(self.seen), what=f"{events} among the events")

    def _read(self, connection):
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
            for line in self._response if self.status == 200 else ():
                event = json.loads(line)
                self.version = event["object"]["metadata"].get("resourceVersion", self.version)
                self.events.append(event)


class Informer:
    """Lists and watches as client-go does, until it is closed."""

    def __init__(self, gateway, path, seconds=300):
        self.objects, self.deleted, self.lists, self.watches = {}, [], 0, 0
        self._closed = threading.Event()
        threading.Thread(target=self._run, args=[gateway, path, seconds], daemon=True).start()
        wait_for(lambda: self.watches)

    def close(self):
        self._closed.set()

    def _run(self, gateway, path, seconds):
        version = None
        while not self._closed.wait(0.05):
            with contextlib.suppress(OSError, http.client.HTTPException):
                version = self._watch(gateway, path, version, seconds) if version else self._list(gateway, path)

    def _list(self, gateway, path):
        status, listing = gateway.request("GET", path)
        if status != 200:
            return None
        listed = {item["metadata"]["name"]: item for item in listing["items"]}
        self.deleted += self.objects.keys() - listed.keys()
        self.objects, self.lists = listed, self.lists + 1
        return listing["metadata"]["resourceVersion"]

    def _watch(self, gateway, path, version, seconds):
        query = f"watch=true&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={seconds}"
        with contextlib.closing(gateway.open("GET", f"{path}?{query}")) as connection:
            response = connection.getresponse()
            self.watches += response.status == 200
            with contextlib.suppress(OSError, http.client.HTTPException):
                for event in map(json.loads, response if response.status == 200 else ()):
                    metadata = event["object"]["metadata"]
                    if event["type"] == "ERROR":
                        return None
                    if event["type"] == "DELETED":
                        self.deleted.append(metadata["name"])
                        self.objects.pop(metadata["name"], None)
                    elif event["type"] != "BOOKMARK":
                        self.objects[metadata["name"]] = event["object"]
                    version = metadata["resourceVersion"]
        return version
