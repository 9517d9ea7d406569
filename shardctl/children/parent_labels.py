"""Which of an object's labels may be copied to its children."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from shardctl.model.objects import GroupKind
from shardctl.model.shard import Shard

# A deploy tool prunes what has its tracking label and is not among its manifests. No operator means to set these.
_TOOLS_OWN = re.compile(
    r"argocd\.argoproj\.io/instance"
    r"|(kustomize|helm)\.toolkit\.fluxcd\.io/(name|namespace)"
    r"|fluxcd\.io/sync-gc-mark"
    r"|(applyset\.kubernetes\.io|kapp\.k14s\.io|objectset\.rio\.cattle\.io|(configmanagement|configsync)\.gke\.io"
    r"|skaffold\.dev|tanka\.dev|qbec\.io)/.*"
)
# Argo CD, Helm and Config Sync track by these, and operators also set them for themselves.
_RECOMMENDED = ("app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "helm.sh/chart")


def is_tools_own(key: str) -> bool:
    return bool(_TOOLS_OWN.fullmatch(key))


def is_tracking(key: str) -> bool:
    return key in _RECOMMENDED or is_tools_own(key)


def keys_selected_by(shards: Iterable[Shard], kind: GroupKind) -> frozenset[str]:
    selectors = (shard.selectors[kind] for shard in shards if kind in shard.selectors)
    return frozenset(requirement.key for selector in selectors for requirement in selector.requirements)


@dataclass(frozen=True)
class ParentLabels:
    all: dict[str, str]  # without shardctl's
    selected: frozenset[str]  # the keys that Shards select on, whose values change on a move

    def leaves_out(self, key: str) -> bool:
        return key in self.selected or is_tracking(key)

    @cached_property
    def copyable(self) -> dict[str, str]:
        """What `ctx.labels` has."""
        return {key: value for key, value in self.all.items() if not self.leaves_out(key)}
