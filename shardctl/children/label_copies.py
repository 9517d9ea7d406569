"""Choose which of a parent's labels may be copied to children, and fit those copies to the children that exist.

What `ctx.labels` leaves out changes as Shards come and go, and a move changes the object's own labels. But a workload's
selector is immutable, a change to its pod template restarts it, and a Service must go on selecting its pods.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardctl.model.managed_fields import writers_of
from shardctl.model.objects import GroupKind, Json, StoredObject
from shardctl.model.shard import Shard

Labels = dict[str, str]
_Path = tuple[str | int, ...]

_OWN: _Path = ("metadata", "labels")
_SELECTOR: _Path = ("spec", "selector", "matchLabels")
_POD_LABELS: _Path = ("spec", "template", *_OWN)
_POD_SELECTORS = {"Service": "selector", "PodDisruptionBudget": "selector", "NetworkPolicy": "podSelector"}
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


def _is_tools_own(key: str) -> bool:
    return bool(_TOOLS_OWN.fullmatch(key))


def _is_tracking(key: str) -> bool:
    return key in _RECOMMENDED or _is_tools_own(key)


def keys_selected_by(shards: Iterable[Shard], kind: GroupKind) -> frozenset[str]:
    selectors = (shard.selectors[kind] for shard in shards if kind in shard.selectors)
    return frozenset(requirement.key for selector in selectors for requirement in selector.requirements)


@dataclass(frozen=True)
class ParentLabels:
    all: dict[str, str]  # without shardctl's
    selected: frozenset[str]  # the keys that Shards select on, whose values change on a move

    def leaves_out(self, key: str) -> bool:
        return key in self.selected or _is_tracking(key)

    @cached_property
    def copyable(self) -> dict[str, str]:
        """What `ctx.labels` has."""
        return {key: value for key, value in self.all.items() if not self.leaves_out(key)}


@dataclass(frozen=True)
class LabelCopies:
    parent: ParentLabels
    read: bool  # whether the hook has read `ctx.labels`, and so may have put it in the manifest
    assigning: frozenset[str]  # the keys by which Shards select the child itself
    siblings: Callable[[], Iterable[Json]]  # the parent's children that have a pod template

    def fitted(self, manifest: Json, live: Json | None) -> Json:
        """`live` is the stored child. A manifest with no copy in it is returned as it is."""
        result = manifest
        for path, given in _label_maps(manifest):
            whole = bool(self.parent.all) and self.parent.all.items() <= given.items()
            labels = {key: value for key, value in given.items() if not (whole and _is_tools_own(key))}
            copied = self.read or whole
            if path == _OWN:
                labels = self._own(labels) if copied else labels
            elif live and _is_workload(manifest):
                labels = self._in_workload(labels, live, path, copied=copied)
            elif _is_workload(manifest):
                emptied = path in (_SELECTOR, _POD_LABELS) and self._is_emptied(_at(manifest, _SELECTOR))
                labels = self._stand_in | labels if emptied else labels
            elif _POD_SELECTORS.get(manifest["kind"]) in path[-2:]:
                labels = self._selecting_pods(labels, live, path, copied=copied)
            if labels != given:
                result = _replaced(result, path, labels)
        return result

    def stale_tracking_labels(self, manifest: Json, live: StoredObject, manager: str) -> list[str]:
        """The parent's tracking labels that `manager` has copied to a child, and that its manifest no longer has."""
        given, tracks = _labels_at(manifest, _OWN), _is_tracking if self.read else _is_tools_own
        copied = (key for key, value in live.meta.labels.items() if self.parent.all.get(key) == value)
        return [key for key in copied if key not in given and tracks(key) and manager in writers_of(live).of_label(key)]

    def _own(self, labels: Labels) -> Labels:
        """A child that Shards select goes where its parent does."""
        if not self.parent.copyable.keys() <= labels.keys():
            return labels
        return {key: value for key, value in self.parent.all.items() if key in self.assigning} | labels

    def _in_workload(self, labels: Labels, live: Json, path: _Path, *, copied: bool) -> Labels:
        parent, stored, selector = self.parent, _labels_at(live, path), _selector_of(live)
        labels = labels | {key: stored[key] for key in self._moving(labels) if key in stored and key in selector}
        if not copied:
            return labels
        if path[1] in ("selector", "volumeClaimTemplates") or live["kind"] == "Job":  # these are immutable
            labels = {key: value for key, value in labels.items() if key in stored or parent.all.get(key) != value}
        kept = (key for key in stored if parent.leaves_out(key) and (key in parent.all or key in selector))
        return {key: stored[key] for key in kept} | labels

    def _selecting_pods(self, labels: Labels, live: Json | None, path: _Path, *, copied: bool) -> Labels:
        stored, moving = _labels_at(live, path), self._moving(labels)
        dropped = {key: stored[key] for key in stored if copied and self.parent.leaves_out(key) and key not in labels}
        emptied = self._is_emptied(labels) and (live is None or bool(dropped))
        if not (moving or dropped or emptied):
            return labels
        steady = {key: value for key, value in labels.items() if key not in moving}
        workloads = [each for each in self.siblings() if steady.items() <= _pod_labels_of(each).items()]
        pods, selectors = _shared(map(_pod_labels_of, workloads)), _shared(map(_selector_of, workloads))
        kept = {key: value for key, value in dropped.items() if pods.get(key) == value}
        labels = kept | labels | {key: selectors[key] for key in moving if key in selectors}
        if emptied and not labels:
            return {key: selectors[key] for key in selectors if key in self._stand_in} or dropped or self._stand_in
        return labels

    def _is_emptied(self, selector: object) -> bool:
        """Whether it is empty because `ctx.labels` is. It would be refused, or select every pod, or none."""
        return self.read and selector == {} and not self.parent.copyable

    @property
    def _stand_in(self) -> Labels:
        """What such a selector gets instead. It keeps these values from then on."""
        return {key: value for key, value in self.parent.all.items() if not _is_tools_own(key)}

    def _moving(self, labels: Labels) -> list[str]:
        """The keys whose values the hook has taken from the object itself, and which change on a move."""
        return [key for key in self.parent.selected if key in labels and labels[key] == self.parent.all.get(key)]


def has_labels(manifest: Json) -> bool:
    return any(_label_maps(manifest))


def _is_workload(obj: Json) -> bool:
    return any(isinstance(_at(obj, ("spec", name)), dict) for name in ("template", "jobTemplate"))


def _selector_of(workload: Json) -> Labels:
    return _labels_at(workload, _SELECTOR)


def _pod_labels_of(workload: Json) -> Labels:
    return _labels_at(workload, _POD_LABELS)


def _shared(maps: Iterable[Labels]) -> Labels:
    first, *others = [*maps] or [{}]
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}


def _label_maps(manifest: Json) -> Iterator[tuple[_Path, Labels]]:
    waiting: list[tuple[_Path, Any]] = [(_OWN, _at(manifest, _OWN)), (("spec",), manifest.get("spec"))]
    while waiting:
        path, value = waiting.pop()
        named = path[-1] in ("labels", "matchLabels") or (path, manifest["kind"]) == (("spec", "selector"), "Service")
        if named and _is_labels(value):
            yield path, value
        elif isinstance(value, dict | list):
            below = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [((*path, step), each) for step, each in below if isinstance(each, dict | list)]


def _is_labels(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def _labels_at(obj: Json | None, path: _Path) -> Labels:
    value = _at(obj, path)
    return value if _is_labels(value) else {}


def _at(value: Any, path: _Path) -> Any:
    for step in path:
        if isinstance(step, int) and isinstance(value, list):
            value = value[step] if step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _replaced(value: Any, path: _Path, new: Labels) -> Any:
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    return copy
