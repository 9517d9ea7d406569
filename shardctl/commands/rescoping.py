"""Advice for `move` and `remove`: the edits to Shards that move objects when a change of labels is not enough.

The target shard grows first and the others shrink last, so that no object is unowned in between. The steps are
simulated on every object before they are offered.
"""

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from shardctl.commands.listing import verdicts
from shardctl.commands.shard_edits import Instruction, ShardSource
from shardctl.health.operator_state import OperatorState
from shardctl.model.assign import contend, mismatch
from shardctl.model.labels import Selector
from shardctl.model.namespaces import NAMESPACE, SomeNamespaces
from shardctl.model.objects import StoredObject
from shardctl.model.relabel import Impossible, LabelEdit, label_arguments, relabelled, smallest_change
from shardctl.model.shard import Scope, Shard

_NAME_LABEL = "kubernetes.io/metadata.name"  # the API server sets it on every namespace, and it cannot be changed
_NAMES_PER_COMMAND = 200

NamespaceLabels = Mapping[str, dict[str, str]]


class Advice(msgspec.Struct):
    """Either the steps, or why there are none."""

    to: str
    steps: list[Instruction] = []
    objects: int = 0  # how many would change owner
    obstacle: str | None = None


def advise_move(
    state: OperatorState,
    target: str,
    chosen: list[StoredObject],
    objects: list[StoredObject],
    namespaces: NamespaceLabels,
) -> Advice | None:
    """None if something other than namespaces or competing shards keeps the chosen objects out of the target."""
    simulation = _Simulation(state, target, objects, namespaces)
    if not simulation.could_apply(chosen):
        return None
    try:
        simulation.widen(chosen)
        simulation.displace_rivals(chosen)
    except _NoSafeOrder as error:
        return Advice(target, obstacle=str(error))
    return simulation.advice(Instruction(f"Run this command again. It returns when {target} has the objects."))


def advise_removal(
    state: OperatorState,
    name: str,
    unowned: list[StoredObject],
    objects: list[StoredObject],
    namespaces: NamespaceLabels,
) -> Advice | None:
    """The steps for the shard that could take the `unowned` objects with the fewest steps. None if no shard could."""
    found = []
    for successor in state.shards.values():
        simulation = _Simulation(state, successor.name, objects, namespaces)
        if successor.name != name and not successor.unmanaged and simulation.could_apply(unowned):
            try:
                simulation.widen(unowned)
                simulation.remove(name, unowned)
            except _NoSafeOrder:
                continue
            found.append(simulation.advice())
    return min(found, key=lambda advice: (len(advice.steps), advice.objects, advice.to), default=None)


class _NoSafeOrder(Exception):
    """No order of steps keeps every object owned. The message says why."""


class _Simulation:
    """The cluster as it would be after the steps so far."""

    def __init__(
        self, state: OperatorState, target: str, objects: list[StoredObject], namespaces: NamespaceLabels
    ) -> None:
        self._state = state
        self._name = target
        self._shards = dict(state.shards)
        self._objects = {obj.meta.uid: obj for obj in objects}
        self._namespaces = dict(namespaces)
        self._steps: list[Instruction] = []
        self._needs_coordinator = False
        self._owners: dict[str, str | None] = {}  # each object's shard before the first step, by uid

    @property
    def _target(self) -> Shard:
        return self._shards[self._name]

    def could_apply(self, chosen: list[StoredObject]) -> bool:
        """Whether the target could take them all, if it had their namespaces and no other shard selected them."""
        wide = self._target
        if names := self._namespaces_to_add(chosen):
            wide = _with_namespaces(wide, {*names, *filter(None, wide.namespaces.targets)})
        return not any(isinstance(smallest_change(obj, wide, []), Impossible) for obj in chosen)

    def widen(self, chosen: list[StoredObject]) -> None:
        self._owners = self._winners(self._shards)
        target, names = self._target, self._namespaces_to_add(chosen)
        if not names:
            return
        source, purpose = self._source(target), f"Add {', '.join(names)} to {target.name}"
        if not source.is_chart and not target.unmanaged:
            grant = f"Grant the instances of {target.name} their permissions in {', '.join(names)}."
            self._steps.append(Instruction(grant))
        if isinstance(target.scope.namespaces, SomeNamespaces):
            wider = target.scope.namespaces.names.union(names)
            self._apply(
                [source.setting(purpose, "namespaces", sorted(wider))], {target.name: _with_namespaces(target, wider)}
            )
        else:
            commands, shards = self._label_namespaces(self._shards, names, [])
            self._apply(
                [Instruction(f"{purpose}, whose namespaceSelector is {target.scope.namespaces}.", commands)], shards
            )

    def displace_rivals(self, chosen: list[StoredObject]) -> None:
        """Outrank the rivals that cannot give up a namespace, and take the namespaces from the others."""
        rivals = self._rivals(chosen)
        if fixed := [
            self._shards[name] for name, namespaces in rivals.items() if not self._can_give_up(name, namespaces)
        ]:
            top = max(fixed, key=lambda shard: shard.priority)
            if top.priority == 2**31 - 1:
                raise _NoSafeOrder(f"{top.name} has the highest priority that there is. Lower it first.")
            step = self._source(self._target).setting(
                f"Rank {self._name} above {top.name}", "priority", top.priority + 1
            )
            self._apply([step], {self._name: dataclasses.replace(self._target, priority=top.priority + 1)})
            rivals = self._rivals(chosen)
        steps, shards = [], dict(self._shards)
        for name, namespaces in sorted(rivals.items()):
            steps += self._narrow(shards, name, sorted(namespaces))
        before, after = self._winners(self._shards), self._winners(shards)
        displaced = [obj for uid, obj in self._objects.items() if after[uid] not in (before[uid], self._name)]
        self._relabel(displaced, shards)
        self._apply(steps, shards, gone=self._shards.keys() - shards.keys())

    def remove(self, name: str, unowned: list[StoredObject]) -> None:
        others = {each: shard for each, shard in self._shards.items() if each != name}
        self._relabel(unowned, others)
        self._apply(self._source(self._shards[name]).deletion(f"Remove {name}"), {}, gone=[name])

    def advice(self, *last: Instruction) -> Advice:
        first = []
        if not all(map(self._state.is_served, self._target.all_partitions)):
            first.append(Instruction(f"Start an instance of {self._name}, and wait until its Shard is Ready."))
        if self._needs_coordinator and self._state.coordinator is False:
            first.append(Instruction("Start the coordinator. These edits take effect only with it."))
        moved = sum(owner != self._owners[uid] for uid, owner in self._winners(self._shards).items())
        return Advice(self._name, [*first, *self._steps, *last], moved)

    def _apply(self, steps: list[Instruction], changed: Mapping[str, Shard], gone: Iterable[str] = ()) -> None:
        self._steps += steps
        self._shards |= changed
        for name in list(gone):
            del self._shards[name]
        for uid, owner in self._winners(self._shards).items():
            if owner is None and self._owners[uid] is not None:
                change = smallest_change(self._objects[uid], self._target, [])
                reason = change.reason if isinstance(change, Impossible) else f"{self._name} does not select its labels"
                raise _NoSafeOrder(f"{self._objects[uid]} would be left with no owner, as {reason}.")

    def _narrow(self, shards: dict[str, Shard], name: str, namespaces: list[str]) -> list[Instruction]:
        """Change `shards`, and return the steps that do the same."""
        rival, purpose = shards[name], f"Take {', '.join(namespaces)} out of {name}"
        source = self._source(rival)
        if not isinstance(rival.scope.namespaces, SomeNamespaces):
            commands, changed = self._label_namespaces(shards, namespaces, [rival])
            shards |= changed
            return [Instruction(f"{purpose}, whose namespaceSelector is {rival.scope.namespaces}.", commands)]
        if left := rival.scope.namespaces.names.difference(namespaces):
            shards[name] = _with_namespaces(rival, left)
            # The chart removes the RoleBinding too, so the instance may be unable to release the objects itself.
            self._needs_coordinator |= source.is_chart
            return [source.setting(purpose, "namespaces", sorted(left))]
        del shards[name]
        return source.deletion(f"Remove {name}, which has no other namespace")

    def _relabel(self, objects: list[StoredObject], shards: Mapping[str, Shard]) -> None:
        """Give the objects the labels that make the target win them among `shards`."""
        alike: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
        for obj in objects:
            change = smallest_change(obj, shards[self._name], shards.values())
            if change and not isinstance(change, Impossible):
                self._objects[obj.meta.uid] = relabelled(obj, change)
                alike[obj.kind.resource, obj.meta.namespace, tuple(label_arguments(change))].append(obj.meta.name)
        commands = [
            _label(resource, names[at : at + _NAMES_PER_COMMAND], *(("-n", namespace) if namespace else ()), *change)
            for (resource, namespace, change), names in sorted(alike.items())
            for at in range(0, len(names), _NAMES_PER_COMMAND)
        ]
        if commands:
            self._apply([Instruction(f"Give the objects the labels that {self._name} selects.", commands)], {})

    def _label_namespaces(
        self, shards: Mapping[str, Shard], names: list[str], rivals: list[Shard]
    ) -> tuple[list[str], dict[str, Shard]]:
        """The commands that give namespaces to the target and not the rivals, and the Shards that they change."""
        commands, changed = [], {}
        self._needs_coordinator = True
        for name in names:
            change = self._namespace_change(name, rivals)
            if change is None:
                raise _NoSafeOrder(f"No labels on {name} suit the namespaceSelector of {self._name}. Edit that first.")
            labels = {key: value for key, value in (self._labels_of(name) | change).items() if value is not None}
            self._namespaces[name] = labels
            commands += [_label("namespace", [name], *label_arguments(change))] if change else []
        for shard in shards.values():
            if isinstance(selector := shard.scope.namespaces, Selector):
                matching = (name for name in names if selector.matches(self._labels_of(name)))
                resolved = SomeNamespaces(shard.resolved.names.difference(names).union(matching))
                changed[shard.name] = dataclasses.replace(shard, resolved=resolved)
        return commands, changed

    def _namespace_change(self, name: str, rivals: list[Shard]) -> LabelEdit | None:
        """Reuse the search for object labels, by treating each namespaceSelector as a selector on Namespace objects."""

        def stand_in(shard: Shard, priority: int) -> Shard:
            selector = shard.scope.namespaces if isinstance(shard.scope.namespaces, Selector) else Selector()
            return Shard(shard.operator, shard.name, {NAMESPACE.group_kind: selector}, priority=priority)

        namespace = StoredObject.of(NAMESPACE, {"metadata": {"name": name, "labels": self._labels_of(name)}})
        change = smallest_change(namespace, stand_in(self._target, 0), [stand_in(rival, 1) for rival in rivals])
        return None if isinstance(change, Impossible) or _NAME_LABEL in change else change

    def _rivals(self, chosen: list[StoredObject]) -> dict[str, set[str]]:
        """The shards that would still win or tie for one of the objects, and in which namespaces."""
        rivals, target = defaultdict(set), self._target
        others = [shard for shard in self._shards.values() if shard is not target]
        others = [shard for shard in others if shard.priority > target.priority or contend(shard, target)]
        for obj in chosen:
            changes = (smallest_change(obj, target, against) for against in (others, []))
            best = relabelled(obj, next((each for each in changes if not isinstance(each, Impossible)), {}))
            for shard in others:
                if mismatch(best, shard) is None:
                    rivals[shard.name].add(obj.meta.namespace)
        return rivals

    def _can_give_up(self, name: str, namespaces: set[str]) -> bool:
        rival = self._shards[name]
        if "" in namespaces:
            return False
        if isinstance(rival.scope.namespaces, Selector):
            return all(self._namespace_change(namespace, [rival]) is not None for namespace in namespaces)
        return isinstance(rival.scope.namespaces, SomeNamespaces)

    def _namespaces_to_add(self, chosen: list[StoredObject]) -> list[str]:
        return sorted(
            name for name in {obj.meta.namespace for obj in chosen} - {""} if name not in self._target.namespaces
        )

    def _labels_of(self, namespace: str) -> dict[str, str]:
        return self._namespaces.get(namespace, {_NAME_LABEL: namespace})

    def _source(self, shard: Shard) -> ShardSource:
        return ShardSource(self._state.shard_metadata[shard.name])

    def _winners(self, shards: Mapping[str, Shard]) -> dict[str, str | None]:
        return {obj.meta.uid: verdict.winner for obj, verdict in verdicts(self._objects.values(), shards.values())}


def _with_namespaces(shard: Shard, names: Iterable[str]) -> Shard:
    scope = Scope(shard.scope.selector, shard.scope.fields, SomeNamespaces(frozenset(names)))
    return dataclasses.replace(shard, scope=scope)


def _label(resource: str, names: list[str], *arguments: str) -> str:
    return shlex.join(["kubectl", "label", resource, *names, *arguments, "--overwrite"])
