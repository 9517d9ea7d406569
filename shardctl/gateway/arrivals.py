"""Have a namespace's primary objects appear together, since they refer to each other.

When a Shard changes, or a partition is taken, nothing in a namespace is claimed while another owner still has an object
of it that is due here. Then all are claimed, and the operator's lists and watches wait until that is done.
"""

import asyncio
import contextlib
import time

from shardctl.gateway.share import Share
from shardctl.gateway.trails import Target
from shardctl.gateway.view import NamespaceView, Targets, covers
from shardctl.instance.trigger import Slot, Trigger, Why
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError
from shardctl.model.labels import Requirement, Selector
from shardctl.model.objects import Kind
from shardctl.model.shard import HashBy, Shard
from shardctl.ownership.caretaker import query_for
from shardctl.tasks import each, wait

_LOOK_SECONDS = 0.02
_SURVEY_SECONDS = 0.25  # between two looks at what the last owner still has
_LIST_SECONDS = 5.0  # a namespace that hangs for longer holds up no other
_STALL_SECONDS = 3.0  # claims that make no progress for this long are not waited for


class Arrivals:
    def __init__(self, share: Share, view: NamespaceView) -> None:
        self._share = share
        self._view = view
        self._state = share.state
        self._unsurveyed: Targets = frozenset()
        self._surveying: Targets = frozenset()
        self._awaited: dict[str, float] = {}  # namespaces in which another owner has something, and until when to wait
        self._claiming: set[Slot] = set()
        self._assembling: set[str] = set()  # the namespaces of `_claiming`
        self._due = asyncio.Event()

    def expect(self, targets: Targets) -> None:
        """Objects may be on their way here, in these namespaces."""
        self._unsurveyed |= targets
        self._due.set()

    def admits(self, namespace: str) -> bool:
        if not namespace:
            return True
        unknown = covers(self._unsurveyed, namespace) or covers(self._surveying, namespace)
        return self._view.is_shown(namespace) and not unknown and namespace not in self._awaited

    async def assembled(self, namespace: Target) -> None:
        """Wait while some of the namespace's objects have been claimed and others are about to be."""
        while self._assembling and (namespace is None or namespace in self._assembling):
            await asyncio.sleep(_LOOK_SECONDS)

    async def surveyed(self) -> None:
        while self._unsurveyed or self._surveying:
            await asyncio.sleep(_LOOK_SECONDS)

    async def admit(self) -> None:
        while True:
            await wait(self._due, _SURVEY_SECONDS if self._awaited else None)
            await self._candidates_listed()
            self._surveying, self._unsurveyed = self._unsurveyed, frozenset()
            looked_at = self._surveying | self._awaited.keys()
            elsewhere, now = await self._still_elsewhere(looked_at), time.monotonic()
            settings = self._state.settings
            # Long enough for the last owner to drain, or to be found dead.
            until = dict.fromkeys(elsewhere, now + settings.drain_timeout + 2 * settings.timing.duration)
            self._awaited = {name: self._awaited.get(name, limit) for name, limit in until.items()}
            for name in [name for name, limit in self._awaited.items() if limit <= now]:
                self._state.log.warning("another owner keeps objects that are due here", namespace=name)
                del self._awaited[name]
            self._surveying = frozenset()
            self._claim(looked_at)

    async def follow_claims(self) -> None:
        progressed = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS * (1 + len(self._claiming) // 500) if self._claiming else 0.1)
            left = {slot for slot in self._claiming if self._is_unclaimed(slot)}
            if not left or len(left) != len(self._claiming):
                progressed = time.monotonic()
            self._claiming = left if time.monotonic() < progressed + _STALL_SECONDS else set()
            self._assembling = {slot.namespace for slot in self._claiming}

    def _is_unclaimed(self, slot: Slot) -> bool:
        seen = (self._state.candidates.get(me, slot.kind, slot.key) for me in self._share.held)
        return not self._share.find(slot) and any(seen)

    def _claim(self, targets: Targets) -> None:
        for me, holding in self._share.held.items():
            for obj in self._state.candidates.of(me):
                namespace = obj.meta.namespace
                if namespace and covers(targets, namespace) and self.admits(namespace):
                    self._claiming.add(Slot.of(obj))
                    self._assembling.add(namespace)
                    holding.partition.reconsider(Slot.of(obj), Trigger.of(obj, Why.REASSIGNED))

    async def _candidates_listed(self) -> None:
        def listed() -> bool:
            return all(self._state.candidates.listed(me, self._state.shard) for me in self._share.held)

        deadline = time.monotonic() + _LIST_SECONDS
        while not listed() and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)

    async def _still_elsewhere(self, targets: Targets) -> set[str]:
        """The namespaces among these with an object that is due here and has another's claim."""
        shard, shown = self._state.shard, self._view.shown
        found: set[str] = set()
        if shard is None or not self._share.held:
            return set()

        async def look(place: tuple[Query, Target]) -> None:
            with contextlib.suppress(ApiError, TimeoutError):  # the partition's own watches report it
                async with asyncio.timeout(_LIST_SECONDS):
                    objects, _ = await self._state.client.snapshot(*place)
                found.update(obj.meta.namespace for obj in objects if self._share.due(obj) in self._share.held)

        where = shown if None in targets else [name for name in targets if covers(shown, name)]
        kinds = [kind for kind in self._state.kinds if kind.namespaced and kind.group_kind in shard.kinds]
        await each([(self._with_other_claim(shard, kind), target) for kind in kinds for target in where], look)
        return found

    def _with_other_claim(self, shard: Shard, kind: Kind) -> Query:
        # Unless they go by namespace, the shard's own partitions split every namespace, and none waits for another.
        ours = self._share.held if shard.hash_by is HashBy.NAMESPACE else shard.all_partitions
        key = self._state.marks.claim
        other = Selector.of([Requirement(key, "Exists"), Requirement(key, "NotIn", tuple(sorted(map(str, ours))))])
        return query_for(kind, self._state.shards, shard.selectors[kind.group_kind] & other)
