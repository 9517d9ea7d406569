"""Whether an instance has a namespace to itself."""

from collections.abc import Collection, Iterable

from shardctl.model.assign import partition_of_namespace, rank
from shardctl.model.objects import GroupKind
from shardctl.model.shard import HashBy, Partition, Shard


def is_shared(namespace: str, shards: Iterable[Shard], mine: str, held: Collection[Partition]) -> bool:
    """Whether another shard than `mine`, or another partition of it, can own an object in the namespace."""
    taken: set[GroupKind] = set()  # the kinds of which a shard that ranks higher wins every object here
    for shard in sorted(shards, key=rank):
        by_namespace = shard.hash_by is HashBy.NAMESPACE and not shard.unmanaged
        partition = partition_of_namespace(shard, namespace) if by_namespace else None
        reaches = partition is not None if by_namespace else namespace in shard.namespaces and shard.percent > 0
        if not reaches or shard.kinds.keys() <= taken:
            continue
        if shard.name != mine or (partition not in held if by_namespace else shard.partitions > 1):
            return True
        if not shard.scope.fields and (by_namespace or shard.percent == 100):
            taken |= {kind for kind, selector in shard.selectors.items() if not selector}
    return False
