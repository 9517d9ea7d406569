"""`reader.wake`: have an object reconciled because of something outside the cluster."""

import asyncio
from collections.abc import Callable, Generator, Iterable

from shardctl.instance.trigger import ObjectKey
from shardctl.model.errors import BadInput
from shardctl.model.objects import GroupKind, Kind


class Woken:
    """There is nothing to wait for, but a reader's other methods are awaited, so this may be too."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class Waker:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self.partitions: set[Callable[[ObjectKey], None]] = set()  # each wakes the object if it serves it
        self._kinds = {kind.group_kind: kind for kind in kinds}
        self._loop = asyncio.get_running_loop()

    def wake(self, api_version: str, kind: str, name: str, namespace: str | None) -> None:
        """Any thread may call it."""
        primary = self._kinds.get(GroupKind.of(api_version, kind))
        if primary is None:
            known = ", ".join(f"({each.api_version!r}, {each.name!r})" for each in self._kinds.values())
            raise BadInput(f"({api_version!r}, {kind!r}) has no hooks to wake. Name one of these kinds: {known}.")
        if primary.namespaced and not namespace:
            raise BadInput(f"{kind} is namespaced, and there is no namespace to default to here. Name one.")
        self._loop.call_soon_threadsafe(
            self._wake, ObjectKey(primary, namespace or "" if primary.namespaced else "", name)
        )

    def _wake(self, slot: ObjectKey) -> None:
        for wake in self.partitions:
            wake(slot)
