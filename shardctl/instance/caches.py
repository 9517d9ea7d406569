"""A partition's watch on the objects that carry its claim, and the namespaces that it covers."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from shardctl.instance.candidates import scope_of
from shardctl.instance.owned import Place
from shardctl.instance.partition import HeldPartition
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import Kind
from shardctl.model.shard import Shard
from shardctl.model.watch_scope import WatchScope

Coverage = dict[Kind, Namespaces]


def coverage(shard: Shard | None, kinds: Iterable[Kind], occupied: Iterable[Place], also: Namespaces) -> Coverage:
    """Where to watch for our claims: in the Shard's scope, in `also`, and wherever we still hold objects."""
    names: dict[Kind, set[str]] = defaultdict(set)
    for kind, namespace in occupied:
        names[kind].add(namespace)
    beyond = {kind: EVERYWHERE if "" in names[kind] else SomeNamespaces(frozenset(names[kind])) for kind in kinds}
    return {kind: scope_of(shard, kind) | more | also for kind, more in beyond.items()}


def watch_scope_of(covered: Coverage) -> WatchScope:
    watched = ((kind, namespaces) for kind, namespaces in covered.items() if namespaces != NOWHERE)
    return WatchScope.of((kind.group_kind, namespaces if kind.namespaced else NOWHERE) for kind, namespaces in watched)


class PartitionCaches:
    def __init__(self, partition: HeldPartition, on_held: Callable[[Change], None]) -> None:
        instance, claim = partition.instance, partition.keys.claim
        claimed = {kind: Query(kind).of_part(claim, str(partition.me)) for kind in instance.kinds}
        self.held = {kind: Cache(partition.cache_group, "held", query, on_held) for kind, query in claimed.items()}
        self.all = [*self.held.values(), *instance.candidates.all_caches]

    @property
    def namespaces(self) -> Namespaces:
        """The namespaces in which an object may be held."""
        found: Namespaces = NOWHERE
        for kind, cache in self.held.items():
            found |= cache.namespaces if kind.namespaced else NOWHERE
        return found

    def with_unlisted(self, wanted: Coverage) -> Coverage:
        """Add to `wanted` the current namespaces of each kind that is still being listed, as they may hold claims."""
        return {kind: wanted[kind] | (NOWHERE if held.tried else held.namespaces) for kind, held in self.held.items()}

    def verified(self, covered: WatchScope, trusted: WatchScope) -> WatchScope:
        """The part of `covered` in which the Lease's next holder may trust the claims that it finds.

        That is where this holder trusted them, and where it has listed them, which releases the untrusted ones.
        """
        left = covered
        for kind, held in self.held.items():
            for target in covered.namespaces.targets if kind.namespaced else [None]:
                where = SomeNamespaces.of(target) if target else EVERYWHERE if kind.namespaced else NOWHERE
                place = WatchScope.of([(kind.group_kind, where)])
                if covered.includes(place) and not trusted.includes(place) and not held.synced(target or ""):
                    left = left.without(kind.group_kind, target)
        return left

    def cover(self, covered: Coverage) -> None:
        for kind, held in self.held.items():
            held.cover(covered[kind])
