"""The kinds and namespaces in which the holder of a Lease may be working.

The holder writes them to the Lease's `shardctl.io/reach` annotation before it starts work there. The coordinator may
remove claims outside that scope without taking the Lease.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import GroupKind

# Every renewal stores the annotation again, and all of an object's annotations must fit in 256 kB. A longer list is
# written as "all namespaces".
_MAX_ANNOTATION_BYTES = 64 * 1024


class _Annotation(msgspec.Struct):
    kinds: list[GroupKind]
    namespaces: list[str] | None  # None is all of them


@dataclass(frozen=True, slots=True)
class WatchScope:
    kinds: frozenset[GroupKind] = frozenset()
    namespaces: Namespaces = NOWHERE

    @classmethod
    def of(cls, places: Iterable[tuple[GroupKind, Namespaces]]) -> "WatchScope":
        """Pass NOWHERE as the namespaces of a cluster-scoped kind."""
        kinds: set[GroupKind] = set()
        names: set[str] | None = set()
        for kind, namespaces in places:
            kinds.add(kind)
            if names is not None and isinstance(namespaces, SomeNamespaces):
                names |= namespaces.names
            else:
                names = None
        return cls(frozenset(kinds), EVERYWHERE if names is None else SomeNamespaces(frozenset(names)))

    @classmethod
    def parse(cls, text: str) -> "WatchScope | None":
        """None if the annotation cannot be parsed. Callers treat None as every kind and namespace."""
        try:
            stored = msgspec.json.decode(text, type=_Annotation)
        except (msgspec.DecodeError, RecursionError):
            return None
        names = stored.namespaces
        return cls(frozenset(stored.kinds), EVERYWHERE if names is None else SomeNamespaces(frozenset(names)))

    @property
    def annotation(self) -> str:
        names = sorted(self.namespaces.names) if isinstance(self.namespaces, SomeNamespaces) else None
        if names and sum(map(len, names)) + 3 * len(names) > _MAX_ANNOTATION_BYTES:
            names = None
        return msgspec.json.encode(_Annotation(sorted(self.kinds), names)).decode()

    def covers(self, kind: GroupKind, namespace: str) -> bool:
        return kind in self.kinds and (not namespace or namespace in self.namespaces)

    def includes(self, other: "WatchScope") -> bool:
        return (self | other) == self

    def without(self, kind: GroupKind, namespace: str | None) -> "WatchScope":
        """Remove a kind in one namespace, or in all.

        A scope is every pair of its kinds and its namespaces, so this removes more: the whole namespace, or the whole
        kind.
        """
        if namespace and isinstance(self.namespaces, SomeNamespaces):
            return WatchScope(self.kinds, SomeNamespaces(self.namespaces.names - {namespace}))
        return WatchScope(self.kinds - {kind}, self.namespaces)

    def __or__(self, other: "WatchScope") -> "WatchScope":
        return WatchScope(self.kinds | other.kinds, self.namespaces | other.namespaces)

    def __and__(self, other: "WatchScope") -> "WatchScope":
        ours, theirs = self.namespaces, other.namespaces
        if isinstance(ours, SomeNamespaces) and isinstance(theirs, SomeNamespaces):
            return WatchScope(self.kinds & other.kinds, SomeNamespaces(ours.names & theirs.names))
        return WatchScope(self.kinds & other.kinds, theirs if ours == EVERYWHERE else ours)
