"""The names that one client has lately deleted, which a cache may go on showing until its watch catches up."""

from collections.abc import Awaitable, Callable

from cachetools import FIFOCache

from shardctl.model.objects import GroupKind, Key, Kind, StoredObject

_REMEMBERED = 4096


class Deletions:
    def __init__(self) -> None:
        # For each deleted name, the uid of the object that a later live read found under that name, if any.
        self._successors: FIFOCache[tuple[GroupKind, Key], set[str]] = FIFOCache(_REMEMBERED)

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
