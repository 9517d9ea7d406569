"""Choose which of a parent's labels may be copied to children, and adjust those copies to the children that exist.

The labels that `ctx.labels` leaves out change as Shards come and go, and a move changes the parent's own labels. But a
workload's selector is immutable, a change to its pod template restarts its pods, and a Service must keep selecting
them.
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

_METADATA_LABELS: _Path = ("metadata", "labels")
_SELECTOR: _Path = ("spec", "selector", "matchLabels")
_POD_LABELS: _Path = ("spec", "template", *_METADATA_LABELS)
_POD_SELECTORS = {"Service": "selector", "PodDisruptionBudget": "selector", "NetworkPolicy": "podSelector"}
# The labels by which deploy tools track objects. A tool prunes an object that has its label and is not among its
# manifests, so a child must not inherit one.
_DEPLOY_TOOL_LABELS = re.compile(
    r"argocd\.argoproj\.io/instance"
    r"|(kustomize|helm)\.toolkit\.fluxcd\.io/(name|namespace)"
    r"|fluxcd\.io/sync-gc-mark"
    r"|(applyset\.kubernetes\.io|kapp\.k14s\.io|objectset\.rio\.cattle\.io|(configmanagement|configsync)\.gke\.io"
    r"|skaffold\.dev|tanka\.dev|qbec\.io)/.*"
)
# Argo CD, Helm and Config Sync also track objects by these labels, but operators may set them on purpose.
_COMMON_LABELS = ("app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "helm.sh/chart")


def _is_deploy_tool_label(key: str) -> bool:
    return bool(_DEPLOY_TOOL_LABELS.fullmatch(key))


def _is_tracked_by_tools(key: str) -> bool:
    return key in _COMMON_LABELS or _is_deploy_tool_label(key)


def keys_selected_by(shards: Iterable[Shard], kind: GroupKind) -> frozenset[str]:
    selectors = (shard.selectors[kind] for shard in shards if kind in shard.selectors)
    return frozenset(requirement.key for selector in selectors for requirement in selector.requirements)


@dataclass(frozen=True)
class ParentLabels:
    all: dict[str, str]  # all of the parent's labels, except shardctl's
    selected: frozenset[str]  # the keys that Shards select on, whose values change on a move

    def leaves_out(self, key: str) -> bool:
        return key in self.selected or _is_tracked_by_tools(key)

    @cached_property
    def copyable(self) -> dict[str, str]:
        """The value of `ctx.labels`."""
        return {key: value for key, value in self.all.items() if not self.leaves_out(key)}


@dataclass(frozen=True)
class LabelCopies:
    """Adjusts the copies of the parent's labels in the manifest of one child."""

    parent: ParentLabels
    read: bool  # whether the hook has read `ctx.labels`, and so may have put it in the manifest
    assigning: frozenset[str]  # the label keys that Shards select on, if the child is itself of a primary kind
    siblings: Callable[[], Iterable[Json]]  # the parent's children that have a pod template

    def fitted(self, manifest: Json, live: Json | None) -> Json:
        """Return the manifest with its copied labels adjusted. `live` is the existing child, if there is one."""
        result = manifest
        for path, given in _label_maps(manifest):
            whole = bool(self.parent.all) and self.parent.all.items() <= given.items()
            labels = {key: value for key, value in given.items() if not (whole and _is_deploy_tool_label(key))}
            copied = self.read or whole
            if path == _METADATA_LABELS:
                labels = self._in_metadata(labels) if copied else labels
            elif live and _is_workload(manifest):
                labels = self._in_workload(labels, live, path, copied=copied)
            elif _is_workload(manifest):
                emptied = path in (_SELECTOR, _POD_LABELS) and self._is_emptied(_at(manifest, _SELECTOR))
                labels = self._fallback_selector | labels if emptied else labels
            elif _POD_SELECTORS.get(manifest["kind"]) in path[-2:]:
                labels = self._selecting_pods(labels, live, path, copied=copied)
            if labels != given:
                result = _replaced(result, path, labels)
        return result

    def stale_tracking_labels(self, manifest: Json, live: StoredObject, manager: str) -> list[str]:
        """The deploy tools' labels that `manager` once copied from the parent, and that the manifest no longer has."""
        given, tracks = (
            _labels_at(manifest, _METADATA_LABELS),
            _is_tracked_by_tools if self.read else _is_deploy_tool_label,
        )
        copied = (key for key, value in live.meta.labels.items() if self.parent.all.get(key) == value)
        return [key for key in copied if key not in given and tracks(key) and manager in writers_of(live).of_label(key)]

    def _in_metadata(self, labels: Labels) -> Labels:
        """If Shards select the child too, add the parent's labels that they select on, so that both move together."""
        if not self.parent.copyable.keys() <= labels.keys():
            return labels
        return {key: value for key, value in self.parent.all.items() if key in self.assigning} | labels

    def _in_workload(self, labels: Labels, live: Json, path: _Path, *, copied: bool) -> Labels:
        """In a selector or a template, keep the live values of copied labels, so that no pod restarts."""
        parent, stored, selector = self.parent, _labels_at(live, path), _selector_of(live)
        labels = labels | {key: stored[key] for key in self._moving(labels) if key in stored and key in selector}
        if not copied:
            return labels
        # Immutable, so no copy may be added.
        if path[1] in ("selector", "volumeClaimTemplates") or live["kind"] == "Job":
            labels = {key: value for key, value in labels.items() if key in stored or parent.all.get(key) != value}
        kept = (key for key in stored if parent.leaves_out(key) and (key in parent.all or key in selector))
        return {key: stored[key] for key in kept} | labels

    def _selecting_pods(self, labels: Labels, live: Json | None, path: _Path, *, copied: bool) -> Labels:
        """Keep the selector of a Service, PodDisruptionBudget or NetworkPolicy matching the workloads' pods."""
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
            return (
                {key: selectors[key] for key in selectors if key in self._fallback_selector}
                or dropped
                or self._fallback_selector
            )
        return labels

    def _is_emptied(self, selector: object) -> bool:
        """Whether the selector is empty because `ctx.labels` is. It would be refused, or select every pod, or none."""
        return self.read and selector == {} and not self.parent.copyable

    @property
    def _fallback_selector(self) -> Labels:
        """The labels to put in a selector that would be empty. The selector keeps these values from then on."""
        return {key: value for key, value in self.parent.all.items() if not _is_deploy_tool_label(key)}

    def _moving(self, labels: Labels) -> list[str]:
        """The keys of those labels that were copied from the parent and that change when the parent moves."""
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
    waiting: list[tuple[_Path, Any]] = [
        (_METADATA_LABELS, _at(manifest, _METADATA_LABELS)),
        (("spec",), manifest.get("spec")),
    ]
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
