"""An index from a key to a set, which keeps no key whose set is empty."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Groups(Generic[K, V]):
    def __init__(self) -> None:
        self._members: dict[K, set[V]] = {}

    def of(self, key: K) -> list[V]:
        """A copy, so the index may change while the caller goes through it."""
        return list(self._members.get(key, ()))

    def move(self, member: V, before: K | None, after: K | None) -> None:
        """Move a member from one key to another. None stands for no key."""
        if before is not None and before != after:
            self._members[before].discard(member)
            if not self._members[before]:
                del self._members[before]
        if after is not None:
            self._members.setdefault(after, set()).add(member)
