"""The smallest change to an object's labels that gives it to a shard."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from shardctl.model.assign import mismatch, rank
from shardctl.model.labels import Requirement
from shardctl.model.objects import StoredObject
from shardctl.model.reasons import why_unmatched
from shardctl.model.shard import Shard

LabelEdit = dict[str, str | None]  # None removes the label


@dataclass(frozen=True, slots=True)
class Impossible:
    reason: str


def smallest_change(obj: StoredObject, shard: Shard, shards: Iterable[Shard]) -> LabelEdit | Impossible:
    """The fewest labels to set or remove. A change that causes no overlap is preferred, even if it is larger."""
    kind = obj.kind.group_kind
    peers = [each for each in shards if each.name != shard.name and kind in each.kinds]
    peers = [each for each in peers if each.priority >= shard.priority]
    alone = _Search(obj, shard, []).run()
    if alone is None:
        return Impossible(f"the selector of {shard.name} contradicts itself")
    matching = relabelled(obj, alone)
    if failed := mismatch(matching, shard):
        return Impossible(f"{shard.name} {why_unmatched(obj, shard, failed)}")
    higher_ranked = [each for each in peers if rank(each) < rank(shard)]
    for rivals in (peers, higher_ranked):
        if (change := _Search(obj, shard, rivals).run()) is not None:
            return change
    winner = min((each for each in higher_ranked if mismatch(matching, each) is None), key=rank)
    return Impossible(
        f"with any labels that {shard.name} selects, a shard that outranks it wins, such as {winner.name}"
    )


def label_command(obj: StoredObject, shard: Shard, shards: Iterable[Shard]) -> str | None:
    """The kubectl line that gives the object to the shard. None if no change to its labels would help."""
    change = smallest_change(obj, shard, shards)
    if not change or isinstance(change, Impossible):
        return None
    return kubectl("label", obj, *label_arguments(change), "--overwrite")


def kubectl(verb: str, obj: StoredObject, *arguments: str) -> str:
    # Name the API group too. kubectl resolves a bare "service" or "cluster" to the first kind that it finds.
    kind = str(obj.kind.group_kind).lower()
    within = ["-n", obj.meta.namespace] if obj.meta.namespace else []
    return shlex.join(["kubectl", verb, kind, obj.meta.name, *within, *arguments])


def label_arguments(change: Mapping[str, str | None]) -> list[str]:
    """The change as arguments of `kubectl label`."""
    return [f"{key}-" if value is None else f"{key}={value}" for key, value in sorted(change.items())]


def relabelled(obj: StoredObject, change: LabelEdit) -> StoredObject:
    """The object as `assign` would see it after the change."""
    labels = {key: value for key, value in (obj.meta.labels | change).items() if value is not None}
    return replace(obj, meta=replace(obj.meta, labels=labels))


class _Search:
    """Branch and bound: take a constraint that the labels violate, and try each one-label change that fixes it."""

    def __init__(self, obj: StoredObject, shard: Shard, rivals: list[Shard]) -> None:
        self._obj = obj
        self._rivals = rivals
        self._wanted = self._requirements(shard)
        self._best: LabelEdit | None = None

    def run(self) -> LabelEdit | None:
        self._extend({})
        return self._best

    def _extend(self, change: LabelEdit) -> None:
        steps = min(self._fixes(change), key=len, default=None)
        if steps is None:
            self._best = change
            return
        for key, value in steps:
            if self._best is None or len(change) + 1 < len(self._best):
                self._extend(change | {key: value})

    def _fixes(self, change: LabelEdit) -> Iterator[list[tuple[str, str | None]]]:
        """For each constraint that is still violated, the one-label changes that would satisfy it."""
        obj = relabelled(self._obj, change)
        for wanted in self._wanted:
            if not wanted.admits(obj.meta.labels.get(wanted.key)):
                yield [(wanted.key, value) for value in self._values(wanted.key)]
                return
        for rival in self._rivals:
            if mismatch(obj, rival) is None:
                free = [each for each in self._requirements(rival) if each.key not in change]
                yield [(each.key, value) for each in free for value in self._values(each.key) if not each.admits(value)]

    def _values(self, key: str) -> list[str | None]:
        """The values that the shard allows for a label. Of values that every rival treats alike, only one is kept."""
        ours = [each for each in self._wanted if each.key == key]
        theirs = [each for rival in self._rivals for each in self._requirements(rival) if each.key == key]
        named = {value for each in ours + theirs for value in each.values}
        unnamed = next(text for text in ("true", *(f"true-{n}" for n in range(len(named)))) if text not in named)
        distinct: dict[tuple[bool, ...], str | None] = {}
        for value in (None, unnamed, *sorted(named, key=lambda text: (not text, text))):
            if all(each.admits(value) for each in ours):
                distinct.setdefault(tuple(each.admits(value) for each in theirs), value)
        return list(distinct.values())

    def _requirements(self, shard: Shard) -> tuple[Requirement, ...]:
        selector = shard.selectors.get(self._obj.kind.group_kind)
        return selector.requirements if selector else ()
