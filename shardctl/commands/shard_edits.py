"""Instructions to change or delete a Shard at its source, so that Helm or a GitOps tool does not change it back."""

import json
import shlex
from dataclasses import dataclass

import msgspec

from shardctl.model.names import MANAGED_BY
from shardctl.model.objects import Meta

_CHART = "manifests/charts/shardctl-shard"
# For a subchart, `helm upgrade` with our chart and `helm uninstall` would delete the rest of the release.
_IS_SUBCHART = "shardctl.io/subchart"
_UNLESS_SUBCHART = (
    " Run the command only if `helm list` shows shardctl-shard as the release's chart. "
    "If that is a subchart, make the change in your own chart."
)


class Instruction(msgspec.Struct, frozen=True):
    text: str
    commands: list[str] = []  # shell commands. Empty if the step has to be done by hand


@dataclass(frozen=True)
class ShardSource:
    """Where a Shard came from, according to the labels and annotations that tools put on it."""

    meta: Meta

    @property
    def is_chart(self) -> bool:
        """Whether the chart shardctl-shard made it. That chart derives the instance's RBAC from the same values."""
        return self.meta.labels.get("app.kubernetes.io/name") == "shardctl-shard"

    def setting(self, purpose: str, field: str, value: list[str] | int) -> Instruction:
        """Set `namespaces` or `priority`. `purpose` is the start of a sentence."""
        written = json.dumps(value, separators=(",", ":"))
        if self.is_chart:
            text = f"{purpose}: set shard.{field} to {written} in the values of {self._origin or 'its chart'}."
            if not self._is_whole_release:
                return Instruction(text)
            upgrade = ["helm", "upgrade", *self._release, _CHART, "--reuse-values"]
            command = shlex.join([*upgrade, "--set-json", f"shard.{field}={written}"])
            return Instruction(f"{text} Change its values file too.{self._subchart_warning}", [command])
        text = f"{purpose}: set spec.{field} to {written} in the Shard {self.meta.name}"
        if self._origin:
            return Instruction(f"{text}, which comes from {self._origin}.")
        command = shlex.join(
            ["kubectl", "patch", "shard", self.meta.name, "--type=merge", "-p", f'{{"spec":{{"{field}":{written}}}}}']
        )
        if self.meta.labels.get(MANAGED_BY) == "shardctl":
            flag = f"--{field}={','.join(value) if isinstance(value, list) else value}"
            return Instruction(f"{text}. Give its instances {flag} too, or a restart undoes it.", [command])
        return Instruction(f"{text}, and in its manifest.", [command])

    def deletion(self, purpose: str) -> list[Instruction]:
        """The Shard is deleted before its release, because the instance needs its RBAC to hand its objects over."""
        if self._origin and not self._release:
            return [Instruction(f"{purpose}: delete the Shard {self.meta.name} from {self._origin}.")]
        remove = Instruction(f"{purpose}.", [shlex.join(["shardctl", "remove", self.meta.name, "--yes"])])
        return [remove, *self.after_deletion()]

    def after_deletion(self) -> list[Instruction]:
        """The steps that keep a deleted Shard from being created again."""
        if self._is_whole_release:
            command = shlex.join(["helm", "uninstall", *self._release])
            return [
                Instruction(
                    f"Uninstall {self._origin}, or an upgrade brings the Shard back.{self._subchart_warning}", [command]
                )
            ]
        if self._origin:
            return [Instruction(f"Delete the Shard from {self._origin}, or it comes back.")]
        if self.meta.labels.get(MANAGED_BY) == "shardctl":
            return [Instruction("Stop its instances. One that restarts with a scope brings the Shard back.")]
        return []

    @property
    def _is_whole_release(self) -> bool:
        return self.is_chart and bool(self._release) and self.meta.annotations.get(_IS_SUBCHART) != "true"

    @property
    def _subchart_warning(self) -> str:
        """Earlier versions of the chart did not record on the Shard whether they were installed as a subchart."""
        return "" if _IS_SUBCHART in self.meta.annotations else _UNLESS_SUBCHART

    @property
    def _in_git(self) -> str | None:
        labels = self.meta.labels
        for tool, kind in (("helm", "HelmRelease"), ("kustomize", "Kustomization")):
            if name := labels.get(f"{tool}.toolkit.fluxcd.io/name"):
                return f"the {kind} {labels.get(f'{tool}.toolkit.fluxcd.io/namespace', '')}/{name} in Git"
        tracked = self.meta.annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
        name = tracked or labels.get("argocd.argoproj.io/instance")
        return f"the Argo CD Application {name} in Git" if name else None

    @property
    def _release(self) -> list[str]:
        """Helm's arguments for the release that made the Shard. Empty if there is none, or a GitOps tool manages it."""
        name, namespace = (self.meta.annotations.get(f"meta.helm.sh/release-{key}") for key in ("name", "namespace"))
        return [name, "-n", namespace] if name and namespace and not self._in_git else []

    @property
    def _origin(self) -> str | None:
        return f"the Helm release {self._release[0]}" if self._release else self._in_git
