"""Notice the objects that the operator writes again and again, though nobody edits the spec that it works from."""

from dataclasses import dataclass

from shardctl.model.health_report import HotLoop
from shardctl.model.hot_loops import Loop


@dataclass(slots=True)
class _Target:
    parent: str
    generation: int  # the parent's
    version: str  # the resourceVersion of the last write
    loop: Loop


class HotWrites:
    def __init__(self) -> None:
        self._targets: dict[str, _Target] = {}

    def record(self, name: str, version: str, parent: str, before: int, after: int, now: float) -> None:
        """`before` and `after` are the parent's generations around the write. An object with no parent is its own."""
        target = self._targets.get(name)
        if target is None or before > target.generation:
            target = self._targets[name] = _Target(parent, after, "", Loop())
        if version != target.version:
            target.loop.add_round(now, f"{name} written")
        target.generation, target.version = max(after, target.generation), version

    def report(self, now: float) -> list[HotLoop]:
        """The loops that have lasted. This also forgets those that have ended, so it must be called regularly."""
        self._targets = {name: each for name, each in self._targets.items() if each.loop.is_running(now)}
        lasting = {each.parent: each.loop.trigger for each in self._targets.values() if each.loop.has_lasted(now)}
        return [HotLoop(*each) for each in lasting.items()]
