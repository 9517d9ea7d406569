"""Bring the children of an object that has changed owner under the new owner's watch.

An owner that hands an object over names its children in the marker, so a move costs no list at all. Where the marker
cannot name them, they are found by their parent stamp, in one list for many parents.
"""

import asyncio
from functools import partial

import msgspec

from shardctl.cache.cache import Cache
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.objects import Key, Kind, StoredObject
from shardctl.ownership.claims import CHILDREN_UNKNOWN
from shardctl.runtime.held import Held, Trigger
from shardctl.runtime.holdings import Holdings
from shardctl.tasks import wait

Child = tuple[Kind, Key]

_MAX_NAMED = 50
_PARENTS_PER_LIST = 200  # keeps the URL under the 8 kB that proxies allow
# The caretaker frees objects in a stream. Listing waits for a gap in it, so that one list serves many.
_GAP_SECONDS = 0.1
_MAX_GAPS = 20


class Restamper:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings
        self._client = holdings.shared.client
        self._marks = holdings.shared.marks
        self._found: dict[Held, list[Child]] = {}
        self._wanted: set[Held] = set()
        self._arrived = asyncio.Event()

    def marker(self, held: Held) -> str:
        """What to tell the next owner about this object's children."""
        self._found.pop(held, None)
        if held.ref[0].resource.owns_any:
            return CHILDREN_UNKNOWN  # a program's writes reach the caches late, and some kinds are not watched at all
        caches = held.children
        named = [
            (str(kind.group_kind), *child.key)
            for kind, cache in caches.items()
            for child in cache.store.labelled(held.parent)
        ]
        sure = held.children_known and not held.unmarked and all(cache.complete for cache in caches.values())
        return msgspec.json.encode(sorted(named)).decode() if sure and len(named) <= _MAX_NAMED else CHILDREN_UNKNOWN

    async def restamp(self, held: Held, marker: str) -> bool:
        """False means that the children must be looked for first. The object is woken when they are found."""
        caches = held.children
        children = _named(marker, list(caches)) if caches else []
        if children is None:
            children = self._found.pop(held, None)
        if children is None:
            self._wanted.add(held)
            self._arrived.set()
            return False
        scope = self._holdings.shared.namespaces()
        for kind, key in children:
            if not key[0] or key[0] in scope:
                await self._restamp(held, caches[kind], key)
            else:
                self._holdings.log.warning("a child is outside the scope", object=str(held.obj), child="/".join(key))
        return True

    async def run(self) -> None:
        """Look for children on behalf of the objects that wait, without holding their workers."""
        while True:
            await wait(self._arrived, None)
            for _ in range(_MAX_GAPS):
                waiting = len(self._wanted)
                await asyncio.sleep(_GAP_SECONDS)
                if len(self._wanted) == waiting:
                    break
            batch, self._wanted = list(self._wanted), set()
            for start in range(0, len(batch), _PARENTS_PER_LIST):
                await self._look_for(batch[start : start + _PARENTS_PER_LIST])

    async def _look_for(self, parents: list[Held]) -> None:
        by_stamp = {held.parent: held for held in parents}
        found: dict[Held, list[Child]] = {held: [] for held in parents}
        stamped = Selector.equal(self._marks.parent, *by_stamp)
        try:
            for kind in {kind for held in parents for kind in held.children}:
                for target in self._holdings.shared.namespaces().targets if kind.namespaced else [None]:
                    for child in await self._readable(Query(kind, stamped, metadata_only=True), target):
                        held = by_stamp[child.meta.labels[self._marks.parent]]
                        ours = child.meta.labels.get(self._marks.partition) == str(self._holdings.me)
                        if not ours and kind in held.children:
                            found[held].append((kind, child.key))
        except ApiError as error:
            self._holdings.log.warning("cannot look for children, will retry", error=str(error))
            for held in parents:
                self._holdings.queue.retry(held.ref, Trigger.of(held.obj, "retry"), longest=30)
            return
        self._found = {held: children for held, children in (self._found | found).items() if not held.lost}
        for held in parents:
            held.wake(Trigger.of(held.obj, "claimed"))

    async def _readable(self, query: Query, namespace: str | None) -> list[StoredObject]:
        try:
            return (await self._client.snapshot(query, namespace))[0]
        except ApiError as error:
            if error.status == 403:  # reported by its watch. One forbidden namespace must not stop the others
                return []
            raise

    async def _restamp(self, held: Held, cache: Cache, key: Key) -> None:
        labels = "/metadata/labels/"
        patch = [
            # Anyone who can edit the parent can edit the marker, so it is not taken on trust.
            {"op": "test", "path": labels + self._marks.parent.replace("/", "~1"), "value": held.parent},
            {"op": "add", "path": labels + self._marks.partition.replace("/", "~1"), "value": str(self._holdings.me)},
        ]
        send = self._client.patch(cache.query.kind, key, patch, partial(self._holdings.check, held))
        try:
            await cache.write(key, send, quiet=True)
        except ApiError as error:
            if error.status not in (404, 422):
                raise


def _named(marker: str, kinds: list[Kind]) -> list[Child] | None:
    by_name = {str(kind.group_kind): kind for kind in kinds}
    try:
        named = msgspec.json.decode(marker, type=list[tuple[str, str, str]])
    except msgspec.DecodeError:
        return None
    return [(by_name[kind], (namespace, name)) for kind, namespace, name in named if kind in by_name]
