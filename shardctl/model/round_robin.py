"""A queue that takes namespaces in turn, so that one with many waiting keys delays another by one key only."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class RoundRobin(Generic[K, V]):
    """Within a namespace, the first key in is the first out."""

    def __init__(self) -> None:
        self._by_namespace: OrderedDict[str, OrderedDict[K, V]] = OrderedDict()
        self._namespace_of: dict[K, str] = {}

    def __len__(self) -> int:
        return len(self._namespace_of)

    def __contains__(self, key: K) -> bool:
        return key in self._namespace_of

    def add(self, namespace: str, key: K, value: V) -> None:
        self._namespace_of[key] = namespace
        self._by_namespace.setdefault(namespace, OrderedDict())[key] = value

    def discard(self, key: K) -> None:
        if (namespace := self._namespace_of.pop(key, None)) is not None:
            del self._by_namespace[namespace][key]
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]

    def pop(self) -> K:
        namespace, keys = next(iter(self._by_namespace.items()))
        self._by_namespace.move_to_end(namespace)
        self.discard(key := next(iter(keys)))
        return key

    def oldest_values(self) -> Iterator[V]:
        """The value of each namespace's first key."""
        return (next(iter(keys.values())) for keys in list(self._by_namespace.values()) if keys)
