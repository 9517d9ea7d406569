"""Tell when the operator knows that an object which left is back. Until then, a deletion may be its cleanup."""

import asyncio
import math
import time
from dataclasses import dataclass

from shardctl.gateway.trails import Trail
from shardctl.gateway.view import NamespaceView
from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import Slot

_LOOK_SECONDS = 0.1
# For the operator to take in what it was sent. Counted in looks, as a request may lie unread while the gateway stalls.
_DIGEST_LOOKS = 20
_REMEMBERED = 10_000


@dataclass
class _Return:
    slot: Slot
    version: str
    looks: int = 0


class Returns:
    def __init__(self, view: NamespaceView) -> None:
        self._view = view
        self._known_from: dict[str, float] = {}  # by the uids that have left, the earliest first
        self._untold: dict[str, _Return] = {}

    def left(self, owned: OwnedObject) -> None:
        uid = owned.obj.meta.uid
        self._untold.pop(uid, None)
        self._known_from.pop(uid, None)
        self._known_from[uid] = math.inf
        if len(self._known_from) > _REMEMBERED:
            del self._known_from[next(iter(self._known_from))]

    def arrived(self, owned: OwnedObject) -> None:
        if owned.obj.meta.uid in self._known_from:
            self._untold[owned.obj.meta.uid] = _Return(owned.slot, owned.obj.meta.resource_version)

    def seemed_gone(self, owned: OwnedObject, moment: float) -> bool:
        """Whether, at `moment`, the operator may still have believed that the object was deleted."""
        return moment < self._known_from.get(owned.obj.meta.uid, -math.inf)

    def forget(self) -> None:
        self._known_from.clear()
        self._untold.clear()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            trails = self._view.trails.believed(time.monotonic()) if self._untold else []
            for uid, back in list(self._untold.items()):
                back.looks = 0 if any(self._lacks(trail, back) for trail in trails) else back.looks + 1
                if back.looks > _DIGEST_LOOKS:
                    del self._untold[uid]
                    self._known_from[uid] = time.monotonic()

    def _lacks(self, trail: Trail, back: _Return) -> bool:
        kind, namespace = back.slot.kind, back.slot.namespace
        if trail.primaries not in ((kind, ""), (kind, namespace)):
            return False
        return trail.view != self._view.identity(primary=True) or not trail.has_reached(namespace, back.version)
