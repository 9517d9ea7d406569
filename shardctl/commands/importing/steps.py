"""The commands that lead from a vendor's install to teams, and back.

The vendor's pods are gone before the catch-all starts, so the two never both reconcile. The webhook release is the
first to start and the last to go, because claiming and releasing an object are updates that the webhook checks.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardctl.commands.importing.choices import Operator
from shardctl.commands.importing.olm import BundleEntry
from shardctl.commands.importing.vendor import KnownKind
from shardctl.commands.importing.webhooks import Webhooks
from shardctl.commands.shard_edits import Instruction
from shardctl.model.errors import BadInput
from shardctl.model.labels import Selector
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.objects import Json

CATCH_ALL = "rest"
_MAX_RELEASE = 53  # Helm's limit
_WAIT = "--timeout=10m"
_WEBHOOK_LABEL = "shardctl.io/webhook"  # the chart gives it to the pods of a webhook release


@dataclass(frozen=True)
class _Release:
    name: str
    namespace: str
    options: Sequence[str]


@dataclass(frozen=True)
class Migration:
    name: str  # the operator's
    operator: Operator
    kinds: Sequence[KnownKind]
    teams: Mapping[str, Sequence[str]]  # the namespaces that each team serves
    folder: str
    container: Json  # the operator's, as the vendor's workload has it
    webhooks: Webhooks | None
    bundle: BundleEntry | None
    taken: set[str]  # the names of the vendor's objects, which Helm would refuse to take over

    def forward(self) -> list[Instruction]:
        rest, teams = self._rest, self._teams
        platform = ["shardctl", f"{self.folder}/charts/shardctl", "-n", SYSTEM_NAMESPACE, "--create-namespace"]
        steps = [
            Instruction(
                "Preview the catch-all and each team, while the vendor's install still serves. Read each report before "
                "you go on. A team's operator may want to create state in its own namespace. A dry run cannot hold "
                "back what the operator does outside the cluster.",
                [line for release in (rest, *teams) for line in self._dry_run(release)],
            ),
            Instruction(
                "Install the platform chart. If the cluster has it already, add the kinds in platform.yaml to its "
                "values instead.",
                [_line("helm", "install", *platform, *self._files("platform"), "--wait", _WAIT)],
            ),
        ]
        if self.webhooks:
            steps.append(
                Instruction(
                    "Serve the webhooks beside the vendor's pods.", [self._install(self._webhook, "--wait", _WAIT)]
                )
            )
        return [
            *steps,
            self._stop_vendor(),
            Instruction(
                "Start the catch-all, which takes every object.", [self._install(rest), self._await_shard(CATCH_ALL)]
            ),
            Instruction(
                "Install each team. Its objects move to it from the catch-all. A move replaces pods, so if the status "
                "shows a shard with no live instance, run it again when they have started.",
                [
                    *(
                        line
                        for name, team in zip(self.teams, teams, strict=True)
                        for line in (self._install(team), self._await_shard(name))
                    ),
                    _line("shardctl", "status", "--operator", self.name),
                ],
            ),
        ]

    def back(self) -> list[Instruction]:
        workload, replicas = self.operator.workload, self.operator.workload.spec.replicas or 1
        kinds = [word for kind in self.kinds for word in ("--kind", str(kind))]
        ready = f"--for=jsonpath={{.status.readyReplicas}}={replicas}"
        releases = [*self._teams, self._rest]
        steps = [
            Instruction(
                "Remove every team, and then the catch-all.",
                [*map(_uninstall, releases), *(_await_pods(each) for each in releases)],
            ),
            Instruction(
                "Strip the claims. Do this first, because the vendor's operator might copy them to its children.",
                [_line("shardctl", "uninstall", "--operator", self.name, *kinds, "--yes")],
            ),
            *self._add_probe(),
            Instruction(
                "Start the vendor's operator.",
                [
                    self._scale(replicas),
                    _line("kubectl", "wait", str(workload), "-n", self.operator.namespace, ready, _WAIT),
                ],
            ),
        ]
        if self.webhooks:
            # If the step that narrows the Service was interrupted, the Service would be left with no pods.
            commands = [*self._select(None), _uninstall(self._webhook)]
            steps.append(Instruction("Leave the webhooks to the vendor's pods.", commands))
        platform = _line("helm", "uninstall", "shardctl", "-n", SYSTEM_NAMESPACE)
        return [*steps, Instruction("If no other operator uses shardctl, remove the platform chart.", [platform])]

    @property
    def _rest(self) -> _Release:
        return _Release(self._release_name(CATCH_ALL), self.operator.namespace, self._files("operator", "rest"))

    @property
    def _webhook(self) -> _Release:
        return _Release(self._release_name("webhook-only"), self.operator.namespace, self._files("operator", "webhook"))

    @property
    def _teams(self) -> list[_Release]:
        releases = []
        by_label = all(kind.cluster_scoped for kind in self.kinds)
        for name, namespaces in self.teams.items():
            scope = (
                f"shard.selector.matchLabels.team={name}"
                if by_label
                else f"shard.namespaces={{{','.join(namespaces)}}}"
            )
            options = [
                "--create-namespace",
                *self._files("operator"),
                "--set-string",
                f"shard.name={name}",
                "--set-string",
                scope,
            ]
            releases.append(_Release(self._release_name(name), name, options))
        return releases

    def _release_name(self, suffix: str) -> str:
        name = f"{self.name}-{suffix}"
        while name in self.taken:
            name += "-shardctl"
        if len(name) > _MAX_RELEASE:
            raise BadInput(
                f"Helm's limit for the release name {name} is {_MAX_RELEASE} characters. Shorten --operator or --team."
            )
        return name

    def _files(self, *names: str) -> list[str]:
        return [word for name in names for word in ("-f", f"{self.folder}/{name}.yaml")]

    def _install(self, release: _Release, *more: str) -> str:
        chart = f"{self.folder}/charts/shardctl-shard"
        return _line("helm", "install", release.name, chart, "-n", release.namespace, *release.options, *more)

    def _dry_run(self, of: _Release) -> list[str]:
        release = _Release(self._release_name("dry-run"), of.namespace, of.options)
        job = [f"job/{release.name}", "-n", release.namespace]
        return [
            self._install(release, "--set", "gateway.dryRun=true"),
            # A Job's first condition says that it has ended, whether or not it found a change.
            _line("kubectl", "wait", *job, "--for=jsonpath={.status.conditions[0].status}=True", _WAIT),
            _line("kubectl", "logs", *job),
            _uninstall(release),
        ]

    def _await_shard(self, shard: str) -> str:
        return _line("kubectl", "wait", f"shards.shardctl.io/{self.name}.{shard}", "--for=condition=Ready", _WAIT)

    def _stop_vendor(self) -> Instruction:
        """A pod with no preStop hook stops listening before it has left its Service, and requests fail in between."""
        pods = f"{Selector.from_manifest(self.operator.workload.spec.selector)},!{_WEBHOOK_LABEL}"
        gone = _line("kubectl", "wait", "pod", "-n", self.operator.namespace, "-l", pods, "--for=delete", _WAIT)
        text = (
            "Stop the vendor's operator, and keep the rest of its install. Set its replicas to 0 in Helm or Git too, "
            "because it must not start again beside the shards."
        )
        if not self.webhooks:
            return Instruction(text, [self._scale(0), gone])
        return Instruction(
            f"{text} Its pods leave the webhook's Service first, and the last command restores the Service.",
            [*self._select(self._webhook.name), "sleep 5", self._scale(0), gone, *self._select(None)],
        )

    def _select(self, release: str | None) -> list[str]:
        """Narrow the webhook's Services to the pods of a release, or with None undo that."""
        patch = json.dumps({"spec": {"selector": {_WEBHOOK_LABEL: release}}}, separators=(",", ":"))
        return [
            _line("kubectl", "patch", f"service/{name}", "-n", self.operator.namespace, "--type=merge", "-p", patch)
            for name in (self.webhooks.services if self.webhooks else ())
        ]

    def _add_probe(self) -> list[Instruction]:
        """With no probe, a pod is Ready and in the webhook's Service as soon as its container has started."""
        if not (self.webhooks and self.webhooks.ports) or {"startupProbe", "readinessProbe"} & self.container.keys():
            return []
        index = self.operator.workload.spec.template.spec["containers"].index(self.container)
        path, probe = f"/spec/template/spec/containers/{index}", {"tcpSocket": {"port": self.webhooks.ports[0]}}
        patch = self._patch(("test", f"{path}/name", self.container["name"]), ("add", f"{path}/readinessProbe", probe))
        why = "Give the vendor's pod a readiness probe, or it would get the webhook's requests before it listens."
        return [Instruction(why, [patch])]

    def _scale(self, replicas: int) -> str:
        if self.bundle:
            return self._patch(("add", "/spec/replicas", replicas))
        workload, home = self.operator.workload, self.operator.namespace
        return _line("kubectl", "scale", str(workload), "-n", home, f"--replicas={replicas}")

    def _patch(self, *operations: tuple[str, str, object]) -> str:
        """Change the vendor's workload, or its entry in the ClusterServiceVersion."""
        target, entry = str(self.operator.workload), ""
        if self.bundle:
            target = f"clusterserviceversion/{self.bundle.name}"
            entry = f"/spec/install/spec/deployments/{self.bundle.index}"
            operations = (("test", "/name", self.operator.workload.metadata.name), *operations)
        patch = [{"op": op, "path": entry + path, "value": value} for op, path, value in operations]
        text = json.dumps(patch, separators=(",", ":"))
        return _line("kubectl", "patch", target, "-n", self.operator.namespace, "--type=json", "-p", text)


def _uninstall(release: _Release) -> str:
    return _line("helm", "uninstall", release.name, "-n", release.namespace)


def _await_pods(release: _Release) -> str:
    pods = f"app.kubernetes.io/name=shardctl-shard,app.kubernetes.io/instance={release.name}"
    return _line("kubectl", "wait", "pod", "-n", release.namespace, "-l", pods, "--for=delete", _WAIT)


def _line(*words: str) -> str:
    return shlex.join(words)
