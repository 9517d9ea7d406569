"""Wait for the operator to fall quiet on what is leaving, as it cannot say when it has finished with an object."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from shardctl.gateway.reconciles import Reconciles
from shardctl.gateway.share import Share
from shardctl.instance.owned import OwnedObject
from shardctl.model.shard import Partition

_QUIET_SECONDS = 1.0
_LOOK_SECONDS = 0.1


@dataclass(eq=False)
class _Namespace:
    """A namespace whose objects all leave. They refer to each other, so all are shut before any is released."""

    leaving: dict[OwnedObject, Partition]
    shut: bool = False
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Departures:
    def __init__(self, share: Share, reconciles: Reconciles | None) -> None:
        self._share = share
        self._reconciles = reconciles
        self._patience = share.state.settings.drain_timeout
        self._wrote: dict[OwnedObject | str, float] = {}  # when, by object and by namespace
        self._namespaces: dict[str, _Namespace] = {}
        self.operator_runs = True

    def wrote(self, namespace: str, objects: list[OwnedObject]) -> None:
        self._wrote |= dict.fromkeys([namespace, *(each for each in objects if each.phase.may_write)], time.monotonic())

    def left(self, owned: OwnedObject) -> None:
        self._wrote.pop(owned, None)

    def is_shut(self, namespace: str) -> bool:
        return namespace in self._namespaces and self._namespaces[namespace].shut

    def is_leaving(self, namespace: str) -> bool:
        return namespace in self._namespaces

    def shards_changed(self) -> None:
        within: dict[str, dict[OwnedObject, Partition]] = defaultdict(dict)
        for partition, owned in self._share.objects():
            within[owned.slot.namespace][owned] = partition
        for name, objects in within.items():
            if name and name not in self._namespaces and all(self._leaves(*each) for each in objects.items()):
                self._namespaces[name] = _Namespace(objects)
                self._share.state.cache_group.tasks.create_task(self._see_off(name, self._namespaces[name]))

    async def finish(self, owned: OwnedObject) -> None:
        namespace = self._namespaces.get(owned.slot.namespace)
        if namespace and owned in namespace.leaving:
            await namespace.settled.wait()
        else:
            await self._quiet(owned, owned.since, lambda: owned.writes.unanswered)

    def _leaves(self, owned: OwnedObject, partition: Partition) -> bool:
        return owned.phase.may_write and self._share.due(owned.obj) != partition

    async def _see_off(self, name: str, namespace: _Namespace) -> None:
        writes = [holding.writes(name) for holding in self._share.held.values()]
        await self._quiet(name, time.monotonic(), lambda: any(each.unanswered for each in writes))
        namespace.shut = True
        for each in writes:
            await each.settled()
        namespace.settled.set()
        while any(self._leaves(*each) for each in namespace.leaving.items()):
            await asyncio.sleep(_LOOK_SECONDS)
        del self._namespaces[name]

    async def _quiet(self, subject: OwnedObject | str, since: float, writing: Callable[[], bool]) -> None:
        """The change that moves an object may start a reconcile itself, so the quiet second begins no earlier."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(since + self._patience - time.monotonic()):
                while self.operator_runs:
                    quiet = max(since, self._wrote.get(subject, 0)) + _QUIET_SECONDS
                    ended = time.monotonic() >= quiet and await self._ended(quiet)
                    if ended and not writing() and self._wrote.get(subject, 0) + _QUIET_SECONDS <= quiet:
                        return
                    await asyncio.sleep(max(quiet - time.monotonic(), _LOOK_SECONDS))

    async def _ended(self, moment: float) -> bool:
        return self._reconciles is None or await self._reconciles.ended(moment)
