"""The objects of one kind, as the watch shows them plus this process's own later writes."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import FIFOCache

from shardctl.model.objects import GroupKind, Key, Kind, StoredObject

_DELETIONS_REMEMBERED = 4096


@dataclass(slots=True)
class Change:
    old: StoredObject | None
    new: StoredObject | None  # None: deleted, or no longer selected
    listed: bool = False  # found by a list, and so maybe long ago

    @property
    def obj(self) -> StoredObject:
        obj = self.new or self.old
        assert obj is not None
        return obj

    @property
    def verb(self) -> str:
        if self.new is None:
            return "deleted"
        return "modified" if self.old else "listed" if self.listed else "added"


class _Written(NamedTuple):
    uid: str
    quiet: bool  # its echo is not reported


@dataclass(slots=True)
class _Lead:
    """How far this process is ahead of the watch on one object."""

    watched: StoredObject | None
    unseen: dict[str, _Written] = field(default_factory=dict)  # by version
    writes: int = 0
    # An event can overtake the answer to the write that caused it, so events wait here for the answer.
    waiting: list[StoredObject] = field(default_factory=list)


class Store:
    """Versions are only ever compared for equality: a write is ahead until the watch shows that very version."""

    def __init__(self, on_change: Callable[[Change], None], index: str | None = None) -> None:
        self._on_change = on_change
        self._index_label = index
        self._objects: dict[str, dict[str, StoredObject]] = {}
        self._index: dict[str, set[Key]] = {}
        self._leads: dict[Key, _Lead] = {}
        self._deleting: set[str] = set()  # uids whose deletion has been sent, and not yet answered
        self._deleted: set[str] = set()  # uids that this process has deleted, and the watch still shows

    def get(self, key: Key) -> StoredObject | None:
        obj = self._stored(key)
        return None if obj is None or obj.meta.uid in self._deleted or obj.meta.uid in self._deleting else obj

    def within(self, namespace: str) -> list[StoredObject]:
        return list(self._objects.get(namespace, {}).values())

    def labelled(self, value: str) -> list[StoredObject]:
        """The objects whose index label has this value."""
        return [obj for key in self._index.get(value, ()) if (obj := self.get(key))]

    @property
    def namespaces(self) -> list[str]:
        return list(self._objects)

    def __iter__(self) -> Iterator[StoredObject]:
        return iter([obj for names in self._objects.values() for obj in names.values()])

    def observe(self, obj: StoredObject, *, deleted: bool) -> None:
        """Take an event from the watch."""
        key = obj.key
        lead = self._leads.get(key)
        if deleted:
            if lead and lead.writes:
                self._drop_lead(key)  # a lost claim must be heard of at once
            elif lead:
                # The watch may have no more to say of this uid, so none of its versions is waited for.
                lead.unseen = {version: it for version, it in lead.unseen.items() if it.uid != obj.meta.uid}
            quiet = obj.meta.uid in self._deleted or obj.meta.uid in self._deleting
            self._deleted.discard(obj.meta.uid)
            self._advance(key, None, quiet=quiet)
        elif lead and lead.writes:
            lead.waiting.append(obj)
        else:
            written = lead.unseen.pop(obj.meta.resource_version, None) if lead else None
            self._advance(key, obj, quiet=bool(written and written.quiet) or obj.meta.uid in self._deleted)

    def replace(self, namespace: str | None, objects: Iterable[StoredObject]) -> None:
        """Swap in a list of one namespace, or of all, and then report the differences."""
        for key in [key for key in self._leads if namespace in (None, key[0])]:
            self._drop_lead(key)
        before = {obj.key: obj for obj in (self if namespace is None else self.within(namespace))}
        changes = []
        for obj in objects:
            old = before.pop(obj.key, None)
            self._deleted.discard(obj.meta.uid)
            if old and old.meta.resource_version == obj.meta.resource_version:
                continue
            if old and old.meta.uid != obj.meta.uid:
                self._deleted.discard(old.meta.uid)
                changes.append(Change(old, None, listed=True))
                old = None
            self._put(obj.key, obj)
            changes.append(Change(old, obj, listed=True))
        for key, old in before.items():
            self._deleted.discard(old.meta.uid)
            self._put(key, None)
            changes.append(Change(old, None, listed=True))
        for change in changes:
            self._on_change(change)

    async def write(
        self, key: Key, send: Awaitable[StoredObject | None], selected: Callable[[StoredObject], bool], *, quiet: bool
    ) -> StoredObject | None:
        """Await a write, and show its result from then on. With `quiet`, its echo is not reported."""
        lead = self._leads.get(key) or self._leads.setdefault(key, _Lead(self._stored(key)))
        lead.writes += 1
        try:
            result = await send
            if result and self._leads.get(key) is lead and selected(result):
                known = self._stored(key)
                if known is None or known.meta.resource_version != result.meta.resource_version:
                    lead.unseen[result.meta.resource_version] = _Written(result.meta.uid, quiet)
                    self._put(key, result)
            return result
        finally:
            lead.writes -= 1
            if not lead.writes and self._leads.get(key) is lead:
                waiting, lead.waiting = lead.waiting, []
                for obj in waiting:
                    self.observe(obj, deleted=False)
                if not lead.unseen and self._leads.get(key) is lead:
                    del self._leads[key]
                    self._put(key, lead.watched)

    async def delete(self, obj: StoredObject, send: Awaitable[StoredObject | None]) -> None:
        """Await a deletion, and hide the object from then on. If it goes at once, its echo is not reported."""
        uid = obj.meta.uid

        def stored(_: object = None) -> bool:
            """Whether the store has this uid. If not, no event may come that would clear a note about it."""
            known = self._stored(obj.key)
            return known is not None and known.meta.uid == uid

        async def noted() -> StoredObject | None:
            left = await send
            if left is None and stored():
                self._deleted.add(uid)
            return left

        self._deleting.add(uid)
        try:
            await self.write(obj.key, noted(), stored, quiet=True)
        finally:
            self._deleting.discard(uid)

    def _advance(self, key: Key, new: StoredObject | None, *, quiet: bool) -> None:
        lead = self._leads.get(key)
        old = lead.watched if lead else self._stored(key)
        if lead:
            lead.watched = new
        if not lead or not lead.unseen:
            self._leads.pop(key, None)
            self._put(key, new)
        if not quiet and (old or new):
            self._on_change(Change(old, new))

    def _drop_lead(self, key: Key) -> None:
        """Go back to what the watch shows. The echoes still to come then count as changes, which is safe."""
        lead = self._leads.pop(key)
        self._put(key, lead.watched)
        for obj in lead.waiting:
            self._advance(key, obj, quiet=False)

    def _stored(self, key: Key) -> StoredObject | None:
        names = self._objects.get(key[0])
        return names.get(key[1]) if names else None

    def _put(self, key: Key, new: StoredObject | None) -> None:
        names = self._objects.setdefault(key[0], {})
        if self._index_label:
            self._reindex(key, self._index_label, names.get(key[1]), new)
        if new:
            names[key[1]] = new
        else:
            names.pop(key[1], None)
            if not names:
                del self._objects[key[0]]

    def _reindex(self, key: Key, label: str, old: StoredObject | None, new: StoredObject | None) -> None:
        before, after = old and old.meta.labels.get(label), new and new.meta.labels.get(label)
        if before and before != after:
            self._index[before].discard(key)
            if not self._index[before]:
                del self._index[before]
        if after:
            self._index.setdefault(after, set()).add(key)


class Deletions:
    """The names that one client has recently deleted, which a store may still show until its watch catches up."""

    def __init__(self) -> None:
        # For each deleted name, the uid of the object that a later live read found under that name, if any.
        self._successors: FIFOCache[tuple[GroupKind, Key], set[str]] = FIFOCache(_DELETIONS_REMEMBERED)

    def note(self, kind: Kind, key: Key) -> None:
        self._successors[kind.group_kind, key] = set()

    def cast_doubt_on(self, cached: StoredObject) -> bool:
        """Whether this copy may be from before a deletion, so that only the API server can be believed."""
        successors = self._successors.get((cached.kind.group_kind, cached.key))
        return successors is not None and cached.meta.uid not in successors

    async def learn(self, kind: Kind, key: Key, read: Callable[[], Awaitable[StoredObject]]) -> StoredObject:
        """Make a live read. If the name has been taken again, copies of the new object are believed from then on."""
        successors = self._successors.get((kind.group_kind, key))  # a deletion during the read replaces this set
        found = await read()
        if successors is not None and not found.meta.deletion_timestamp:
            successors.clear()
            successors.add(found.meta.uid)
        return found
