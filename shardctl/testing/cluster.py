"""A test's handle on a control plane: objects, users, relays and the programs that it runs."""

import asyncio
import builtins
import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from shardctl.instance.instance import Settings
from shardctl.instance.registration import ShardRequest
from shardctl.kube.client import Client, Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.transport import Request
from shardctl.model.errors import UnknownKind
from shardctl.model.labels import Selector
from shardctl.model.lease import Timing
from shardctl.model.names import keys_of
from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces
from shardctl.model.objects import Json, Key, Kind
from shardctl.model.shard import Scope
from shardctl.ownership.shards import install
from shardctl.sdk.operator import Operator
from shardctl.testing.audit import AuditEntry, read_audit
from shardctl.testing.binaries import binary
from shardctl.testing.control_plane import ControlPlane
from shardctl.testing.instance import Instance
from shardctl.testing.loop import LoopThread
from shardctl.testing.process import Process
from shardctl.testing.relay import Relay
from shardctl.testing.waiting import wait_for
from shardctl.testing.webhook import Webhook, configurations_loaded, unregister

_RBAC = "rbac.authorization.k8s.io"


@dataclass(frozen=True)
class User:
    """A ServiceAccount. `name` is how the audit log knows it."""

    name: str
    namespace: str
    token: str
    kubeconfig: Path


class Cluster:
    """A context manager that installs shardctl, and on leaving ends what was started through it.

    Every method blocks. A namespaced object with no namespace is in `default`.
    """

    def __init__(self, control_plane: ControlPlane, *, install: bool = True) -> None:
        self.control_plane = control_plane
        self.kubeconfig = control_plane.kubeconfig
        self.processes: list[Process] = []
        self._install = install
        self._stack = contextlib.ExitStack()
        self._audit_offset = 0

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._thread = stack.enter_context(contextlib.closing(LoopThread()))
            connection = connect(Source(str(self.kubeconfig)), "test")
            self._client: Client = self._thread.run(connection.__aenter__())
            stack.callback(lambda: self._thread.run(connection.__aexit__(None, None, None)))
            if self._install:
                self._thread.run(install(self._client))
            self.clear_audit()
            stack.callback(self.stop_all)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def stop_all(self) -> None:
        """Kill every process and instance, and close every relay."""
        self._stack.close()

    def apply(self, *manifests: Json) -> builtins.list[Json]:
        """Server-side apply, a few at a time. It returns once any CRD among them is served."""
        semaphore = asyncio.Semaphore(8)

        async def apply(manifest: Json) -> Json:
            async with semaphore:
                kind = await self._client.discovery.kind(manifest["apiVersion"], manifest["kind"])
                metadata = ({"namespace": "default"} if kind.namespaced else {}) | manifest["metadata"]
                return (await self._client.apply(kind, {**manifest, "metadata": metadata})).to_dict()

        async def apply_all() -> list[Json]:
            return await asyncio.gather(*map(apply, manifests))

        applied = self._thread.run(apply_all())
        for crd in applied:
            if crd["kind"] == "CustomResourceDefinition":
                self._await_served(crd["spec"])
        return applied

    def get(self, api_version: str, kind: str, name: str, namespace: str = "default") -> Json:
        """The object, or an empty dict if there is none."""
        found = self._thread.run(self._client.get(*self._locate(api_version, kind, name, namespace)))
        return found.to_dict() if found else {}

    def list(self, api_version: str, kind: str, namespace: str | None = None, labels: str = "") -> builtins.list[Json]:
        query = Query(self._kind(api_version, kind), Selector.parse(labels))
        return [obj.to_dict() for obj in self._thread.run(self._client.snapshot(query, namespace))[0]]

    def fresh(self, obj: Json) -> Json:
        """The object as it is now, or an empty dict if it is gone."""
        return self.get(*_identity(obj))

    def patch(self, obj: Json, patch: Json, *, status: bool = False) -> Json:
        """Send a merge patch."""
        return self._thread.run(self._client.patch(*self._locate(*_identity(obj)), patch, status=status)).to_dict()

    def label(self, obj: Json, **labels: str | None) -> Json:
        return self.patch(obj, {"metadata": {"labels": labels}})

    def delete(self, obj: Json) -> None:
        self._thread.run(self._client.delete(*self._locate(*_identity(obj))))

    def owner(self, obj: Json, operator: str) -> str | None:
        """The claim that the object carries now, such as "team-a.0"."""
        claim: str | None = self.fresh(obj).get("metadata", {}).get("labels", {}).get(keys_of(operator).claim)
        return claim

    def namespace(self, name: str | None = None, **labels: str) -> str:
        """Create a namespace, with a random name unless one is given, and return the name."""
        name = name or f"test-{secrets.token_hex(4)}"
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        return name

    def user(self, name: str | None = None, namespace: str = "default") -> User:
        """A ServiceAccount, new unless it exists. It has no permissions until `grant`.

        An operator that runs as this user takes `namespace` for its own namespace.
        """
        name = name or f"user-{secrets.token_hex(4)}"
        if not self.get("v1", "ServiceAccount", name, namespace):
            self.apply(
                {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}
            )
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        request = Request("POST", path, "create", "serviceaccounts/token", namespace, b'{"spec": {}}')
        token = msgspec.json.decode(self._thread.run(self._client.transport.send(request)))["status"]["token"]
        kubeconfig = self.control_plane.write_kubeconfig({"token": token}, namespace)
        return User(f"system:serviceaccount:{namespace}:{name}", namespace, token, kubeconfig)

    def grant(self, user: User, rules: Sequence[Json], namespace: str | None = None) -> Json:
        """Give RBAC rules in one namespace, or in all, and wait until they hold. Return the binding, to delete."""
        metadata = {"name": f"grant-{secrets.token_hex(4)}", **({"namespace": namespace} if namespace else {})}
        kind = "Role" if namespace else "ClusterRole"
        role = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        bound = {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": user.name}],
        }
        _, binding = self.apply(role | {"rules": rules}, role | bound)
        group, resource, verb = (rules[0][part][0] for part in ("apiGroups", "resources", "verbs"))
        wait_for(lambda: self.allows(user, verb, group, resource, namespace, rules[0].get("resourceNames", [None])[0]))
        return binding

    def allows(
        self, user: User, verb: str, group: str, resource: str, namespace: str | None = None, name: str | None = None
    ) -> bool:
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name}
        review = {"metadata": {}, "spec": {"user": user.name, "resourceAttributes": asked | {"namespace": namespace}}}
        kind = self._kind("authorization.k8s.io/v1", "SubjectAccessReview")
        return bool(self._thread.run(self._client.create(kind, review)).to_dict()["status"]["allowed"])

    def relay(self, user: User | None = None) -> tuple[Relay, Path]:
        """A TCP relay that can be made to fail, and a kubeconfig that goes through it."""
        relay = self._stack.enter_context(contextlib.closing(Relay(self.control_plane.port)))
        token, namespace = (user.token, user.namespace) if user else (self.control_plane.token, "default")
        return relay, self.control_plane.write_kubeconfig({"token": token}, namespace, relay.port)

    def audit(self, user: User | None = None) -> builtins.list[AuditEntry]:
        """The requests since `clear_audit`, or since this handle was opened."""
        entries = read_audit(self.control_plane.audit_log, self._audit_offset)
        return [entry for entry in entries if user is None or entry.user == user.name]

    def clear_audit(self) -> None:
        log = self.control_plane.audit_log
        self._audit_offset = log.stat().st_size if log.exists() else 0

    def kubectl(self, *arguments: str | Path, input: str | None = None) -> str:
        cache = f"--cache-dir={self.control_plane.folder / 'kubectl'}"
        command = [binary("kubectl"), f"--kubeconfig={self.kubeconfig}", cache, *arguments]
        done = subprocess.run(command, input=input or "", capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, arguments))} failed: {done.stderr}")
        return done.stdout

    def shardctl(
        self, *arguments: str | Path, kubeconfig: Path | None = None, env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a command to its end."""
        env = {**os.environ, "KUBECONFIG": str(kubeconfig or self.kubeconfig), **(env or {})}
        command = [sys.executable, "-P", "-m", "shardctl", *arguments]
        return subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=240)

    def start(
        self, *arguments: str | Path, kubeconfig: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        """Start `shardctl` with these arguments, as a process of its own."""
        return self.spawn([sys.executable, "-P", "-m", "shardctl", *arguments], kubeconfig=kubeconfig, env=env)

    def spawn(
        self, command: Sequence[str | Path], *, kubeconfig: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        """Start any program with KUBECONFIG set."""
        log = self.control_plane.folder / f"process-{secrets.token_hex(3)}.log"
        process = Process(command, log, {"KUBECONFIG": str(kubeconfig or self.kubeconfig), **(env or {})})
        self.processes.append(process)
        self._stack.callback(process.kill)
        return process

    def serve(
        self,
        operator: Operator,
        shard: str,
        *,
        selector: str | None = None,
        namespaces: Sequence[str] | None = None,
        kubeconfig: Path | None = None,
        lease_duration: int = 15,
        drain_timeout: float = 20,
        workers: int = 64,
    ) -> Instance:
        """Serve a shard inside this process. With no scope it serves the Shard that exists."""
        scope = Scope(
            Selector.coerce(selector), namespaces=SomeNamespaces.of(*namespaces) if namespaces else EVERYWHERE
        )
        request = ShardRequest(shard, None if scope == Scope() else scope)
        settings = Settings(Timing(lease_duration), drain_timeout, workers)
        instance = Instance(operator, request, settings, kubeconfig or self.kubeconfig)
        self._stack.callback(instance.kill)
        return instance

    def webhook(self, operator: Operator, *, kubeconfig: Path | None = None) -> Webhook:
        """Serve the operator's conversion and admission inside this process. Apply its CRDs first."""
        self._stack.callback(lambda: self._thread.run(unregister(self._client, operator.name)))
        webhook = Webhook(operator, kubeconfig or self.kubeconfig)
        self._stack.callback(webhook.stop)
        self.wait_for_webhooks()
        return webhook

    def wait_for_webhooks(self) -> None:
        """Wait until the API server acts on the webhook configurations as they are now."""
        self._thread.run(configurations_loaded(self._client))

    def _await_served(self, crd: Json) -> None:
        def served() -> bool:
            with contextlib.suppress(UnknownKind):
                return bool(self._kind(f"{crd['group']}/{crd['versions'][0]['name']}", crd["names"]["kind"]))
            return False

        wait_for(served, what=f"the kind {crd['names']['kind']} to be served")

    def _kind(self, api_version: str, kind: str) -> Kind:
        return self._thread.run(self._client.discovery.kind(api_version, kind))

    def _locate(self, api_version: str, kind: str, name: str, namespace: str) -> tuple[Kind, Key]:
        resolved = self._kind(api_version, kind)
        return resolved, (namespace if resolved.namespaced else "", name)


def _identity(obj: Json) -> tuple[str, str, str, str]:
    return obj["apiVersion"], obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", "default")
