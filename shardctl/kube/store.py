"""The objects of one kind as the watch shows them, plus this process's own writes that it has yet to show.

The echo of a write is the watch event that the write causes.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import FIFOCache

from shardctl.model.groups import Groups
from shardctl.model.objects import GroupKind, Key, Kind, StoredObject

_DELETIONS_REMEMBERED = 4096
_FIELD_INDEXES = 32  # for one store. An operator names a few fields, unless it takes their paths from its input


@dataclass(slots=True)
class Change:
    old: StoredObject | None
    new: StoredObject | None  # None: deleted, or no longer selected
    listed: bool = False  # found by a list, so the change may have happened long ago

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
class _Pending:
    """This process's writes to one object that the watch has not shown yet."""

    watched: StoredObject | None
    unseen: dict[str, _Written] = field(default_factory=dict)  # by resourceVersion
    writes: int = 0
    # A watch event can arrive before the response to the write that caused it, so events wait here for the response.
    waiting: list[StoredObject] = field(default_factory=list)


class _Index:
    """The keys of a store's objects, by the value of one label or field."""

    def __init__(self, value_of: Callable[[StoredObject], str | None], objects: Iterable[StoredObject] = ()) -> None:
        self._value_of = value_of
        self.keys: Groups[str, Key] = Groups()
        for obj in objects:
            self.update(obj.key, None, obj)

    def update(self, key: Key, old: StoredObject | None, new: StoredObject | None) -> None:
        self.keys.move(key, self._value_of(old) if old else None, self._value_of(new) if new else None)


class Store:
    """resourceVersions are only compared for equality, so a write is pending until the watch shows its version."""

    def __init__(self, on_change: Callable[[Change], None], index: str | None = None) -> None:
        self._on_change = on_change
        self._objects: dict[str, dict[str, StoredObject]] = {}
        self._by_label = _Index(lambda obj: obj.meta.labels.get(index) if index else None)
        self._by_field: FIFOCache[str, _Index] = FIFOCache(_FIELD_INDEXES)
        self._pending: dict[Key, _Pending] = {}
        self._deleting: set[str] = set()  # uids whose deletion is waiting for its response
        self._deleted: set[str] = set()  # uids that this process has deleted, and the watch still shows

    def get(self, key: Key) -> StoredObject | None:
        obj = self._stored(key)
        return None if obj is None or obj.meta.uid in self._deleted or obj.meta.uid in self._deleting else obj

    def within(self, namespace: str) -> list[StoredObject]:
        return list(self._objects.get(namespace, {}).values())

    def labelled(self, value: str) -> list[StoredObject]:
        """The objects whose index label has this value."""
        return [obj for key in self._by_label.keys.of(value) if (obj := self.get(key))]

    def with_field(self, path: str, value: str) -> list[StoredObject]:
        """The objects whose field has this value. The first call for a path builds its index."""
        if path not in self._by_field:
            self._by_field[path] = _Index(lambda obj: obj.field(path), self)
        return [obj for key in self._by_field[path].keys.of(value) if (obj := self._stored(key))]

    @property
    def namespaces(self) -> list[str]:
        return list(self._objects)

    def __iter__(self) -> Iterator[StoredObject]:
        return iter([obj for names in self._objects.values() for obj in names.values()])

    def observe(self, obj: StoredObject, *, deleted: bool) -> None:
        """Apply an event from the watch."""
        key = obj.key
        pending = self._pending.get(key)
        if deleted:
            if pending and pending.writes:
                self._drop_pending(key)  # the claim may be gone, which must be reported at once
            elif pending:
                # The watch may send no more events for this uid, so stop waiting for its echoes.
                pending.unseen = {version: it for version, it in pending.unseen.items() if it.uid != obj.meta.uid}
            quiet = obj.meta.uid in self._deleted or obj.meta.uid in self._deleting
            self._deleted.discard(obj.meta.uid)
            self._advance(key, None, quiet=quiet)
        elif pending and pending.writes:
            pending.waiting.append(obj)
        else:
            written = pending.unseen.pop(obj.meta.resource_version, None) if pending else None
            self._advance(key, obj, quiet=bool(written and written.quiet) or obj.meta.uid in self._deleted)

    def replace(self, namespace: str | None, objects: Iterable[StoredObject]) -> None:
        """Replace the objects of one namespace, or of all, with a new list, and then report the differences."""
        for key in [key for key in self._pending if namespace in (None, key[0])]:
            self._drop_pending(key)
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
        pending = self._pending.get(key) or self._pending.setdefault(key, _Pending(self._stored(key)))
        pending.writes += 1
        try:
            result = await send
            if result and self._pending.get(key) is pending and selected(result):
                known = self._stored(key)
                if known is None or known.meta.resource_version != result.meta.resource_version:
                    pending.unseen[result.meta.resource_version] = _Written(result.meta.uid, quiet)
                    self._put(key, result)
            return result
        finally:
            pending.writes -= 1
            if not pending.writes and self._pending.get(key) is pending:
                waiting, pending.waiting = pending.waiting, []
                for obj in waiting:
                    self.observe(obj, deleted=False)
                if not pending.unseen and self._pending.get(key) is pending:
                    del self._pending[key]
                    self._put(key, pending.watched)

    async def delete(self, obj: StoredObject, send: Awaitable[StoredObject | None]) -> None:
        """Await a deletion, and hide the object from then on. If it goes at once, its echo is not reported."""
        uid = obj.meta.uid

        def stored(_: object = None) -> bool:
            """Whether the store has this uid. If not, no event may ever come to remove it from `_deleted`."""
            known = self._stored(obj.key)
            return known is not None and known.meta.uid == uid

        async def send_and_record() -> StoredObject | None:
            left = await send
            if left is None and stored():
                self._deleted.add(uid)
            return left

        self._deleting.add(uid)
        try:
            await self.write(obj.key, send_and_record(), stored, quiet=True)
        finally:
            self._deleting.discard(uid)

    def _advance(self, key: Key, new: StoredObject | None, *, quiet: bool) -> None:
        pending = self._pending.get(key)
        old = pending.watched if pending else self._stored(key)
        if pending:
            pending.watched = new
        if not pending or not pending.unseen:
            self._pending.pop(key, None)
            self._put(key, new)
        if not quiet and (old or new):
            self._on_change(Change(old, new))

    def _drop_pending(self, key: Key) -> None:
        """Go back to what the watch shows. Later echoes are then reported as changes, which is safe."""
        pending = self._pending.pop(key)
        self._put(key, pending.watched)
        for obj in pending.waiting:
            self._advance(key, obj, quiet=False)

    def _stored(self, key: Key) -> StoredObject | None:
        names = self._objects.get(key[0])
        return names.get(key[1]) if names else None

    def _put(self, key: Key, new: StoredObject | None) -> None:
        names = self._objects.setdefault(key[0], {})
        for index in (self._by_label, *self._by_field.values()):
            index.update(key, names.get(key[1]), new)
        if new:
            names[key[1]] = new
        else:
            names.pop(key[1], None)
            if not names:
                del self._objects[key[0]]


class Deletions:
    """The names that one client has recently deleted, which a store may still show until its watch catches up."""

    def __init__(self) -> None:
        # For each deleted name, the uid of the object that a later live read found under that name, if any.
        self._successors: FIFOCache[tuple[GroupKind, Key], set[str]] = FIFOCache(_DELETIONS_REMEMBERED)

    def record(self, kind: Kind, key: Key) -> None:
        self._successors[kind.group_kind, key] = set()

    def may_be_deleted(self, cached: StoredObject) -> bool:
        """Whether this cached copy may predate a deletion, so that the object must be read from the API server."""
        successors = self._successors.get((cached.kind.group_kind, cached.key))
        return successors is not None and cached.meta.uid not in successors

    async def learn(self, kind: Kind, key: Key, read: Callable[[], Awaitable[StoredObject]]) -> StoredObject:
        """Read from the API server. If a new object has a deleted name, trust its cached copies from then on."""
        successors = self._successors.get((kind.group_kind, key))  # a deletion during the read replaces this set
        found = await read()
        if successors is not None and not found.meta.deletion_timestamp:
            successors.clear()
            successors.add(found.meta.uid)
        return found
